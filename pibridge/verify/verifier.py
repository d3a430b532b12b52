"""The one door to verification: give it a tree and a check, and get a result.

An attempt's change is judged by `judge_attempt`. A candidate, which the merge queue or a commit
might write, is held to each of its commands by `judge_check`, `judge_earlier_check` or
`judge_suite`. Each of these runs its command again with protected files put back, and
holds its tests against those of the base. A command that could not judge has not been passed.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from msgspec.structs import replace

from pibridge.model.change import Change
from pibridge.model.request import Check
from pibridge.model.results import CheckResult, CheckSensitivity, Outcome
from pibridge.model.status import Status
from pibridge.system.text import listing, one_line
from pibridge.verify import (
    check_results,
    comparison,
    diagnosis,
    holdout,
    readers,
    reproduction,
    sensitivity,
    suite,
)
from pibridge.verify.check_runner import ON_THE_BASE, CheckRunner, LocalRunner
from pibridge.verify.comparison import SomeTests
from pibridge.verify.protection import protected_files
from pibridge.verify.protection.executed_files import ExecutedFiles
from pibridge.verify.protection.listing import TreeListing
from pibridge.verify.protection.protected_files import AppliedChange, ProtectedEdits, RestoredTree
from pibridge.workspace.check_run import CheckRun
from pibridge.workspace.workspace import Workspace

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
    is_reviewed: bool  # someone has read which tests are gone, or fail while the command passes

    @property
    def may_edit_tests(self) -> bool:
        return all(one.may_edit_tests for one in self.changes)

    @property
    def hide(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for one in self.changes for name in one.plan.hide))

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
        self._suite_runs: dict[tuple[str, Check], list[CheckResult]] = {}
        self._listing = TreeListing(self._git, self._base)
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
        self, tree: str, check: Check, occasion: str = "", *, is_suite: bool = False
    ) -> CheckResult:
        """Run the check, whatever is known already."""
        return self._runner.result(tree, check, occasion, is_suite=is_suite)

    def known(self, tree: str, check: Check, since: float = 0) -> CheckResult | None:
        return self._runner.known(tree, check, since)

    def verdict(self, tree: str, check: Check, occasion: str, since: float = 0) -> CheckResult:
        """The check is run only if no verdict on this tree is known."""
        return self.known(tree, check, since) or self.run(tree, check, occasion)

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
        self,
        change: Change,
        edits: ProtectedEdits,
        asked: Callable[[], str],
        *,
        may_edit_tests: bool,
        runs_on_base: bool,
        must_reproduce: bool,
    ) -> Judgement:
        """By the plan's check, and always on this machine: a failure is diagnosed by experiment.

        `asked` gives the user's own words.
        """
        local, check = self._local, self._local.plan.check
        assert check
        restored = self.hold_restored(change.tree, edits)
        self.workspace.rescan_ignored()
        run = local.run(change.tree, check)
        if not run.verdict.passed:
            before = local.known(self._base, check)
            excuse = diagnosis.setup_failure(local, run)
            if excuse := excuse or diagnosis.wrong_command(local, run, asked):
                return Judgement(excuse)
            now = local.known(self._base, check)
            if now and now.flaky and not (before and before.flaky):
                run = local.run(change.tree, check, "again, since the check is flaky")
        outcome = check_results.meaning(run.verdict, {file.path for file in change.files})
        outcome = check_results.with_setup_problems(outcome, run.prepared)
        passed = run.verdict
        before = local.known(self._base, check) or local.known_at_first(self._base, check)
        if outcome.status is Status.VERIFIED:
            if not before and (restored or passed.called_a_service or self._runs_tests(passed)):
                before = local.run(self._base, check, ON_THE_BASE).verdict
            lost = SomeTests() if may_edit_tests else self._switched_off(passed, before)
            held = check_results.of_its_tests(passed, lost)
            if restored and not may_edit_tests and not passed.tests.failures:
                without = local.run(restored.tree, check, _PUT_BACK).verdict
                if not without.passed or without.tests.failures:
                    held = check_results.needs_its_own_tests(passed, restored.paths, without)
            outcome = held or outcome
        if outcome.status is Status.VERIFIED and must_reproduce:
            outcome = self.judge_reproduction(change, passed) or outcome
        if outcome.status is Status.VERIFIED and local.plan.holdout:
            outcome = self._with_holdout(outcome, change, asked, may_edit_tests=may_edit_tests)
        if outcome.status is not Status.VERIFIED:
            return Judgement(outcome, CheckSensitivity(before.passed if before else None))
        outcome = replace(outcome, notes=(*outcome.notes, *self._advice_on_setup(run)))
        tests = {*edits.put_back, *edits.own_checks}
        sight = sensitivity.examine(local, change, passed, before, tests, runs_on_base=runs_on_base)
        if must_reproduce:
            sight = replace(sight, sees_change=True, new_tests_failed_before=True)
        if sight.sees_change is False and passed.called_a_service:
            outcome = check_results.only_asks_a_server(passed)
        elif sight.sees_change is False:
            outcome = diagnosis.way_back(local, passed, change.tree) or outcome
        return Judgement(outcome, sight)

    def judge_reproduction(self, change: Change, passed: CheckResult) -> Outcome | None:
        """Why the change's own tests do not show a bug in the old code, if they do not."""
        return reproduction.judge(self._local, change, passed)

    def _with_holdout(
        self, passed: Outcome, change: Change, asked: Callable[[], str], *, may_edit_tests: bool
    ) -> Outcome:
        local, check = self._local, self._local.plan.holdout
        assert check
        applied = AppliedChange(local.plan, change, self._base, change.tree, may_edit_tests)
        candidate = Candidate([applied], "the holdout", 0, is_reviewed=False)
        run, excuse = local.run(change.tree, check, candidate.occasion), None
        if not run.verdict.passed:
            excuse = diagnosis.setup_failure(local, run)
            excuse = excuse or diagnosis.wrong_command(local, run, asked)
        outcome = holdout.concealed(excuse or self._meaning(candidate, run.verdict))
        return replace(outcome, verdict=passed.verdict, notes=(*passed.notes, *outcome.notes))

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
        return self._meaning(candidate, verdict)

    def _meaning(self, candidate: Candidate, verdict: CheckResult) -> Outcome:
        touched = {file.path for one in candidate.changes for file in one.change.files}
        outcome = check_results.meaning(verdict, touched)
        if outcome.status is not Status.VERIFIED:
            return outcome
        return self._held(candidate, verdict) or outcome

    def judge_earlier_check(self, candidate: Candidate, check: Check, task_id: str) -> Outcome:
        """By the check of a task that is merged. It does not count if the base fails it too."""
        verdict = self.verdict(candidate.tree, check, candidate.occasion, candidate.since)
        if verdict.passed and not verdict.tests.failures:
            failure = self._held(candidate, verdict)
            if not failure or failure.status is not Status.TESTS_CHANGED:
                return Outcome(Status.VERIFIED)  # what else it lacks is not this task's doing
        else:
            failure = Outcome(Status.VERIFY_FAILED, f"It breaks the check of {task_id}.", verdict)
        before = self.verdict(self._base, check, candidate.occasion, candidate.since)
        if before.passed and not before.tests.failures:
            return failure
        if before.machine:
            return self._second_opinion.judge_earlier_check(candidate, check, task_id)
        if before.tests.passes:
            worse = comparison.newly_failing([before.tests], [verdict.tests])
            if worse and not comparison.uncovered(before.tests, verdict.tests, worse.names):
                return replace(failure, reason=f"{failure.reason} Failing now: {worse}.")
        excuse = (
            f"`{one_line(check.command, 80)}`, the check of {task_id}, fails without this task "
            "too, so it was not held against it."
        )
        return Outcome(Status.VERIFIED, notes=(excuse,))

    def judge_suite(self, candidate: Candidate, check: Check, *, is_probe: bool) -> Outcome:
        """It must be no worse than on the base. A probe blames nobody, so is not run twice."""
        outcome = self._judge_suite(candidate, check, is_probe)
        if is_probe or outcome.status is Status.VERIFIED or not candidate.hide:
            return outcome
        shown = replace(check, without=candidate.hide)
        return holdout.of_a_suite(outcome, self._judge_suite(candidate, shown, is_probe))

    def _judge_suite(self, candidate: Candidate, check: Check, is_probe: bool) -> Outcome:
        restored = protected_files.restore_all(self._git, candidate.changes, check)
        if restored:  # the edits may have silenced the runner, which only the base can show
            self._runs(self._base, check, f"the suite, {ON_THE_BASE}")
        outcome = self._compare(candidate, candidate.tree, check, candidate.occasion, is_probe)
        if restored and outcome.status is Status.VERIFIED:
            without = self._compare(candidate, restored.tree, check, _PUT_BACK, is_probe)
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

    def _held(self, candidate: Candidate, passed: CheckResult) -> Outcome | None:
        """Why a candidate's pass does not count, if it does not."""
        check = passed.check
        restored = protected_files.restore_all(self._git, candidate.changes, check)
        if restored and not passed.tests.failures:  # or those are what must be told
            without = self.verdict(restored.tree, check, _PUT_BACK, candidate.since)
            if not without.passed or without.tests.failures:
                return check_results.needs_its_own_tests(passed, restored.paths, without)
        lost = SomeTests()
        if not candidate.may_edit_tests and (
            restored or self._may_have_lost_tests(candidate, passed)
        ):
            lost = self._switched_off(passed, self.verdict(self._base, check, ON_THE_BASE))
        are_known = False
        if passed.tests.failures and candidate.is_reviewed:
            before = self.verdict(self._base, check, ON_THE_BASE).tests
            are_known = not comparison.newly_failing([before], [passed.tests])
        return check_results.of_its_tests(passed, lost, are_failures_known=are_known)

    def _may_have_lost_tests(self, candidate: Candidate, passed: CheckResult) -> bool:
        """A run on the tree that a task started from can show that it has not, at no cost."""
        check = passed.check
        starts = (one.change.base.tree for one in candidate.changes if one.plan.check == check)
        for tree in dict.fromkeys([self._base, *starts]):
            if before := self.known(tree, check):
                return bool(comparison.switched_off([before.tests], [passed.tests]))
        return self._runs_tests(passed)

    def _switched_off(self, passed: CheckResult, before: CheckResult | None) -> SomeTests:
        """The base is run again before any is believed: a name may hold a date, or a port."""
        lost = comparison.switched_off([before.tests], [passed.tests]) if before else SomeTests()
        if before and before.exit_code is None:  # any test that is skipped may be the one that hung
            return lost or SomeTests(frozenset(passed.tests.skipped), passed.tests.skips)
        if not before or not lost:
            return lost
        again = self.run(self._base, passed.check, f"{ON_THE_BASE}, again")
        return comparison.switched_off([before.tests, again.tests], [passed.tests])

    def _runs_tests(self, verdict: CheckResult) -> bool:
        """Or would have, had the change not ended the runner before it said anything."""
        if verdict.tests.runners:
            return True
        executed = self._executed(verdict.check)
        return bool(readers.called(executed.calls) or executed.commands & {"tox", "nox"})

    def _executed(self, check: Check) -> ExecutedFiles:
        plan = self._local.plan
        return ExecutedFiles(check, [plan.root, *plan.spellings], self._listing.read, self._listing)

    def _compare(
        self, candidate: Candidate, tree: str, check: Check, occasion: str, is_probe: bool
    ) -> Outcome:
        """The suite on `tree`, against the base. What seems worse is run a second time."""
        # It may have passed on this very tree before the task's review.
        earlier = self._runner.known(tree, check, candidate.since, is_suite=True)
        if earlier and check_results.is_clean_pass(earlier):
            self._suite_runs.setdefault((tree, check), [earlier])
        runs = self._runs(tree, check, f"the suite, {occasion}")
        has_passed = check_results.is_clean_pass(runs[0])
        may_drop_tests = candidate.may_edit_tests if has_passed else candidate.is_reviewed
        compare = functools.partial(suite.compare, may_drop_tests=may_drop_tests)
        if has_passed and (self._base, check) not in self._suite_runs:
            # The base is needed only to see if tests are gone, and an old run will do.
            needs_none = may_drop_tests or not self._runs_tests(runs[0])
            known = runs[0] if needs_none else self._runner.known(self._base, check, is_suite=True)
            quick = compare([known], runs) if known else None
            if quick and (quick.status is Status.VERIFIED or needs_none):
                return quick
        before = self._runs(self._base, check, f"the suite, {ON_THE_BASE}")
        outcome = compare(before, runs)
        if outcome.status is not Status.VERIFIED and not is_probe:
            if not has_passed:
                runs = self._runs(tree, check, "the suite, again", 2)
            if suite.may_be_unsteady(before[0], runs):
                before = self._runs(self._base, check, f"the suite, {ON_THE_BASE}, again", 2)
            outcome = compare(before, runs)
        has_ever_passed = any(map(check_results.is_clean_pass, [*before, *runs]))
        if outcome.status is not Status.VERIFIED or has_ever_passed:
            return outcome
        if before[0].machine:
            ours = self._second_opinion._compare(candidate, tree, check, occasion, is_probe)
            return outcome if ours.status is Status.VERIFIED and before[0].tests.passes else ours

        def passes(command: str) -> bool:
            return self.verdict(tree, replace(check, command=command), "part of the suite").passed

        return suite.left_unrun(runs[-1], self._executed(check), passes) or outcome

    def _runs(self, tree: str, check: Check, occasion: str, at_least: int = 1) -> list[CheckResult]:
        """The suite's runs on a tree so far, after one more if there are too few."""
        runs = self._suite_runs.setdefault((tree, check), [])
        if len(runs) < at_least:
            runs.append(self.run(tree, check, occasion, is_suite=True))
        return runs
