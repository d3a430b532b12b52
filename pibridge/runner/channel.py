"""An attempt's only tie to the store."""

from contextlib import AbstractContextManager

from pibridge.runner.runner import Runner
from pibridge.state import slots
from pibridge.task import Change, Status, Unsaved, Usage


class StoreChannel:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.check, self.log, self.progress = runner.check, runner.log, runner.progress
        self.recall, self.remember = runner.store.recall, runner.store.remember
        runner.store.relabel_messages(runner.task.id, "sent", "steer")

    def steering(self, *, last_call: bool = False) -> list[str]:
        store, task_id = self._runner.store, self._runner.task.id
        if not last_call:
            return store.take_steering(task_id)
        with store.transaction():
            if not (messages := store.take_steering(task_id)):
                self._runner.update(status=Status.VERIFYING)
        return messages

    def heard(self) -> None:
        self._runner.store.drop_messages(self._runner.task.id, "sent")

    def worker_starts(self, place: Unsaved, fingerprint: str) -> None:
        self._runner.update(unsaved=place)
        self._runner.start_baseline(place.base, fingerprint)

    def worker_ended(self, usage: Usage) -> None:
        runner = self._runner
        runner.progress("taking evidence", Usage())
        with runner.store.transaction():
            runner.slots.release(runner.task.id, slots.LOCAL)
            runner.amend_attempt(usage=usage)
            runner.update(status=Status.VERIFYING)

    def saved(self, change: Change) -> None:
        self._runner.update(change=change, unsaved=None)

    def verify_slot(self) -> AbstractContextManager[None]:
        return self._runner.verify_slot()
