"""A task, as the store holds it."""

from typing import Literal

from pibridge.model import Value
from pibridge.model.change import Change, FileChange, Finding, RemoteWork, UnsavedWork
from pibridge.model.request import Check, Plan, Request
from pibridge.model.results import (
    Attempt,
    CheckResult,
    CheckSensitivity,
    Review,
    SuiteResult,
    Usage,
)
from pibridge.model.rounds import Merges, Response, Rounds
from pibridge.model.run import CommitJob, Run, WorkJob
from pibridge.model.status import LIVE, Status

Level = Literal["overlay", "copy", "confined", "none"]  # of a workspace's sandbox; best first

EntryKind = Literal["attempt", "prompt", "say", "tool", "result", "error", "verify", "status"]

_FINISHED = (Status.VERIFIED, Status.UNVERIFIED, Status.TESTS_CHANGED)  # of a worker, with edits
UNKNOWN_MODEL = "unknown"  # that of a task which was recovered from its ref


class Membership(Value):
    """A task's place in its group."""

    group: str
    item: str
    place: int  # in the group's list, from 0
    lost_to: str | None = None  # the other try at the same task that is merged
    in_a_plan: bool = False  # its task is its own, and its item is its name
    max_cost: float | None = None  # its own limit in a plan, beside that of the group


class WorkerReport(Value):
    """What the last attempt said and did, beside its change. None of it is evidence."""

    answer: str = ""
    commands: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    level: Level | None = None  # of its sandbox


class Verification(Value):
    """How the task's change was last judged, by its attempt or by the merge queue."""

    verdict: CheckResult | None = None
    sight: CheckSensitivity = CheckSensitivity()
    suite: SuiteResult | None = None
    notes: tuple[str, ...] = ()  # from its last merge or undo
    check: Check | None = None  # given to `merge` in place of the task's own
    withheld: CheckResult | None = None  # see `Outcome`


