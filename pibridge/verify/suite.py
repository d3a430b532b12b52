"""Whether a suite has got worse, given its runs without a change and with it. Decisions only.

A suite that plainly passes has not. Any other run is compared with one on the checkout alone:

| Without the change | It is worse if |
|---|---|
| It passes | It fails, but for tests that pass in another run |
| It fails, and reports its tests | A test that passed now fails or is missing, in every run |
| It fails, and reports none | Never: nothing can be compared |
"""

from collections.abc import Sequence
from pathlib import PurePath

from pibridge.model.results import CheckResult, Outcome, SuiteResult
from pibridge.model.status import Status
from pibridge.report.formatting import count
from pibridge.system import shell
from pibridge.system.text import listing, one_line
from pibridge.verify import check_results
from pibridge.verify.check_runner import RunResult
from pibridge.workspace.junit import VARIABLE

MOST_NAMES = 200  # that a task keeps, of each kind


def is_plain_pass(run: RunResult) -> bool:
    """Exit 0 is not enough. A pipe can hide failures, and imported code can end pytest early."""
    commands = shell.simple_commands(run.verdict.check.command)
    is_pytest = any(PurePath(word).stem == "pytest" for command in commands for word in command)
    return run.verdict.passed and not run.tests.failed and bool(run.tests.passed or not is_pytest)


def plain_pass(run: RunResult) -> Outcome:
    notes = [] if run.tests.passed else check_results.piped(run.verdict.check, "The suite")
    return Outcome(Status.VERIFIED, notes=tuple(notes), suite=SuiteResult(passed=True))


def misses_tests(before: RunResult, runs: Sequence[RunResult]) -> bool:
    return bool(before.tests.passed.difference(*(names for run in runs for names in run.tests)))


def compare(
    without: Sequence[RunResult], runs: Sequence[RunResult], may_drop_tests: bool
) -> Outcome:
    """Each list is of one tree. The first of `runs` is no plain pass."""
    steady = without[0].tests.passed & without[-1].tests.passed
    before = RunResult(without[0].verdict, without[0].tests._replace(passed=steady))
    passed = frozenset[str]().union(*(run.tests.passed for run in runs))
    failed = frozenset[str]().union(*(run.tests.failed for run in runs))
    failing, unheard_of = failed - passed, failed - passed - before.tests.failed
    broken = failing & before.tests.passed
    if not may_drop_tests or not passed or unheard_of - broken:  # or they could not even be loaded
        broken = before.tests.passed - passed
    if any(map(is_plain_pass, runs)):
        broken, failing, is_worse = frozenset(), frozenset(), False
    elif before.verdict.passed and not any(run.verdict.passed for run in runs):
        broken |= failing
        is_worse = bool(broken) or not all(run.tests.failed for run in runs)
    else:
        is_worse = bool(broken)
    result = SuiteResult(_kept(broken), _kept(failing & before.tests.failed))
    if is_worse:
        last = runs[-1].verdict
        return Outcome(
            Status.VERIFY_FAILED, _how(last, broken, failing, result), last, suite=result
        )
    notes = _remarks(before, runs, failing, flaky=failed & passed)
    return Outcome(Status.VERIFIED, notes=tuple(notes), suite=result)


def _how(
    last: CheckResult, broken: frozenset[str], failing: frozenset[str], result: SuiteResult
) -> str:
    said = ["It makes the suite worse."]
    if last.exit_code is None:
        said.append(f"That was stopped after {last.seconds:.0f} s, its time limit.")
    elif not broken:
        said.append("That passes without this change.")
    for names, what in ((broken & failing, "Failing now"), (broken - failing, "No longer run")):
        if names:
            said.append(f"{what}: {_named(names, 8)}.")
    if result.old_failures:
        said.append(f"Failing already, and not this task's: {listing(result.old_failures, 3)}.")
    return " ".join(said)


def _remarks(
    before: RunResult, runs: Sequence[RunResult], failing: frozenset[str], flaky: frozenset[str]
) -> list[str]:
    notes = []
    if flaky or runs[-1].verdict.passed > runs[0].verdict.passed:
        subject = _named(flaky, 3) if flaky else "the suite"
        notes.append(f"Flaky, and not held against it: {subject} failed once and then passed.")
    if runs[-1].verdict.passed and not failing:
        return [*notes, *check_results.piped(before.verdict.check, "The suite")]
    if is_plain_pass(before) and not failing:
        return notes
    if not before.tests.passed:
        return [
            "The suite checked nothing: it fails without this change too, and names no passing "
            f"test in ${VARIABLE}. So it was not held against it. It ends with "
            f"{check_results.last_line(before.verdict)}"
        ]
    old, added = failing & before.tests.failed, failing - before.tests.failed
    which = f" ({_named(old, 3)})" if old else ""
    kept = count(len(before.tests.passed & runs[-1].tests.passed), "test")
    if not is_plain_pass(before):
        notes.append(f"The suite fails without this change too{which}; {kept} passed both times.")
    if added:
        notes.append(f"Tests that the suite did not run before fail: {_named(added, 3)}.")
    return notes


def _kept(names: frozenset[str]) -> tuple[str, ...]:
    return tuple(sorted(names)[:MOST_NAMES])


def _named(names: frozenset[str], most: int) -> str:
    return listing((one_line(name, 120) for name in sorted(names)), most)
