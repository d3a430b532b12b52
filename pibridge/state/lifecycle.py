"""A task's life cycle: every way to change a stored task.

Nothing else writes a task. Each method of `Record` is one thing that can happen to it, and
`transitions` says in which statuses.
"""

import time
from collections.abc import Callable, Iterable
from typing import Self

from msgspec.structs import replace

from pibridge.change import Away, Change, Commits, Place, Unsaved
from pibridge.request import Plan
from pibridge.state import rounds, transcript
from pibridge.state.groups import Groups
from pibridge.state.slots import Slots
from pibridge.state.spending import Spending
from pibridge.state.store import MergeRecord, Store
from pibridge.state.transitions import Event, require_allowed
from pibridge.status import Status
from pibridge.system.text import head
from pibridge.task import (
    SIDE_JOBS,
    Attempt,
    Level,
    Outcome,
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

_MOST_FOLLOW_UPS, _FOLLOW_UP_CHARACTERS = 10, 500
_TIED_TO_HOST = "This host ends its child processes, so the task will stop if the host does."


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
        """What was merged is part of the checkout, so a follow-up of that is a new round."""
        task = self.task
        asked = (*task.follow_ups, head(run.message.strip(), _FOLLOW_UP_CHARACTERS))
        last = tuple(filter(None, asked))[-_MOST_FOLLOW_UPS:]
        run = replace(run, gave_up_on=task.away.machine) if task.away else run
        with self._store.transaction():
            self.sent_away(None)
            if task.is_round_closed:
                self._edit(rounds.with_new_round)
            self._reopen(Event.CONTINUE, Status.QUEUED, run, is_round_merged=False)
            self._set(plan=plan, verdict=None, merge_notes=(), commit_branch=None, follow_ups=last)

    def ask_to_merge(self, run: Run, plan: Plan, gone: tuple[str, ...] = ()) -> None:
        with self._store.transaction():
            self._reopen(
                Event.ASK_TO_MERGE, Status.MERGING, run, is_round_merged=self.task.is_round_closed
            )
            self._set(plan=plan, merge_notes=(), gone=gone, commit_branch=None)

    def ask_to_undo_or_commit(self, run: Run) -> None:
        task = self.task
        # Its check stays the one that it was merged with.
        run = replace(run, failure=Outcome(task.status, task.own_reason), check=task.run.check)
        self._reopen(
            Event.ASK_TO_MERGE, Status.MERGING, run, is_round_merged=self.task.is_round_closed
        )

    def route_chosen(self, plan: Plan) -> None:
        self._edit(lambda t: replace(t, plan=plan, run=replace(t.run, model=plan.model)))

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

    def stays_here(self, why: str) -> None:
        self._edit(lambda t: replace(t, run=replace(t.run, stays=why)))

    def start_attempt(
        self, model: str, level: Level, starts_over: bool = False, machine: str | None = None
    ) -> None:
        new = Attempt(model, Status.RUNNING, starts_over=starts_over, machine=machine)
        attempts = (*self.task.attempts, new)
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

    def withdraw_attempt(self) -> None:
        """The machine that it was sent to never began it."""
        with self._store.transaction():
            self._move(Event.WITHDRAW_ATTEMPT, Status.QUEUED)
            self._edit(lambda t: replace(t, attempts=t.attempts[:-1], away=None))

    def worker_starts(self, place: Unsaved) -> None:
        self._edit(lambda t: replace(t, unsaved=place))

    def sent_away(self, away: Away | None) -> None:
        """None when there is nothing to fetch any more."""
        self._set(away=away)

    def collected(self, answer: str, usage: Usage, reason: str, *, is_complete: bool) -> None:
        """What another machine has made of an attempt whose run had ended here."""
        with self._store.transaction():
            Spending(self._store).add(usage.cost - self.task.attempts[-1].usage.cost)
            self._edit_last_attempt(lambda a: replace(a, usage=usage, came_late=is_complete))
            self._set(answer=answer, reason=reason, away=None)

    def worker_stops_listening(self) -> None:
        self._move(Event.STOP_WORKER, Status.VERIFYING)

    def worker_ended(self, usage: Usage) -> None:
        with self._store.transaction():
            self._move(Event.STOP_WORKER, Status.VERIFYING)
            self._edit_last_attempt(lambda attempt: replace(attempt, usage=usage))

    def change_saved(self, change: Change | None, whole: Change | None) -> None:
        """The worker's edits are in a ref now. No verdict covers them yet."""
        self._set(change=change, whole=whole, unsaved=None, verdict=None)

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
        facts = {
            key: getattr(outcome, key) for key in ("status", "reason", "context_full", "stalled")
        }
        self._edit_last_attempt(lambda attempt: replace(attempt, **facts))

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
        """By the same in a new clone, which has none of its rounds."""
        self._set(change=change, earlier=None, whole=None)

    def rounds_rebuilt(self, earlier: Change, whole: Change | None) -> None:
        self._set(earlier=earlier, whole=whole)

    def note_gone(self, paths: Iterable[str]) -> None:
        self._set(gone=tuple(sorted(paths)))

    def moved_to(self, place: Place) -> None:
        self._edit(lambda t: replace(t, plan=t.plan.at(place)))

    def merged(
        self,
        merge: MergeRecord,
        verdict: Verdict | None,
        notes: tuple[str, ...],
        commit: str | None,
        suite: SuiteResult | None = None,
        gone: tuple[str, ...] = (),
    ) -> None:
        """`gone` are files of its earlier merges that the checkout had lost before this one."""
        with self._store.transaction():
            self._end(Event.MERGE, Status.MERGED)
            self._store.add_merge(self.task.plan.root, merge)
            self._tell_other_tries(winner=self.task.id)
            self._edit(
                lambda t: replace(
                    rounds.with_landing(rounds.leaving_out(t, gone)),
                    verdict=verdict,
                    suite=suite,
                    merge_notes=notes,
                    commit=commit,
                    commit_branch=None,
                )
            )

    def undone(self, notes: tuple[str, ...]) -> None:
        """All its rounds are one change now, for `merge` to bring back."""
        with self._store.transaction():
            self._end(Event.UNDO, Status.UNDONE)
            self._store.drop_merges(self.task.id)
            self._tell_other_tries(winner=None)
            self._edit(lambda t: rounds.as_one_round(t, t.result))
            self._set(times_merged=0, taken_back=(), merge_notes=notes, commit=None)

    def partly_undone(self, paths: tuple[str, ...], notes: tuple[str, ...]) -> None:
        with self._store.transaction():
            self._return_done()
            self._edit(lambda t: replace(rounds.leaving_out(t, paths), merge_notes=notes))

    def committed(self, commit: str | None, done: Commits) -> None:
        """`done` lists the tasks only for the one whose run made the commits."""
        with self._store.transaction():
            if done.tasks:
                self._edit(lambda t: replace(t, run=replace(t.run, commits=done)))
                self._return_done()
            if commit:
                self._set(commit=commit, commit_branch=done.branch, reason=self.task.own_reason)

    # Ending a run in any other way

    def finish(self, status: Status, reason: str) -> None:
        with self._store.transaction():
            self._close_open_attempt(status, transcript.get_progress(self.task.id).usage)
            self._end(Event.FINISH, status, reason)
            if (moved := self.task.run.moved) and not self.task.unsettled:
                self.moved_to(moved[0])

    def refuse(self, reason: str) -> None:
        """An undo or a commit."""
        run = self.task.run
        not_done = "Not undone." if run.job == "undo" else "Not committed."
        self._end(Event.RETURN, run.before or Status.MERGED, f"{not_done} {reason}")

    def flag(self, change: Change, reason: str) -> None:
        """For an ended task, whose change is inspected only as someone asks to merge it."""
        with self._store.transaction():
            self._move(Event.FLAG, Status.FLAGGED)
            self._set(change=change, reason=reason)

    def discard(self) -> None:
        with self._store.transaction():
            self._close_open_attempt(Status.CANCELLED, Usage())
            self._end(Event.DISCARD, Status.DISCARDED)
            self.change_saved(None, None)
            self.sent_away(None)
            self._edit(lambda t: rounds.as_one_round(t, None))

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

    def _reopen(self, event: Event, status: Status, run: Run, *, is_round_merged: bool) -> None:
        with self._store.transaction():
            self._move(event, status)
            self._set(
                run=run,
                reason="",
                ended=None,
                resumed=time.time(),
                told=(),
                is_round_merged=is_round_merged,
            )
            transcript.set_progress(self.task.id, Progress())

    def _tell_other_tries(self, winner: str | None) -> None:
        """A merge is written only if its task is not cancelled, so no second try can follow."""
        tries = Groups(self._store).members(self.task.group) if self.task.is_a_try else []
        for other in (task for task in tries if task.id != self.task.id):
            Record(self._store, other)._set(lost_to=winner)
            if winner and other.live and other.run.job not in SIDE_JOBS:
                self._store.send(other.id, "cancel")

    def _return_done(self) -> None:
        """After a crash, the run may have been taken for refused."""
        self._edit(lambda t: replace(t, run=replace(t.run, is_done=True)))
        if self.task.live:
            self._end(Event.RETURN, self.task.run.before or Status.MERGED)
        self._set(reason=self.task.run.failure.reason if self.task.run.failure else "")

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

    def _set(self, **fields: object) -> None:
        self._edit(lambda task: replace(task, **fields))

    def _edit(self, edit: Callable[[Task], Task]) -> None:
        """Of the row as it is stored now: another process may have written it meanwhile."""
        with self._store.transaction():
            self.task = self._store.write_task(edit(self._store.get(self.task.id)))