class Task(Value):
    id: str
    request: Request
    plan: Plan
    run: Run  # its latest
    created: float
    status: Status = Status.QUEUED
    reason: str = ""  # for its status
    seconds: float = 0.0  # the time that ended runs took
    attempts: tuple[Attempt, ...] = ()
    worker: WorkerReport = WorkerReport()
    verification: Verification = Verification()
    rounds: Rounds = Rounds()
    merges: Merges = Merges()
    location: UnsavedWork | RemoteWork | None = None  # of a worker's edits that are in no ref yet
    member: Membership | None = None
    reported: int = 0  # characters about this task that went to hosts

    # Its run

    @property
    def live(self) -> bool:
        """Whether a run is under way. A commit does not show in the status."""
        return self.run.ended is None

    @property
    def _is_committing(self) -> bool:
        return self.live and isinstance(self.run.job, CommitJob)

    @property
    def doing(self) -> str:
        """What a live task is busy with, for a message."""
        return "being committed" if self._is_committing else self.status

    @property
    def may_be_writing(self) -> bool:
        """Whether its run may have a write to the checkout under way."""
        return self.status is Status.MERGING or self._is_committing

    @property
    def shown_reason(self) -> str:
        """A refusal is the latest news, and so takes the place of the reason for its status."""
        return "" if self.status in LIVE else self.run.refusal or self.reason

    def elapsed(self, now: float) -> float:
        return self.seconds + (now - self.run.started if self.live else 0.0)

    # What it was asked

    @property
    def title(self) -> str:
        return self.request.shown_title

    @property
    def check(self) -> Check | None:
        return self.verification.check or self.plan.check

    @property
    def checks(self) -> list[Check]:
        """All that must pass, but for the suite."""
        return [check for check in (self.check, self.plan.holdout) if check]

    @property
    def blocked_by(self) -> str | None:
        """The task that it waits for without a process, until someone mends or merges that."""
        work = self.run.work
        return work.blocked_by if work and self.status is Status.BLOCKED else None

    @property
    def may_edit_tests(self) -> bool:
        return self.request.edit_tests or self.run.merge.edit_tests

    @property
    def stays(self) -> str:
        """Why this run does not use the cluster, if it was meant to."""
        return self.run.work.stays if self.run.work else ""

    def may_run_here(self, model: str) -> bool:
        """Whether an attempt needs no other machine. One that cannot travel needs none."""
        is_wanted_there = self.request.where == "cluster" and not self.stays
        return not is_wanted_there and model not in self.plan.elsewhere

    # Its group

    @property
    def group(self) -> str | None:
        return self.member.group if self.member else None

    @property
    def item(self) -> str:
        """What sets its work apart from that of the other members. Tries all do the same."""
        return self.member.item if self.member and self.request.best_of is None else ""

    @property
    def in_a_plan(self) -> bool:
        return bool(self.member and self.member.in_a_plan)

    @property
    def name(self) -> str:
        """For a message: its id, and a member's item."""
        return f"{self.id} ({self.member.item})" if self.in_a_plan and self.member else self.id

    @property
    def lost_to(self) -> str | None:
        return self.member.lost_to if self.member else None

    @property
    def is_for_comparison(self) -> bool:
        """Its change is not to be merged, so nobody need act on how it ended."""
        return bool(self.lost_to or self.plan.only_measures)

    @property
    def is_parked(self) -> bool:
        """It is live without a process, and waits for its group's runner to give it one."""
        return self.live and self.run.grouped and self.run.pid is None

    @property
    def is_paused(self) -> bool:
        never_ran = isinstance(self.run.job, WorkJob) and not self.run.pid and not self.blocked_by
        return self.status is Status.BLOCKED and self.run.grouped and never_ran

    # Its attempts

    @property
    def model(self) -> str:
        if self.status is Status.QUEUED and self.run.work and self.run.work.model:
            return self.run.work.model
        return self.attempts[-1].model if self.attempts else self.plan.model

    @property
    def machine(self) -> str | None:
        """Where its last attempt ran, if not here."""
        return self.attempts[-1].machine if self.attempts else None

    @property
    def context_full(self) -> bool:
        """Whether that is how the last attempt ended."""
        return bool(self.attempts) and self.attempts[-1].context_full

    @property
    def usage(self) -> Usage:
        return sum((attempt.usage_with_review for attempt in self.attempts), Usage())

    @property
    def review(self) -> Review | None:
        """Of its last attempt."""
        return self.attempts[-1].review if self.attempts else None

    @property
    def awaits_review(self) -> bool:
        """Whoever merges a change with serious findings has accepted it as it is."""
        if not (self.plan.reviewer and self.change and self.has_open_round) or self.change.serious:
            return False
        last = self.attempts[-1]
        authors = {one.model for one in (self.attempts if last.is_rechecked else [last])}
        is_its_own_work = authors == {self.plan.reviewer} and last.status in _FINISHED
        return not is_its_own_work and not (self.review and self.review.approved)

    @property
    def awaits_reproduction(self) -> bool:
        """`merge --edit-tests` takes its tests as they are."""
        if not self.plan.reproduce or self.merges.count or self.run.merge.edit_tests:
            return False
        return self.attempts[-1].status not in (Status.VERIFIED, Status.FLAGGED)

    @property
    def asks(self) -> bool:
        return self.status is Status.NEEDS_INPUT and not self.live and not self.is_for_comparison

    @property
    def worker_finished(self) -> bool:
        """Whether what is left to do is to verify and to merge."""
        finished = (Status.VERIFIED, Status.FLAGGED, Status.SETUP_FAILED)
        held = (Status.UNVERIFIED, Status.TESTS_CHANGED, Status.BLOCKED)
        if not self.change or not self.change.files:
            return False
        return self.attempts[-1].status in (*finished, *held) or self.attempts[-1].came_late

    @property
    def passed_before_retry(self) -> int | None:
        """The number of an attempt that had passed, while nothing since the `retry` has."""
        last_start = max((at for at, one in enumerate(self.attempts) if one.starts_over), default=0)
        passes = [at for at, one in enumerate(self.attempts) if one.status is Status.VERIFIED]
        is_lost = passes and passes[-1] < last_start and not self.merges.count
        return passes[-1] + 1 if is_lost and self.status is not Status.DISCARDED else None

    # Its work

    @property
    def unsaved(self) -> UnsavedWork | None:
        return self.location if isinstance(self.location, UnsavedWork) else None

    @property
    def away(self) -> RemoteWork | None:
        return self.location if isinstance(self.location, RemoteWork) else None

    @property
    def change(self) -> Change | None:
        """That of its latest round."""
        return self.rounds.latest

    @property
    def result(self) -> Change | None:
        return self.rounds.result

    @property
    def to_merge(self) -> Change | None:
        """What this run is to merge."""
        return self.run.merge.part.change if self.run.merge.part else self.change

    @property
    def files(self) -> tuple[FileChange, ...]:
        return self.result.files if self.result else ()

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.change.findings if self.change else ()

    @property
    def response(self) -> Response | None:
        """What someone has made of its change as it is now."""
        reading = self.rounds.reading
        return reading.response if reading and reading.is_of(self.result) else None

    @property
    def is_reviewed(self) -> bool:
        return self.response in ("accepted", "approved")

    def protects(self, file: FileChange) -> bool:
        return bool(self.result and set(file.paths).intersection(self.result.protected))

    @property
    def has_open_round(self) -> bool:
        """Whether its latest round has changes, and none of them has been merged."""
        return bool(self.change and self.change.files) and not self.rounds.is_merged

    @property
    def is_held_and_passed(self) -> bool:
        if not self.change or self.change.serious or self.awaits_review:
            return False
        return self.has_open_round and self.attempts[-1].status is Status.VERIFIED

    @property
    def is_on_its_own_branch(self) -> bool:
        """Whether it is held, and `commit --branch` has taken it."""
        return bool(self.merges.commit_branch) and self.is_held_and_passed

    @property
    def was_merged_otherwise(self) -> bool:
        """Whether its last run tried to merge only a part of it, or to merge it in another place.

        A failure of that run says nothing about the task as the worker left it.
        """
        return bool(self.run.merge.part or self.run.merge.moved)

    @property
    def unmerged(self) -> bool:
        """Whether the task holds work that is neither in the checkout nor discarded."""
        is_incomplete = self.merges.left_out or self.merges.gone
        has_work = self.has_open_round or self.location or is_incomplete or self.passed_before_retry
        return bool(has_work) and self.status is not Status.DISCARDED and not self.is_for_comparison


class TranscriptEntry(Value):
    """One line of a task's transcript."""

    at: float
    kind: EntryKind
    text: str


def result_ref(task_id: str) -> str:
    return f"refs/pibridge/{task_id}"
