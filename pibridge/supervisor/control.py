"""Steering, stopping and dropping tasks."""

from pibridge.errors import Refused
from pibridge.recovery import endings
from pibridge.state.store import Store
from pibridge.supervisor import planning
from pibridge.task import STEERABLE, Status, Task, TaskView

MAX_WAITING_MESSAGES = 100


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
    """Ask a live task to stop; its changes so far are kept. `discard` drops them, live or not."""
    with Store() as store:
        task_id = endings.current(store, prefix).id
        with store.transaction():
            task = store.get(task_id)
            if discard and (task.status is Status.MERGED or (task.live and task.run.job == "undo")):
                raise Refused(f"{task.id} is merged, so it cannot be discarded. Undo it first.")
            if task.live:
                store.send(task.id, "discard" if discard else "cancel")
            elif discard:
                endings.discard(store, task)
        return store.get(task_id)


def require_undone(view: TaskView) -> TaskView:
    """An undo that ended with any other status was refused."""
    if not view.task.live and view.task.status is not Status.UNDONE:
        raise Refused(f"{view.task.id}: {view.task.reason}")
    return view
