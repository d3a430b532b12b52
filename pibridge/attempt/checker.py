"""Running checks in a workspace, and remembering how each came out."""

import hashlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from pibridge.attempt import checkout_paths, verdicts
from pibridge.request import Check
from pibridge.task import EntryKind, Verdict
from pibridge.workspace.outsiders import OutsiderCalled
from pibridge.workspace.workspace import CheckRun, Workspace

# A verdict's key covers what can be looked at. A database or a distant service cannot.
REUSED_FOR_SECONDS = 3600


class Memory(Protocol):
    def recall(self, key: str, since: float) -> Verdict | None: ...

    def remember(self, key: str, verdict: Verdict) -> None: ...


def key_of(fingerprint: str, tree: str, check: Check) -> str:
    facts = ascii((fingerprint, tree, check.directory, check.command))
    return hashlib.sha256(os.fsencode(facts)).hexdigest()


def recent(memory: Memory, key: str, since: float = 0) -> Verdict | None:
    return memory.recall(key, max(since, time.time() - REUSED_FOR_SECONDS))


class Checker:
    def __init__(
        self,
        workspace: Workspace,
        memory: Memory,
        log: Callable[[EntryKind, str], None] = lambda kind, text: None,
    ) -> None:
        self.workspace, self._memory, self._log = workspace, memory, log
        self._progress = workspace.observer.progress
        self._first_fingerprint = workspace.fingerprint()

    def run(
        self,
        tree: str,
        check: Check,
        occasion: str = "",
        timeout: float | None = None,
        *,
        per_test: bool = False,
    ) -> CheckRun:
        """Run it, whatever is known already."""
        self._progress(f"verify{f' ({occasion})' if occasion else ''}: {check.command}")
        try:
            checkout_paths.refuse(self.workspace, tree, check)
            run = self.workspace.verify(tree, check, timeout, per_test=per_test)
        except OutsiderCalled:
            self._log("verify", f"{check.command} calls a container engine or a daemon; again")
            return self.run(tree, check, occasion, timeout, per_test=per_test)
        verdict = run.verdict
        if run.fingerprint and _says_something(verdict):
            key = key_of(run.fingerprint, tree, check)
            earlier = self._memory.recall(key, 0)
            if verdict.passed and earlier and (not earlier.passed or earlier.flaky):
                verdict = replace(verdict, flaky=True)
            self._memory.remember(key, verdict)
        self._log("verify", verdicts.for_the_log(verdict, occasion))
        return run._replace(verdict=verdict)

    def known(self, tree: str, check: Check, since: float = 0) -> Verdict | None:
        """A verdict on the same tree and command, with the environment and dependencies of now."""
        return recent(self._memory, key_of(self.workspace.fingerprint(), tree, check), since)

    def known_at_first(self, tree: str, check: Check) -> Verdict | None:
        """The same, as things were when the workspace was leased."""
        return recent(self._memory, key_of(self._first_fingerprint, tree, check))

    def verdict(self, tree: str, check: Check, occasion: str, since: float = 0) -> Verdict:
        return self.known(tree, check, since) or self.run(tree, check, occasion).verdict

    def with_private(self, folder: Path, tree: str, check: Check) -> CheckRun:
        """As an experiment, with one more folder that takes writes and throws them away."""
        with self.workspace.with_private(folder):
            return self.run(tree, check, f"with a private {folder}")

    def in_checkout(self, tree: str, check: Check) -> Verdict | None:
        """In a throwaway view of the real checkout, whose snapshot is `tree`."""
        key = key_of(f"{self.workspace.fingerprint()} in the checkout", tree, check)
        if known := recent(self._memory, key):
            return known
        self._progress(f"verify (in a view of the checkout): {check.command}")
        if verdict := self.workspace.try_in_checkout(check):
            self._log("verify", verdicts.for_the_log(verdict, "in a view of the checkout"))
            if _says_something(verdict) and not verdict.passed:
                self._memory.remember(key, verdict)
        return verdict


def _says_something(verdict: Verdict) -> bool:
    """A run that was stopped says nothing of the next, which may have more time."""
    return verdict.exit_code is not None and verdict.exit_code >= 0
