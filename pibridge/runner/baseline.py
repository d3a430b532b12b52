"""Did the check pass before the task? Found out on the side, while the worker works.

It runs once per tree, command and conditions, whichever task gets to it, at the lowest priority.
It takes a verify slot only when one is free, gives it up when a task wants it, and is dropped when
its own task is ready to verify.
"""

import threading
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from pibridge.errors import Cancelled, PibridgeError
from pibridge.model.run import PORT
from pibridge.model.task import Task
from pibridge.store import run_context, slots
from pibridge.store.slots import Slots
from pibridge.store.tasks import Store
from pibridge.system import waits
from pibridge.verify.check_runner import LocalRunner, cache_key, recent_result
from pibridge.verify.verifier import Verifier
from pibridge.workspace.commands import CommandObserver
from pibridge.workspace.workspace import Workspace

_RETRY_SECONDS = 0.25


class Baseline:
    """`run` is for a thread of its own, and `stop` for the task's."""

    def __init__(self, task: Task, max_verify: int) -> None:
        self._task, self._max_verify = task, max_verify
        self._stopped = threading.Event()
        # The task's own verify uses the same ticket, so only one of us may touch it at a time.
        self._ticket = threading.Lock()
        self._held: Mapping[str, int] = {}

    def run(self, beside: Workspace, fingerprint: str) -> None:
        """Leave in the store a verdict on the base of the worker's workspace, if there is none."""
        if not (check := self._task.plan.check):
            return
        key = cache_key(fingerprint, beside.base.tree, check)
        with (
            suppress(PibridgeError, OSError),  # then it stays unknown
            waits.on_behalf_of(waits.waiter()._replace(say=lambda activity: None)),
            Store() as store,
        ):
            pools = Slots(store)
            while not self._stopped.is_set() and not recent_result(store, key):
                if self._take(pools, {f"baseline {key}": 1, slots.VERIFY: self._max_verify}):
                    try:
                        return self._verify(store, beside)
                    except Cancelled:
                        pass
                    finally:
                        self._release(pools)
                self._stopped.wait(_RETRY_SECONDS)

    def stop(self, pools: Slots) -> None:
        """Return at once; the command is killed within a moment."""
        self._stopped.set()
        self._release(pools)

    def _verify(self, store: Store, beside: Workspace) -> None:
        plan, base, pools = self._task.plan, beside.base, Slots(store)
        assert plan.check
        thread = threading.current_thread()

        def give_way() -> None:
            is_ours = threading.current_thread() is thread  # or it cannot use the connection
            if self._stopped.is_set() or (is_ours and pools.is_wanted(slots.VERIFY)):
                raise Cancelled

        with self._ticket:
            give_way()
            variables = beside.conditions.variables | {
                PORT: run_context.reserve_port(pools, self._task.id)
            }
        conditions = replace(beside.conditions, variables=variables, low_priority=True)
        checkout, observer = beside.worktree.checkout, CommandObserver(give_way)
        local = LocalRunner(
            checkout, plan, base, conditions, store, observer, surveyed=beside.ignored
        )
        with (
            waits.on_behalf_of(waits.waiter()._replace(raise_if_cancelled=give_way)),
            Verifier(local) as verifier,
        ):
            verifier.run(base.tree, plan.check)

    def _take(self, pools: Slots, sizes: Mapping[str, int]) -> bool:
        with self._ticket:
            if not self._stopped.is_set() and pools.take_if_free(self._task.id, sizes):
                self._held = sizes
            return bool(self._held)

    def _release(self, pools: Slots) -> None:
        with self._ticket:
            if self._held:
                pools.release(self._task.id, *self._held)
            self._held = {}
