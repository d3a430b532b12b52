"""Where an attempt runs, for a user who has a cluster.

`Placer` chooses the place. `ClusterExecutor` takes an attempt on another machine from its order to
its judgement here.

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

from pibridge.attempt import attempt
from pibridge.attempt.spec import AttemptEvents, AttemptSpec, RemoteResult, StartingTree
from pibridge.cluster.client import connection, payload, remote_attempt
from pibridge.cluster.client.machine_selection import MachineSelector, NoMachine, ReadyMachine
from pibridge.cluster.client.remote_attempt import JobEnded
from pibridge.config import Settings
from pibridge.errors import GitError, Interrupted, NothingThere, OutOfReach, SetupError
from pibridge.git import refs
from pibridge.git.checkout import Checkout
from pibridge.model.change import RemoteWork
from pibridge.model.results import AttemptResult, CheckResult, Outcome
from pibridge.model.status import Status
from pibridge.model.task import Level
from pibridge.runner import prerequisites, starting_tree, verification
from pibridge.store import slots
from pibridge.store.run_context import RunContext
from pibridge.system import waits
from pibridge.verify.verifier import Verifier
from pibridge.workspace.execution_config import ExecutionConfig

_LOOK_SECONDS, _AGAIN_SECONDS, _RETURN_SECONDS = 0.05, 0.5, 10

_OF_VERIFY = frozenset({Status.VERIFIED, Status.VERIFY_FAILED, Status.TESTS_CHANGED})


class ClusterExecutor(NamedTuple):
    """An `Executor` for a job on another machine, which has the project set up and waits."""

    run_context: RunContext
    settings: Settings
    checkout: Checkout
    ready: ReadyMachine
    start: StartingTree
    origin: starting_tree.Origin

    @property
    def machine(self) -> str:
        return self.ready.remote_job.name

    @property
    def level(self) -> Level:
        return self.ready.level

    def decline(self) -> None:
        self.ready.remote_job.end()

    def run(self, spec: AttemptSpec, events: AttemptEvents) -> AttemptResult | None:
        """Until its tree is in a ref here, the task's record says where the attempt is.

        None if the job had given up waiting for the order, and so has spent nothing.
        """
        run_context, checkout, remote_job, start = (
            self.run_context,
            self.checkout,
            self.ready.remote_job,
            self.start,
        )
        spec = starting_tree.told_of_moves(spec, run_context.task, start, self.origin)
        away = RemoteWork(
            remote_job.job,
            remote_job.machine_id,
            remote_job.name,
            start.base,
            start.conflicted,
            spec.afresh,
        )
        if spec.plan.has_worktree:
            refs.hold(checkout, spec.task_id, start.base, start.tree)
        run_context.lifecycle.sent_away(away)
        relay, ordered_at = None, remote_job.offset
        try:
            relay = remote_attempt.send_attempt(remote_job, checkout, spec, start, events)
            worked = relay.until_done()
            run_context.slots.release(spec.task_id, slots.on_the_cluster(spec.model))
            # What a cancelled worker has left is fetched too.
            with waits.on_behalf_of(waits.waiter()._replace(raise_if_cancelled=lambda: None)):
                result = remote_attempt.fetch_result(
                    remote_job, checkout, spec.task_id, away, worked
                )
        except OutOfReach as error:
            raise Interrupted(str(error)) from None
        except (SetupError, GitError) as error:
            if isinstance(error, JobEnded) and remote_job.offset == ordered_at:
                remote_job.end()
                return None
            if relay and not isinstance(error, NothingThere):  # its work may yet be fetched
                raise Interrupted(f"Fetching from {remote_job.name} failed. {error}") from None
            result = AttemptResult(Outcome(Status.SETUP_FAILED, f"On {remote_job.name}: {error}"))
        else:
            if worked.tree:
                delivery = RemoteResult(worked.tree, result, _trusted(spec, self.settings))
                result = attempt.take_over(spec, checkout, start, events, delivery)
            else:
                result = remote_attempt.without_a_tree(result, spec, remote_job.name)
        run_context.lifecycle.sent_away(None)
        remote_job.end()
        return result


class Placer(NamedTuple):
    run_context: RunContext
    settings: Settings
    conditions: Callable[[], ExecutionConfig]
    model: str
    origin: starting_tree.Origin

    @contextmanager
    def place(self) -> Iterator[ClusterExecutor | None]:
        """None once the task has a slot here."""
        with ExitStack() as stack:
            if not (elsewhere := self._elsewhere(stack)):
                self.run_context.slots.release(self.run_context.task.id, self._pool)
                prerequisites.wait_for_worker(self.run_context, self.settings, self.model)
            yield elsewhere

    @property
    def _may_stay(self) -> bool:
        return self.run_context.task.may_run_here(self.model)

    @property
    def _pool(self) -> str:
        return slots.on_the_cluster(self.model)

    def _elsewhere(self, stack: ExitStack) -> ClusterExecutor | None:
        run_context, may_stay = self.run_context, self._may_stay
        if may_stay and (
            run_context.task.stays
            or prerequisites.has_worker_at_once(run_context, self.settings, self.model)
        ):
            return None
        try:
            return self._find(stack)
        except SetupError as error:
            if not may_stay:
                raise
            run_context.lifecycle.stays_here(str(error))
            return None

    def _find(self, stack: ExitStack) -> ClusterExecutor | None:
        run_context, task = self.run_context, self.run_context.task
        checkout = None
        with suppress(GitError):
            checkout = Checkout.at(task.plan.root)
        profile = self.settings.profile(task.request.profile)
        if obstacle := payload.obstacle(checkout, task.plan, profile):
            if self.model in task.plan.elsewhere:
                raise SetupError(f"Only other machines have {self.model}. {obstacle}")
            run_context.lifecycle.stays_here(obstacle)
            return None
        assert checkout
        if task.status is not Status.QUEUED:
            run_context.slots.release(task.id, slots.WORKERS, slots.LOCAL)
            run_context.lifecycle.wait_for_worker(self.model)
        with ExitStack() as until_found:
            selector = until_found.enter_context(
                closing(MachineSelector(run_context, self.settings, checkout, self.model))
            )
            while self._race(selector) if self._may_stay else self._wait(selector):
                start = starting_tree.choose(run_context, checkout, self.origin)
                here = functools.partial(self._verdict_here, checkout, start)
                if ready := selector.start_job(start.base.tree, task.plan.check, here):
                    stack.enter_context(until_found.pop_all())
                    return ClusterExecutor(
                        run_context, self.settings, checkout, ready, start, self.origin
                    )
        return None

    def _race(self, selector: MachineSelector) -> bool:
        """Stand in both lines. True for a reservation on a machine, and False for a slot here."""
        run_context, task_id, has_a_seat = self.run_context, self.run_context.task.id, False

        def has_a_slot_there() -> bool:
            nonlocal has_a_seat
            has_a_seat = self._may_connect() and selector.has_a_slot()
            return has_a_seat

        run_context.slots.request(task_id, slots.to_work(self.model, self.settings))
        run_context.wait_in_line("a worker", unless=has_a_slot_there)
        if has_a_seat:
            run_context.slots.release(task_id, slots.WORKERS, slots.LOCAL)
        return has_a_seat

    def _may_connect(self) -> bool:
        return self.run_context.slots.has_or_takes(
            self.run_context.task.id, self._pool, connection.cluster_slots(self.model)
        )

    def _wait(self, selector: MachineSelector) -> bool:
        """Machines that are busy end their work by its own limits. A cluster may stay away."""
        run_context, wanted = self.run_context, f"a machine with {self.model}"
        run_context.take_slots({self._pool: connection.cluster_slots(self.model)}, wanted)
        watch, last_seen, said = waits.Stopwatch(), 0.0, ""
        size = 0
        while True:
            run_context.raise_if_cancelled()
            try:
                if selector.has_a_slot():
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
                run_context.progress(activity)
            if size != (size := connection.cluster_slots(self.model)):
                run_context.slots.resize(self._pool, size)
            time.sleep(_LOOK_SECONDS)

    def _verdict_here(self, checkout: Checkout, start: StartingTree) -> CheckResult:
        run_context, plan = self.run_context, self.run_context.task.plan
        assert plan.check
        local = verification.local_runner(
            run_context, checkout, plan, start.base, self.conditions()
        )
        with run_context.verify_slot(self.settings.max_verify), Verifier(local) as verifier:
            return verifier.verdict(start.base.tree, plan.check, "here, without the change")


def _trusted(spec: AttemptSpec, settings: Settings) -> frozenset[Status]:
    """No model is blamed on a machine's word, and no task is held as verified on it."""
    if settings.cluster_authoritative:
        return _OF_VERIFY
    return frozenset() if spec.request.merge == "hold" else frozenset({Status.VERIFIED})
