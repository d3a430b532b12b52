"""How a task gets each part of the user's set-up: through an overlay, as a copy, or not."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from pibridge.repo.worktree import Worktree
from pibridge.request import Plan
from pibridge.workspace import names, outside, python
from pibridge.workspace.sandbox.bubblewrap import Mount
from pibridge.workspace.survey import Stamp, Survey, stamp


class Budget(NamedTuple):
    files: int
    size: int

    def fitting(self, stamps: dict[str, Stamp]) -> list[str]:
        """The smallest go first, so that one huge folder does not push out all the rest."""
        chosen, files, size = [], 0, 0
        for name, one in sorted(stamps.items(), key=lambda item: self._share(item[1])):
            if files + one.files <= self.files and size + one.size <= self.size:
                chosen.append(name)
                files, size = files + one.files, size + one.size
        return chosen

    def _share(self, one: Stamp) -> float:
        return max(one.files / self.files, one.size / self.size)


_MOST_COPIED = Budget(100_000, 2_000_000_000)


class Selection(NamedTuple):
    """The checkout's ignored entries, by how commands get them."""

    shown: list[str]  # through an overlay
    copied: list[str]
    left_out: list[str]  # too large to copy


class View(NamedTuple):
    worktree: Worktree
    survey: Survey
    tracked: Collection[str]  # the files of the task's tree
    path: Path  # where commands see the task's tree
    shown: list[str]  # through the overlay
    copies: dict[str, Path]  # by path in the worktree
    outside: outside.Arrangement
    moves: dict[str, str]  # at the worktree's own path: each of the user's folders, to its copy
    environment: Path | None  # the project's Python environment, as commands see it
    left_out: list[str]  # for their size
    hidden: list[Mount]  # in a trial

    @property
    def at_own_path(self) -> bool:
        """Commands see the tree at the worktree's path, and not at the checkout's."""
        return self.path == self.worktree.path

    @property
    def users_git_dir(self) -> Path:
        """Where commands find it. At the checkout's path, the task's own git directory hides it."""
        worktree = self.worktree
        return worktree.checkout.common_dir if self.at_own_path else worktree.own_dir / "users-git"


def copy_what_fits(survey: Survey) -> Selection:
    optional = {n: s for n, s in survey.entries.items() if n not in survey.essential}
    copied = names.outermost([*survey.essential, *_MOST_COPIED.fitting(optional)])
    return Selection([], copied, sorted(survey.entries.keys() - set(copied)))


def users_environment(root: Path, survey: Survey) -> Path | None:
    """The Python environment that the user's commands in the checkout would use."""
    own = [root / name for name in survey.environments]
    active = python.activated()
    if active and active.resolve() not in [folder.resolve() for folder in own]:
        return active.resolve()
    return own[0] if own else python.kept_elsewhere(root)


def output_folders(root: Path, plan: Plan, environment: Path | None) -> dict[str, Path]:
    """The folders outside the checkout that its builds and installs write, as they are named."""
    named = outside.named_folders()
    found = {
        os.environ.get(variable, str(folder)): folder
        for variable, folder in named.items()
        if outside.OUTPUTS.fullmatch(variable) and variable != "VIRTUAL_ENV"
    }
    if environment and (
        python.is_project(root, plan.directory) or python.installs(environment, root)
    ):
        found[str(python.activated() or environment)] = environment
    return {written: f for written, f in found.items() if not f.is_relative_to(root)}


def can_be_copied(folder: Path) -> bool:
    found = stamp(folder.parent, folder.name, most_files=_MOST_COPIED.files)
    return python.is_environment(folder) or bool(_MOST_COPIED.fitting({"": found}))
