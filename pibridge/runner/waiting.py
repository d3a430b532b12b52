"""What a task waits for before an attempt: the tasks named in `after`, then a worker's slot."""

import time

from pibridge.config import Settings
from pibridge.errors import Cancelled
from pibridge.recovery import endings
from pibridge.state import slots
from pibridge.state.live import LiveTask
from pibridge.status import HELD, Status
from pibridge.system import holders, waits
from pibridge.task import Task

_POLL_SECONDS = 0.2


def for_earlier_tasks(live: LiveTask) -> None:
    """A task holds no slot until those named in `after` are merged or answered."""
    if live.task.attempts:
        return
    for task_id in live.task.request.after:
        _for_earlier_task(live, task_id)


def _for_earlier_task(live: LiveTask, task_id: str) -> None:
    """One that is held waits for a person, and so do we, for as long as it takes."""
    live.progress(f"waiting for {task_id}")
    while live.store.status(task_id):  # one that `gc` dropped has long since ended
        earlier = _once_ended(live, task_id)
        if _is_done(earlier):
            return
        if _has_failed(earlier):
            if live.task.run.before and (earlier.ended or 0) < live.task.resumed:
                return  # whoever continued the task knew that
            raise Cancelled(f"It was to run after {task_id}, which is {earlier.status}.")
        live.raise_if_cancelled()
        time.sleep(_POLL_SECONDS)


def _once_ended(live: LiveTask, task_id: str) -> Task:
    with waits.Wait("an earlier task", lambda: holders.of_pids([task.run.pid])) as wait:
        while (task := endings.current(live.store, task_id)).live:
            live.raise_if_cancelled()
            wait.go_on()
            time.sleep(_POLL_SECONDS)
    return task


def for_worker(live: LiveTask, settings: Settings, model: str) -> None:
    task = live.task
    if task.status is not Status.QUEUED:
        # While it waits for a local model, a task must not keep a cloud task from working.
        holds_slot = task.id in live.slots.line(slots.WORKERS)
        local = {slots.LOCAL: settings.max_local}
        if holds_slot and (not settings.is_local(model) or live.slots.take_if_free(task.id, local)):
            return
        live.slots.release(task.id, slots.WORKERS)
        live.record.wait_for_worker(model)
    live.take_slots(slots.to_work(model, settings), "a worker")
    live.raise_if_cancelled()


def _is_done(task: Task) -> bool:
    nothing_to_add = task.times_merged > 0 and task.status is Status.NO_CHANGES
    return task.status in (Status.MERGED, Status.ANSWERED) or nothing_to_add


def _has_failed(task: Task) -> bool:
    """A task that is under review has not, nor has one whose `merge` could not run its command."""
    could_not_run = task.run.job == "merge" and task.status is Status.SETUP_FAILED
    return not (task.live or task.status in (*HELD, Status.VERIFIED) or could_not_run)
