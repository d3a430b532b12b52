"""Storing a new run, of a task or of a group's members, and giving it a runner."""

import os
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from pibridge.config import Settings
from pibridge.errors import Refused
from pibridge.group import Group, GroupJob, GroupRun
from pibridge.state.groups import Groups, spent
from pibridge.state.lifecycle import Record
from pibridge.state.slots import WORKERS, Slots
from pibridge.state.store import Store
from pibridge.status import Status
from pibridge.system import paths
from pibridge.system.launch import Spare, start_runner
from pibridge.task import Task, new_mark
from pibridge.views import GroupView, Subject, TaskView


def new_id(store: Store, prefix: str = "t-") -> str:
    while True:
        name = f"{prefix}{os.urandom(3).hex()}"
        if not (store.status(name) or Groups(store).get(name) or paths.task_dir(name).exists()):
            return name


def launch(record: Record, spare: Spare | None) -> TaskView:
    now = time.time()
    pid, is_detached = start_runner(record.task.id, record.task.run.mark, spare)
    record.runner_launched(pid, now, is_detached)
    return TaskView(record.task)


def launch_group(store: Store, group: Group, spare: Spare | None) -> GroupView:
    pid, _ = start_runner(group.id, group.run.mark, spare)
    run = replace(group.run, pid=pid, launched=time.time())
    return as_stored(store, Groups(store).write(replace(group, run=run)))


def as_stored(store: Store, group: Group) -> GroupView:
    return GroupView(group, tuple(map(TaskView, store.get_all(group.members))))


def again(
    store: Store,
    group: Group | None,
    seen: Sequence[Task],
    job: GroupJob,
    ask: Callable[[Record], None],
    spare: Spare | None,
) -> Subject:
    """`ask` for a new run of one ended task, or of some members of a group."""
    if group and not seen:
        return as_stored(store, replace(group, chosen=()))
    with store.transaction():
        now = time.time()
        seconds = as_stored(store, group).elapsed(now) if group else 0.0
        for task in seen:
            ask(record := unchanged(store, task))
        if not group:
            return launch(record, spare)
        if job == "work":  # which may cost as much again
            group = replace(group, spent_before=spent(store.get_all(group.members)))
        run, chosen = GroupRun(job, new_mark(group.id)), tuple(task.id for task in seen)
        renewed = replace(group, run=run, chosen=chosen, resumed=now, seconds=seconds)
        return launch_group(store, renewed, spare)


def unchanged(store: Store, seen: Task) -> Record:
    """The record of a task that nobody has acted on since it was `seen`."""
    task = store.get(seen.id)
    if task.live or (task.run.mark, task.status) != (seen.run.mark, seen.status):
        raise Refused(f"{task.id} has just become {task.status}. Look at it again.")
    return Record(store, task)


def refuse_a_long_queue(store: Store, live: Sequence[Task], settings: Settings) -> None:
    """A group counts as one task. One that has a worker's slot is starting, and not waiting."""
    starting = Slots(store).admitted_to(WORKERS)
    queued = (t for t in live if t.status is Status.QUEUED and t.id not in starting)
    waiting = len({task.group if task.run.grouped else task.id for task in queued})
    if waiting >= settings.max_waiting:
        raise Refused(
            f"{waiting} tasks are waiting already, which is the limit (`max_waiting`). "
            "Wait for some to end, or cancel some."
        )
