"""A task's life cycle: which status may follow which, and every way to change a stored task.

Nothing else writes a task. `TRANSITIONS` is the whole table, and each method of `Record` is one
thing that can happen to a task.
"""

import time
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple, Self

from msgspec.structs import replace

from pibridge.change import Change, Unsaved
from pibridge.state import transcript
from pibridge.state.slots import Slots
from pibridge.state.store import MergeRecord, Store
from pibridge.status import LIVE, Status
from pibridge.task import (
    Attempt,
    Level,
    Outcome,
    Plan,
    Reader,
    Result,
    Run,
    Rung,
    SuiteResult,
    Task,
    Usage,
    Verdict,
)
from pibridge.views import Progress

ANY = frozenset(Status)
ENDED = ANY - LIVE
_TIED_TO_HOST = "This host ends its child processes, so the task will stop if the host does."


class Event(Enum):
    CONTINUE = auto()
    ASK_TO_MERGE = auto()
    ASK_TO_UNDO = auto()
    WAIT_FOR_WORKER = auto()
    START_ATTEMPT = auto()
    STOP_WORKER = auto()
    JOIN_MERGE_QUEUE = auto()
    FINISH = auto()
    REFUSE_UNDO = auto()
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
    Event.ASK_TO_MERGE: Transition(ENDED - _MERGED, _MERGING),
    Event.ASK_TO_UNDO: Transition(ENDED, _MERGING),
    # The rework loop. It goes round again after a failed verify, or after a failed merge.
    Event.WAIT_FOR_WORKER: Transition(_VERIFYING | _MERGING, _QUEUED),
    Event.START_ATTEMPT: Transition(_QUEUED | _VERIFYING | _MERGING, _RUNNING),
    Event.STOP_WORKER: Transition(_RUNNING | _VERIFYING, _VERIFYING),
    Event.JOIN_MERGE_QUEUE: Transition(_VERIFYING | _MERGING, _MERGING),
    # A run ends and the checkout is as it was. A refused undo goes back to the earlier status.
    Event.FINISH: Transition(LIVE, ENDED - _MERGED - _UNDONE - _DISCARDED),
    Event.REFUSE_UNDO: Transition(_MERGING, ENDED),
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


