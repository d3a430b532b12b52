"""The one door to verification: give it a tree and a check, and get a result.

An attempt's change is judged by `judge_attempt`. A candidate, which the merge queue or a commit
might write, is held to each of its commands by `judge_check`, `judge_earlier_check` or
`judge_suite`. Each of these runs its command again with protected files put back.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

from msgspec.structs import replace

from pibridge.model.change import Change
from pibridge.model.request import Check
from pibridge.model.results import CheckResult, CheckSensitivity, Outcome
from pibridge.model.status import Status
from pibridge.system.text import listing, one_line
from pibridge.verify import check_results, diagnosis, sensitivity, suite
from pibridge.verify.check_runner import CheckRunner, LocalRunner, RunResult
from pibridge.verify.protection import protected_files
from pibridge.verify.protection.protected_files import AppliedChange, ProtectedEdits, RestoredTree
from pibridge.workspace.workspace import CheckRun, Workspace

_PUT_BACK = "with protected files put back"
_SLOW_SETUP_SECONDS = 10


class Judgement(NamedTuple):
    outcome: Outcome
    sight: CheckSensitivity = CheckSensitivity()


class Candidate(NamedTuple):
    """The verifier's base with some tasks' changes on it, each on top of the one before."""

    changes: Sequence[AppliedChange]
    occasion: str  # why it is checked, for the log
    since: float  # a cached verdict from before this time is not used
    may_drop_tests: bool  # someone has read which of the suite's tests are gone

    @property
    def tree(self) -> str:
        return self.changes[-1].after


class Verifier:
    """For trees that are built on one base. Use it in a `with` block, which frees its workspace."""

    def __init__(
        self,
        local: LocalRunner,
        runner: CheckRunner | None = None,
        *,
        trusts_other_machines: bool = False,
    ) -> None:
        """`runner` takes the place of `local`, but for what needs a workspace on this machine.

        With `trusts_other_machines`, a change that passed on one is not blamed for failing here.
        """
        self._local, self._runner = local, runner or local
        self._trusts_other_machines = trusts_other_machines
        self._git, self._base = local.checkout.git, local.base_tree
        self._suite_runs: dict[tuple[str, Check], list[RunResult]] = {}
        # What fails on another machine without the change too is no excuse yet: that machine may
        # only lack an ignored file. Then this one is asked.
        self._second_opinion: Verifier = Verifier(local) if runner else self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._local.close()
        finally:
            self._runner.close()

    @property
    def workspace(self) -> Workspace:
        """Where checks run on this machine. A worker, or the user's hooks, may use it in turn."""
        return self._local.workspace

    def run(
        self, tree: str, check: Check, occasion: str = "", *, per_test: bool = False
    ) -> RunResult:
        """Run the check, whatever is known already."""
        run = self._runner.run(tree, check, occasion, per_test=per_test)
        return RunResult(run.verdict, run.tests)

    def known(self, tree: str, check: Check, since: float = 0) -> CheckResult | None:
        return self._runner.known(tree, check, since)

    def verdict(self, tree: str, check: Check, occasion: str, since: float = 0) -> CheckResult:
        """The check is run only if no verdict on this tree is known."""
        return self.known(tree, check, since) or self.run(tree, check, occasion).verdict

    def has_passed(self, tree: str, check: Check, since: float) -> bool:
        """Whether it has passed on this machine, with the ignored files as they are now."""
        known = self._local.known_without_leasing(tree, check, since)
        return bool(known and known.passed)

    # The change of one attempt

    def hold_restored(self, tree: str, edits: ProtectedEdits) -> RestoredTree | None:
        """The tree with its protected files put back, kept from being pruned until it is checked.

        It can have blobs of its own, which no ref holds.
        """
        if not edits.put_back:
            return None
        workspace = self.workspace  # first, since leasing one can take a while
        if restored := protected_files.restore(self._git, tree, edits.put_back):
            workspace.hold(restored.tree)
        return restored

    def judge_attempt(
        self, change: Change, edits: ProtectedEdits, *, may_edit_tests: bool, runs_on_base: bool
    ) -> Judgement:
        """By the plan's check, and always on this machine: a failure is diagnosed by experiment."""
        local, check = self._local, self._local.plan.check
        assert check
        restored = self.hold_restored(change.tree, edits)
        self.workspace.rescan_ignored()
        run = local.run(change.tree, check)
        if not run.verdict.passed:
            before = local.known(self._base, check)
            if excuse := diagnosis.setup_failure(local, run):
                return Judgement(excuse)
            now = local.known(self._base, check)
            if now and now.flaky and not (before and before.flaky):
                run = local.run(change.tree, check, "again, since the check is flaky")
        outcome = check_results.meaning(run.verdict, {file.path for file in change.files})
        outcome = check_results.with_setup_problems(outcome, run.prepared)
        if outcome.status is Status.VERIFIED and restored and not may_edit_tests:
            without = local.run(restored.tree, check, _PUT_BACK).verdict
            if not without.passed:
                outcome = check_results.needs_its_own_tests(run.verdict, restored.paths, without)
        if outcome.status is not Status.VERIFIED:
            before = local.known(self._base, check)
            return Judgement(outcome, CheckSensitivity(before.passed if before else None))
        outcome = replace(outcome, notes=(*outcome.notes, *self._advice_on_setup(run)))
        tests = {*edits.put_back, *edits.own_checks}
        sight = sensitivity.examine(local, change, run.verdict, tests, runs_on_base=runs_on_base)
        return Judgement(outcome, sight)

    def _advice_on_setup(self, run: CheckRun) -> list[str]:
        is_slow = run.prepared.setup_seconds > _SLOW_SETUP_SECONDS
        is_ours = self.workspace.conditions.is_guest  # and not what the user wrote
        if not is_slow or is_ours or self._local.plan.setup_inputs:
            return []
        return ["`setup` is slow, and runs for each tree. Set `setup_inputs` in .pibridge.toml."]

    # Candidates for a merge or a commit

    def judge_check(self, candidate: Candidate, check: Check) -> Outcome:
        """By the check of one of its own tasks."""
        verdict = self.verdict(candidate.tree, check, candidate.occasion, candidate.since)
        touched = {file.path for one in candidate.changes for file in one.change.files}
        outcome = check_results.meaning(verdict, touched)
        if outcome.status is not Status.VERIFIED:
            return outcome
        return self._needs_edited_tests(candidate, check) or outcome

    def judge_earlier_check(self, candidate: Candidate, check: Check, task_id: str) -> Outcome:
        """By the check of a task that is merged. It does not count if the base fails it too."""
        verdict = self.verdict(candidate.tree, check, candidate.occasion, candidate.since)
        if verdict.passed:
            failure = self._needs_edited_tests(candidate, check)
        else:
            failure = Outcome(Status.VERIFY_FAILED, f"It breaks the check of {task_id}.", verdict)
        if not failure:
            return Outcome(Status.VERIFIED)
        before = self.verdict(self._base, check, candidate.occasion, candidate.since)
        if before.passed:
            return failure
        if before.machine:
            return self._second_opinion.judge_earlier_check(candidate, check, task_id)
        excuse = (
            f"`{one_line(check.command, 80)}`, the check of {task_id}, fails without this task "
            "too, so it was not held against it."
        )
        return Outcome(Status.VERIFIED, notes=(excuse,))

    def judge_suite(self, candidate: Candidate, check: Check, *, is_probe: bool) -> Outcome:
        """It must be no worse than on the base. A probe blames nobody, so is not run twice."""
        may_drop_tests = candidate.may_drop_tests
        outcome = self._compare(candidate.tree, check, candidate.occasion, may_drop_tests, is_probe)
        if outcome.status is not Status.VERIFIED:
            return outcome
        if restored := protected_files.restore_all(self._git, candidate.changes, check):
            without = self._compare(restored.tree, check, _PUT_BACK, may_drop_tests, is_probe)
            if without.status is not Status.VERIFIED:
                reason = (
                    f"The suite holds only with the worker's edits to {listing(restored.paths)}. "
                    f"With those put back: {without.reason}"
                )
                return Outcome(Status.TESTS_CHANGED, reason, suite=without.suite)
        return outcome

    def fails_alone(
        self, candidate: Candidate, failure: Outcome, *, just_passed: CheckResult | None
    ) -> Outcome | None:
        """For a candidate of one change that has failed its own check. None if the change passes
        on the base that it was made on, so that something else is to blame. Otherwise the outcome.

        `just_passed` is the verdict of its attempt, if that ended in this very run.
        """
        assert failure.verdict
        tree, check = candidate.changes[0].change.tree, failure.verdict.check
        if failure.verdict.machine:  # whose word the user takes over ours
            alone = self.verdict(tree, check, candidate.occasion, candidate.since)
            return None if alone.passed else failure
        run = self._local.run(tree, check, "on its own, again")
        if run.verdict.passed:
            return None
        if excuse := diagnosis.setup_failure(self._local, run):
            return excuse
        if not just_passed:
            return failure
        if not (machine := just_passed.machine):
            reason = (
                "It passed a moment ago, and now fails with no file changed. The check is flaky, "
                "or something that it needs, such as an ignored file, has changed or gone."
            )
            return Outcome(Status.BLOCKED, reason, run.verdict)
        if self._trusts_other_machines:
            reason = f"It passed on {machine}. No machine was to be had again, and it fails here."
            return Outcome(Status.BLOCKED, reason, run.verdict)
        reason = f"It passed on {machine}, and fails on the user's own machine. {failure.reason}"
        return Outcome(Status.VERIFY_FAILED, reason, run.verdict)

    def _needs_edited_tests(self, candidate: Candidate, check: Check) -> Outcome | None:
        """The outcome, if the candidate passes only with its edits to protected files."""
        restored = protected_files.restore_all(self._git, candidate.changes, check)
        if not restored:
            return None
        without = self.verdict(restored.tree, check, _PUT_BACK, candidate.since)
        if without.passed:
            return None
        passed = self.verdict(candidate.tree, check, candidate.occasion, candidate.since)
        return check_results.needs_its_own_tests(passed, restored.paths, without)

    def _compare(
        self, tree: str, check: Check, occasion: str, may_drop_tests: bool, is_probe: bool
    ) -> Outcome:
        """The suite on `tree`, against the base. What seems worse is run a second time."""
        runs = self._runs(tree, check, f"the suite, {occasion}")
        if suite.is_plain_pass(runs[0]):
            return suite.plain_pass(runs[0])
        before = self._runs(self._base, check, "the suite, without the change")
        outcome = suite.compare(before, runs, may_drop_tests)
        if outcome.status is not Status.VERIFIED and not is_probe:
            runs = self._runs(tree, check, "the suite, again", 2)
            if suite.misses_tests(before[0], runs):  # their names may differ from run to run
                before = self._runs(self._base, check, "the suite, without the change, again", 2)
            outcome = suite.compare(before, runs, may_drop_tests)
        is_excused = outcome.status is Status.VERIFIED and not suite.is_plain_pass(before[0])
        if is_excused and before[0].verdict.machine:
            ours = self._second_opinion._compare(tree, check, occasion, may_drop_tests, is_probe)
            return outcome if ours.status is Status.VERIFIED and before[0].tests.passed else ours
        return outcome

    def _runs(self, tree: str, check: Check, occasion: str, at_least: int = 1) -> list[RunResult]:
        """The suite's runs on a tree so far, after one more if there are too few."""
        runs = self._suite_runs.setdefault((tree, check), [])
        if len(runs) < at_least:
            runs.append(self.run(tree, check, occasion, per_test=True))
        return runs
