"""An attempt's only tie to the store."""

from contextlib import AbstractContextManager
from typing import Self

from pibridge.attempt.order import Order
from pibridge.change import Change, Unsaved
from pibridge.config import Settings
from pibridge.merge import rounds
from pibridge.repo.git import retried
from pibridge.runner import budget
from pibridge.runner.baseline import Baseline
from pibridge.state import slots
from pibridge.state.live import LiveTask
from pibridge.system.background import in_background
from pibridge.task import Budget, Usage
from pibridge.workspace.workspace import Workspace


class StoreChannel:
    """For the length of one attempt, in a `with` block."""

    def __init__(self, live: LiveTask, settings: Settings, order: Order) -> None:
        self._live, self._settings, self._order = live, settings, order
        self._baseline = Baseline(live.task, settings.max_verify)
        self.has_had_a_worker = False
        self.raise_if_cancelled = live.raise_if_cancelled
        self.log, self.progress = live.log, live.progress
        self.recall, self.remember = live.store.recall, live.store.remember

    def __enter__(self) -> Self:
        # What an earlier worker was sent and never read goes to this one.
        self._live.store.relabel_messages(self._live.task.id, "sent", "steer")
        return self

    def __exit__(self, *_: object) -> None:
        self._baseline.stop(self._live.slots)

    def steering(self, *, last_call: bool = False) -> list[str]:
        store, task_id = self._live.store, self._live.task.id
        if not last_call:
            return store.take_steering(task_id)
        with store.transaction():
            if not (messages := store.take_steering(task_id)):
                self._live.record.worker_stops_listening()
        return messages

    def heard(self) -> None:
        self._live.store.drop_messages(self._live.task.id, "sent")

    def budget(self) -> Budget:
        return budget.left(self._live.store, self._settings, self._live.task, self._order.model)

    def worker_starts(self, place: Unsaved, workspace: Workspace) -> None:
        self.has_had_a_worker = True
        self._live.record.worker_starts(place)
        if self._order.runs_on_base:
            fingerprint = workspace.fingerprint()
            in_background(lambda: self._baseline.run(workspace, fingerprint))

    def worker_ended(self, usage: Usage) -> None:
        live, self.has_had_a_worker = self._live, True
        live.progress("taking evidence", usage)  # Pi's total may be more than its replies showed
        live.progress("taking evidence", Usage())  # from here on, the task's record has it
        with live.store.transaction():
            live.slots.release(live.task.id, slots.LOCAL)
            live.record.worker_ended(usage)

    def saved(self, change: Change) -> None:
        self._live.record.change_saved(
            change, retried(lambda: rounds.whole(self._live.task, change))
        )

    def verify_slot(self) -> AbstractContextManager[None]:
        self._baseline.stop(self._live.slots)
        return self._live.verify_slot(self._settings.max_verify)
