"""Starting commands and workers in a worktree that has been prepared for them."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from pibridge.errors import SetupError
from pibridge.repo.worktree import Worktree
from pibridge.workspace.conditions import Conditions
from pibridge.workspace.sandbox.base import Launch, WorkerView
from pibridge.workspace.survey import Survey
from pibridge.workspace.view import View


class Stage(NamedTuple):
    """A filled worktree, and how commands are to see it."""

    conditions: Conditions
    view: View

    @property
    def worktree(self) -> Worktree:
        return self.view.worktree

    @property
    def survey(self) -> Survey:
        return self.view.survey

    @property
    def at_own_path(self) -> bool:
        return self.view.at_own_path

    def launch(
        self, command: Sequence[str], directory: str, env: Mapping[str, str]
    ) -> AbstractContextManager[Launch]:
        self._make_directory(directory)
        return self.conditions.sandbox.launch(self.view, command, directory, env)

    def launch_in_checkout(
        self, command: Sequence[str], directory: str, env: Mapping[str, str]
    ) -> AbstractContextManager[Launch]:
        return self.conditions.sandbox.launch_in_checkout(self.view, command, directory, env)

    def for_a_worker(
        self, directory: str, env: Mapping[str, str], programs: Iterable[Path]
    ) -> AbstractContextManager[WorkerView]:
        self._make_directory(directory)
        return self.conditions.sandbox.for_a_worker(self.view, directory, env, programs)

    def _make_directory(self, directory: str) -> None:
        folder = self.worktree.path / directory
        if folder.resolve() != folder or (os.path.lexists(folder) and not folder.is_dir()):
            raise SetupError(f"The task's directory {directory} is no longer a folder.")
        folder.mkdir(parents=True, exist_ok=True)  # git keeps no empty folder


def at_low_priority(command: Sequence[str]) -> Sequence[str]:
    nice = shutil.which("nice") if os.name == "posix" else None
    return [nice, "-n", "19", *command] if nice else command
