"""Running the user's commit hooks on a tree, in a workspace.

`git commit` itself runs there, so the hooks see what they always see. Just before it would write
the commit, git hands that to a program for signing. Ours keeps it and fails. So no commit is made
in the workspace, and `post-commit`, which may push, never runs.
"""

import os
import shutil
from collections.abc import Collection, Mapping
from typing import NamedTuple

from pibridge.repo.checkout import Checkout
from pibridge.request import Check
from pibridge.system.text import head
from pibridge.workspace import git_dir, names
from pibridge.workspace.workspace import Workspace

_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg")
_MESSAGE, _SIGNER, _KEPT = ".git/pibridge-message", ".git/pibridge-signer", ".git/pibridge-commit"
_COMMIT = Check(
    f"git commit --quiet --allow-empty --gpg-sign --cleanup=whitespace --file={_MESSAGE}"
)
_DIFF = "git --no-pager diff --no-ext-diff --no-color"
_CHANGE_CHARACTERS = 3000


class Ran(NamedTuple):
    message: str | None  # as the hooks left it; None if one refused
    output: str
    change: str  # that they made to the tree, as a diff


def are_set_up(checkout: Checkout) -> bool:
    in_git_dir = any((checkout.common_dir / "hooks" / name).exists() for name in _HOOKS)
    return in_git_dir or bool(_settings(checkout, r"core\.hookspath|hook\..*"))


def run(
    workspace: Workspace, tree: str, parent: str | None, message: str, identity: Mapping[str, str]
) -> Ran:
    return workspace.persisting(lambda: _run(workspace, tree, parent, message, identity))


def _run(
    workspace: Workspace, tree: str, parent: str | None, message: str, identity: Mapping[str, str]
) -> Ran:
    prepared = workspace.prepare(tree, head=parent)
    if done := prepared.failed_setup:
        raise workspace.setup_error(done.exit_code, done.output)
    worktree, stage = workspace.worktree, prepared.stage
    given = worktree.git.write_tree()  # `tree`, but for paths that lead to the worktree
    (worktree.path / _MESSAGE).write_bytes(message.encode())
    (worktree.path / _SIGNER).write_bytes(f"#!/bin/sh\ncat > {_KEPT}\nexit 1\n".encode())
    (worktree.path / _SIGNER).chmod(0o700)
    git_dir.add_settings(worktree, f"[gpg]\n\tformat = openpgp\n\tprogram = {_SIGNER}\n")
    _bring_uncommitted_hooks(workspace, stage.view.tracked)
    env = workspace.environment(stage, activate=False) | dict(identity)

    def output_of(check: Check) -> str:
        ran = workspace.run(stage, check, env, workspace.conditions.verify_timeout)
        done = workspace.cleaned(ran.finished)
        return done.output + "\nIt ran out of time." * (done.exit_code is None)

    output, kept = output_of(_COMMIT), worktree.path / _KEPT
    commit = kept.read_bytes().decode(errors="replace") if kept.exists() else None
    is_staged_anew = commit is not None and not commit.startswith(f"tree {given}\n")
    change = ""
    if is_staged_anew or workspace.provisioner.modified():
        change = output_of(Check(f"{_DIFF} {'--cached ' * is_staged_anew}{given}"))
        change = head(change.strip(), _CHANGE_CHARACTERS) or "(Git shows no difference.)"
    if commit is None:
        return Ran(None, output, change)
    return Ran(commit.partition("\n\n")[2], "", change)


def _bring_uncommitted_hooks(workspace: Workspace, tracked: Collection[str]) -> None:
    """A folder of hooks that is neither in the commit's tree nor ignored would be missing."""
    worktree = workspace.worktree
    folder = os.path.normpath(["", *_settings(worktree.checkout, r"core\.hookspath")][-1])
    source, ignored = worktree.checkout.root / os.path.expanduser(folder), workspace.survey.entries
    if folder == "." or not source.is_dir() or not source.is_relative_to(worktree.checkout.root):
        return
    for name in _HOOKS:
        path = (source / name).relative_to(worktree.checkout.root).as_posix()
        if (source / name).exists() and path not in tracked and not names.is_within(path, ignored):
            shutil.copytree(source, worktree.path / ".git/pibridge-hooks")
            return git_dir.add_settings(worktree, "[core]\n\thooksPath = .git/pibridge-hooks\n")


def _settings(checkout: Checkout, keys: str) -> list[str]:
    """The user's values. Every git command of ours has one of its own, which switches hooks off."""
    asked = ("config", "-z", "--show-scope", "--get-regexp", f"^({keys})$")
    fields = checkout.git.fields(*asked, accept=(0, 1))
    pairs = zip(fields[::2], fields[1::2], strict=True)
    return [entry.partition("\n")[2] for scope, entry in pairs if scope != "command"]
