"""Making a commit object as the user: through their hooks, and signed. No branch is moved here.

The commit of `merge=commit` is written by the merge queue, together with the files.

The user's commit hooks run on the tree in a workspace. `git commit` itself runs there, so the hooks
see what they always see. Just before it would write the commit, git hands that to a program for
signing. Ours keeps it and fails. So no commit is made in the workspace, and `post-commit`, which
may push, never runs.
"""

import os
import re
import shutil
from collections.abc import Collection, Mapping
from typing import NamedTuple

from pibridge.commit.message import subject_of
from pibridge.errors import Refused, Stalled
from pibridge.git import trees
from pibridge.git.checkout import Checkout
from pibridge.merge.batch import BatchMember
from pibridge.merge.branch import Commit
from pibridge.merge.candidates import CandidateChecks
from pibridge.model.request import Check
from pibridge.model.results import Outcome
from pibridge.model.status import Status
from pibridge.system import waits
from pibridge.system.text import head, listing, one_line
from pibridge.verify import holdout
from pibridge.workspace import relative_paths
from pibridge.workspace.provision import git_dir
from pibridge.workspace.workspace import Workspace

_SIGNING_SECONDS = 15
_NO_WAY_TO_PROMPT = {
    **dict.fromkeys(("GPG_TTY", "DISPLAY", "WAYLAND_DISPLAY", "SSH_ASKPASS"), ""),
    "SSH_ASKPASS_REQUIRE": "never",
}

_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg")
_MESSAGE, _SIGNER, _KEPT = ".git/pibridge-message", ".git/pibridge-signer", ".git/pibridge-commit"
_COMMIT = Check(
    f"git commit --quiet --allow-empty --gpg-sign --cleanup=whitespace --file={_MESSAGE}"
)
_DIFF = "git --no-pager diff --no-ext-diff --no-color"
_CHANGE_CHARACTERS = 3000


def identity(checkout: Checkout) -> dict[str, str]:
    """The user's, as variables. Their settings may choose it by the path of the checkout."""
    found: dict[str, str] = {}
    for role in ("GIT_AUTHOR", "GIT_COMMITTER"):
        said = checkout.git.text("var", f"{role}_IDENT", accept=(0, 128))
        if not (named := re.match(r"(.*) <(.*)>", said)):
            raise Refused("git does not know who you are. It needs user.name and user.email.")
        found |= {f"{role}_NAME": named[1], f"{role}_EMAIL": named[2]}
    return found


def commit_as_the_user(checkout: Checkout, tree: str, parent: str | None, message: str) -> str:
    """A commit with the user's identity, signed if they sign. No hook runs."""
    git = checkout.git.using(**_NO_WAY_TO_PROMPT)
    signs = git.text("config", "--type=bool", "commit.gpgsign", accept=(0, 1)) == "true"
    options = [*(["-p", parent] if parent else []), *(["-S"] if signs else [])]
    try:
        with waits.on_behalf_of(waits.waiter()._replace(patience=_SIGNING_SECONDS)):
            done = git.run("commit-tree", *options, tree, input=message.encode(), accept=range(256))
    except Stalled:
        raise Refused("Signing the commit waits for a prompt. Unlock the key first.") from None
    if done.returncode:
        git.run("cat-file", "-e", tree)  # a tree that was pruned just now is made again
        wanted = "user.name, user.email" + (" and a key that signs without a prompt" * signs)
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Refused(f"git cannot make the commit: {one_line(last, 200)}. It needs {wanted}.")
    return done.stdout.decode().strip()


