"""A task's life cycle: every way to change a stored task. Nothing else writes a task.

Each method of `TaskLifecycle` is one thing that can happen to it. `TRANSITIONS` is the whole table
of which status may follow which.
"""

import functools
import time
from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import Concatenate, Literal, NamedTuple, ParamSpec, Self

from msgspec.structs import replace

from pibridge.model import best_of
from pibridge.model.change import Change, CommitRequest, MergeTarget, Needs, RemoteWork, UnsavedWork
from pibridge.model.request import Check, Plan
from pibridge.model.results import (
    Attempt,
    AttemptResult,
    EscalationState,
    Outcome,
    Review,
    Usage,
)
from pibridge.model.rounds import MergeRecord, Merges, Reading, Rounds
from pibridge.model.run import (
    CommitJob,
    Job,
    MemberMergeJob,
    MergeJob,
    Reader,
    Run,
    UndoJob,
    WorkJob,
    new_mark,
)
from pibridge.model.status import HELD_AFTER_A_PASS, LIVE, Status
from pibridge.model.task import Level, Task
from pibridge.model.views import Progress
from pibridge.store import events, transcript
from pibridge.store.history import Spending
from pibridge.store.slots import Slots
from pibridge.store.tasks import Groups, Store
from pibridge.system.text import head

ANY = frozenset(Status)
ENDED = ANY - LIVE

_HAS_PASSED = HELD_AFTER_A_PASS | {
    Status.VERIFIED,
    Status.UNVERIFIED,
    Status.BLOCKED,
    Status.UNDONE,
}
_MOST_FOLLOW_UPS, _FOLLOW_UP_CHARACTERS = 10, 500
_TIED_TO_HOST = "This host ends its child processes, so the task will stop if the host does."
_Part = Literal["run", "worker", "verification", "rounds", "merges", "member"]
_Arguments = ParamSpec("_Arguments")


class Event(Enum):
    CONTINUE = auto()
    ASK_TO_MERGE = auto()
    RECHECK = auto()
    CONFIRM = auto()
    WAIT_FOR_WORKER = auto()
    START_ATTEMPT = auto()
    WITHDRAW_ATTEMPT = auto()
    STOP_WORKER = auto()
    JOIN_MERGE_QUEUE = auto()
    FINISH = auto()
    RETURN = auto()
    FLAG = auto()
    STOP_WAITING = auto()
    DISCARD = auto()
    MERGE = auto()
    UNDO = auto()


class Transition(NamedTuple):
    before: frozenset[Status] | set[Status]
    after: frozenset[Status] | set[Status]


_QUEUED, _RUNNING = {Status.QUEUED}, {Status.RUNNING}
_VERIFYING, _MERGING = {Status.VERIFYING}, {Status.MERGING}
_MERGED, _UNDONE, _DISCARDED = {Status.MERGED}, {Status.UNDONE}, {Status.DISCARDED}

# A new task is `queued`. For each event: the statuses in which it may happen, and where it leads.
TRANSITIONS = {
    # Someone asks for a new run of an ended task.
    Event.CONTINUE: Transition(ENDED, _QUEUED),
    Event.ASK_TO_MERGE: Transition(ENDED, _MERGING),  # or to undo. A commit changes no status
    # What is there is held to a corrected check, with no worker. What was merged may pass it.
    Event.RECHECK: Transition(_QUEUED, _VERIFYING),
    Event.CONFIRM: Transition(_VERIFYING, _MERGED),
    # The rework loop. It goes round again after a failed verify, or after a failed merge.
    Event.WAIT_FOR_WORKER: Transition(_VERIFYING | _MERGING, _QUEUED),
    Event.START_ATTEMPT: Transition(_QUEUED | _VERIFYING | _MERGING, _RUNNING),
    Event.WITHDRAW_ATTEMPT: Transition(_RUNNING, _QUEUED),
    Event.STOP_WORKER: Transition(_RUNNING | _VERIFYING, _VERIFYING),
    Event.JOIN_MERGE_QUEUE: Transition(_VERIFYING | _MERGING, _MERGING),
    # A run ends unmerged. An undo that leaves anything returns to the old status.
    Event.FINISH: Transition(LIVE, ENDED - _MERGED - _UNDONE - _DISCARDED),
    Event.RETURN: Transition(_MERGING, ENDED),
    Event.FLAG: Transition(ENDED - _MERGED - _UNDONE - _DISCARDED, {Status.FLAGGED}),
    Event.STOP_WAITING: Transition({Status.BLOCKED}, {Status.CANCELLED}),
    Event.DISCARD: Transition(ANY - _MERGED, _DISCARDED),
    # The checkout was written. After a crash the store may hear of that late, and must accept it.
    Event.MERGE: Transition(ANY - _MERGED, _MERGED),
    Event.UNDO: Transition(ANY, _UNDONE),
}


