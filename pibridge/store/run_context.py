"""A task in the hands of its runner: its record, its log, its slots, and a way to be stopped.

It also gets a port of its own, so that servers started by verify do not collide.
"""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from pibridge.errors import Cancelled, SetupError
from pibridge.model.results import Usage
from pibridge.model.task import EntryKind, Task
from pibridge.model.views import Progress
from pibridge.store import slots, transcript
from pibridge.store.history import Spending
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.slots import Slots
from pibridge.store.tasks import Store
from pibridge.system import lock_holders, waits
from pibridge.system.redaction import Redactor

_CANCEL_SECONDS = 0.05
_REAP_SECONDS = 0.25
_LEAST_PATIENCE = 10.0

# Below the ports that systems hand out by themselves.
_PORTS = range(20_000, 32_000)


class RunContext:
    def __init__(
        self,
        store: Store,
        lifecycle: TaskLifecycle,
        reap: Callable[[Store, Iterable[Task]], object],
        redactor: Redactor,
    ) -> None:
        """`reap` ends those of some tasks whose runner has died."""
        self.store, self.slots, self.lifecycle = store, Slots(store), lifecycle
        self._reap = reap
        self._next_look = 0.0
        self._usage, self._activity = Usage(), ""
        self._thread, self._is_cancelled = threading.current_thread(), False
        self._redactor = redactor

    @property
    def task(self) -> Task:
        return self.lifecycle.task

    def waiter(self) -> waits.WaitPolicy:
        """The task's time limit also bounds each of its waits."""
        return waits.waiter()._replace(
            patience=max(self.task.plan.timeout, _LEAST_PATIENCE),
            outwaits_runners=True,
            raise_if_cancelled=self.raise_if_cancelled,
            say=lambda activity: self._show(activity or self._activity),
        )

    def was_merged_in_a_batch(self) -> bool:
        """Whether another runner has merged this task in its batch, and so ended this run."""
        stored = self.store.get(self.task.id)
        return not stored.live or stored.run.mark != self.task.run.mark

    def raise_if_cancelled(self, *, at_once: bool = False) -> None:
        """Cheap enough for any loop: unless `at_once`, it asks the store only now and then.

        Other threads cannot use the store's connection, and learn what this one last heard.
        """
        is_due = time.monotonic() >= self._next_look or at_once
        if is_due and threading.current_thread() is self._thread:
            self._is_cancelled = self.store.is_cancelled(self.task)
            self._next_look = time.monotonic() + _CANCEL_SECONDS
        if self._is_cancelled:
            raise Cancelled

    def log(self, kind: EntryKind, text: str) -> None:
        transcript.append(self.task.id, kind, self._redactor(text))

    def progress(self, activity: str, usage: Usage | None = None) -> None:
        """`usage` is all that the attempt under way has used so far."""
        if usage:
            Spending(self.store).add(usage.cost - self._usage.cost)
        self._usage, self._activity = usage or self._usage, activity
        self._show(activity)

    def _show(self, activity: str) -> None:
        transcript.set_progress(self.task.id, Progress(self._redactor(activity), self._usage))

    def take_slots(self, sizes: Mapping[str, int], waiting_for: str) -> None:
        if not self.join_line(sizes):
            self.wait_in_line(waiting_for)

    def join_line(self, sizes: Mapping[str, int]) -> bool:
        """Returns whether it has the slots at once."""
        with self.store.transaction():
            self.slots.request(self.task.id, sizes)
            return not self.slots.claim(self.task.id)

    def wait_in_line(self, waiting_for: str, unless: Callable[[], bool] = lambda: False) -> None:
        """A dead runner keeps its slots until someone notices, so those behind it look."""
        if place := self.slots.claim(self.task.id):
            self.progress(f"waiting for {waiting_for}")
        next_reap, ahead = 0.0, list[Task]()
        with waits.Wait(
            waiting_for, lambda: lock_holders.of_pids(t.run.pid for t in ahead)
        ) as wait:
            while place and not self.was_merged_in_a_batch() and not unless():
                self.raise_if_cancelled()
                if (now := time.monotonic()) >= next_reap:
                    ids = self.slots.ahead_of(self.task.id) - {self.task.id}
                    ahead = list(map(self.store.get, ids))
                    self._reap(self.store, ahead)
                    next_reap = now + _REAP_SECONDS * min(place, 20)
                wait.go_on()
                time.sleep(min(0.02 * place, 0.5))
                place = self.slots.claim(self.task.id)

    def take_verify_slot(self, max_verify: int) -> None:
        self.take_slots({slots.VERIFY: max_verify}, "a turn to verify")

    @contextmanager
    def verify_slot(self, max_verify: int) -> Iterator[None]:
        self.take_verify_slot(max_verify)
        try:
            yield
        finally:
            self.slots.release(self.task.id, slots.VERIFY)


def reserve_port(slots: Slots, task_id: str) -> str:
    """The port stays the task's until its run ends."""
    return any_free_port(lambda port: slots.take_if_free(task_id, {f"port {port}": 1}))


def any_free_port(take: Callable[[int], bool] = lambda port: True) -> str:
    for _ in range(1000):
        port = _PORTS[int.from_bytes(os.urandom(2)) % len(_PORTS)]
        if _is_free(port) and take(port):
            return str(port)
    raise SetupError(f"No port is free between {_PORTS.start} and {_PORTS.stop}.")


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
