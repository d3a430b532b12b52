"""A run of a task, and the jobs that it can have: work, merge, undo or commit."""

import os
from typing import Literal

from pibridge.errors import UsageError
from pibridge.model import Value
from pibridge.model.change import CommitRequest, MergeTarget, PartialChange
from pibridge.model.results import EscalationState, Outcome
from pibridge.model.rounds import Merges, Rounds
from pibridge.model.status import Status

Reader = Literal["cli", "mcp"]

MARK = "PIBRIDGE_TASK"  # the variable by which a task's processes are known
PORT = "PIBRIDGE_PORT"  # the variable that holds a port of the task's own

RUNNER = "pibridge.runner"  # the module, which a runner's command line has before the task's id


class WorkJob(Value, tag="work"):
    """Have a worker do the task, and merge what passes: a dispatch, `continue` or `retry`."""

    model: str | None = None  # the one that it waits for
    message: str = ""
    last_ending: Outcome | None = None  # of the run before this one
    starts_over: bool = False  # from a clean tree and an empty conversation
    spent_before: float = 0.0  # by the task's earlier runs, which the cost limit does not count
    stays: str = ""  # why it does not go to the cluster
    gave_up_on: str = ""  # a machine from which the attempt before it was never fetched
    blocked_by: str | None = None  # the task that must be mended or merged before it can start
    is_corrected: bool = False  # it has a new check or scope, of which its worker knows nothing
    checks_first: bool = False  # nothing else is asked for, and what is there may well pass now
    as_merged: tuple[Rounds, Merges] | None = None  # to go back to, if it passes the new check


class MemberMergeJob(Value, tag="member_merge"):
    """Merge a group's member that has passed, in a batch with others.

    If the merge fails, the member goes back to `work`, with the rework that `rung` has left.
    """

    work: WorkJob
    rung: EscalationState


class MergeJob(Value, tag="merge"):
    """Verify and merge what an ended task holds, because someone asked for it."""

    edit_tests: bool = False
    part: PartialChange | None = None
    moved: tuple[MergeTarget, MergeTarget] | None = None  # by `merge --here`: from, and to
    commit: CommitRequest | None = None  # for a task with `merge=commit`, if `commit` was asked


class SideJob(Value, kw_only=True):
    """A job that does not judge the task. If it is refused, the task's status stays as it was."""

    refusal: str = ""


class UndoJob(SideJob, tag="undo"):
    paths: tuple[str, ...] = ()  # the only ones to take back; all if there are none
    along: tuple[str, ...] = ()  # the tasks and groups that the same request undoes next
    # A group's first member checks what stays for them all: empty if it holds, or else why not.
    objection: str | None = None


class CommitJob(SideJob, tag="commit"):
    """Commit some tasks. The first of them has the job, so that it can be awaited and cancelled."""

    commits: CommitRequest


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


def new_mark(name: str) -> str:
    """For a new run of the task or group with this id."""
    return f"{name}-{os.urandom(6).hex()}"


def refuse_recursion() -> None:
    if os.environ.get(MARK):
        raise UsageError("This is a pibridge worker, which cannot delegate. Do the work yourself.")
