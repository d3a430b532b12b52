"""What a task waits for before an attempt: the tasks named in `after`, then a worker's slot."""

import time

from pibridge.config import Settings
from pibridge.errors import Cancelled
from pibridge.model import best_of
from pibridge.model.run import MergeJob
from pibridge.model.status import HELD, TAKEN_BACK, Status
from pibridge.model.task import Task
from pibridge.recovery import endings
from pibridge.store import slots
from pibridge.store.run_context import RunContext
from pibridge.store.tasks import Groups, Store
from pibridge.system import lock_holders, waits

_POLL_SECONDS = 0.2
_DONE = (Status.MERGED, Status.ANSWERED)


class EarlierTasks:
    """The tasks and groups that must be merged or answered before a task starts."""

    def __init__(self, task: Task) -> None:
        self._task, self._names = task, [] if task.attempts else list(task.request.after)

    def awaited(self, store: Store) -> Task | None:
        """One that is not done yet. Raises `Cancelled` if one has failed."""
        while self._names:
            group = Groups(store).get(self._names[0])
            # Neither finds one that `gc` has dropped, which had long since ended.
            statuses = store.statuses(group.members if group else self._names[:1])
            ids = [task_id for task_id, status in statuses.items() if status not in _DONE]
            tasks = endings.current_all(store, ids)
            if group:
                is_one_done = len(ids) < len(statuses)
                tasks = best_of.awaited(tasks, is_one_done, lambda task: not _has_failed(task))
            if pending := [task for task in tasks if self._holds_back(task)]:
                return max(pending, key=lambda task: task.live)
            del self._names[0]
        return None

    def _holds_back(self, earlier: Task) -> bool:
        if _is_done(earlier):
            return False
        if not _has_failed(earlier):
            return True
        if self._task.run.before and (earlier.run.ended or 0) < self._task.run.started:
            return False  # whoever continued the task knew that
        of_group = f" of {earlier.group}" if self._names[0] == earlier.group else ""
        raise Cancelled(f"It was to run after {earlier.id}{of_group}, which is {earlier.status}.")


def runner_of(store: Store, task: Task) -> int | None:
    """The process on which a live task depends."""
    group = Groups(store).get(task.group) if task.is_parked else None
    return (group or task).run.pid


def wait_for_earlier_tasks(run_context: RunContext) -> None:
    """It holds no slot meanwhile. For one that is held, it waits as long as a person takes."""
    if run_context.task.run.grouped:  # the group's runner has seen to that
        return
    earlier = EarlierTasks(run_context.task)
    while task := earlier.awaited(run_context.store):
        run_context.progress(
            f"waiting for {task.group if task.group in run_context.task.request.after else task.id}"
        )
        _while_it_stays(run_context, earlier, task)


def _while_it_stays(run_context: RunContext, earlier: EarlierTasks, task: Task) -> None:
    with waits.Wait("an earlier task", lambda: lock_holders.of_pids([pid])) as wait:
        while (now := earlier.awaited(run_context.store)) and (now.id, now.live) == (
            task.id,
            task.live,
        ):
            run_context.raise_if_cancelled()
            if now.live:
                pid = runner_of(run_context.store, now)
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


def _is_done(task: Task) -> bool:
    nothing_to_add = task.merges.count > 0 and task.status is Status.NO_CHANGES
    return task.status in _DONE or nothing_to_add


def _has_failed(task: Task) -> bool:
    """A task that is under review has not, nor has one whose `merge` could not run its command."""
    could_not_run = isinstance(task.run.job, MergeJob) and task.status is Status.SETUP_FAILED
    is_under_review = task.status in (*HELD, Status.VERIFIED) or task.was_merged_otherwise
    return not (task.live or could_not_run or (is_under_review and task.status not in TAKEN_BACK))
