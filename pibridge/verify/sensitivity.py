"""Does the check see the change? One that passed before it may be testing a stale build.

The experiment is to make the changed files unusable. A check that uses them then fails, mostly at
once, and one that still passes does not test them.
"""

from collections.abc import Collection

from pibridge.git import trees
from pibridge.git.command import retried
from pibridge.git.trees import SUBMODULE, SYMLINK, Blob
from pibridge.model.change import DOCS, Change
from pibridge.model.results import CheckResult, CheckSensitivity
from pibridge.verify import check_results, reproduction
from pibridge.verify.check_runner import ON_THE_BASE, LocalRunner

# No language takes this for a program, and no format for data.
_UNUSABLE = ")]}: \"' <<{[( pibridge made this file unusable, to see if verify notices\n"
_QUICK_SECONDS = 5  # a check this quick is run on the base now, if that has not been done


def examine(
    runner: LocalRunner,
    change: Change,
    passed: CheckResult,
    before: CheckResult | None,
    tests: Collection[str],
    *,
    runs_on_base: bool,
) -> CheckSensitivity:
    """For a change that passed. `tests` are its files that are part of the check.

    `before` is the check's verdict on the base, if that is known.
    """
    base, check = change.base.tree, passed.check
    if not before and runs_on_base and passed.seconds < _QUICK_SECONDS:
        before = runner.run(base, check, ON_THE_BASE, 2 * passed.seconds + 1).verdict
    if not before or before.exit_code is None:
        return CheckSensitivity()
    if not before.passed or before.tests.failures:
        return CheckSensitivity(False, None if passed.flaky else True)
    on_old_code = reproduction.run_on_old_code(runner, change, check)
    if on_old_code and not check_results.is_clean_pass(on_old_code):
        return CheckSensitivity(True, True, True)
    new_tests_failed = False if on_old_code else None

    git = runner.checkout.git
    changed = {
        delta.path: delta.new.mode
        for delta in trees.deltas(git, base, change.tree)
        if delta.new and delta.new.mode not in (SYMLINK, SUBMODULE) and not DOCS.search(delta.path)
    }
    # A new test that the check runs says nothing about whether it runs the code.
    if not (code := {path: mode for path, mode in changed.items() if path not in tests} or changed):
        return CheckSensitivity(True, None, new_tests_failed)

    def spoil() -> str:
        junk = trees.store(git, _UNUSABLE)
        blobs = {path: Blob(mode, junk) for path, mode in code.items()}
        return runner.workspace.hold(trees.edited(git, change.tree, blobs))

    spoilt, timeout = retried(spoil), 3 * passed.seconds + 30
    verdict = runner.run(spoilt, check, "with the changed files made unusable", timeout).verdict
    sees_change = None if verdict.exit_code is None else not check_results.is_clean_pass(verdict)
    return CheckSensitivity(True, sees_change, new_tests_failed)
