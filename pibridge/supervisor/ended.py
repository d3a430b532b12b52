"""Finding the ended tasks that a request is for, and getting them ready to go on."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal

from msgspec.structs import replace

from pibridge.config import Settings
from pibridge.errors import PibridgeError, Refused
from pibridge.group import Group
from pibridge.merge import landed
from pibridge.recovery import endings, saving, stopping
from pibridge.repo.checkout import Checkout
from pibridge.repo.traces import Trace
from pibridge.state.groups import Groups
from pibridge.state.lifecycle import Record
from pibridge.state.store import Store
from pibridge.supervisor import planning, reading
from pibridge.task import Task


def ready(
    store: Store,
    prefix: str,
    settings: Settings,
    otherwise: str,
    applies: Callable[[Sequence[Task]], list[Task]],
    purpose: Literal["continue", "retry", "other"] = "other",
) -> tuple[Group | None, list[Task]]:
    """The task, or those of the group's members that the request `applies` to."""
    if group := Groups(store).find(prefix):
        if stopping.is_stopped(group):  # it would keep the next from starting
            stopping.kill_runner(group)
        tasks = endings.current_all(store, group.members)
        if group.run.job == "undo" and any(task.live and task.run.grouped for task in tasks):
            raise Refused(f"{group.id} is being undone. Wait for that to end.")
        tasks = applies(reading.with_what_is_away(store, tasks))
    elif (task := endings.current(store, prefix)).live:
        raise Refused(f"{task.id} is still {task.status}. {otherwise}")
    else:
        tasks = [task]
    if trying := [task for task in tasks if task.plan.only_measures]:
        raise Refused(
            f"{trying[0].id} is part of a trial, which only measures. To go on with the trial, "
            "run `pibridge trial` again."
        )
    for task in tasks:
        if os.path.isdir(task.plan.root) or not (task.change or task.unsaved):
            planning.allowed_workdir(_nearest_folder(task), settings)
        if stopping.is_stopped(task):  # its run is over, and it would keep the next from starting
            stopping.kill_runner(task)
        if task.away and purpose != "retry":
            from pibridge.recovery import collecting

            collecting.insist(store, task, may_do_without=purpose == "continue")
        saving.make_ready(store, store.get(task.id) if task.away else task)
    _follow_their_changes(store, [task for task in tasks if task.merges.count])
    found = store.get_all([task.id for task in tasks])
    return group, [task for task in found if not task.live] if group else found


def _nearest_folder(task: Task) -> str:
    """A task may well have removed the directory that it ran in."""
    folder = os.path.join(task.plan.root, task.plan.directory)
    return folder if os.path.isdir(folder) else task.plan.root


def _follow_their_changes(store: Store, merged: Sequence[Task]) -> None:
    """A task whose change the user has taken along to another branch is for that branch now."""
    for root, tasks in landed.by_checkout(merged).items():
        with suppress(PibridgeError):
            branch = (checkout := Checkout.at(root)).branch()
            if branch and (behind := [task for task in tasks if task.plan.branch != branch]):
                found = landed.traces_on_disk(checkout, landed.steps(checkout.git, behind))
                for task in (t for t in behind if _came_along(checkout, t, found[t.id])):
                    Record(store, task).moved_to(replace(task.plan.place, branch=branch))


def _came_along(checkout: Checkout, task: Task, found: landed.Traces) -> bool:
    """Lines that merely differ are edits to the task's only on a branch that grew from its own."""
    if Trace.THERE in found.values() or Trace.EDITED not in found.values():
        return Trace.THERE in found.values()
    tip = checkout.git.resolve(f"refs/heads/{task.plan.branch}")
    return bool(tip and checkout.among([tip], "HEAD"))
