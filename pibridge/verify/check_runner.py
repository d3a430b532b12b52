"""Running a check on a tree: the protocol, and its implementation for this machine.

Results are remembered, so that a check is not run twice on the same tree in the same setting.

At the worktree's own path, a check that would reach the checkout's code is refused. Paths in the
command itself are translated. Those in the scripts that it calls are not, and nor are those in a
build folder beside the checkout.
"""

import functools
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from pibridge.errors import SetupError
from pibridge.git import trees
from pibridge.git.checkout import Checkout
from pibridge.model.change import Base
from pibridge.model.request import Check, Plan
from pibridge.model.results import CheckResult
from pibridge.model.task import EntryKind
from pibridge.system import shell
from pibridge.verify import check_results
from pibridge.verify.protection.executed_files import ExecutedFiles
from pibridge.verify.protection.listing import TreeListing
from pibridge.verify.recording import NO_PYTEST_REPORT, recording
from pibridge.workspace import check_run
from pibridge.workspace.check_run import CheckRun, MovedToOwnPath
from pibridge.workspace.commands import CommandObserver
from pibridge.workspace.execution_config import ExecutionConfig, fingerprint
from pibridge.workspace.provision import dependencies
from pibridge.workspace.provision.find_ignored import IgnoredFiles, find_ignored_files
from pibridge.workspace.workspace import Workspace, leased

ON_THE_BASE = "without the change"  # an occasion, for the log
_UNOBSERVED = CommandObserver(lambda: None)

# A verdict's key covers what can be looked at. A database or a distant service cannot.
REUSED_FOR_SECONDS = 3600

_MOST_FILES, _LARGEST_FILE = 200, 1_000_000  # looked at in a folder outside the checkout


class CheckRunner(Protocol):
    """Where a `Verifier` has its checks run."""

    def result(
        self, tree: str, check: Check, occasion: str, *, is_suite: bool = False
    ) -> CheckResult:
        """Run it, whatever is known already. `occasion` tells the task's log why it is run.

        A suite is made to carry on past its failures.
        """

    def known(
        self, tree: str, check: Check, since: float = 0, *, is_suite: bool = False
    ) -> CheckResult | None:
        """An earlier verdict on this tree that still holds, and is not older than `since`."""

    def close(self) -> None: ...


class VerdictCache(Protocol):
    def recall(self, key: str, since: float) -> CheckResult | None: ...

    def remember(self, key: str, verdict: CheckResult) -> None: ...


class LocalRunner:
    """Runs checks in one workspace, which it leases when it first needs it."""

    def __init__(
        self,
        checkout: Checkout,
        plan: Plan,
        base: Base | str,
        conditions: ExecutionConfig,
        cache: VerdictCache,
        observer: CommandObserver = _UNOBSERVED,
        log: Callable[[EntryKind, str], None] = lambda kind, text: None,
        *,
        surveyed: IgnoredFiles | None = None,
    ) -> None:
        """`base` is what the trees to check are built on. A bare tree is taken to follow HEAD.

        `surveyed` is for a caller that has just looked at the checkout's ignored files.
        """
        self.checkout, self.plan = checkout, plan
        self.base_tree = base if isinstance(base, str) else base.tree
        self._base, self._conditions, self._surveyed = base, conditions, surveyed
        self._cache, self._observer, self._log = cache, observer, log
        self._lease = ExitStack()
        self._workspace: Workspace | None = None
        self._first_fingerprint = ""

    @property
    def workspace(self) -> Workspace:
        if not self._workspace:
            checkout, base = self.checkout, self._base
            if isinstance(base, str):
                base = Base(checkout.git.whole_commit(base, checkout.head(), "pibridge base"), base)
            self._workspace = self._lease.enter_context(
                leased(checkout, self.plan, base, self._conditions, self._observer, self._surveyed)
            )
            self._first_fingerprint = self._workspace.fingerprint()
        return self._workspace

    def close(self) -> None:
        self._lease.close()

    def run(
        self,
        tree: str,
        check: Check,
        occasion: str = "",
        timeout: float | None = None,
        *,
        is_suite: bool = False,
    ) -> CheckRun:
        workspace = self.workspace
        self._observer.progress(f"verify{f' ({occasion})' if occasion else ''}: {check.command}")
        try:
            _refuse_checkout_paths(workspace, tree, check)
            with recording(workspace.worktree, check, is_suite=is_suite) as recorder:
                run = check_run.verify(workspace, tree, check, recorder, timeout)
                if is_suite and NO_PYTEST_REPORT in run.verdict.output:
                    recorder.wants_pytests_report = False
                    run = check_run.verify(workspace, tree, check, recorder, timeout)
        except MovedToOwnPath as why:
            self._log("verify", f"{check.command} {why}; again")
            return self.run(tree, check, occasion, timeout, is_suite=is_suite)
        if run.fingerprint:
            key = cache_key(run.fingerprint, tree, check, is_suite=is_suite)
            run = run._replace(verdict=record_result(self._cache, key, run.verdict))
        self._log("verify", check_results.for_the_log(run.verdict, occasion))
        return run

    def result(
        self, tree: str, check: Check, occasion: str, *, is_suite: bool = False
    ) -> CheckResult:
        return self.run(tree, check, occasion, is_suite=is_suite).verdict

    def known(
        self, tree: str, check: Check, since: float = 0, *, is_suite: bool = False
    ) -> CheckResult | None:
        key = cache_key(self.workspace.fingerprint(), tree, check, is_suite=is_suite)
        return recent_result(self._cache, key, since)

    def known_at_first(self, tree: str, check: Check) -> CheckResult | None:
        """Like `known`, with the ignored files as they were when the workspace was leased."""
        return recent_result(self._cache, cache_key(self._first_fingerprint, tree, check))

    def known_without_leasing(self, tree: str, check: Check, since: float) -> CheckResult | None:
        """Like `known`, for a caller that hopes to run nothing."""
        now = fingerprint(self.plan, self._conditions, find_ignored_files(self.checkout, self.plan))
        return recent_result(self._cache, cache_key(now, tree, check), since)

    def verdict(self, tree: str, check: Check, occasion: str) -> CheckResult:
        return self.known(tree, check) or self.run(tree, check, occasion).verdict

    def with_private(self, folder: Path, tree: str, check: Check) -> CheckRun:
        """As an experiment, with one more folder that takes writes and throws them away."""
        with self.workspace.with_private(folder):
            return self.run(tree, check, f"with a private {folder}")

    def in_checkout(self, tree: str, check: Check) -> CheckResult | None:
        """In a throwaway view of the real checkout, whose snapshot is `tree`."""
        key = cache_key(f"{self.workspace.fingerprint()} in the checkout", tree, check)
        if known := recent_result(self._cache, key):
            return known
        self._observer.progress(f"verify (in a view of the checkout): {check.command}")
        if verdict := self.workspace.try_in_checkout(check):
            self._log("verify", check_results.for_the_log(verdict, "in a view of the checkout"))
            if not verdict.passed:
                record_result(self._cache, key, verdict)
        return verdict