class IllegalTransition(AssertionError):
    """A bug in pibridge. What users may not do is refused earlier, with a remedy."""


def require_allowed(event: Event, before: Status, after: Status) -> None:
    allowed = TRANSITIONS[event]
    if before not in allowed.before or after not in allowed.after:
        raise IllegalTransition(f"{event.name} cannot take a task from {before} to {after}")


def _event(
    method: Callable[Concatenate["TaskLifecycle", _Arguments], None],
) -> Callable[Concatenate["TaskLifecycle", _Arguments], None]:
    """Make a method one transaction: read the row, let the method change it, and write it.

    The row is read again because another process may have written it meanwhile.
    """

    @functools.wraps(method)
    def event(
        lifecycle: "TaskLifecycle", /, *values: _Arguments.args, **named: _Arguments.kwargs
    ) -> None:
        with lifecycle._store.transaction():
            lifecycle.task = before = lifecycle._store.get(lifecycle.task.id)
            method(lifecycle, *values, **named)
            lifecycle._store.write_task(lifecycle.task)
            if before.live and not lifecycle.task.live:
                events.note_ending(lifecycle._store, lifecycle.task)

    return event


class TaskLifecycle:
    """One task's row in the store. `task` is the row as this object last read or wrote it."""

    def __init__(self, store: Store, task: Task) -> None:
        self._store, self.task = store, task

    @classmethod
    def create(cls, store: Store, task: Task) -> Self:
        assert task.status is Status.QUEUED
        return cls(store, store.write_task(task))

    @classmethod
    def recover(cls, store: Store, task: Task) -> Self:
        """Put back a task that the store has lost, as it last stood."""
        return cls(store, store.write_task(task))

    # Starting a run. One that is `grouped` was asked of the task's group.

    @_event
    def ask_to_continue(
        self,
        message: str,
        plan: Plan,
        after: tuple[str, ...],
        *,
        starts_over: bool = False,
        is_corrected: bool = False,
        checks_first: bool = False,
        grouped: bool = False,
    ) -> None:
        """What was merged is part of the checkout, so a follow-up of that is a new round."""
        task = self.task
        asked = (*task.rounds.follow_ups, head(message.strip(), _FOLLOW_UP_CHARACTERS))
        unheard = task.run.work if task.blocked_by or task.is_paused else None
        if unheard and unheard.message and not starts_over:
            message = "\n\n".join(filter(None, dict.fromkeys([unheard.message, message])))
        if (plan.check, plan.scope) != (task.plan.check, task.plan.scope):
            self._correct(plan)
        job = WorkJob(
            model=plan.model,
            message=message,
            last_ending=Outcome(task.status, task.reason, task.verification.verdict),
            starts_over=starts_over,
            spent_before=task.usage.cost,
            gave_up_on=task.away.machine if task.away else "",
            is_corrected=is_corrected or bool(unheard and unheard.is_corrected),
            checks_first=checks_first and not message and not starts_over,
            as_merged=_as_merged(self.task),
        )
        self._set(location=task.unsaved, request=replace(task.request, after=after))
        seen = task.change if task.has_open_round and not starts_over else None
        self._set_in("rounds", before_follow_up=seen and (seen.base.tree, seen.tree))
        if task.rounds.is_merged:
            self.task = with_new_round(self.task)
        elif starts_over or task.status in _HAS_PASSED:
            self._set_in("rounds", passed=None if starts_over else task.change)
        self._start_run(job, grouped)
        self._move(Event.CONTINUE, Status.QUEUED)
        self._set(plan=plan, reason="")
        self._set_in("verification", verdict=None, withheld=None, notes=(), check=None)
        self._set_in("rounds", follow_ups=tuple(filter(None, asked))[-_MOST_FOLLOW_UPS:])
        self._set_in("merges", commit_branch=None)

    @_event
    def ask_to_merge(
        self,
        job: MergeJob,
        plan: Plan,
        check: Check | None = None,
        gone: tuple[str, ...] = (),
        *,
        grouped: bool = False,
    ) -> None:
        """`check` takes the place of the task's own."""
        if self.task.plan.holdout not in (None, plan.holdout):
            self._excuse_attempts()
        self._start_run(job, grouped)
        self._move(Event.ASK_TO_MERGE, Status.MERGING)
        self._set(plan=plan, reason="")
        self._set_in("verification", notes=(), check=check)
        self._set_in("merges", gone=gone, commit_branch=None)

    @_event
    def ask_to_undo(self, job: UndoJob, *, grouped: bool = False) -> None:
        self._start_run(job, grouped)
        self._move(Event.ASK_TO_MERGE, Status.MERGING)

    @_event
    def ask_to_commit(self, commits: CommitRequest) -> None:
        self._start_run(CommitJob(commits), grouped=False)

    @_event
    def unblock(self) -> None:
        """A task that it waits for is at work again."""
        run = self.task.run
        self._start_run(replace(run.job, blocked_by=None), run.grouped)
        self._move(Event.CONTINUE, Status.QUEUED)
        self._set(reason="")

    @_event
    def route_chosen(self, plan: Plan) -> None:
        self._set(plan=plan)
        self._set_in_work(model=plan.model)

    @_event
    def runner_launched(self, pid: int, at: float, is_detached: bool) -> None:
        self._set_in("run", pid=pid, launched=at)
        if not isinstance(self.task.run.job, MemberMergeJob):  # which goes on with its run
            self._set_in("run", started=at)
        if not is_detached:
            self._set_in("worker", notes=(_TIED_TO_HOST,))

    @_event
    def runner_holds_lock(self) -> None:
        """From here on the lock shows that the runner is alive, and no longer its process id."""
        self._set_in("run", launched=None)

    # A corrected check, on what is there

    @_event
    def recheck_starts(self) -> None:
        self._move(Event.RECHECK, Status.VERIFYING)

    @_event
    def rechecked(self, result: AttemptResult) -> None:
        """With no open round, it was the checkout that was checked, and no attempt's change."""
        outcome, work = result.outcome, self.task.run.work
        self._set_in("verification", verdict=outcome.verdict, withheld=outcome.withheld)
        self._set_in("verification", sight=result.sight, suite=None)
        if self.task.has_open_round:
            self._judge_attempt(outcome)
            self._set_in_last_attempt(is_rechecked=True)
            self._set_in("worker", notes=outcome.notes)
        elif work and work.as_merged and outcome.status is Status.VERIFIED:
            self._set(rounds=work.as_merged[0], merges=work.as_merged[1])
            self._end(Event.CONFIRM, Status.MERGED)

    # An attempt

    @_event
    def wait_for_worker(self, model: str) -> None:
        self._move(Event.WAIT_FOR_WORKER, Status.QUEUED)
        self._set_in_work(model=model)

    @_event
    def stays_here(self, why: str) -> None:
        self._set_in_work(stays=why)

    @_event
    def start_attempt(
        self, model: str, level: Level, starts_over: bool = False, machine: str | None = None
    ) -> None:
        new = Attempt(model, Status.RUNNING, starts_over=starts_over, machine=machine)
        if (work := self.task.run.work) and work.last_ending and self.task.attempts:
            new = replace(new, is_follow_up=True)
        self._move(Event.START_ATTEMPT, Status.RUNNING)
        self._set(attempts=(*self.task.attempts, new))
        self._set_in("worker", level=level)
        self._set_in("verification", verdict=None, withheld=None, suite=None, notes=())

    @_event
    def withdraw_attempt(self) -> None:
        """The machine that it was sent to never began it."""
        self._move(Event.WITHDRAW_ATTEMPT, Status.QUEUED)
        self._set(attempts=self.task.attempts[:-1], location=self.task.unsaved)

    @_event
    def worker_starts(self, place: UnsavedWork) -> None:
        self._set(location=place)

    @_event
    def sent_away(self, away: RemoteWork | None) -> None:
        """None when there is nothing to fetch any more."""
        self._set(location=away or self.task.unsaved)

    @_event
    def collected(self, answer: str, usage: Usage, reason: str, *, is_complete: bool) -> None:
        """What another machine has made of an attempt whose run had ended here."""
        Spending(self._store).add(usage.cost - self.task.attempts[-1].usage.cost)
        self._set_in_last_attempt(usage=usage, came_late=is_complete)
        self._set_in("worker", answer=answer)
        self._set(reason=reason, location=self.task.unsaved)

    @_event
    def worker_stops_listening(self) -> None:
        self._move(Event.STOP_WORKER, Status.VERIFYING)

    @_event
    def worker_ended(self, usage: Usage) -> None:
        self._move(Event.STOP_WORKER, Status.VERIFYING)
        self._set_in_last_attempt(usage=usage)

    @_event
    def change_saved(
        self, change: Change | None, whole: Change | None, left_by: int | None = None
    ) -> None:
        """The worker's edits are in a ref now. No verdict covers them yet."""
        self._set_in("rounds", latest=change, whole=whole, left_by=left_by)
        self._set_in("verification", verdict=None)
        self._set(location=self.task.away)

    @_event
    def end_attempt(self, result: AttemptResult, seconds: float) -> None:
        self._judge_attempt(result.outcome)
        self._set_in_last_attempt(seconds=seconds)
        verdict, withheld = result.outcome.verdict, result.outcome.withheld
        self._set_in("verification", verdict=verdict, withheld=withheld, sight=result.sight)
        self._set_in(
            "worker",
            answer=result.answer,
            commands=result.commands,
            notes=result.outcome.notes,
            outputs=result.outputs or self.task.worker.outputs,
        )

    @_event
    def review_starts(self, model: str) -> None:
        """One that was cut short has been paid for."""
        spent = self.task.review.usage if self.task.review else Usage()
        self._set_in_last_attempt(review=Review(model, usage=spent))

    @_event
    def reviewer_ended(self, usage: Usage) -> None:
        self._add_to_review(usage)

    @_event
    def reviewed(self, change: Change, outcome: Outcome) -> None:
        """`change` has the reviewer's findings. With no verdict, the worker is not at fault."""
        assert self.task.review
        is_approved = outcome.status is Status.VERIFIED
        self._set_in_last_attempt(review=replace(self.task.review, approved=is_approved))
        self._set_in("rounds", latest=change)
        if not is_approved and not outcome.final:
            self._judge_attempt(outcome)

    @_event
    def sent_back(self, failure: Outcome) -> None:
        """The last attempt is to be reworked. It may have passed alone, and failed to merge."""
        self._judge_attempt(failure)
        self._set_in("run", job=self.task.run.work)

    # Merging

    @_event
    def join_merge_queue(self, environment: str | None) -> None:
        self._set_in("run", environment=environment)
        if not self.task.run.is_side_job:
            self._move(Event.JOIN_MERGE_QUEUE, Status.MERGING)

    @_event
    def park(self, rung: EscalationState) -> None:
        """It has passed, and waits without a process to be merged with others of its group."""
        self._move(Event.JOIN_MERGE_QUEUE, Status.MERGING)
        assert self.task.run.work
        self._set_in("run", job=MemberMergeJob(self.task.run.work, rung), pid=None)
        Slots(self._store).release_all(self.task.id)

    @_event
    def not_merged(self, outcome: Outcome, notes: tuple[str, ...]) -> None:
        self._set_in("verification", notes=notes, suite=outcome.suite, withheld=outcome.withheld)
        if outcome.verdict:
            self._set_in("verification", verdict=outcome.verdict)

    @_event
    def change_replaced(self, change: Change) -> None:
        """By the same in a new clone, which has none of its rounds."""
        self._set_in("rounds", latest=change, earlier=None, whole=None)

    @_event
    def rounds_rebuilt(self, earlier: Change, whole: Change | None) -> None:
        self._set_in("rounds", earlier=earlier, whole=whole, missing=0)

    @_event
    def note_gone(self, paths: Iterable[str]) -> None:
        self._set_in("merges", gone=tuple(sorted(paths)))

    @_event
    def moved_to(self, place: MergeTarget) -> None:
        self._set(plan=self.task.plan.at(place))

    @_event
    def merged(
        self, merge: MergeRecord, passed: Outcome, commit: str | None, gone: tuple[str, ...] = ()
    ) -> None:
        """`gone` are files of its earlier merges that the checkout had lost before this one."""
        self._end(Event.MERGE, Status.MERGED)
        self._tell_other_tries(winner=self.task.id)
        if self.task.check != self.task.plan.check:
            self._excuse_attempts()
        self.task = with_merge(leaving_out(self.task, gone), merge, commit)
        if isinstance(self.task.run.job, MergeJob):
            self._accept()
        self._set_in("verification", verdict=passed.verdict, withheld=passed.withheld)
        self._set_in("verification", suite=passed.suite, notes=passed.notes)

    @_event
    def undone(self, notes: tuple[str, ...]) -> None:
        self._end(Event.UNDO, Status.UNDONE)
        self._tell_other_tries(winner=None)
        self.task = undone(self.task)
        self._set_in("verification", notes=notes, verdict=None, suite=None, withheld=None)

    @_event
    def no_longer_passes(self) -> None:
        """One of its commands, once another task is undone."""
        if not self.task.live and self.task.status is Status.MERGED:
            self._set_in("verification", verdict=None, suite=None, withheld=None)

    @_event
    def undo_checked(self, objection: str) -> None:
        if self.task.live and isinstance(job := self.task.run.job, UndoJob):
            self._set_in("run", job=replace(job, objection=objection))

    @_event
    def partly_undone(self, paths: tuple[str, ...], notes: tuple[str, ...]) -> None:
        self._end_side_job(refusal="")
        self.task = leaving_out(self.task, paths)
        self._set_in("verification", notes=notes, suite=None)

    @_event
    def committed(self, commit: str | None, done: CommitRequest) -> None:
        """`done` lists the tasks only for the one whose run made the commits."""
        if done.tasks:
            self._set_in("run", job=CommitJob(done))
            self._end_side_job(refusal="")
        if commit:
            self.task = with_commit(self.task, commit, done)
            self._accept()
            self._set_refusal("")

    @_event
    def commit_needs(self, needs: Needs) -> None:
        job = self.task.run.job
        assert isinstance(job, CommitJob)
        self._set_in("run", job=CommitJob(replace(job.commits, needs=needs)))

    # Ending a run in any other way

    @_event
    def finish(self, status: Status, reason: str) -> None:
        self._close_open_attempt(status, transcript.get_progress(self.task.id).usage)
        self._end(Event.FINISH, status, reason)
        if (moved := self.task.run.merge.moved) and not self.task.merges.unsettled:
            self._set(plan=self.task.plan.at(moved[0]))

    @_event
    def block_on(self, needed: Task) -> None:
        self._set_in_work(blocked_by=needed.blocked_by or needed.id)
        self._end(Event.FINISH, Status.BLOCKED, reason_to_wait(needed))

    @_event
    def stays_blocked_on(self, needed: Task) -> None:
        self._set_in_work(blocked_by=needed.blocked_by or needed.id)
        self._set(reason=reason_to_wait(needed))

    @_event
    def stop_waiting(self) -> None:
        self._move(Event.STOP_WAITING, Status.CANCELLED)
        self._set(reason="")

    @_event
    def refuse(self, reason: str) -> None:
        """An undo or a commit."""
        done = "undone" if isinstance(self.task.run.job, UndoJob) else "committed"
        if self.task.merges.unsettled:
            said = f"It may have been {done}. Look at it again once the checkout can be reached."
        else:
            said = f"Not {done}."
        self._end_side_job(refusal=f"{said} {reason}")

    @_event
    def flag(self, change: Change, reason: str) -> None:
        """For an ended task, whose change is inspected only as someone asks to merge it."""
        self._move(Event.FLAG, Status.FLAGGED)
        self._set(reason=reason)
        self._set_refusal("")
        self._set_in("rounds", latest=change)

    @_event
    def discard(self) -> None:
        self._close_open_attempt(Status.CANCELLED, Usage())
        self._end(Event.DISCARD, Status.DISCARDED)
        self.task = discarded(self.task)
        self._set(location=None)
        self._set_in("verification", verdict=None, withheld=None)

    # At any time

    @_event
    def note_unsettled(self, is_unsettled: bool) -> None:
        self._set_in("merges", unsettled=is_unsettled)

    @_event
    def note_reported(self, characters: int, told: Reader | None, mark: str) -> None:
        """`told` has now heard how the run with this mark ended."""
        self._set(reported=self.task.reported + characters)
        if told and self.task.run.mark == mark:
            self._set_in("run", told=tuple(sorted({*self.task.run.told, told})))

    @_event
    def note_read(self, reading: Reading) -> None:
        self._set_in("rounds", reading=reading)

    @_event
    def lost_to(self, winner: str | None) -> None:
        """Another try at the same task was merged, or with None, undone again."""
        self._set_in("member", lost_to=winner)
        if winner and self.task.live and not self.task.run.is_side_job:
            self._store.send(self.task.id, "cancel")

    # The steps of events, which change `task` and leave the writing to `_event`

    def _start_run(self, job: Job, grouped: bool) -> None:
        if (task := self.task).live:
            raise IllegalTransition(f"{task.id} has a run under way")
        run = Run(job, new_mark(task.id), time.time(), before=task.status, grouped=grouped)
        self._set(run=run)
        transcript.set_progress(task.id, Progress())

    def _tell_other_tries(self, winner: str | None) -> None:
        """A merge is written only if its task is not cancelled, so no second try can follow."""
        for other in best_of.rivals(self.task, Groups(self._store).members):
            TaskLifecycle(self._store, other).lost_to(winner)

    def _accept(self) -> None:
        """Whoever asks to merge or to commit a change has dealt with it."""
        if (change := self.task.result) and not self.task.is_reviewed:
            self._set_in("rounds", reading=Reading(change.base.tree, change.tree, "accepted"))

    def _judge_attempt(self, outcome: Outcome) -> None:
        self._set_in_last_attempt(
            status=outcome.status,
            reason=outcome.reason,
            context_full=outcome.context_full,
            stalled=outcome.stalled,
        )

    def _correct(self, plan: Plan) -> None:
        """A commit of what was merged earlier is held to the new check too."""
        self._excuse_attempts()
        if plan.check != self.task.plan.check:
            records = tuple(replace(one, check=plan.check) for one in self.task.merges.records)
            self._set_in("merges", records=records)

    def _excuse_attempts(self) -> None:
        self._set(attempts=tuple(replace(one, is_excused=True) for one in self.task.attempts))

    def _close_open_attempt(self, status: Status, uncounted: Usage) -> None:
        if self.task.attempts and self.task.attempts[-1].status is Status.RUNNING:
            self._set_in_last_attempt(status=status, usage=self.task.attempts[-1].usage + uncounted)
        else:
            self._add_to_review(uncounted)

    def _add_to_review(self, usage: Usage) -> None:
        if review := self.task.review:
            self._set_in_last_attempt(review=replace(review, usage=review.usage + usage))

    def _end(self, event: Event, status: Status, reason: str = "") -> None:
        """Give the task its final status."""
        self._move(event, status)
        self._set(reason=reason)
        self._set_refusal("")
        self._end_run()

    def _end_side_job(self, refusal: str) -> None:
        """After a crash, a job that was done may have been ended as refused already."""
        self._set_refusal(refusal)
        if self.task.status is Status.MERGING:
            self._move(Event.RETURN, self.task.run.before or Status.MERGED)
        if self.task.live:
            self._end_run()

    def _end_run(self) -> None:
        """Stop the task's clock, and free whatever it holds."""
        task, now = self.task, time.time()
        self._set(seconds=task.elapsed(now), run=replace(task.run, ended=now))
        Slots(self._store).release_all(task.id)
        self._store.drop_messages(task.id, "cancel", "discard")
        transcript.append(task.id, "status", f"{task.status} {task.shown_reason}".strip())

    def _move(self, event: Event, status: Status) -> None:
        """The only place where a status changes."""
        require_allowed(event, self.task.status, status)
        self._set(status=status)

    def _set_refusal(self, refusal: str) -> None:
        if self.task.run.is_side_job:
            self._set_in("run", job=replace(self.task.run.job, refusal=refusal))

    def _set_in_work(self, **fields: object) -> None:
        assert isinstance(self.task.run.job, WorkJob)
        self._set_in("run", job=replace(self.task.run.job, **fields))

    def _set_in_last_attempt(self, **fields: object) -> None:
        *earlier, last = self.task.attempts
        self._set(attempts=(*earlier, replace(last, **fields)))

    def _set_in(self, part: _Part, **fields: object) -> None:
        """Set fields of one of the values that the task is made of."""
        self._set(**{part: replace(getattr(self.task, part), **fields)})

    def _set(self, **fields: object) -> None:
        self.task = replace(self.task, **fields)


