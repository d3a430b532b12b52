"""Running the user's commit hooks in a workspace, and taking what they restage.

`git commit` itself runs there, so the hooks see what they always see: the commit in the index, and
the user's uncommitted files around it, which may well be the hooks' own scripts and settings. Just
before it would write the commit, git hands that to a program for signing. Ours keeps it and fails.
So no commit is made in the workspace, and `post-commit`, which may push, never runs.
"""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pibridge.git import snapshot, trees
from pibridge.git.checkout import Checkout
from pibridge.git.command import nul_separated
from pibridge.model.request import Check
from pibridge.system import files, processes
from pibridge.workspace import relative_paths
from pibridge.workspace.provision import git_dir
from pibridge.workspace.sandbox import own_path
from pibridge.workspace.workspace import Workspace

_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg")
_MOST_FIXES = 2  # one hook's fix may give the next something to do

_MESSAGE, _SIGNER, _KEPT = ".git/pibridge-message", ".git/pibridge-signer", ".git/pibridge-commit"
_NAMES, _STAGED = ".git/pibridge-names", ".git/pibridge-staged"
_DRAFT = ".git/COMMIT_EDITMSG"  # git writes it once `pre-commit` has passed
_COMMIT = f"git commit --quiet --allow-empty --gpg-sign --cleanup=whitespace --file={_MESSAGE}"
_RESTAGED = "git diff-index --cached --name-only --no-renames --ignore-submodules -z"


class Draft(NamedTuple):
    """A commit that the hooks have yet to see."""

    tree: str
    parent: str | None
    messages: Sequence[str]  # each is tried if a hook refuses the one before
    identity: Mapping[str, str]


class Accepted(NamedTuple):
    """The commit as the hooks have left it."""

    tree: str
    message: str


def has_hooks(checkout: Checkout) -> bool:
    if any((checkout.common_dir / "hooks" / name).exists() for name in _HOOKS):
        return True
    asked = ("config", "-z", "--show-scope", "--get-regexp", r"^(core\.hookspath|hook\..*)$")
    # Every git command of ours has such a setting, which switches hooks off.
    return any(scope != "command" for scope in checkout.git.fields(*asked, accept=(0, 1))[::2])


def run(workspace: Workspace, draft: Draft, working_tree: str) -> Accepted | str:
    """The hooks' output, if they refuse. `working_tree` has the files that they find on disk."""
    return workspace.persisting(lambda: _HookRun(workspace, draft, working_tree).see_through())


