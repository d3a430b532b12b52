"""Did the check pass before the task? Found out on the side, while the worker works.

It runs once per tree, command and conditions, whichever task gets to it, at the lowest priority.
It takes a verify slot only when one is free, gives it up when a task wants it, and is dropped when
its own task is ready to verify.
"""

import threading
from contextlib import suppress

from msgspec.structs import replace

from pibridge.attempt.checker import Checker, recent
from pibridge.config import Settings
from pibridge.errors import Cancelled, PibridgeError
from pibridge.repo.checkout import Checkout
from pibridge.runner import ports
from pibridge.state import slots
from pibridge.state.slots import Slots
from pibridge.state.store import Store
from pibridge.task import PORT, Base, Check, Task
from pibridge.workspace.commands import Observer
from pibridge.workspace.conditions import Conditions
from pibridge.workspace.workspace import leased

_RETRY_SECONDS = 0.25


class Baseline:
    def __init__(
        self,
        task: Task,
        checkout: Checkout,
        base: Base,
        key: str,
        conditions: Conditions,
        settings: Settings,
    ) -> None:
        """`key` is that of the verdict to find out."""
        assert task.plan.check
        self._task, self._checkout, self._base = task, checkout, base
        self._conditions = replace(conditions, low_priority=True)
        self._key = key
        self._sizes = {f"baseline {key}": 1, slots.VERIFY: settings.max_verify}
        self._stopped = threading.Event()
        # The task's own verify uses the same ticket, so only one of us may touch it at a time.
        self._ticket = threading.Lock()
        self._holds_slots = False
        self._thread = threading.Thread(target=self._find_out, args=(task.plan.check,))
        self._thread.start()

    def stop(self, pools: Slots) -> None:
        """Return at once; the command is killed within a moment."""
        self._stopped.set()
        self._release(pools)

    def join(self) -> None:
        self._thread.join()

    def _find_out(self, check: Check) -> None:
        with suppress(PibridgeError, OSError), Store() as store:  # then it stays unknown
            pools = Slots(store)
            while not self._stopped.is_set() and not recent(store, self._key):
                if self._take(pools):
                    try:
                        return self._verify(store, pools, check)
                    except Cancelled:
                        pass
                    finally:
                        self._release(pools)
                self._stopped.wait(_RETRY_SECONDS)

    def _verify(self, store: Store, pools: Slots, check: Check) -> None:
        def give_way() -> None:
            if self._stopped.is_set() or pools.is_wanted(slots.VERIFY):
                raise Cancelled

        with self._ticket:
            give_way()
            port = {PORT: ports.reserve(pools, self._task.id)}
        conditions = replace(self._conditions, variables=self._conditions.variables | port)
        plan, observer = self._task.plan, Observer(give_way)
        with leased(self._checkout, plan, self._base, conditions, observer) as workspace:
            Checker(workspace, store).run(self._base.tree, check)

    def _take(self, pools: Slots) -> bool:
        with self._ticket:
            if not self._stopped.is_set():
                self._holds_slots = pools.take_if_free(self._task.id, self._sizes)
            return self._holds_slots

    def _release(self, pools: Slots) -> None:
        with self._ticket:
            if self._holds_slots:
                pools.release(self._task.id, *self._sizes)
            self._holds_slots = False
