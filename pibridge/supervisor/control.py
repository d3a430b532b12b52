"""Steering, stopping and dropping tasks."""

from contextlib import suppress

from pibridge.errors import Refused, StoreError
from pibridge.recovery import endings, stopping
from pibridge.state import copies, reserve
from pibridge.state.store import Store, id_prefix
from pibridge.status import STEERABLE, Status
from pibridge.supervisor import planning, reading
from pibridge.system import waits
from pibridge.task import Task
from pibridge.views import TaskView

MAX_WAITING_MESSAGES = 100
_STOPPING_SECONDS = waits.BRIEF_SECONDS + 4  # for a runner to save its edits, or give that up


def steer(prefix: str, message: str) -> Task:
    """Have the worker read `message` once its current tool has ended."""
    planning.refuse_bad_text("message", message)
    with Store() as store:
        task_id = endings.current(store, prefix).id
        with store.transaction():  # the runner stops listening in a transaction too
            task = store.get(task_id)
            if task.status not in STEERABLE:
                wait = "Wait for the end, then continue" if task.live else "Continue"
                raise Refused(
                    f"{task.id} is {task.status}, so no worker is listening. "
                    f"{wait} it with your message."
                )
            if len(store.messages(task.id)) >= MAX_WAITING_MESSAGES:
                raise Refused(f"{task.id} has {MAX_WAITING_MESSAGES} unread messages. Wait.")
            store.send(task.id, "steer", message)
        return task


def cancel(prefix: str, discard: bool = False) -> Task:
    """Stop a live task; its changes so far are kept. `discard` drops them, live or not.

    The runner is asked first. One that is stopped or stuck, or that cannot be asked, is killed.
    """
    reserve.release_if_full()
    try:
        task = _ask_to_stop(prefix, discard)
    except StoreError as error:
        task = _stop_without_the_store(prefix, discard, error)
    if task.live and not stopping.is_stopped(task):
        task = reading.result([task.id], _STOPPING_SECONDS)[0].task
    if task.live or stopping.is_stopped(task):
        stopping.kill_runner(task)
    return reading.result([task.id], _STOPPING_SECONDS)[0].task


def _ask_to_stop(prefix: str, discard: bool) -> Task:
    with Store() as store:
        task = endings.current(store, prefix)
        if not task.live and not discard:
            return task
        with store.transaction():
            task = store.get(task.id)
            if discard and (task.status is Status.MERGED or (task.live and task.run.job == "undo")):
                raise Refused(f"{task.id} is merged, so it cannot be discarded. Undo it first.")
            if task.live:
                store.send(task.id, "discard" if discard else "cancel")
            elif discard:
                endings.discard(store, task)
        return store.get(task.id)


def _stop_without_the_store(prefix: str, discard: bool, trouble: StoreError) -> Task:
    """The runner itself may be what keeps the store busy, or what fills its disk."""
    ids = copies.ids(id_prefix(prefix)) if prefix.isascii() else []
    if len(ids) != 1 or not (task := copies.read(ids[0])):
        raise trouble
    if task.live:
        with suppress(OSError):  # then it will count as interrupted
            copies.cancellation(task).touch(0o600)
    stopping.kill_runner(task)
    try:
        return _ask_to_stop(task.id, discard)
    except StoreError as error:
        raise type(error)(f"{task.id} has been stopped. {error}" if task.live else error) from None


def require_undone(view: TaskView) -> TaskView:
    """An undo that ended with any other status was refused."""
    if not view.task.live and view.task.status is not Status.UNDONE:
        raise Refused(f"{view.task.id}: {view.task.reason}")
    return view
