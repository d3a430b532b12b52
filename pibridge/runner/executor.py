"""Where an attempt is made: the protocol, and its implementation for this machine."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from pibridge.attempt import attempt
from pibridge.attempt.order import Order
from pibridge.config import Settings
from pibridge.repo.checkout import Checkout
from pibridge.repo.git import retried
from pibridge.runner import starts, waiting
from pibridge.runner.channel import StoreChannel
from pibridge.state.live import LiveTask
from pibridge.task import Level, Result
from pibridge.workspace.conditions import Conditions


class Executor(Protocol):
    """A worker's slot that is held for one attempt. Call either `run` or `decline`, once."""

    @property
    def machine(self) -> str | None:
        """Its name, or None for this one."""

    @property
    def level(self) -> Level: ...

    def run(self, order: Order, channel: StoreChannel) -> Result | None:
        """None if the slot was lost before anything was spent, so that another may be tried."""

    def decline(self) -> None: ...


class LocalExecutor(NamedTuple):
    live: LiveTask
    checkout: Checkout | None  # None for a task that only explores
    conditions: Callable[[], Conditions]
    origin: starts.Origin

    @property
    def machine(self) -> None:
        return None

    @property
    def level(self) -> Level:
        return self.conditions().level

    def run(self, order: Order, channel: StoreChannel) -> Result:
        return retried(
            lambda: self._run_once(order, channel), unless=lambda: channel.has_had_a_worker
        )

    def decline(self) -> None:
        """The slot is freed when the task's run ends."""

    def _run_once(self, order: Order, channel: StoreChannel) -> Result:
        if order.plan.confined:
            return attempt.explore_confined(order, channel)
        if not self.checkout:
            return attempt.explore(order, channel)
        start = starts.choose(self.live, self.checkout, self.origin)
        if order.plan.throwaway:
            return attempt.in_throwaway(order, self.checkout, start, channel)
        order = starts.told_of_moves(order, self.live.task, start, self.origin)
        return attempt.implement(order, self.checkout, start, channel)


@contextmanager
def reserved(here: LocalExecutor, settings: Settings, model: str) -> Iterator[Executor]:
    """Wait for a slot for `model`, on this machine or on the cluster if the user has one."""
    live = here.live
    if not settings.cluster or live.task.request.where == "local":
        waiting.for_worker(live, settings, model)
        yield here
        return
    from pibridge.runner.placement import Placer

    with Placer(live, settings, here.conditions, model, here.origin).place() as elsewhere:
        yield elsewhere or here