def reason_to_wait(needed: Task) -> str:
    """One that is blocked itself stands for the task that someone must see to."""
    own = f"It waits for {needed.name}, which is {needed.status}."
    return needed.reason if needed.blocked_by else own


def _as_merged(task: Task) -> tuple[Rounds, Merges] | None:
    """If all its work is in the checkout. A follow-up that came to nothing has not changed that."""
    if task.rounds.is_merged:
        return task.rounds, task.merges
    before = task.run.work and task.run.work.as_merged
    is_as_before = before and not task.has_open_round and not task.rounds.missing
    return (before[0], task.merges) if before and is_as_before else None


def with_new_round(task: Task) -> Task:
    # What a `merge` has failed to bring into the checkout is the worker's to mend.
    has_failed = isinstance(task.run.job, MergeJob) and task.status is not Status.MERGED
    old, unfinished = task.rounds, task.rounds.unfinished
    if old.earlier and old.latest and not old.latest.paths.isdisjoint(task.merges.left_out):
        unfinished += (old.latest,)
    new = replace(
        old,
        latest=task.to_merge if has_failed else None,
        is_merged=False,
        earlier=old.result,
        whole=old.result,
        unfinished=unfinished,
        passed=None,
        left_by=None,
    )
    return replace(task, rounds=new)


