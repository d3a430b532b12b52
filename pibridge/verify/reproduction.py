"""Do the worker's own tests fail on the old code? If not, they show nothing about its change."""

import posixpath
from collections.abc import Iterator

from pibridge.git import trees
from pibridge.git.command import Git, retried
from pibridge.git.trees import Blob
from pibridge.model.change import Change
from pibridge.model.request import Check
from pibridge.model.results import CheckResult, Outcome
from pibridge.model.status import Status
from pibridge.verify import check_results, comparison
from pibridge.verify.check_runner import ON_THE_BASE, LocalRunner
from pibridge.verify.protection import conventions, manifests
from pibridge.verify.protection.test_files import is_a_test

_NO_TEST = "It adds no test. The task needs one that fails on the old code, and that verify runs."
_NO_FAILURE = (
    "With only its tests added to the old code, none of them fails. So they do not show the bug, "
    "or verify does not run them."
)


def judge(runner: LocalRunner, change: Change, passed: CheckResult) -> Outcome | None:
    """For a task with `reproduce`: why its pass does not count, if it does not."""
    if not (on_old_code := run_on_old_code(runner, change, passed.check)):
        return Outcome(Status.VERIFY_FAILED, _NO_TEST, passed)
    if check_results.is_clean_pass(on_old_code) or _fails_as_ever(runner, change, on_old_code):
        return Outcome(Status.VERIFY_FAILED, _NO_FAILURE, passed)
    return None


def run_on_old_code(runner: LocalRunner, change: Change, check: Check) -> CheckResult | None:
    """None if the change has no tests."""
    git = runner.checkout.git

    def tests_alone() -> str | None:
        tests = dict(_tests(git, change))
        return runner.workspace.hold(trees.edited(git, change.base.tree, tests)) if tests else None

    tree = retried(tests_alone)
    return runner.verdict(tree, check, "with only its tests, on the old code") if tree else None


def _fails_as_ever(runner: LocalRunner, change: Change, failed: CheckResult) -> bool:
    """In tests that failed before the task, and in no other."""
    before = runner.verdict(change.base.tree, failed.check, ON_THE_BASE).tests
    is_named = before.failed and failed.tests.failed and not failed.tests.stopped_early
    return bool(is_named and not comparison.newly_failing([before], [failed.tests]))


def _tests(git: Git, change: Change) -> Iterator[tuple[str, Blob]]:
    for path, old, new in trees.deltas(git, change.base.tree, change.tree):
        inline = conventions.INLINE_TESTS.get(posixpath.splitext(path)[1])
        if new and is_a_test(path):
            yield path, new
        elif new and old and inline:
            before, after = (trees.read(git, blob.id) or "" for blob in (old, new))
            if (tested := manifests.with_old_tail(inline, after, before)) != before:
                yield path, old._replace(id=trees.store(git, tested))
