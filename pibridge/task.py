"""The values that describe a task. They are stored as JSON, so a new field needs a default."""

import os
from typing import Literal, NamedTuple

from pibridge.change import Away, Change, Commits, FileChange, Finding, Part, Place, Unsaved
from pibridge.errors import UsageError
from pibridge.request import Check, Plan, Request
from pibridge.status import LIVE, Status
from pibridge.value import Value

Level = Literal["overlay", "copy", "none"]  # how a workspace shows the user's set-up; best first
Reader = Literal["cli", "mcp"]
EntryKind = Literal["attempt", "prompt", "say", "tool", "result", "error", "verify", "status"]

MARK = "PIBRIDGE_TASK"  # the variable by which a task's processes are known
PORT = "PIBRIDGE_PORT"  # the variable that holds a port of the task's own
UNKNOWN_MODEL = "unknown"  # that of a task which was recovered from its ref
RUNNER = "pibridge.runner"  # the module, which a runner's command line has before the task's id


class Usage(Value):
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    unpriced: bool = False  # some tokens came from a model that Pi has no price for
    incomplete: bool = False  # some work was not counted at all

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cost + other.cost,
            self.unpriced or other.unpriced,
            self.incomplete or other.incomplete,
        )

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Budget(NamedTuple):
    dollars: float  # that may still be spent
    reason: str  # for the task's ending, once they are gone


class Verdict(Value):
    """One run of a check. `exit_code` is None when it ran out of time."""

    check: Check
    exit_code: int | None
    output: str
    seconds: float = 0.0
    rewrote: tuple[str, ...] = ()  # tracked files that the command itself changed
    in_setup: bool = False  # `setup` failed on this tree, so the command never ran
    flaky: bool = False  # it passed, and had failed with nothing different
    machine: str | None = None  # where it ran, if not here

    @property
    def passed(self) -> bool:
        return self.exit_code == 0


class SuiteResult(Value):
    """How the suite's tests came out, against the checkout without the change."""

    new_failures: tuple[str, ...] = ()  # they passed, and now fail or are missing
    old_failures: tuple[str, ...] = ()
    passed: bool = False  # outright, and so nothing was compared


class Outcome(Value):
    """How an attempt or a merge came out."""

    status: Status
    reason: str = ""
    verdict: Verdict | None = None
    notes: tuple[str, ...] = ()
    final: bool = False  # no rework could mend it
    context_full: bool = False  # the conversation is more than its model can take
    suite: SuiteResult | None = None
    stalled: bool = False  # the time ran out because the model's server was silent


class Sight(Value):
    """What is known of a check that passed: whether it says anything about the change."""

    passed_before: bool | None = None
    sees_change: bool | None = None


class Result(Value):
    """What an attempt hands back, beside the change that it saved."""

    outcome: Outcome
    answer: str = ""
    usage: Usage = Usage()
    commands: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    sight: Sight = Sight()
    is_workers_ending: bool = False  # the outcome is how the worker stopped, and no judgement
    bulk: tuple[Finding, ...] = ()  # another machine names what it left out of the change


class Attempt(Value):
    model: str
    status: Status
    usage: Usage = Usage()
    seconds: float = 0.0
    reason: str = ""
    context_full: bool = False
    stalled: bool = False
    starts_over: bool = False  # the first after a `retry`
    machine: str | None = None  # where it ran, if not here
    came_late: bool = False  # its worker finished there, after the run had ended here


class Rung(NamedTuple):
    model: str
    rework_left: int
    height: int | None  # on the ladder; None for a task that is not on it
    ruled_out: frozenset[str] = frozenset()  # models that could not work, or gave up


class Membership(Value):
    """A task's place in its group."""

    group: str
    item: str
    place: int  # in the group's list, from 0
    lost_to: str | None = None  # the other try at the same task that is merged


