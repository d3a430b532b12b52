"""The events that wait for the user's `on_event` command.

One is stored in the transaction that ends a task or a group, and taken out in another. So it is
sent once, and says how things stood, whatever is asked of the task meanwhile.
"""

import time
from contextlib import suppress

from pibridge.config import load_settings
from pibridge.errors import UsageError
from pibridge.model.task import Task
from pibridge.model.views import GroupView, Subject, TaskView
from pibridge.store.tasks import Groups, Store

_NO_TASK = ""  # in whose inbox they lie


def note_ending(store: Store, task: Task) -> None:
    """Call once the task is written. Of a group, only the last member to end counts."""
    if task.run.is_side_job or not _is_wanted():
        return
    if not (group := Groups(store).get(task.group)):
        store.send(_NO_TASK, "event", _line(TaskView(task), task.title))
    elif not store.live_among(group.members):
        members = tuple(map(TaskView, store.get_all(group.members)))
        store.send(_NO_TASK, "event", _line(GroupView(group, members), group.title))


def take(store: Store) -> list[str]:
    """Each is a line of JSON."""
    if not store.has_message(_NO_TASK, "event"):
        return []
    with store.transaction():
        rows = store.query("SELECT text FROM inbox WHERE task = ? ORDER BY number", _NO_TASK)
        store.drop_messages(_NO_TASK, "event")
    return [text for (text,) in rows]


def _is_wanted() -> bool:
    with suppress(UsageError):  # a mistake in the settings must not keep a task from ending
        return bool(load_settings().on_event)
    return False


def _line(subject: Subject, title: str) -> str:
    import json  # it escapes the control characters that could steer a terminal; msgspec does not

    from pibridge.report.status import one_line_on, status_reply

    waiting = [view.id for view in subject.members if view.needs_attention]
    event = {
        "event": "needs_attention" if waiting else "ended",
        "id": subject.id,
        "status": status_reply(subject),
        "title": title,
        "summary": one_line_on(subject, 200),
        "repo": subject.members[0].task.plan.root,
        "attention": waiting,
        "at": time.time(),
    }
    return json.dumps(event) + "\n"