def commit_on_merge(checks: CandidateChecks, head: BatchMember) -> Commit | Outcome | None:
    """The commit; or why there can be none; or None if the user has committed the change already.

    A commit holds none of the user's uncommitted work, so its tree is verified as well.
    """
    task, checkout = head.task, checks.context.checkout
    git, parent = checkout.git, checkout.head()
    base, result = head.change.base.tree, head.change.tree
    committed = checkout.tree_of(parent)
    merged = trees.merge(git, base, committed, result)
    if merged.conflicts:
        reason = (
            f"The change builds on uncommitted work in {listing(merged.conflicts)}, so it cannot "
            "be a commit of its own. Commit that work first."
        )
        return Outcome(Status.BLOCKED, reason)
    if parent and merged.tree == committed:
        return None
    for check in task.checks:
        tree = (
            holdout.with_hidden_files(git, task, merged.tree) if check.is_holdout else merged.tree
        )
        if not (verdict := checks.verdict(head, tree, check)).passed or verdict.tests.failures:
            reason = "As a commit, without your uncommitted work, it fails. Commit that work first."
            return Outcome(Status.BLOCKED, reason, verdict)
    message = f"{subject_of(task)}\n\npibridge task {task.id}\n"
    commit = commit_as_the_user(checkout, merged.tree, parent, message)
    return Commit(commit, parent, base, result, task.plan.branch)


class HookResult(NamedTuple):
    message: str | None  # as the hooks left it; None if one refused
    output: str
    change: str  # that they made to the tree, as a diff


def has_hooks(checkout: Checkout) -> bool:
    in_git_dir = any((checkout.common_dir / "hooks" / name).exists() for name in _HOOKS)
    return in_git_dir or bool(_settings(checkout, r"core\.hookspath|hook\..*"))


def run_hooks(
    workspace: Workspace, tree: str, parent: str | None, message: str, identity: Mapping[str, str]
) -> HookResult:
    return workspace.persisting(lambda: _run(workspace, tree, parent, message, identity))


def _run(
    workspace: Workspace, tree: str, parent: str | None, message: str, identity: Mapping[str, str]
) -> HookResult:
    prepared = workspace.prepare(tree, head=parent)
    if done := prepared.failed_setup:
        raise workspace.setup_error(done.exit_code, done.output)
    worktree, prepared_worktree = workspace.worktree, prepared.prepared_worktree
    given = worktree.git.write_tree()  # `tree`, but for paths that lead to the worktree
    (worktree.path / _MESSAGE).write_bytes(message.encode())
    (worktree.path / _SIGNER).write_bytes(f"#!/bin/sh\ncat > {_KEPT}\nexit 1\n".encode())
    (worktree.path / _SIGNER).chmod(0o700)
    git_dir.add_settings(worktree, f"[gpg]\n\tformat = openpgp\n\tprogram = {_SIGNER}\n")
    _bring_uncommitted_hooks(workspace, prepared_worktree.mount_plan.tracked)
    env = workspace.environment(prepared_worktree, activate=False) | dict(identity)

    def output_of(check: Check) -> str:
        ran = workspace.run(prepared_worktree, check, env, workspace.conditions.verify_timeout)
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
        return HookResult(None, output, change)
    return HookResult(commit.partition("\n\n")[2], "", change)


def _bring_uncommitted_hooks(workspace: Workspace, tracked: Collection[str]) -> None:
    """A folder of hooks that is neither in the commit's tree nor ignored would be missing."""
    worktree = workspace.worktree
    folder = os.path.normpath(["", *_settings(worktree.checkout, r"core\.hookspath")][-1])
    source, ignored = worktree.checkout.root / os.path.expanduser(folder), workspace.ignored.entries
    if folder == "." or not source.is_dir() or not source.is_relative_to(worktree.checkout.root):
        return
    for name in _HOOKS:
        path = (source / name).relative_to(worktree.checkout.root).as_posix()
        if (
            (source / name).exists()
            and path not in tracked
            and not relative_paths.is_within(path, ignored)
        ):
            shutil.copytree(source, worktree.path / ".git/pibridge-hooks")
            return git_dir.add_settings(worktree, "[core]\n\thooksPath = .git/pibridge-hooks\n")


def _settings(checkout: Checkout, keys: str) -> list[str]:
    """The user's values. Every git command of ours has one of its own, which switches hooks off."""
    asked = ("config", "-z", "--show-scope", "--get-regexp", f"^({keys})$")
    fields = checkout.git.fields(*asked, accept=(0, 1))
    pairs = zip(fields[::2], fields[1::2], strict=True)
    return [entry.partition("\n")[2] for scope, entry in pairs if scope != "command"]
