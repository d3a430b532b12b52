"""Telling a secret from a word of the project's that a password happens to equal.

With `POSTGRES_PASSWORD=postgres`, hiding the value would garble paths and code, and hide nothing.
"""

import os
from pathlib import Path
from typing import NamedTuple

from pibridge.errors import GitError, GitMissing
from pibridge.repo.git import Git
from pibridge.request import Plan
from pibridge.system import paths
from pibridge.system.secret_values import is_a_word
from pibridge.workspace import secrets


class Vocabulary(NamedTuple):
    plan: Plan
    tree: str = "HEAD"  # never the worker's: a secret that it wrote to a file is still one

    def has(self, value: str) -> bool:
        """Whether it is in a name that the task works with, or in the project's files."""
        return self._is_in_a_name(value) or self._is_in_a_file(value)

    def has_word(self, value: str) -> bool:
        """For text that is only read: a real key stays hidden there, even if it was committed."""
        return self.has(value) if is_a_word(value) else self._is_in_a_name(value)

    def _is_in_a_name(self, value: str) -> bool:
        plan = self.plan
        places = (Path(plan.root, plan.directory), paths.state_dir(), *paths.worktrees_dirs())
        names = (*map(str, places), plan.model, *plan.ladder, *plan.fallback)
        return any(value in name for name in names)

    def _is_in_a_file(self, value: str) -> bool:
        if "\n" in value:
            return False  # git would take each line as a pattern of its own
        git, pattern = Git(Path(self.plan.root)), os.fsencode(value)
        others = [f":(exclude,glob)**/{name}" for name in secrets.PATTERNS]
        try:
            if pattern in git.run("ls-tree", "-rz", "--name-only", self.tree).stdout:
                return True
            # On standard input, since a command line can be seen by every user.
            grep = ("grep", "-qIF", "-f", "-", self.tree, "--", *others)
            return not git.run(*grep, input=pattern, accept=(0, 1)).returncode
        except (GitError, GitMissing):
            return False
