"""When a group starts another member, merges those that have passed, or pauses. Decisions only."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pibridge.report import likeness
from pibridge.status import FAILED, Status
from pibridge.task import Task

SEVERAL = 5  # members that fail alike, with none passed, put the template in doubt
FULL_BATCH = 32
LULL_SECONDS = 30.0
LULL_FOR_REWORK_SECONDS = 10.0

_NOT_THE_TEMPLATE = (Status.CANCELLED, Status.INTERRUPTED, Status.OVER_BUDGET)


class Doubt(NamedTuple):
    """The most common way in which members have failed, as long as none has done well."""

    members: int = 0
    status: Status | None = None


def doubt(ended: Sequence[Task]) -> Doubt | None:
    """None once a member has shown that the template can work."""
    if any(task.status not in FAILED and not task.asks and not task.is_paused for task in ended):
        return None
    # A reason is in the worker's own words, or names the member's files. A command's is not.
    failed = (task for task in ended if task.status not in _NOT_THE_TEMPLATE and not task.is_paused)
    ways = Counter(likeness.of(task)._replace(reason="") for task in failed)
    return next((Doubt(count, way.status) for way, count in ways.most_common(1)), Doubt())


def may_start(doubted: Doubt | None, working: int, passed: int, max_workers: int) -> bool:
    """Until one passes, a member that fails like the others is not replaced by the next."""
    if not doubted:
        return True
    is_within_first = doubted.members + working < max(SEVERAL, max_workers)
    return doubted.members < SEVERAL and (is_within_first or passed > 0)


def reason_to_pause(doubted: Doubt | None, started: int) -> str | None:
    """`started` counts the live members that have had a worker: one of them may yet do well."""
    if not doubted or doubted.members < SEVERAL or started:
        return None
    return (
        f"Paused: none has passed, and {doubted.members} ended as {doubted.status} in the same "
        "way, so the template is probably wrong."
    )


def is_time_to_merge(
    passed: Sequence[Task], coming: Sequence[Task], lull: float, earlier_checks: int
) -> bool:
    """Members wait for each other, since each batch runs the checks of those before it again.

    `coming` are at work or may start, `lull` is the time since a member last passed, and
    `earlier_checks` is how many a batch would run again now.
    """
    if not coming or len(passed) >= FULL_BATCH or any(task.run.job != "work" for task in passed):
        return True
    if min(map(_round, coming)) > min(map(_round, passed)):  # only rework is left to wait for
        return lull >= LULL_FOR_REWORK_SECONDS
    return lull >= LULL_SECONDS and len(passed) >= earlier_checks


def _round(task: Task) -> int:
    """The number of the attempt that it is making, has just made, or waits to make."""
    return len(task.attempts) + (task.status is Status.QUEUED)
