"""Where an attempt is made: the protocol, and its implementation for this machine.

`StoreEvents` is an attempt's only tie to the store.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, Protocol, Self

from pibridge.attempt import attempt
from pibridge.attempt.spec import AttemptSpec
from pibridge.config import Settings
from pibridge.git.checkout import Checkout
from pibridge.git.command import retried
from pibridge.merge import rounds
from pibridge.model.change import Change, UnsavedWork
from pibridge.model.results import AttemptResult, Budget, Usage
from pibridge.model.task import Level
from pibridge.runner import budget, prerequisites, starting_tree
from pibridge.runner.baseline import Baseline
from pibridge.store import slots
from pibridge.store.run_context import RunContext
from pibridge.system.background import in_background
from pibridge.workspace.execution_config import ExecutionConfig
from pibridge.workspace.workspace import Workspace


class StoreEvents:
    """For the length of one attempt, in a `with` block."""

    def __init__(self, run_context: RunContext, settings: Settings, spec: AttemptSpec) -> None:
        self._run_context, self._settings, self._spec = run_context, settings, spec
        self._baseline = Baseline(run_context.task, settings.max_verify)
        self.has_had_a_worker = False
        self.raise_if_cancelled = run_context.raise_if_cancelled
        self.log, self.progress = run_context.log, run_context.progress
        self.recall, self.remember = run_context.store.recall, run_context.store.remember

    def __enter__(self) -> Self:
        # What an earlier worker was sent and never read goes to this one.
        self._run_context.store.relabel_messages(self._run_context.task.id, "sent", "steer")
        return self

    def __exit__(self, *_: object) -> None:
        self._baseline.stop(self._run_context.slots)

    def steering(self, *, last_call: bool = False) -> list[str]:
        store, task_id = self._run_context.store, self._run_context.task.id
        if not last_call:
            return store.take_steering(task_id)
        with store.transaction():
            if not (messages := store.take_steering(task_id)):
                self._run_context.lifecycle.worker_stops_listening()
        return messages

    def heard(self) -> None:
        self._run_context.store.drop_messages(self._run_context.task.id, "sent")

    def budget(self) -> Budget:
        return budget.left(
            self._run_context.store, self._settings, self._run_context.task, self._spec.model
        )

    def worker_starts(self, place: UnsavedWork, workspace: Workspace) -> None:
        self.has_had_a_worker = True
        self._run_context.lifecycle.worker_starts(place)
        if self._spec.runs_on_base:
            fingerprint = workspace.fingerprint()
            in_background(lambda: self._baseline.run(workspace, fingerprint))

    def worker_ended(self, usage: Usage) -> None:
        run_context, self.has_had_a_worker = self._run_context, True
        run_context.progress(
            "taking evidence", usage
        )  # Pi's total may be more than its replies showed
        run_context.progress("taking evidence", Usage())  # from here on, the task's record has it
        with run_context.store.transaction():
            run_context.slots.release(run_context.task.id, slots.LOCAL)
            self._record(usage)

    def _record(self, usage: Usage) -> None:
        self._run_context.lifecycle.worker_ended(usage)

    def saved(self, change: Change) -> None:
        self._run_context.lifecycle.change_saved(
            change, retried(lambda: rounds.whole(self._run_context.task, change))
        )

    def verify_slot(self) -> AbstractContextManager[None]:
        self._baseline.stop(self._run_context.slots)
        return self._run_context.verify_slot(self._settings.max_verify)


class Executor(Protocol):
    """A worker's slot that is held for one attempt. Call either `run` or `decline`, once."""

    @property
    def machine(self) -> str | None:
        """Its name, or None for this one."""

    @property
    def level(self) -> Level: ...

    def run(self, spec: AttemptSpec, events: StoreEvents) -> AttemptResult | None:
        """None if the slot was lost before anything was spent, so that another may be tried."""

    def decline(self) -> None: ...


class LocalExecutor(NamedTuple):
    run_context: RunContext
    checkout: Checkout | None  # None for a task that only explores
    conditions: Callable[[], ExecutionConfig]
    origin: starting_tree.Origin

    @property
    def machine(self) -> None:
        return None

    @property
    def level(self) -> Level:
        return self.conditions().level

    def run(self, spec: AttemptSpec, events: StoreEvents) -> AttemptResult:
        return retried(lambda: self._run_once(spec, events), unless=lambda: events.has_had_a_worker)

    def decline(self) -> None:
        """The slot is freed when the task's run ends."""

    def _run_once(self, spec: AttemptSpec, events: StoreEvents) -> AttemptResult:
        if spec.plan.confined:
            return attempt.explore_confined(spec, events)
        if not self.checkout:
            return attempt.explore(spec, events)
        start = starting_tree.choose(self.run_context, self.checkout, self.origin)
        if spec.plan.throwaway:
            return attempt.in_throwaway(spec, self.checkout, start, events)
        spec = starting_tree.told_of_moves(spec, self.run_context.task, start, self.origin)
        return attempt.implement(spec, self.checkout, start, events)


@contextmanager
def reserved(here: LocalExecutor, settings: Settings, model: str) -> Iterator[Executor]:
    """Wait for a slot for `model`, on this machine or on the cluster if the user has one."""
    run_context = here.run_context
    if not settings.cluster or run_context.task.request.where == "local":
        prerequisites.wait_for_worker(run_context, settings, model)
        yield here
        return
    from pibridge.runner.cluster_executor import Placer

    with Placer(run_context, settings, here.conditions, model, here.origin).place() as elsewhere:
        yield elsewhere or here