class WorkJob(Value, tag="work"):
    """Have a worker do the task, and merge what passes: a dispatch, `continue` or `retry`."""

    model: str | None = None  # the one that it waits for
    message: str = ""
    last_ending: Outcome | None = None  # of the run before this one
    starts_over: bool = False  # from a clean tree and an empty conversation
    spent_before: float = 0.0  # by the task's earlier runs, which the cost limit does not count
    stays: str = ""  # why it does not go to the cluster
    gave_up_on: str = ""  # a machine from which the attempt before it was never fetched


class MemberMergeJob(Value, tag="member_merge"):
    """Merge a group's member that has passed, in a batch with others.

    If the merge fails, the member goes back to `work`, with the rework that `rung` has left.
    """

    work: WorkJob
    rung: Rung


class MergeJob(Value, tag="merge"):
    """Verify and merge what an ended task holds, because someone asked for it."""

    edit_tests: bool = False
    part: Part | None = None
    moved: tuple[Place, Place] | None = None  # by `merge --here`: from where, and to where


class SideJob(Value, kw_only=True):
    """A job that does not judge the task. If it is refused, the task's status stays as it was."""

    refusal: str = ""


class UndoJob(SideJob, tag="undo"):
    paths: tuple[str, ...] = ()  # the only ones to take back; all if there are none


class CommitJob(SideJob, tag="commit"):
    """Commit some tasks. The first of them has the job, so that it can be awaited and cancelled."""

    commits: Commits


Job = WorkJob | MemberMergeJob | MergeJob | UndoJob | CommitJob


class Run(Value):
    """One job on a task, from the moment that it is asked for until it ends."""

    job: Job
    mark: str  # set in the environment of every process that the run starts for the task
    started: float = 0.0
    ended: float | None = None
    before: Status | None = None  # the task's status until this run; None for its first
    grouped: bool = False  # it was asked of the task's group, whose runner starts it
    pid: int | None = None
    launched: float | None = None  # set until the runner holds the task's lock
    environment: str | None = None  # a digest, set as it joins the merge queue
    told: tuple[Reader, ...] = ()  # those who know how it ended

    @property
    def work(self) -> WorkJob | None:
        """What a worker was asked for, also while its result waits to be merged in a batch."""
        if isinstance(self.job, MemberMergeJob):
            return self.job.work
        return self.job if isinstance(self.job, WorkJob) else None

    @property
    def merge(self) -> MergeJob:
        """How the change is to be merged. Only a `merge` can ask for anything but the usual."""
        return self.job if isinstance(self.job, MergeJob) else MergeJob()

    @property
    def is_side_job(self) -> bool:
        return isinstance(self.job, SideJob)

    @property
    def refusal(self) -> str:
        """Why its undo or commit came to nothing, if it did."""
        return self.job.refusal if isinstance(self.job, SideJob) else ""


class WorkerReport(Value):
    """What the last attempt said and did, beside its change. None of it is evidence."""

    answer: str = ""
    commands: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    level: Level | None = None  # of its sandbox


class Verification(Value):
    """How the task's change was last judged, by its attempt or by the merge queue."""

    verdict: Verdict | None = None
    sight: Sight = Sight()
    suite: SuiteResult | None = None
    notes: tuple[str, ...] = ()  # from its last merge or undo
    check: Check | None = None  # given to `merge` in place of the task's own


class Rounds(Value):
    """A task's changes. A follow-up of a merged task is a new round, with a base of its own."""

    latest: Change | None = None
    is_merged: bool = False  # the latest is, but for the files that were left out
    earlier: Change | None = None  # the rounds that were merged before the latest began, as one
    whole: Change | None = None  # those and the latest, as one
    unfinished: tuple[Change, ...] = ()  # earlier follow-ups of which files were left out
    missing: int = 0  # how many of its first merges `earlier` lacks, as after a discard
    follow_ups: tuple[str, ...] = ()  # the start of what the last few asked for

    @property
    def result(self) -> Change | None:
        """What the task's ref holds: all its rounds."""
        return self.whole or self.latest or self.earlier


