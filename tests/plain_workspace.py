"""Stands in for the workspace, where a test is about the queue, groups, commits or reports.

A tree is checked out into an empty folder, and the worker and the checks really run there. There is
no sandbox, no pool and no git directory, the user's ignored files are not shown, and a check that
passes is not tried on the base. Git, the store, the evidence and the merge are the real ones.
"""

import os
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import replay

from pibridge.git.worktree import Worktree
from pibridge.model.results import CheckSensitivity
from pibridge.pi import models
from pibridge.runner.baseline import Baseline
from pibridge.store import backups
from pibridge.system import files, processes, shell
from pibridge.verify import check_runner, sensitivity
from pibridge.workspace import commands
from pibridge.workspace.provision.find_ignored import IgnoredFiles
from pibridge.workspace.sandbox import self_test
from pibridge.workspace.sandbox.levels import NoSandbox
from pibridge.workspace.workspace import PreparedTree, Workspace

VARIABLE = "PLAIN_WORKSPACE"  # set in a world's environment, and so in that of its runners
NOTHING_IGNORED = IgnoredFiles({}, [], [], [], [], set(), set(), [], [], [], [])


class PlainWorktree(Worktree):
    def point_head(self, commit, before=None):
        pass

    def leftovers(self):
        return []

    def modified(self):
        return []

    def shared_settings(self):
        return b""


class PlainWorkspace(Workspace):
    def hold(self, tree):
        return tree

    def rescan_ignored(self):
        return set()

    def prepare(self, tree, head, hide=()):
        assert not hide, "mark it `real_workspace`"
        files.remove(self.worktree.path)
        self.worktree.path.mkdir()
        self.worktree.index.unlink(missing_ok=True)
        self.worktree.git.run("read-tree", "--reset", "-u", tree)
        return PreparedTree(self._arrange([]), [], [], None, 0.0)

    def run(self, prepared_worktree, check, env, timeout):
        watch, most = self.observer.while_working, commands.MOST_OUTPUT_BYTES
        command = shell.shell_command(check.command, self.conditions.shell)
        with prepared_worktree.launch(command, check.directory, env) as launched:
            done = processes.run(
                launched.command, launched.folder, launched.env, timeout, watch, most_bytes=most
            )
        return commands.CommandResult(done, saw_new_files=False)


@contextmanager
def leased(checkout, plan, base, conditions, observer, surveyed=None):
    own_dir = Path(tempfile.mkdtemp(dir=files.private_dir(Path.home().parent / "workspaces")))
    worktree = PlainWorktree(checkout, own_dir, own_dir / "tree")
    yield PlainWorkspace(worktree, plan, base, conditions, NOTHING_IGNORED, observer)


def catalog(pi):
    """What replay.py would answer."""
    known = replay.known_models().items()
    prices = {name: (one["cost"]["input"], one["cost"]["output"]) for name, one in known}
    return models.Catalog(
        tuple(models.Model(name, one["baseUrl"], *prices[name]) for name, one in known), None
    )


@contextmanager
def if_asked_for():
    stand_ins = [
        (check_runner, "leased", leased),
        (check_runner, "find_ignored_files", lambda *_: NOTHING_IGNORED),
        (self_test, "self_test", lambda root=None: self_test.SandboxSupport(NoSandbox())),
        (backups, "renew_reserve", lambda: None),
        (Baseline, "run", lambda *_: None),
        (sensitivity, "examine", lambda *_, **__: CheckSensitivity()),
        (models, "_ask_for_models", catalog),
    ]
    with ExitStack() as stack:
        for stand_in in stand_ins if VARIABLE in os.environ else ():
            stack.enter_context(patch.object(*stand_in))
        yield