def with_merge(task: Task, merge: MergeRecord, commit: str | None) -> Task:
    old, part = task.merges, task.run.merge.part
    rest = set(old.left_out) - (task.to_merge.paths if task.to_merge else set())
    new = replace(
        old,
        count=old.count + 1,
        records=(*old.records, replace(merge, commit=commit)),
        left_out=part.rest if part else tuple(sorted(rest)),
        gone=(),
        commit=commit,
        commit_branch=None,
    )
    return replace(task, merges=new, rounds=replace(task.rounds, is_merged=True))


def with_commit(task: Task, commit: str, done: CommitRequest) -> Task:
    """A commit on a new branch does not take the place of one on the user's own."""
    records = [
        one if done.branch and one.commit else replace(one, commit=commit)
        for one in task.merges.records
    ]
    restaged = next((one.restaged for one in done.made if one.commit == commit), None)
    if records and restaged:
        records[-1] = replace(records[-1], restaged=restaged)
    merges = replace(task.merges, records=tuple(records), commit=commit, commit_branch=done.branch)
    return replace(task, merges=merges)


def leaving_out(task: Task, paths: tuple[str, ...]) -> Task:
    old = task.merges
    counts = dict(old.taken_back) | dict.fromkeys(paths, old.count)
    new = replace(
        old,
        taken_back=tuple(counts.items()),
        left_out=tuple(sorted({*old.left_out, *paths})),
        mixed=_mixed_if_merged_again(task, paths),
    )
    return replace(task, merges=new)


def undone(task: Task) -> Task:
    """All its rounds are one change now, for `merge` to bring back."""
    none = replace(
        task.merges, count=0, records=(), taken_back=(), commit=None, undone_first=task.merges.first
    )
    return _as_one_round(replace(task, merges=none), task.result)


def discarded(task: Task) -> Task:
    """What it merged earlier stays in the checkout, and is missing from its rounds."""
    return _as_one_round(task, None)


def _as_one_round(task: Task, change: Change | None) -> Task:
    mixed = _mixed_if_merged_again(task, change.paths if change else ())
    return replace(
        task,
        rounds=Rounds(change, missing=task.merges.count, follow_ups=task.rounds.follow_ups),
        merges=replace(task.merges, mixed=mixed, left_out=(), gone=()),
    )


def _mixed_if_merged_again(task: Task, paths: Iterable[str]) -> tuple[str, ...]:
    """These files would come from the task's ref, where some may have others' lines in them."""
    mixed = set(paths).intersection(task.result.mixed if task.result else ())
    return tuple(sorted({*task.merges.mixed, *mixed}))