class MergeRecord(Value):
    """One task's change as it went into a checkout: the trees on either side of it."""

    task: str
    before: str
    after: str
    check: Check | None = None
    source: tuple[str, str] | None = None  # the change's own trees, if some files had it already
    number: int = 0  # its place in the checkout's ledger, once it is written


class Merges(Value):
    """What a task has written into its checkout, and which of its files are not there."""

    count: int = 0  # each round is merged on its own, and so is each part of one
    records: tuple[MergeRecord, ...] = ()  # fewer than `count` only if `repair` could not find all
    left_out: tuple[str, ...] = ()  # files of its result that were not merged, or were taken back
    taken_back: tuple[tuple[str, int], ...] = ()  # a file, and how many of its merges do not count
    gone: tuple[str, ...] = ()  # merged files that the checkout had lost when this run began
    mixed: tuple[str, ...] = ()  # files that were merged again with others' lines in them
    unsettled: bool = False  # its checkout may hold a half-written merge, and was out of reach
    commit: str | None = None  # the last that pibridge made of it
    commit_branch: str | None = None  # the new branch that `commit` is on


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
    location: Unsaved | Away | None = None  # of a worker's edits that are in no ref yet
    member: Membership | None = None
    reported: int = 0  # characters about this task that went to hosts

    # Its run

    @property
    def live(self) -> bool:
        """Whether a run is under way. A commit does not show in the status."""
        return self.run.ended is None

    @property
    def may_be_writing(self) -> bool:
        """Whether its run may have a write to the checkout under way."""
        is_committing = self.live and isinstance(self.run.job, CommitJob)
        return self.status is Status.MERGING or is_committing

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
        never_ran = isinstance(self.run.job, WorkJob) and not self.run.pid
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
        return sum((attempt.usage for attempt in self.attempts), Usage())

    @property
    def asks(self) -> bool:
        return self.status is Status.NEEDS_INPUT and not self.live and not self.is_for_comparison

    @property
    def worker_finished(self) -> bool:
        """Whether what is left to do is to verify and to merge."""
        finished = (Status.VERIFIED, Status.FLAGGED, Status.SETUP_FAILED)
        if not self.change or not self.change.files:
            return False
        return self.attempts[-1].status in finished or self.attempts[-1].came_late

    @property
    def passed_before_retry(self) -> int | None:
        """The number of an attempt that had passed, while nothing since the `retry` has."""
        last_start = max((at for at, one in enumerate(self.attempts) if one.starts_over), default=0)
        passes = [at for at, one in enumerate(self.attempts) if one.status is Status.VERIFIED]
        is_lost = passes and passes[-1] < last_start and not self.merges.count
        return passes[-1] + 1 if is_lost and self.status is not Status.DISCARDED else None

    # Its work

    @property
    def unsaved(self) -> Unsaved | None:
        return self.location if isinstance(self.location, Unsaved) else None

    @property
    def away(self) -> Away | None:
        return self.location if isinstance(self.location, Away) else None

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

    def protects(self, file: FileChange) -> bool:
        return bool(self.result and set(file.paths).intersection(self.result.protected))

    @property
    def has_open_round(self) -> bool:
        """Whether its latest round has changes, and none of them has been merged."""
        return bool(self.change and self.change.files) and not self.rounds.is_merged

    @property
    def is_held_and_passed(self) -> bool:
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


class Entry(Value):
    """One line of a task's transcript."""

    at: float
    kind: EntryKind
    text: str


def new_mark(name: str) -> str:
    """For a new run of the task or group with this id."""
    return f"{name}-{os.urandom(6).hex()}"


def result_ref(task_id: str) -> str:
    return f"refs/pibridge/{task_id}"


def refuse_recursion() -> None:
    if os.environ.get(MARK):
        raise UsageError("This is a pibridge worker, which cannot delegate. Do the work yourself.")
