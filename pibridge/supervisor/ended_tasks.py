"""Finding the ended tasks that a request is for, and getting them ready to go on.

A request may also name some of their files.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from pibridge.config import Settings
from pibridge.errors import PibridgeError, Refused, UsageError
from pibridge.git.checkout import Checkout
from pibridge.merge import merged_changes
from pibridge.merge.merged_changes import Trace
from pibridge.model.change import FileChange
from pibridge.model.group import Group
from pibridge.model.task import Task
from pibridge.recovery import endings, salvage
from pibridge.store import merge_log
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.tasks import Groups, Store
from pibridge.supervisor import planning, queries
from pibridge.system.text import listing, storable
from pibridge.verify import scope
from pibridge.workspace import relative_paths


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
        if endings.is_stopped(group):  # it would keep the next from starting
            endings.kill_runner(group)
        tasks = endings.current_all(store, group.members)
        if group.run.job == "undo" and any(task.live and task.run.grouped for task in tasks):
            raise Refused(f"{group.id} is being undone. Wait for that to end.")
        tasks = applies(queries.with_what_is_away(store, tasks))
    elif (task := endings.current(store, prefix)).live:
        raise Refused(f"{task.id} is still {task.doing}. {otherwise}")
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
        if endings.is_stopped(task):  # its run is over, and it would keep the next from starting
            endings.kill_runner(task)
        if task.away and purpose != "retry":
            from pibridge.recovery import remote_results

            remote_results.fetch_or_refuse(store, task, may_do_without=purpose == "continue")
        salvage.make_ready(store, store.get(task.id) if task.away else task)
    for root in {task.plan.root for task in tasks if task.has_open_round}:
        if merges := store.merges_into(root):  # whose checks it must pass
            merge_log.restore(root, merges)
    _follow_their_changes(store, [task for task in tasks if task.merges.count])
    found = store.get_all([task.id for task in tasks])
    return group, [task for task in found if not task.live] if group else found


def _nearest_folder(task: Task) -> str:
    """A task may well have removed the directory that it ran in."""
    folder = os.path.join(task.plan.root, task.plan.directory)
    return folder if os.path.isdir(folder) else task.plan.root


def _follow_their_changes(store: Store, merged: Sequence[Task]) -> None:
    """A task whose change the user has taken along to another branch is for that branch now."""
    for root, tasks in merged_changes.by_checkout(merged).items():
        with suppress(PibridgeError):
            branch = (checkout := Checkout.at(root)).branch()
            if branch and (behind := [task for task in tasks if task.plan.branch != branch]):
                found = merged_changes.traces_on_disk(
                    checkout, merged_changes.steps(checkout.git, behind)
                )
                for task in (t for t in behind if _came_along(checkout, t, found[t.id])):
                    TaskLifecycle(store, task).moved_to(replace(task.plan.place, branch=branch))


def _came_along(checkout: Checkout, task: Task, found: merged_changes.Traces) -> bool:
    """Lines that merely differ are edits to the task's only on a branch that grew from its own."""
    if Trace.THERE in found.values() or Trace.EDITED not in found.values():
        return Trace.THERE in found.values()
    tip = checkout.git.resolve(f"refs/heads/{task.plan.branch}")
    return bool(tip and checkout.among([tip], "HEAD"))


class FileChoice(NamedTuple):
    """Files, folders and patterns, as in a scope. With none in `only`, it starts from all."""

    only: Sequence[str] = ()
    without: Sequence[str] = ()
    start: Path | None = None  # the directory that the user is in

    @property
    def is_partial(self) -> bool:
        return bool(self.only or self.without)


def files_of(task: Task) -> set[FileChange]:
    """Its latest round may have put back a file, which the whole then does not change."""
    return {*task.files, *(task.change.files if task.change else ())}


def chosen_paths(choice: FileChoice, tasks: Sequence[Task]) -> set[str]:
    """An entry that fits no file is refused.

    Both ends of a rename go together, as do a folder and the file that takes its place.
    """
    if len(choice.only) + len(choice.without) > planning.MAX_PATHS:
        raise UsageError(f"That is over {planning.MAX_PATHS:,} paths. Name their folders.")
    files = {file for task in tasks for file in files_of(task)}

    by_path = {path: file for file in files for path in file.paths}

    def places(file: FileChange) -> set[str]:
        return {
            [path, *filter(by_path.__contains__, relative_paths.parents(path))][-1]
            for path in file.paths
        }

    def named(entries: Iterable[str]) -> set[FileChange]:
        fitting = (file for entry in entries for file in _fitting(entry, by_path, tasks[0], choice))
        taken = {place for file in fitting for place in places(file)}
        return {file for file in files if not taken.isdisjoint(places(file))}

    chosen = (named(choice.only) if choice.only else files) - named(choice.without)
    return {path for file in chosen for path in file.paths}


def _fitting(
    written: str, by_path: Mapping[str, FileChange], task: Task, choice: FileChoice
) -> set[FileChange]:
    for entry in readings(written, task, choice.start):
        if entry in by_path:
            return {by_path[entry]}
        if found := {by_path[path] for path in by_path if scope.admits(entry, path)}:
            return found
    raise UsageError(
        f"No changed file fits {written[:200]!r}. Choose from: {listing(sorted(by_path), 20)}."
    )


def readings(written: str, task: Task, start: Path | None) -> Iterator[str]:
    """As git reads a path; else from the root, as reports do; else from the task's directory."""
    root = Path(task.plan.root)
    for folder in filter(None, (start, root, root / task.plan.directory) if written else ()):
        if (path := Path(os.path.normpath(folder / written))).is_relative_to(root):
            yield storable("/".join(path.relative_to(root).parts))


ALL_FILES = FileChoice()
