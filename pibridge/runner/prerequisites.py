"""What a task waits for before an attempt: the tasks named in `after`, then a worker's slot."""

import time

from pibridge.config import Settings
from pibridge.model.status import Status
from pibridge.model.task import Task
from pibridge.recovery import endings
from pibridge.store import dependencies, slots
from pibridge.store.dependencies import Dependencies
from pibridge.store.run_context import RunContext
from pibridge.store.tasks import Groups, Store
from pibridge.system import lock_holders, waits

_POLL_SECONDS = 0.2


def runner_of(store: Store, task: Task) -> int | None:
    """The process on which a live task depends."""
    group = Groups(store).get(task.group) if task.is_parked else None
    return (group or task).run.pid


def wait_for_earlier_tasks(run_context: RunContext) -> bool:
    """It holds no slot meanwhile. False if it has ended as `blocked` instead."""
    store, task = run_context.store, run_context.task
    if task.run.grouped:  # the group's runner has seen to that
        return True
    while earlier := Dependencies(store).awaited(task):
        if dependencies.is_coming(earlier):
            name = earlier.group if earlier.group in task.request.after else earlier.id
            run_context.progress(f"waiting for {name}")
            _while_it_runs(run_context, earlier)
        else:
            run_context.raise_if_cancelled(at_once=True)
            dependencies.block(store, [task])
            if store.get(task.id).run != task.run:
                return False
    return True


def _while_it_runs(run_context: RunContext, earlier: Task) -> None:
    store = run_context.store
    with waits.Wait("an earlier task", lambda: lock_holders.of_pids([pid])) as wait:
        while now := list(filter(dependencies.is_coming, endings.current_all(store, [earlier.id]))):
            run_context.raise_if_cancelled()
            pid = runner_of(store, now[0])
            wait.go_on()
            time.sleep(_POLL_SECONDS)


def wait_for_worker(run_context: RunContext, settings: Settings, model: str) -> None:
    if not has_worker_at_once(run_context, settings, model):
        run_context.wait_in_line("a worker")
    run_context.raise_if_cancelled()


def has_worker_at_once(run_context: RunContext, settings: Settings, model: str) -> bool:
    """If not, the task is queued and stands in line."""
    task = run_context.task
    if task.status is not Status.QUEUED:
        # While it waits for a local model, a task must not keep a cloud task from working.
        holds_slot = task.id in run_context.slots.line(slots.WORKERS)
        local = {slots.LOCAL: settings.max_local}
        if holds_slot and (
            not settings.is_local(model) or run_context.slots.take_if_free(task.id, local)
        ):
            return True
        run_context.slots.release(task.id, slots.WORKERS)
        run_context.lifecycle.wait_for_worker(model)
    return run_context.join_line(slots.to_work(model, settings))
