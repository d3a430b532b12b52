"""Judging a recorded change by the task's check."""

from typing import NamedTuple

from msgspec.structs import replace

from pibridge.attempt import fault, sight, verdicts
from pibridge.attempt.checker import Checker
from pibridge.attempt.order import Order
from pibridge.change import Change, Dependency
from pibridge.protection.rules import ProtectedEdits
from pibridge.repo import trees
from pibridge.status import Status
from pibridge.system.text import listing
from pibridge.task import Outcome, Sight
from pibridge.workspace.installs import Install
from pibridge.workspace.workspace import CheckRun, Prepared

_SLOW_SETUP_SECONDS = 10


class Judgement(NamedTuple):
    outcome: Outcome
    sight: Sight = Sight()


def judge(checker: Checker, order: Order, change: Change, edits: ProtectedEdits) -> Judgement:
    check, may_edit_tests = order.plan.check, order.request.edit_tests
    assert check
    run = checker.run(change.tree, check)
    if not run.verdict.passed:
        before = checker.known(change.base.tree, check)
        if excuse := fault.of_the_environment(checker, run):
            return Judgement(excuse)
        now = checker.known(change.base.tree, check)
        if now and now.flaky and not (before and before.flaky):
            run = checker.run(change.tree, check, "again, since the check is flaky")
    outcome = _with_remarks(verdicts.meaning(run.verdict, {f.path for f in change.files}), run)
    if outcome.status is Status.VERIFIED and edits.put_back and not may_edit_tests:
        git = checker.workspace.worktree.checkout.git
        restored = trees.edited(git, change.tree, edits.put_back)  # the workspace holds it
        without = checker.run(restored, check, "with protected files put back").verdict
        if not without.passed:
            outcome = verdicts.needs_its_own_tests(run.verdict, change.protected, without)
    if outcome.status is not Status.VERIFIED:
        before = checker.known(change.base.tree, check)
        return Judgement(outcome, Sight(before.passed if before else None))
    tests = {*edits.put_back, *edits.own_checks}
    if _should_limit_setup(checker, run.prepared):
        advice = "`setup` is slow, and runs for each tree. Set `setup_inputs` in .pibridge.toml."
        outcome = replace(outcome, notes=(*outcome.notes, advice))
    seen = sight.examine(checker, change, run.verdict, tests, runs_on_base=order.runs_on_base)
    return Judgement(outcome, seen)


def added_dependencies(installs: list[Install]) -> tuple[tuple[Dependency, ...], list[str]]:
    """What the change adds to manifests, and notes that tell the user what to install."""
    added: list[Dependency] = []
    notes = []
    for install in installs:
        names = listing((one.name for one in install.dependencies), 3)
        if install.is_inherited:
            subject = f"An earlier task added {names}"
        else:
            subject = f"It adds {names}" if names else "It changes a lockfile"
            added += install.dependencies
        notes.append(f"{subject}: install that in the checkout, with `{install.by_hand}`.")
    return tuple(added), notes


def _with_remarks(outcome: Outcome, run: CheckRun) -> Outcome:
    problems = [
        f"The new dependencies could not be installed for verify: {why}"
        for _, why in run.prepared.failed_installs
    ]
    notes = []
    if left_out := run.prepared.stage.view.left_out:
        notes.append(f"Ignored files too large to copy were left out: {listing(left_out, 3)}.")
    if outcome.status is Status.VERIFIED:
        return replace(outcome, notes=(*outcome.notes, *problems, *notes))
    reason = "\n".join([outcome.reason, *problems])
    return replace(outcome, reason=reason, notes=(*outcome.notes, *notes))


def _should_limit_setup(checker: Checker, prepared: Prepared) -> bool:
    workspace = checker.workspace
    is_ours = workspace.conditions.is_guest  # and not what the user wrote
    return prepared.setup_seconds > _SLOW_SETUP_SECONDS and not (
        workspace.plan.setup_inputs or is_ours
    )
