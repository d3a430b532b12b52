"""What a task's verify command and its suite run."""

import functools
import posixpath
import re

from pibridge.git.command import Git
from pibridge.model.request import Plan
from pibridge.verify import readers
from pibridge.verify.protection import conventions
from pibridge.verify.protection.executed_files import ExecutedFiles
from pibridge.verify.protection.listing import TreeListing

_TESTING = ("test", "tests", "tox", "nox", *conventions.TEST_RUNNERS)


class CheckContents:
    """It reads their scripts only when it is asked for more than `named`."""

    def __init__(self, git: Git, plan: Plan, tree: str) -> None:
        self._plan, self._listing = plan, TreeListing(git, tree)
        self._checks = [check for check in (plan.check, plan.suite) if check]
        words = {word for one in self._checks for word in re.findall(r"[\w./-]+", one.command)}
        self.named = words | set(map(posixpath.basename, words))  # in the commands themselves

    @functools.cached_property
    def programs(self) -> set[str]:
        """With the options that they are given."""
        words = {word.partition("=")[0] for one in self._executed for word in one.words}
        options = {word for word in words if word.startswith("-")}
        return options.union(*(one.programs for one in self._executed))

    @functools.cached_property
    def runs_tests(self) -> bool:
        """Whether verify does, or says so."""
        if not self._executed:
            return False
        verify = self._executed[0]
        return bool(readers.called(verify.calls) or verify.programs.intersection(_TESTING))

    @functools.cached_property
    def _executed(self) -> list[ExecutedFiles]:
        roots, listing = [self._plan.root, *self._plan.spellings], self._listing
        return [ExecutedFiles(check, roots, listing.read, listing) for check in self._checks]
