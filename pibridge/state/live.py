"""A task in the hands of its runner: its record, its log, its slots, and a way to be stopped."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from pibridge.errors import Cancelled
from pibridge.state import slots, transcript
from pibridge.state.lifecycle import Record
from pibridge.state.slots import Slots
from pibridge.state.store import Store
from pibridge.system.text import Redactor
from pibridge.task import EntryKind, Progress, Task, Usage

_CANCEL_SECONDS = 0.05
_REAP_SECONDS = 0.25


class LiveTask:
    def __init__(
        self,
        store: Store,
        record: Record,
        reap: Callable[[Store, Iterable[Task]], object],
        redactor: Redactor,
    ) -> None:
        """`reap` ends those of some tasks whose runner has died."""
        self.store, self.slots, self.record = store, Slots(store), record
        self._reap = reap
        self._next_look = 0.0
        self._usage = Usage()
        self._redactor = redactor

    @property
    def task(self) -> Task:
        return self.record.task

    def was_merged_in_a_batch(self) -> bool:
        """Whether another runner has merged this task in its batch, and so ended this run."""
        stored = self.store.get(self.task.id)
        return not stored.live or stored.run.mark != self.task.run.mark

    def raise_if_cancelled(self, *, at_once: bool = False) -> None:
        """Cheap enough for any loop: unless `at_once`, it asks the store only now and then."""
        if (now := time.monotonic()) >= self._next_look or at_once:
            if self.store.is_cancelled(self.task.id):
                raise Cancelled
            self._next_look = now + _CANCEL_SECONDS

    def log(self, kind: EntryKind, text: str) -> None:
        transcript.append(self.task.id, kind, self._redactor(text))

    def progress(self, activity: str, usage: Usage | None = None) -> None:
        self._usage = usage or self._usage
        transcript.set_progress(self.task.id, Progress(self._redactor(activity), self._usage))

    def take_slots(self, sizes: Mapping[str, int], waiting_for: str) -> None:
        with self.store.transaction():
            self.slots.request(self.task.id, sizes)
            if not self.slots.claim(self.task.id):
                return
        self.wait_in_line(waiting_for)

    def wait_in_line(self, waiting_for: str) -> None:
        """A dead runner keeps its slots until someone notices, so those behind it look."""
        if place := self.slots.claim(self.task.id):
            self.progress(f"waiting for {waiting_for}")
        next_reap = 0.0
        while place and not self.was_merged_in_a_batch():
            self.raise_if_cancelled()
            if (now := time.monotonic()) >= next_reap:
                ahead = self.slots.ahead_of(self.task.id) - {self.task.id}
                self._reap(self.store, [self.store.get(task_id) for task_id in ahead])
                next_reap = now + _REAP_SECONDS * place
            time.sleep(min(0.02 * place, 0.5))
            place = self.slots.claim(self.task.id)

    @contextmanager
    def verify_slot(self, max_verify: int) -> Iterator[None]:
        self.take_slots({slots.VERIFY: max_verify}, "a turn to verify")
        try:
            yield
        finally:
            self.slots.release(self.task.id, slots.VERIFY)
