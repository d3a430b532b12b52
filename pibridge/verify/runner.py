"""Running a check on a tree: the protocol, and its implementation for this machine."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Protocol

from pibridge.change import Base
from pibridge.repo.checkout import Checkout
from pibridge.request import Check, Plan
from pibridge.task import EntryKind, Verdict
from pibridge.verify import checkout_paths, verdicts
from pibridge.verify.cache import VerdictCache, key_of, recent, record
from pibridge.workspace.commands import Observer
from pibridge.workspace.conditions import Conditions, fingerprint
from pibridge.workspace.junit import Tests
from pibridge.workspace.leasing import leased
from pibridge.workspace.outsiders import OutsiderCalled
from pibridge.workspace.survey import Survey, survey
from pibridge.workspace.workspace import CheckRun, Workspace

_UNOBSERVED = Observer(lambda: None)


class RunResult(NamedTuple):
    """What any runner can say about a run. A `CheckRun` adds how the workspace was set up."""

    verdict: Verdict
    tests: Tests = Tests()


class CheckRunner(Protocol):
    """Where a `Verifier` has its checks run."""

    def run(
        self, tree: str, check: Check, occasion: str, *, per_test: bool = False
    ) -> RunResult | CheckRun:
        """Run it, whatever is known already. `occasion` tells the task's log why it is run.

        With `per_test`, the result also names the tests that passed and those that failed.
        """

    def known(self, tree: str, check: Check, since: float = 0) -> Verdict | None:
        """An earlier verdict on this tree that still holds, and is not older than `since`."""

    def close(self) -> None: ...


class LocalRunner:
    """Runs checks in one workspace, which it leases when it first needs it."""

    def __init__(
        self,
        checkout: Checkout,
        plan: Plan,
        base: Base | str,
        conditions: Conditions,
        cache: VerdictCache,
        observer: Observer = _UNOBSERVED,
        log: Callable[[EntryKind, str], None] = lambda kind, text: None,
        *,
        surveyed: Survey | None = None,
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
        per_test: bool = False,
    ) -> CheckRun:
        workspace = self.workspace
        self._observer.progress(f"verify{f' ({occasion})' if occasion else ''}: {check.command}")
        try:
            checkout_paths.refuse(workspace, tree, check)
            run = workspace.verify(tree, check, timeout, per_test=per_test)
        except OutsiderCalled:
            self._log("verify", f"{check.command} calls a container engine or a daemon; again")
            return self.run(tree, check, occasion, timeout, per_test=per_test)
        if run.fingerprint:
            key = key_of(run.fingerprint, tree, check)
            run = run._replace(verdict=record(self._cache, key, run.verdict))
        self._log("verify", verdicts.for_the_log(run.verdict, occasion))
        return run

    def known(self, tree: str, check: Check, since: float = 0) -> Verdict | None:
        return recent(self._cache, key_of(self.workspace.fingerprint(), tree, check), since)

    def known_at_first(self, tree: str, check: Check) -> Verdict | None:
        """Like `known`, with the ignored files as they were when the workspace was leased."""
        return recent(self._cache, key_of(self._first_fingerprint, tree, check))

    def known_without_leasing(self, tree: str, check: Check, since: float) -> Verdict | None:
        """Like `known`, for a caller that hopes to run nothing."""
        now = fingerprint(self.plan, self._conditions, survey(self.checkout, self.plan))
        return recent(self._cache, key_of(now, tree, check), since)

    def verdict(self, tree: str, check: Check, occasion: str) -> Verdict:
        return self.known(tree, check) or self.run(tree, check, occasion).verdict

    def with_private(self, folder: Path, tree: str, check: Check) -> CheckRun:
        """As an experiment, with one more folder that takes writes and throws them away."""
        with self.workspace.with_private(folder):
            return self.run(tree, check, f"with a private {folder}")

    def in_checkout(self, tree: str, check: Check) -> Verdict | None:
        """In a throwaway view of the real checkout, whose snapshot is `tree`."""
        key = key_of(f"{self.workspace.fingerprint()} in the checkout", tree, check)
        if known := recent(self._cache, key):
            return known
        self._observer.progress(f"verify (in a view of the checkout): {check.command}")
        if verdict := self.workspace.try_in_checkout(check):
            self._log("verify", verdicts.for_the_log(verdict, "in a view of the checkout"))
            if not verdict.passed:
                record(self._cache, key, verdict)
        return verdict
