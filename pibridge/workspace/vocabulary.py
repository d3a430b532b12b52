"""Telling a secret from a word of the project's that a password happens to equal.

With `POSTGRES_PASSWORD=postgres`, hiding the value would garble paths and code, and hide nothing.
"""

import os
import re
from collections.abc import Collection, Iterable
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
        return not self.without([value])

    def without(self, values: Iterable[str]) -> set[str]:
        """The values that are not words of the project's."""
        others = {value for value in values if not self._is_in_a_name(value)}
        return others - self._in_files(others)

    def has_word(self, value: str) -> bool:
        """For text that is only read: a real key stays hidden there, even if it was committed."""
        return self.has(value) if is_a_word(value) else self._is_in_a_name(value)

    def _is_in_a_name(self, value: str) -> bool:
        plan = self.plan
        places = (Path(plan.root, plan.directory), paths.state_dir(), *paths.worktrees_dirs())
        names = (*map(str, places), plan.model, *plan.ladder, *plan.fallback)
        return any(value in name for name in names)

    def _in_files(self, values: Collection[str]) -> set[str]:
        """The values that occur in the project's files, other than secrets files.

        Templates such as .env.example do count, since a copy of one has the same placeholders.
        """
        # git would take each line of a value as a pattern of its own.
        if not (patterns := {os.fsencode(value) for value in values if "\n" not in value}):
            return set()
        git = Git(Path(self.plan.root)).using("grep.lineNumber=false", "grep.column=false")
        try:
            found = git.run("ls-tree", "-rz", "--name-only", self.tree).stdout
            # On standard input, since a command line can be seen by every user.
            grep = ("grep", "-zoIF", "--no-color", "-f", "-", self.tree)
            hits = git.run(*grep, input=b"\n".join(patterns), accept=(0, 1)).stdout
        except (GitError, GitMissing):
            return set()
        rows = set(re.findall(rb"([^\0/:]*)\0(.*)\n", hits))
        found += b"\0".join(hit for name, hit in rows if not secrets.is_one(os.fsdecode(name)))
        return {os.fsdecode(pattern) for pattern in patterns if pattern in found}