def cache_key(fingerprint: str, tree: str, check: Check, *, is_suite: bool = False) -> str:
    """`fingerprint` is a digest of the environment, the settings and the ignored files."""
    facts = ascii((fingerprint, tree, check.directory, check.command, check.without, is_suite))
    return hashlib.sha256(os.fsencode(facts)).hexdigest()


def recent_result(cache: VerdictCache, key: str, since: float = 0) -> CheckResult | None:
    return cache.recall(key, max(since, time.time() - REUSED_FOR_SECONDS))


def record_result(cache: VerdictCache, key: str, verdict: CheckResult) -> CheckResult:
    """Remember a verdict, and return it. A pass that follows a failure is marked as flaky."""
    if verdict.exit_code is None or verdict.exit_code < 0:
        return verdict  # a run that was stopped says nothing of the next, which may have more time
    earlier = cache.recall(key, 0)
    if verdict.passed and earlier and (not earlier.passed or earlier.flaky):
        verdict = replace(verdict, flaky=True)
    cache.remember(key, replace(verdict, tests=verdict.tests.but(outputs={})))
    return verdict


def _refuse_checkout_paths(workspace: Workspace, tree: str, check: Check) -> None:
    if not workspace.at_own_path:
        return
    plan, git = workspace.plan, workspace.worktree.checkout.git
    roots, root = [plan.root, *plan.spellings], Path(plan.root)
    changed = {delta.path for delta in trees.deltas(git, workspace.base.tree, tree)}

    listing = TreeListing(git, tree)

    @functools.cache
    def read(path: str) -> str | None:
        if (text := listing.read(path)) is None:
            return None
        # The workspace repoints the files that the task changed.
        return shell.move_paths(text, roots, ".") if path in changed else text

    for word in sorted(ExecutedFiles(check, roots, read).words):
        moved = shell.move_paths(word, roots, plan.root)
        if re.search(shell.path_pattern(roots), word) and os.path.exists(moved):
            raise SetupError(
                f"A script that verify runs names {word}, so it would test the checkout's "
                "code and not the task's. Give it a relative path."
            )
        place = Path(os.path.normpath(root / check.directory / word))
        seen = os.path.normpath(workspace.worktree.path / check.directory / word)
        if ".." in word and Path(seen).is_relative_to(root) and place.exists():
            raise SetupError(
                f"Verify uses {word}, which leaves the checkout and comes back by its name, so it "
                "would test the checkout's code and not the task's. Give it a shorter way."
            )
        if ".." in word and not place.is_relative_to(root) and _names(place, roots):
            raise SetupError(
                f"Verify uses {word}, which lies outside the checkout and names it, so it would "
                "test the checkout's code and not the task's. Move it inside, and ignore it."
            )


def _names(place: Path, roots: Iterable[str]) -> bool:
    """Whether a file, or one at the top of a folder, holds the checkout's path."""
    if any(map(dependencies.is_python_environment, (place, *place.parents))):
        return False  # its imports are redirected
    if not os.path.exists(place) or any(Path(root).is_relative_to(place) for root in roots):
        return False
    candidates = islice(chain([place], place.glob("*")), _MOST_FILES)
    small = (p for p in candidates if os.path.isfile(p) and p.stat().st_size < _LARGEST_FILE)
    pattern = re.compile(shell.path_pattern(roots))
    return any(os.access(p, os.R_OK) and pattern.search(os.fsdecode(p.read_bytes())) for p in small)