class Record:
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

    # Starting a run

    def ask_to_continue(self, run: Run, plan: Plan) -> None:
        # What was merged is part of the checkout now, so the follow-up is a change of its own.
        change = None if self.task.status is Status.MERGED else self.task.change
        with self._store.transaction():
            self._reopen(Event.CONTINUE, Status.QUEUED, run)
            self._edit(lambda t: replace(t, plan=plan, change=change, verdict=None, merge_notes=()))

    def ask_to_merge(self, run: Run, plan: Plan) -> None:
        with self._store.transaction():
            self._reopen(Event.ASK_TO_MERGE, Status.MERGING, run)
            self._edit(lambda t: replace(t, plan=plan, merge_notes=()))

    def ask_to_undo(self, run: Run) -> None:
        self._reopen(Event.ASK_TO_UNDO, Status.MERGING, run)

    def runner_launched(self, pid: int, at: float, is_detached: bool) -> None:
        run = replace(self.task.run, pid=pid, launched=at)
        notes = self.task.notes if is_detached else (_TIED_TO_HOST,)
        resumed = self.task.resumed if run.rung else at  # one that was parked goes on with its run
        self._edit(lambda t: replace(t, run=run, resumed=resumed, notes=notes))

    def runner_holds_lock(self) -> None:
        """From here on the lock shows that the runner is alive, and no longer its process id."""
        self._edit(lambda t: replace(t, run=replace(t.run, launched=None)))

    # An attempt

    def wait_for_worker(self, model: str) -> None:
        with self._store.transaction():
            self._move(Event.WAIT_FOR_WORKER, Status.QUEUED)
            self._edit(lambda t: replace(t, run=replace(t.run, model=model)))

    def start_attempt(self, model: str, level: Level) -> None:
        attempts = (*self.task.attempts, Attempt(model, Status.RUNNING))
        with self._store.transaction():
            self._move(Event.START_ATTEMPT, Status.RUNNING)
            self._edit(
                lambda t: replace(
                    t,
                    attempts=attempts,
                    sandboxed=level != "none",
                    workspace=level,
                    verdict=None,
                    suite=None,
                    merge_notes=(),
                )
            )

    def worker_starts(self, place: Unsaved) -> None:
        self._edit(lambda t: replace(t, unsaved=place))

    def worker_stops_listening(self) -> None:
        self._move(Event.STOP_WORKER, Status.VERIFYING)

    def worker_ended(self, usage: Usage) -> None:
        with self._store.transaction():
            self._move(Event.STOP_WORKER, Status.VERIFYING)
            self._edit_last_attempt(lambda attempt: replace(attempt, usage=usage))

    def change_saved(self, change: Change | None) -> None:
        """The worker's edits are in a ref now. No verdict covers them yet."""
        self._edit(lambda t: replace(t, change=change, unsaved=None, verdict=None))

    def end_attempt(self, result: Result, seconds: float) -> None:
        with self._store.transaction():
            self.judge_attempt(result.outcome)
            self._edit_last_attempt(lambda attempt: replace(attempt, seconds=seconds))
            self._edit(
                lambda t: replace(
                    t,
                    verdict=result.outcome.verdict,
                    passed_before=result.sight.passed_before,
                    sees_change=result.sight.sees_change,
                    answer=result.answer,
                    commands=result.commands,
                    notes=result.outcome.notes,
                    outputs=result.outputs or t.outputs,
                )
            )

    def judge_attempt(self, outcome: Outcome) -> None:
        """Also for an attempt that passed alone, and then failed in the merge queue."""
        status, reason, is_full = outcome.status, outcome.reason, outcome.context_full
        self._edit_last_attempt(
            lambda attempt: replace(attempt, status=status, reason=reason, context_full=is_full)
        )

    # Merging

    def join_merge_queue(self, environment: str | None) -> None:
        with self._store.transaction():
            self._move(Event.JOIN_MERGE_QUEUE, Status.MERGING)
            self._edit(lambda t: replace(t, run=replace(t.run, environment=environment)))

    def park(self, rung: Rung) -> None:
        """It has passed, and waits without a process to be merged with others of its group."""
        with self._store.transaction():
            self._move(Event.JOIN_MERGE_QUEUE, Status.MERGING)
            self._edit(lambda t: replace(t, run=replace(t.run, pid=None, rung=rung)))
            Slots(self._store).release_all(self.task.id)

    def not_merged(
        self, verdict: Verdict | None, notes: tuple[str, ...], suite: SuiteResult | None = None
    ) -> None:
        self._edit(
            lambda t: replace(t, verdict=verdict or t.verdict, merge_notes=notes, suite=suite)
        )

    def change_replaced(self, change: Change) -> None:
        """By one that stands for its follow-ups too, or by the same in a new clone."""
        self._edit(lambda t: replace(t, change=change))

    def merged(
        self,
        merge: MergeRecord,
        verdict: Verdict | None,
        notes: tuple[str, ...],
        commit: str | None,
        suite: SuiteResult | None = None,
    ) -> None:
        with self._store.transaction():
            self._end(Event.MERGE, Status.MERGED)
            self._store.add_merge(self.task.plan.root, merge)
            count = self.task.times_merged + 1
            self._edit(
                lambda t: replace(
                    t,
                    times_merged=count,
                    verdict=verdict,
                    suite=suite,
                    merge_notes=notes,
                    commit=commit,
                )
            )

    def undone(self, notes: tuple[str, ...]) -> None:
        with self._store.transaction():
            self._end(Event.UNDO, Status.UNDONE)
            self._store.drop_merges(self.task.id)
            self._edit(lambda t: replace(t, times_merged=0, merge_notes=notes, commit=None))

    # Ending a run in any other way

    def finish(self, status: Status, reason: str) -> None:
        with self._store.transaction():
            self._close_open_attempt(status, transcript.get_progress(self.task.id).usage)
            self._end(Event.FINISH, status, reason)

    def refuse_undo(self, reason: str) -> None:
        self._end(Event.REFUSE_UNDO, self.task.run.before or Status.MERGED, f"Not undone. {reason}")

    def discard(self) -> None:
        with self._store.transaction():
            self._close_open_attempt(Status.CANCELLED, Usage())
            self._end(Event.DISCARD, Status.DISCARDED)
            self.change_saved(None)

    # At any time

    def note_unsettled(self, is_unsettled: bool) -> None:
        self._edit(lambda t: replace(t, unsettled=is_unsettled))

    def note_reported(self, characters: int, told: Reader | None) -> None:
        """`told` has now heard how the run in `task` ended."""
        seen = self.task.run.mark

        def edit(t: Task) -> Task:
            readers = {*t.told, told} if told and t.run.mark == seen else set(t.told)
            return replace(t, reported=t.reported + characters, told=tuple(sorted(readers)))

        self._edit(edit)

    def _reopen(self, event: Event, status: Status, run: Run) -> None:
        with self._store.transaction():
            self._move(event, status)
            now = time.time()
            self._edit(lambda t: replace(t, run=run, reason="", ended=None, resumed=now, told=()))
            transcript.set_progress(self.task.id, Progress())

    def _close_open_attempt(self, status: Status, uncounted: Usage) -> None:
        if self.task.attempts and self.task.attempts[-1].status is Status.RUNNING:
            self._edit_last_attempt(lambda a: replace(a, status=status, usage=a.usage + uncounted))

    def _end(self, event: Event, status: Status, reason: str = "") -> None:
        """Give the task its final status, and free whatever it holds."""
        with self._store.transaction():
            now = time.time()
            self._edit(lambda t: replace(t, reason=reason, ended=now, seconds=t.elapsed(now)))
            self._move(event, status)
            Slots(self._store).release_all(self.task.id)
            self._store.drop_messages(self.task.id, "cancel", "discard")
            transcript.append(self.task.id, "status", f"{status} {reason}".strip())

    def _move(self, event: Event, status: Status) -> None:
        """The only place where a status changes."""
        with self._store.transaction():
            stored = self._store.get(self.task.id)
            require_allowed(event, stored.status, status)
            self.task = self._store.write_task(replace(stored, status=status))

    def _edit_last_attempt(self, edit: Callable[[Attempt], Attempt]) -> None:
        self._edit(lambda t: replace(t, attempts=(*t.attempts[:-1], edit(t.attempts[-1]))))

    def _edit(self, edit: Callable[[Task], Task]) -> None:
        """Of the row as it is stored now: another process may have written it meanwhile."""
        with self._store.transaction():
            self.task = self._store.write_task(edit(self._store.get(self.task.id)))
