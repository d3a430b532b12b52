"""What a worker's tree and last words show, without running anything.

That includes what it wrote outside the recorded tree. None of that is there for verify.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.attempt.spec import AttemptSpec, StartingTree
from pibridge.git import refs
from pibridge.git.checkout import Checkout
from pibridge.model.change import Change, Dependency
from pibridge.model.request import Check, Plan
from pibridge.model.results import Outcome
from pibridge.model.status import Status
from pibridge.pi import model_failures
from pibridge.pi.conversation import Turn
from pibridge.system import shell
from pibridge.system.text import listing, storable
from pibridge.verify import conflicts, scope
from pibridge.verify.protection.protected_files import ProtectedEdits, ProtectedFiles
from pibridge.workspace import relative_paths
from pibridge.workspace.capture import BulkFiles
from pibridge.workspace.provision.dependencies import InstallCommand
from pibridge.workspace.provision.find_ignored import is_incidental
from pibridge.workspace.sandbox import user_setup
from pibridge.workspace.workspace import Workspace

_AS_TEXT = Outcome(
    Status.DEGRADED,
    f"The model wrote its tool call as text, so nothing ran. {model_failures.TEMPLATE_ADVICE}",
)

_ADDING = (["git", "add"], ["git", "mv"])
_MAY_FOLLOW = (Status.VERIFY_FAILED, Status.NO_CHANGES)
_WROTE = " What the worker wrote in "


def save(
    checkout: Checkout,
    spec: AttemptSpec,
    start: StartingTree,
    tree: str,
    protected_files: ProtectedFiles,
) -> tuple[Change, ProtectedEdits]:
    """Put what the worker left in the task's refs."""
    change = refs.save(checkout, spec.task_id, spec.number, start.base, tree, spec.title)
    return examined(change, start.conflicted, protected_files)


def examined(
    change: Change, conflicted: tuple[str, ...], protected_files: ProtectedFiles
) -> tuple[Change, ProtectedEdits]:
    edits = protected_files.examine(change.tree)
    protected = tuple(map(storable, edits.put_back))
    return replace(change, protected=protected, conflicted=conflicted), edits


def judge_answer(turn: Turn, spec: AttemptSpec) -> Outcome:
    if turn.ending:
        return turn.ending
    # An answer that rests on real calls may quote one from the code.
    is_leaked = (
        model_failures.is_call_as_text if turn.called_tools else model_failures.has_call_as_text
    )
    if is_leaked(turn.answer):
        return _AS_TEXT
    if not turn.answer.strip() and not spec.profile.command:
        return Outcome(Status.DEGRADED, "The model gave an empty answer.")
    return Outcome(Status.ANSWERED)


def judge(
    turn: Turn, spec: AttemptSpec, checkout: Checkout, start: StartingTree, change: Change
) -> Outcome | None:
    """The outcome, if it is plain without running anything."""
    if turn.ending:
        return turn.ending
    if not change.files:
        nothing = Outcome(Status.NO_CHANGES, "The worker changed nothing.")
        return _AS_TEXT if model_failures.has_call_as_text(turn.answer) else nothing
    if strayed := out_of_scope(spec.plan, change):
        return strayed
    if unresolved := conflicts.judge(checkout.git, start.tree, change):
        return unresolved
    if not spec.plan.check:
        return Outcome(Status.UNVERIFIED, "There is no verify command, so nothing was checked.")
    return None


def out_of_scope(plan: Plan, change: Change) -> Outcome | None:
    if not (strays := scope.strays(plan, change.files)):
        return None
    reason = f"Changed outside the scope ({listing(plan.scope)}): {listing(strays, 20)}."
    return Outcome(Status.OUT_OF_SCOPE, reason)


def explain(outcome: Outcome, turn: Turn, start: StartingTree, change: Change) -> Outcome:
    """A check that fails on a tree which the worker has not touched may have a simple cause."""
    is_as_it_was = outcome.status is Status.VERIFY_FAILED and change.tree == start.tree
    if is_as_it_was and model_failures.has_call_as_text(turn.answer):
        return replace(_AS_TEXT, verdict=outcome.verdict)
    return outcome


def added_dependencies(installs: list[InstallCommand]) -> tuple[tuple[Dependency, ...], list[str]]:
    """What the change adds to manifests, and notes that tell the user what to install."""
    added: list[Dependency] = []
    notes = []
    for install in installs:
        names = listing((one.name for one in install.dependencies), 3)
        if install.is_inherited:
            subject = f"An earlier task added {names}"
        else:
            subject = f"It adds {names}" if names else "It changes a lockfile"
            added += install.dependencies
        notes.append(f"{subject}: install that in the checkout, with `{install.by_hand}`.")
    return tuple(added), notes


def remarks(change: Change, edits: ProtectedEdits, check: Check | None) -> list[str]:
    said = []
    if change.conflicted:
        names = listing(change.conflicted, 3)
        said.append(f"It met newer edits in {names}: check that they survive.")
    if check and edits.own_checks:
        names = listing(edits.own_checks, 3)
        said.append(f"The worker wrote checks that verify may run: {names}.")
    return said


class DroppedFiles(NamedTuple):
    """Paths from the checkout's root, or from `~`."""

    on_purpose: list[str]  # written with `write` or `edit`, moved there, or added to git
    in_dependencies: list[str]
    others: list[str]  # by commands: first those that they name, then those that the user has
    submodules: list[str]
    bulk: BulkFiles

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


def repeat_dropped(explained: Outcome, outcome: Outcome) -> Outcome:
    """Only the machine that ran the worker has seen what was dropped."""
    said = "".join(explained.reason.partition(_WROTE)[1:]) * (outcome.status in _MAY_FOLLOW)
    return replace(outcome, reason=outcome.reason + said)


def find_dropped(
    workspace: Workspace, written: Iterable[Path], turn: Turn, change: Change, bulk: BulkFiles
) -> DroppedFiles:
    """`written` are the files that the worker wrote, and that were in no tree."""
    recorded = {*(file.path for file in change.files), *workspace.plan.collect, *bulk.names}
    recorded.update(workspace.ignored.withheld)  # the sandbox may have put a stand-in there
    worktree, ignored = workspace.worktree, workspace.ignored
    root, home = worktree.checkout.root, user_setup.name_for(Path.home().resolve())
    at_home = worktree.own_dir / "outside" / home
    in_worktree, elsewhere = [], []
    for path in written:
        if path.is_relative_to(worktree.path):
            in_worktree.append(path.relative_to(worktree.path).as_posix())
        elif path.is_relative_to(at_home):
            elsewhere.append(f"~/{path.relative_to(at_home).as_posix()}")
    in_worktree = sorted(
        name for name in in_worktree if not relative_paths.is_within(storable(name), recorded)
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
    theirs = {*ignored.environments, *ignored.submodules}
    in_dependencies = [
        n for n in in_worktree if "node_modules/" in n or relative_paths.is_within(n, theirs)
    ]
    submodules = [
        s for s in ignored.submodules if any(relative_paths.is_within(n, {s}) for n in in_worktree)
    ]
    return DroppedFiles(on_purpose, in_dependencies, others, submodules, bulk)
