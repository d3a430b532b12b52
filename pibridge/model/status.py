"""Where a task stands, and the kinds that its statuses fall into."""

from enum import StrEnum


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    VERIFYING = "verifying"
    MERGING = "merging"
    MERGED = "merged"
    VERIFIED = "verified"
    ANSWERED = "answered"
    UNVERIFIED = "unverified"
    TESTS_CHANGED = "tests_changed"
    FLAGGED = "flagged"
    CONFLICT = "conflict"
    BLOCKED = "blocked"
    NEEDS_INPUT = "needs_input"
    VERIFY_FAILED = "verify_failed"
    OUT_OF_SCOPE = "out_of_scope"
    NO_CHANGES = "no_changes"
    DEGRADED = "degraded"
    UNREACHABLE = "unreachable"
    GAVE_UP = "gave_up"
    TIMEOUT = "timeout"
    OVER_BUDGET = "over_budget"
    SETUP_FAILED = "setup_failed"
    ERROR = "error"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    UNDONE = "undone"
    DISCARDED = "discarded"


LIVE = frozenset({Status.QUEUED, Status.RUNNING, Status.VERIFYING, Status.MERGING})
STEERABLE = frozenset({Status.QUEUED, Status.RUNNING})
SUCCESS = frozenset({Status.MERGED, Status.VERIFIED, Status.ANSWERED})
# Not merged, for a reason that someone must look into. `verified` waits too, but is a success.
HELD = frozenset(
    {
        Status.UNVERIFIED,
        Status.TESTS_CHANGED,
        Status.FLAGGED,
        Status.CONFLICT,
        Status.BLOCKED,
        Status.NEEDS_INPUT,
    }
)
HELD_AFTER_A_PASS = frozenset({Status.CONFLICT, Status.FLAGGED})
TAKEN_BACK = frozenset({Status.UNDONE, Status.DISCARDED})
FAILED = frozenset(Status) - LIVE - SUCCESS - HELD - TAKEN_BACK
FELL_SHORT = FAILED | {Status.CONFLICT}  # the members that a group's `continue` retries
