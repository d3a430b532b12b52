"""The values that describe a task. They are stored as JSON, so a new field needs a default."""

import os
from typing import Literal, NamedTuple

from msgspec import field

from pibridge.change import Away, Change, Commits, FileChange, Finding, Part, Place, Unsaved
from pibridge.errors import UsageError
from pibridge.request import Check, Plan, Request
from pibridge.status import LIVE, Status
from pibridge.value import Value

Level = Literal["overlay", "copy", "none"]  # how a workspace shows the user's set-up; best first
Job = Literal["work", "merge", "undo", "commit"]
Reader = Literal["cli", "mcp"]
EntryKind = Literal["attempt", "prompt", "say", "tool", "result", "error", "verify", "status"]

SIDE_JOBS = ("undo", "commit")  # if one is refused, the task keeps its status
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
    group: str
    item: str
    place: int  # in the group's list, from 0


class Run(Value):
    """One runner's turn at a task: the dispatch, or a `continue`, `merge`, `undo` or `commit`."""

    job: Job
    mark: str  # set in the environment of every process that the run starts for the task
    message: str = ""
    model: str | None = None
    check: Check | None = None  # given to `merge` in place of the task's own
    edit_tests: bool = False
    pid: int | None = None
    launched: float | None = None  # set until the runner holds the task's lock
    before: Status | None = None
    failure: Outcome | None = None  # how the task ended last time
    environment: str | None = None  # a digest, set as it joins the merge queue
    grouped: bool = False  # it was asked of the task's group, whose runner starts it
    rung: Rung | None = None  # where its rework loop stood when it was parked
    part: Part | None = None
    moved: tuple[Place, Place] | None = None  # by `merge --here`: from where, and to where
    paths: tuple[str, ...] = ()  # the only ones that `undo` is to take back
    commits: Commits | None = None
    starts_over: bool = False  # from a clean tree and an empty conversation
    is_done: bool = False  # for a job that leaves the task's status as it was
    stays: str = ""  # why it does not go to the cluster
    gave_up_on: str = ""  # a machine from which the attempt before it was never fetched
    spent_before: float = 0.0  # by the task's earlier runs, which the cost limit does not count