class _HookRun:
    def __init__(self, workspace: Workspace, draft: Draft, working_tree: str) -> None:
        self._workspace, self._draft, self._top = workspace, draft, workspace.worktree.path
        workspace.hold(draft.tree)
        prepared = workspace.prepare(working_tree, head=draft.parent)
        if done := prepared.failed_setup:
            raise workspace.setup_error(done.exit_code, done.output)
        self._place = prepared.prepared_worktree
        self._env = workspace.environment(self._place, activate=False) | dict(draft.identity)

        worktree = workspace.worktree
        unstaged = trees.deltas(worktree.checkout.git, working_tree, draft.tree)
        index = worktree.git.with_index(self._top / ".git/index")
        trees.put_in_index(index, {one.path: one.new for one in unstaged}, like=draft.tree)
        self._unstaged = {one.path for one in unstaged}
        self._given = index.write_tree()  # the draft's, but for paths that lead to the worktree
        self._set_up_git()

    def _set_up_git(self) -> None:
        (self._top / _SIGNER).write_bytes(f"#!/bin/sh\ncat > {_KEPT}\nexit 1\n".encode())
        (self._top / _SIGNER).chmod(0o700)
        settings = f"[gpg]\n\tformat = openpgp\n\tprogram = {_SIGNER}\n"
        git_dir.add_settings(self._workspace.worktree, settings)
        self._link_hooks()
        # A hook's `git add -A` must not find these, whatever this tree's .gitignore says.
        ignored = map(snapshot.exactly, self._workspace.ignored.entries)
        (self._top / ".git/info").mkdir(exist_ok=True)
        with (self._top / ".git/info/exclude").open("ab") as exclude:
            exclude.write(os.fsencode("".join(f"\n{pattern}" for pattern in ignored)))

    def _link_hooks(self) -> None:
        """The workspace has copies. A hook that is a link may look for files beside its target."""
        checkout, ignored = self._workspace.worktree.checkout, self._workspace.ignored.entries
        for name in _HOOKS:
            users, ours = checkout.common_dir / "hooks" / name, self._top / ".git/hooks" / name
            if not ours.exists() or (target := users.resolve()).is_relative_to(checkout.common_dir):
                continue
            if target.is_relative_to(checkout.root):
                inside = target.relative_to(checkout.root)
                is_shown = relative_paths.is_within(inside.as_posix(), ignored)
                if not is_shown and not (self._top / inside).exists():
                    continue
                target = "../.." / inside
            ours.unlink()
            ours.symlink_to(target)

    def see_through(self) -> Accepted | str:
        """A hook that mends files and fails expects the user to stage them and commit again."""
        (message, *others), fixes_left, kept = self._draft.messages, _MOST_FIXES, self._top / _KEPT
        while True:
            (self._top / _MESSAGE).write_bytes(message.encode())
            (self._top / _DRAFT).unlink(missing_ok=True)
            done = self._shell(_COMMIT)
            if kept.exists():
                header, _, message = kept.read_bytes().decode(errors="replace").partition("\n\n")
                is_as_given = header.startswith(f"tree {self._given}\n")
                return Accepted(self._draft.tree, message) if is_as_given else self._taken(message)
            if done.exit_code is None:
                return f"{done.output}\nIt ran out of time."
            if (self._top / _DRAFT).exists() and others:
                message, *others = others
            elif not fixes_left or not self._stage_fixes():
                return done.output
            else:
                fixes_left -= 1

    def _stage_fixes(self) -> bool:
        """Only in the commit's own files. Any other, the user would look at before adding it."""
        self._shell(f"git diff --name-only --no-renames --ignore-submodules -z > {_NAMES}")
        checkout = self._workspace.worktree.checkout
        changed = trees.deltas(checkout.git, checkout.tree_of(self._draft.parent), self._draft.tree)
        if not (names := {one.path for one in changed}.intersection(self._listed_names())):
            return False
        (self._top / _NAMES).write_bytes(nul_separated(names))
        return self._shell(f"git update-index --remove -z --stdin < {_NAMES}").exit_code == 0

    def _taken(self, message: str) -> Accepted | str:
        """By way of files, so that a filter such as Git LFS stores them in the real repository."""
        export = f"git checkout-index -z --stdin --prefix={_STAGED}/"
        done = self._shell(
            f"{_RESTAGED} {self._given} > {_NAMES} && "
            f"{_RESTAGED} --diff-filter=d {self._given} | {export}"
        )
        if done.exit_code != 0:
            return f"What it staged cannot be read.\n{done.output}"
        worktree, names = self._workspace.worktree, self._listed_names()
        (folder := self._top / _STAGED).mkdir(exist_ok=True)
        own_path.repoint(folder, names, [str(self._top)], self._workspace.plan.root)
        with files.scratch() as scratch:
            git = worktree.git._replace(cwd=folder).with_index(scratch / "index")
            git = git.using("core.sparseCheckout=false", GIT_WORK_TREE=str(folder))
            git.run("read-tree", self._draft.tree)
            return Accepted(snapshot.write_with(git, names), message)

    def _listed_names(self) -> list[str]:
        """A file with uncommitted work of the user's stays out, even if a hook stages it."""
        listed = os.fsdecode((self._top / _NAMES).read_bytes()).split("\0")[:-1]
        return [name for name in listed if name not in self._unstaged]

    def _shell(self, command: str) -> processes.FinishedProcess:
        workspace = self._workspace
        timeout = workspace.conditions.verify_timeout
        ran = workspace.run(self._place, Check(command), self._env, timeout)
        return workspace.cleaned(ran.finished)
