"""Which of a task's files a request names."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pibridge.change import FileChange
from pibridge.errors import UsageError
from pibridge.repo import scope
from pibridge.supervisor import planning
from pibridge.system.text import listing, storable
from pibridge.task import Task
from pibridge.workspace import names


class Choice(NamedTuple):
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


def paths(choice: Choice, tasks: Sequence[Task]) -> set[str]:
    """An entry that fits no file is refused.

    Both ends of a rename go together, as do a folder and the file that takes its place.
    """
    if len(choice.only) + len(choice.without) > planning.MAX_PATHS:
        raise UsageError(f"That is over {planning.MAX_PATHS:,} paths. Name their folders.")
    files = {file for task in tasks for file in files_of(task)}

    by_path = {path: file for file in files for path in file.paths}

    def places(file: FileChange) -> set[str]:
        return {
            [path, *filter(by_path.__contains__, names.parents(path))][-1] for path in file.paths
        }

    def named(entries: Iterable[str]) -> set[FileChange]:
        fitting = (file for entry in entries for file in _fitting(entry, by_path, tasks[0], choice))
        taken = {place for file in fitting for place in places(file)}
        return {file for file in files if not taken.isdisjoint(places(file))}

    chosen = (named(choice.only) if choice.only else files) - named(choice.without)
    return {path for file in chosen for path in file.paths}


def _fitting(
    written: str, by_path: Mapping[str, FileChange], task: Task, choice: Choice
) -> set[FileChange]:
    for entry in _readings(written, task, choice.start):
        if entry in by_path:
            return {by_path[entry]}
        if found := {by_path[path] for path in by_path if scope.admits(entry, path)}:
            return found
    raise UsageError(
        f"No changed file fits {written[:200]!r}. Choose from: {listing(sorted(by_path), 20)}."
    )


def _readings(written: str, task: Task, start: Path | None) -> Iterator[str]:
    """As git reads a path; else from the root, as reports do; else from the task's directory."""
    root = Path(task.plan.root)
    for folder in filter(None, (start, root, root / task.plan.directory) if written else ()):
        if (path := Path(os.path.normpath(folder / written))).is_relative_to(root):
            yield storable("/".join(path.relative_to(root).parts))