class Task(Value):
    id: str
    request: Request
    plan: Plan
    run: Run
    created: float
    status: Status = Status.QUEUED
    reason: str = ""
    resumed: float = 0.0  # when the current run was asked for
    seconds: float = 0.0  # the time that ended runs took
    ended: float | None = None
    attempts: tuple[Attempt, ...] = ()
    change: Change | None = None  # of its latest round
    unsaved: Unsaved | None = None
    verdict: Verdict | None = None
    passed_before: bool | None = None
    sees_change: bool | None = None
    answer: str = ""
    commands: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    merge_notes: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    sandboxed: bool | None = None
    workspace: Level | None = None
    commit: str | None = None  # the last that pibridge made of it
    times_merged: int = field(default=0, name="landed")  # a follow-up is merged on its own
    reported: int = 0  # characters about this task that went to hosts
    unsettled: bool = False  # its checkout may hold a half-written merge, and was out of reach
    from_ref: bool = False  # it was recovered from its ref alone, which holds no check
    suite: SuiteResult | None = None
    member: Membership | None = None
    told: tuple[Reader, ...] = ()  # those who know how this run ended
    earlier: Change | None = None  # the rounds that were merged before the latest began
    whole: Change | None = None  # those and the latest, as one
    unfinished: tuple[Change, ...] = ()  # earlier follow-ups of which files were left out
    follow_ups: tuple[str, ...] = ()  # the start of what the last few asked for
    mixed: tuple[str, ...] = ()  # files that were merged again with others' lines in them
    is_round_merged: bool = False  # but for `left_out`. An older release has only the status
    left_out: tuple[str, ...] = ()  # files of its result that were not merged, or were taken back
    gone: tuple[str, ...] = ()  # merged files that the checkout had lost when this run began
    taken_back: tuple[tuple[str, int], ...] = ()  # a file, and how many of its merges do not count
    commit_branch: str | None = None  # the new branch that `commit` is on
    lost_to: str | None = None  # the other try at the same task that is merged
    away: Away | None = None

    @property
    def live(self) -> bool:
        return self.status in LIVE

    @property
    def group(self) -> str | None:
        return self.member.group if self.member else None

    @property
    def is_a_try(self) -> bool:
        """One of several at the same task, of which only one may be merged."""
        return self.request.best_of is not None

    @property
    def item(self) -> str:
        """What sets its work apart from that of the other members."""
        return self.member.item if self.member and not self.is_a_try else ""

    @property
    def is_for_comparison(self) -> bool:
        """Its change is not to be merged, so nobody need act on how it ended."""
        return bool(self.lost_to or self.plan.trial)

    @property
    def is_parked(self) -> bool:
        """It is live without a process, and waits for its group's runner to give it one."""
        return self.live and self.run.grouped and self.run.pid is None

    @property
    def is_paused(self) -> bool:
        never_ran = self.run.job == "work" and not self.run.pid and not self.run.rung
        return self.status is Status.BLOCKED and self.run.grouped and never_ran

    @property
    def asks(self) -> bool:
        return self.status is Status.NEEDS_INPUT and not self.is_for_comparison

    @property
    def was_refused(self) -> bool:
        """Whether its last run was an undo or a commit that came to nothing."""
        is_done = self.run.is_done or (self.run.job, self.status) == ("undo", Status.UNDONE)
        return self.run.job in SIDE_JOBS and not self.live and not is_done

    @property
    def own_reason(self) -> str:
        """The reason for its status, which that of a refusal hides."""
        return self.run.failure.reason if self.was_refused and self.run.failure else self.reason

    @property
    def check(self) -> Check | None:
        return self.run.check or self.plan.check

    @property
    def may_edit_tests(self) -> bool:
        return self.request.edit_tests or self.run.edit_tests

    @property
    def title(self) -> str:
        return self.request.shown_title

    @property
    def model(self) -> str:
        if self.status is Status.QUEUED and self.run.model:
            return self.run.model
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
    def result(self) -> Change | None:
        """What its ref holds: all its rounds."""
        return self.whole or self.change or self.earlier

    @property
    def landing(self) -> Change | None:
        """What this run is to merge."""
        return self.run.part.change if self.run.part else self.change

    @property
    def files(self) -> tuple[FileChange, ...]:
        return self.result.files if self.result else ()

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.change.findings if self.change else ()

    @property
    def is_round_closed(self) -> bool:
        return self.is_round_merged or self.status is Status.MERGED

    @property
    def has_open_round(self) -> bool:
        """Whether its latest round has changes, and none of them has been merged."""
        return bool(self.change and self.change.files) and not self.is_round_closed

    @property
    def worker_finished(self) -> bool:
        """Whether what is left to do is to verify and to merge."""
        finished = (Status.VERIFIED, Status.FLAGGED, Status.SETUP_FAILED)
        if not self.change or not self.change.files:
            return False
        return self.attempts[-1].status in finished or self.attempts[-1].came_late

    @property
    def is_held_and_passed(self) -> bool:
        return self.has_open_round and self.attempts[-1].status is Status.VERIFIED

    @property
    def is_on_its_own_branch(self) -> bool:
        """Whether it is held, and `commit --branch` has taken it."""
        return bool(self.commit_branch) and self.is_held_and_passed

    @property
    def was_merged_otherwise(self) -> bool:
        """Whether its last run tried a part of it, or another place. That may fail, and it not."""
        return bool(self.run.part or self.run.moved)

    @property
    def passed_before_retry(self) -> int | None:
        """The number of an attempt that had passed, while nothing since the `retry` has."""
        last_start = max((at for at, one in enumerate(self.attempts) if one.starts_over), default=0)
        passes = [at for at, one in enumerate(self.attempts) if one.status is Status.VERIFIED]
        is_lost = passes and passes[-1] < last_start and not self.times_merged
        return passes[-1] + 1 if is_lost and self.status is not Status.DISCARDED else None

    @property
    def unmerged(self) -> bool:
        """Whether the task holds work that is in neither the checkout nor the bin."""
        has_work = bool(self.has_open_round or self.unsaved or self.left_out or self.gone)
        has_work = has_work or bool(self.passed_before_retry or self.away)
        return has_work and self.status is not Status.DISCARDED and not self.is_for_comparison

    def may_run_here(self, model: str) -> bool:
        """Whether an attempt needs no other machine. One that cannot travel needs none."""
        is_wanted_there = self.request.where == "cluster" and not self.run.stays
        return not is_wanted_there and model not in self.plan.elsewhere

    def protects(self, file: FileChange) -> bool:
        return bool(self.result and set(file.paths).intersection(self.result.protected))

    def elapsed(self, now: float) -> float:
        return self.seconds + (now - self.resumed if self.live else 0.0)


class Entry(Value):
    """One line of a task's transcript."""

    at: float
    kind: EntryKind
    text: str


def result_ref(task_id: str) -> str:
    return f"refs/pibridge/{task_id}"


def refuse_recursion() -> None:
    if os.environ.get(MARK):
        raise UsageError("This is a pibridge worker, which cannot delegate. Do the work yourself.")
