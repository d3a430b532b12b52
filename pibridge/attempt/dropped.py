"""What a worker wrote outside the recorded tree. None of it is there for verify."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.change import Change
from pibridge.pi.conversation import Turn
from pibridge.repo.bulk import Bulk
from pibridge.status import Status
from pibridge.system import shell
from pibridge.system.text import listing, storable
from pibridge.task import Outcome
from pibridge.workspace import names, outside
from pibridge.workspace.survey import is_incidental
from pibridge.workspace.workspace import Workspace

_ADDING = (["git", "add"], ["git", "mv"])
_MAY_FOLLOW = (Status.VERIFY_FAILED, Status.NO_CHANGES)
_WROTE = " What the worker wrote in "


class Dropped(NamedTuple):
    """Paths from the checkout's root, or from `~`."""

    on_purpose: list[str]  # written with `write` or `edit`, moved there, or added to git
    in_dependencies: list[str]
    others: list[str]  # by commands: first those that they name, then those that the user has
    submodules: list[str]
    bulk: Bulk

    def notes(self) -> Iterable[str]:
        if self.in_dependencies:
            yield f"Edits to dependencies were undone: {listing(self.in_dependencies, 2)}."
        if ignored := [name for name in self.on_purpose if name not in self.in_dependencies]:
            yield f"Ignored by git, so left out: {listing(ignored, 3)}."
        for submodule in self.submodules:
            yield f"To change the submodule {submodule}, make it a task's workdir."

    def explain(self, outcome: Outcome) -> Outcome:
        """A failure may follow from this, so its reason, which the next worker reads, names it."""
        every = dict.fromkeys([*self.on_purpose, *self.others[:8], *self.in_dependencies])
        if outcome.status not in _MAY_FOLLOW:
            return outcome
        said = [f"{_WROTE}{one.path} is too much. {one.message}" for one in self.bulk.findings[:3]]
        if every:
            why = "only files that git does not ignore count as its work"
            said.append(f"{_WROTE}{listing(every, 10)} was dropped: {why}.")
        return replace(outcome, reason="".join([outcome.reason, *said]))


def repeat(explained: Outcome, outcome: Outcome) -> Outcome:
    """Only the machine that ran the worker has seen what was dropped."""
    said = "".join(explained.reason.partition(_WROTE)[1:]) * (outcome.status in _MAY_FOLLOW)
    return replace(outcome, reason=outcome.reason + said)


def find(
    workspace: Workspace, written: Iterable[Path], turn: Turn, change: Change, bulk: Bulk
) -> Dropped:
    """`written` are the files that the worker wrote, and that were in no tree."""
    recorded = {*(file.path for file in change.files), *workspace.plan.collect, *bulk.names}
    recorded.update(workspace.survey.withheld)  # the sandbox may have put a stand-in there
    worktree, survey = workspace.worktree, workspace.survey
    root, home = worktree.checkout.root, outside.name_for(Path.home().resolve())
    at_home = worktree.own_dir / "outside" / home
    in_worktree, elsewhere = [], []
    for path in written:
        if path.is_relative_to(worktree.path):
            in_worktree.append(path.relative_to(worktree.path).as_posix())
        elif path.is_relative_to(at_home):
            elsewhere.append(f"~/{path.relative_to(at_home).as_posix()}")
    in_worktree = sorted(
        name for name in in_worktree if not names.is_within(storable(name), recorded)
    )
    said = "\n".join([*turn.written, *turn.commands])
    in_worktree = [
        n for n in in_worktree if not is_incidental(leaf := os.path.basename(n)) or leaf in said
    ]
    moves = (words for c in turn.commands for words in shell.simple_commands(c))
    named = [word for words in moves if words[:2] in _ADDING or words[0] == "mv" for word in words]
    directory = root / workspace.plan.directory
    meant = {os.path.normpath(directory / name) for name in (*turn.written, *named)}
    on_purpose = [name for name in in_worktree if str(root / name) in meant]
    in_worktree += [name for name in elsewhere if os.path.basename(name) in said]
    others = [name for name in in_worktree if name not in on_purpose]
    others.sort(key=lambda name: (os.path.basename(name) not in said, not (root / name).exists()))
    theirs = {*survey.environments, *survey.submodules}
    in_dependencies = [n for n in in_worktree if "node_modules/" in n or names.is_within(n, theirs)]
    submodules = [s for s in survey.submodules if any(names.is_within(n, {s}) for n in in_worktree)]
    return Dropped(on_purpose, in_dependencies, others, submodules, bulk)
