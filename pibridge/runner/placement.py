"""Where an attempt runs, for a user who has a cluster.

| `where` | It runs | If the cluster is away, or no machine will do |
|---|---|---|
| `auto` | In a free slot here, or else wherever one comes free first | Here, and says so |
| `cluster` | On a machine that has its model | It waits for the cluster, and else fails |

An `auto` task whose model only other machines have is placed like a `cluster` one. A task with
files that do not travel runs here in either case, if it can.
"""

import functools
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

from pibridge.attempt.order import Start
from pibridge.cluster import luggage, roster
from pibridge.cluster.finding import Finder, NoMachine
from pibridge.config import Settings
from pibridge.errors import GitError, OutOfReach, SetupError
from pibridge.repo.checkout import Checkout
from pibridge.runner import starts, verification, waiting
from pibridge.runner.remote import ClusterExecutor
from pibridge.state import slots
from pibridge.state.live import LiveTask
from pibridge.status import Status
from pibridge.system import waits
from pibridge.task import Verdict
from pibridge.verify.verifier import Verifier
from pibridge.workspace.conditions import Conditions

_LOOK_SECONDS, _AGAIN_SECONDS, _RETURN_SECONDS = 0.05, 0.5, 10


class Placer(NamedTuple):
    live: LiveTask
    settings: Settings
    conditions: Callable[[], Conditions]
    model: str
    origin: starts.Origin

    @contextmanager
    def place(self) -> Iterator[ClusterExecutor | None]:
        """None once the task has a slot here."""
        with ExitStack() as stack:
            if not (elsewhere := self._elsewhere(stack)):
                self.live.slots.release(self.live.task.id, self._pool)
                waiting.for_worker(self.live, self.settings, self.model)
            yield elsewhere

    @property
    def _may_stay(self) -> bool:
        return self.live.task.may_run_here(self.model)

    @property
    def _pool(self) -> str:
        return slots.on_the_cluster(self.model)

    def _elsewhere(self, stack: ExitStack) -> ClusterExecutor | None:
        live, may_stay = self.live, self._may_stay
        if may_stay and (
            live.task.stays or waiting.has_worker_at_once(live, self.settings, self.model)
        ):
            return None
        try:
            return self._find(stack)
        except SetupError as error:
            if not may_stay:
                raise
            live.record.stays_here(str(error))
            return None

    def _find(self, stack: ExitStack) -> ClusterExecutor | None:
        live, task = self.live, self.live.task
        checkout = None
        with suppress(GitError):
            checkout = Checkout.at(task.plan.root)
        profile = self.settings.profile(task.request.profile)
        if obstacle := luggage.obstacle(checkout, task.plan, profile):
            if self.model in task.plan.elsewhere:
                raise SetupError(f"Only other machines have {self.model}. {obstacle}")
            live.record.stays_here(obstacle)
            return None
        assert checkout
        if task.status is not Status.QUEUED:
            live.slots.release(task.id, slots.WORKERS, slots.LOCAL)
            live.record.wait_for_worker(self.model)
        with ExitStack() as until_found:
            finder = until_found.enter_context(
                closing(Finder(live, self.settings, checkout, self.model))
            )
            while self._race(finder) if self._may_stay else self._wait(finder):
                start = starts.choose(live, checkout, self.origin)
                here = functools.partial(self._verdict_here, checkout, start)
                if ready := finder.settle_in(start.base.tree, task.plan.check, here):
                    stack.enter_context(until_found.pop_all())
                    return ClusterExecutor(live, self.settings, checkout, ready, start, self.origin)
        return None

    def _race(self, finder: Finder) -> bool:
        """Stand in both lines. True for a seat on a machine, and False for a slot here."""
        live, task_id, has_a_seat = self.live, self.live.task.id, False

        def is_seated() -> bool:
            nonlocal has_a_seat
            has_a_seat = self._may_connect() and finder.has_a_seat()
            return has_a_seat

        live.slots.request(task_id, slots.to_work(self.model, self.settings))
        live.wait_in_line("a worker", unless=is_seated)
        if has_a_seat:
            live.slots.release(task_id, slots.WORKERS, slots.LOCAL)
        return has_a_seat

    def _may_connect(self) -> bool:
        return self.live.slots.has_or_takes(
            self.live.task.id, self._pool, roster.places(self.model)
        )

    def _wait(self, finder: Finder) -> bool:
        """Machines that are busy end their work by its own limits. A cluster may stay away."""
        live, wanted = self.live, f"a machine with {self.model}"
        live.take_slots({self._pool: roster.places(self.model)}, wanted)
        watch, last_seen, said = waits.Stopwatch(), 0.0, ""
        size = 0
        while True:
            live.raise_if_cancelled()
            try:
                if finder.has_a_seat():
                    return True
                activity, last_seen = f"waiting for {wanted}", watch.read()
            except (OutOfReach, NoMachine) as error:
                # After the scheduler's restart, machines come back one by one.
                limit = (
                    waits.waiter().patience if isinstance(error, OutOfReach) else _RETURN_SECONDS
                )
                if watch.read() - last_seen > limit:
                    raise
                activity = f"waiting for {wanted}. {error}"
                time.sleep(_AGAIN_SECONDS)
            if said != (said := activity):
                live.progress(activity)
            if size != (size := roster.places(self.model)):
                live.slots.resize(self._pool, size)
            time.sleep(_LOOK_SECONDS)

    def _verdict_here(self, checkout: Checkout, start: Start) -> Verdict:
        live, plan = self.live, self.live.task.plan
        assert plan.check
        local = verification.local_runner(live, checkout, plan, start.base, self.conditions())
        with live.verify_slot(self.settings.max_verify), Verifier(local) as verifier:
            return verifier.verdict(start.base.tree, plan.check, "here, without the change")
