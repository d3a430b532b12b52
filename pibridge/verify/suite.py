"""Whether a suite has got worse, given its runs without a change and with it. Decisions only.

| With the change | The outcome |
|---|---|
| A test fails that did not, in every run | `verify_failed` |
| A test that ran is skipped or missing | `tests_changed`, or `verify_failed` if none is left |
| It passes, or its results or its output show that nothing got worse | `verified` |
| Anything else: it could not judge | `blocked`, with the remedy |
"""

import re
from collections.abc import Callable, Collection, Sequence

from pibridge.model.results import CheckResult, Outcome, SuiteResult, TestResults
from pibridge.model.status import Status
from pibridge.report.formatting import count
from pibridge.system import shell
from pibridge.system.text import one_line
from pibridge.verify import check_results, comparison, plain_output, readers
from pibridge.verify.comparison import SomeTests, named
from pibridge.verify.protection.executed_files import ExecutedFiles
from pibridge.verify.recording import VARIABLE, WHOLE_RUN

MOST_NAMES = 200  # that a task keeps, of each kind

_IN_A_GRADLE_MODULE = r"Execution failed for task ':[^':]+:"
_JUDGES_NOTHING = r"(echo|printf|rm|cp|mv|cat|touch|coverage) "
_OTHERWISE = "Or mend what fails already, or leave it out of the suite."
_REPORT = f"Have the suite write JUnit XML to ${VARIABLE}. {_OTHERWISE}"


def compare(
    without: Sequence[CheckResult], runs: Sequence[CheckResult], *, may_drop_tests: bool
) -> Outcome:
    """Each list is of one tree, and has a second run if the first looked bad."""
    before, last = without[0], runs[-1]
    old, new = [run.tests for run in without], [run.tests for run in runs]
    lost = comparison.switched_off(old, new)
    if passes := [run for run in runs if check_results.is_clean_pass(run)]:
        return _of_a_pass(passes[0], runs, SomeTests() if may_drop_tests else lost)
    if problem := last.tests.problem or before.tests.problem:
        return _cannot_judge(f"{problem}. Have it report less, or split it.", last)

    failing = comparison.newly_failing(old, new)
    uncovered = comparison.uncovered(old[0], new[0], failing.names)
    if uncovered:
        failing = SomeTests(failing.names - uncovered)
    if may_drop_tests and last.tests.passes and not set(last.tests.errors) - set(old[0].errors):
        lost = SomeTests()
    already = frozenset(_failures(last.tests)).intersection(_failures(before.tests))
    # A file that cannot be loaded takes its tests with it, and those say more than its name.
    result = SuiteResult(_kept(failing.names - {*last.tests.errors} | lost.names), _kept(already))
    result = result if result.new_failures else SuiteResult(_kept(failing.names), _kept(already))
    if failing or lost or _has_stopped_passing(before, runs):
        only_lacks_tests = lost and not failing and last.tests.passes and last.exit_code is not None
        status = Status.TESTS_CHANGED if only_lacks_tests else Status.VERIFY_FAILED
        return Outcome(status, _how(before, last, failing, lost, already), last, suite=result)

    for program in sorted(last.tests.outputs.keys() & before.tests.outputs.keys() - {WHOLE_RUN}):
        inside = compare(
            _of_program(without, program), _of_program(runs, program), may_drop_tests=may_drop_tests
        )
        if inside.status is not Status.VERIFIED:
            inner = inside.suite.new_failures if inside.suite else ()
            names = _kept([f"{program}: {name}" for name in inner] or [program])
            reason = f"{inside.reason} That is inside {named([program], 1)}."
            return Outcome(inside.status, reason, last, suite=SuiteResult(names, _kept(already)))
    if not check_results.is_clean_pass(before) and (doubt := _doubt(without, runs, uncovered)):
        return _cannot_judge(doubt, last)
    return Outcome(Status.VERIFIED, notes=tuple(_remarks(before, runs, uncovered)), suite=result)


def may_be_unsteady(before: CheckResult, runs: Sequence[CheckResult]) -> bool:
    """Whether what looks worse could be names, or lines, that differ from one run to the next."""
    is_unread = not before.passed and (not before.tests.failed or len(before.tests.outputs) > 1)
    is_lost = comparison.switched_off([before.tests], [run.tests for run in runs])
    return before.exit_code is not None and bool(is_unread or is_lost)


def left_unrun(
    failed: CheckResult, executed: ExecutedFiles, passes: Callable[[str], bool]
) -> Outcome | None:
    """A suite that fails both times shows nothing about the tests that it never gets to.

    `passes` tries a part of its command.
    """
    calls, read = sorted(executed.calls), set(failed.tests.runners)
    if option := readers.option_that_stops(calls):
        doubt = f"`{option}` makes it stop at a failure that it has without this change too."
        return _cannot_judge(f"{doubt} Take that option out. {_OTHERWISE}", failed)
    for words, reader in readers.called(calls).items():
        if read.isdisjoint([*reader.names, "JUnit"]):
            return _never_reached(f"`{words}`", failed)
    if re.search(_IN_A_GRADLE_MODULE, failed.output) and "--continue" not in executed.words:
        return _never_reached("other modules (add `--continue`)", failed)
    first, last = shell.split_at_last_and(failed.check.command)
    if first and not re.match(_JUDGES_NOTHING, last) and not passes(first):
        return _never_reached(f"`{one_line(last, 100)}`", failed)
    return None


def _never_reached(what: str, last: CheckResult) -> Outcome:
    doubt = f"it fails before it gets to {what}, with and without this change."
    ending = check_results.last_line(last)
    return _cannot_judge(f"{doubt} It ends with {ending} Mend that first.", last)


def _cannot_judge(why: str, last: CheckResult) -> Outcome:
    reason = f"The suite could not judge this change: {why}"
    return Outcome(Status.BLOCKED, reason, last, suite=SuiteResult())


def _of_a_pass(passed: CheckResult, runs: Sequence[CheckResult], lost: SomeTests) -> Outcome:
    if lost:
        reason = f"The suite passes, but it no longer runs {lost}."
        return Outcome(Status.TESTS_CHANGED, reason, passed, suite=SuiteResult(_kept(lost.names)))
    if passed.tests.none_ran:
        return _cannot_judge("no test ran. Correct its command.", passed)
    notes = [] if passed is runs[0] else [_flaky(runs[0].tests.failed)]
    return Outcome(Status.VERIFIED, notes=tuple(notes), suite=SuiteResult(passed=not notes))


def _has_stopped_passing(before: CheckResult, runs: Sequence[CheckResult]) -> bool:
    """Runs that each fail in other tests are flaky, and no worse."""
    if before.exit_code is not None and all(run.exit_code is None for run in runs):
        return True
    if runs[-1].in_setup and not before.in_setup:
        return True
    is_explained = all(run.tests.failed and not run.tests.unnamed_failures for run in runs)
    return before.passed and not any(run.passed for run in runs) and not is_explained


def _of_program(runs: Sequence[CheckResult], program: str) -> list[CheckResult]:
    """A test of ctest's, or the like, as a suite of its own. A silent one is a single test."""
    said = [run.tests.outputs[program] for run in runs if program in run.tests.outputs]
    said = [text if text.strip() else "(nothing)" for text in said]
    return [
        CheckResult(runs[0].check, 1, text, tests=readers.read(text).but(outputs={WHOLE_RUN: text}))
        for text in said
    ]


def _doubt(
    without: Sequence[CheckResult], runs: Sequence[CheckResult], uncovered: Collection[str]
) -> str:
    """For a suite that fails both times, and in which nothing is seen to be worse."""
    before, now, last = without[0].tests, runs[-1].tests, runs[-1]
    if last.exit_code is None:
        return "it runs out of time without it too. Raise `verify_timeout`, or shorten the suite."
    if now.stopped_early:
        return f"it stops at an old failure, and other tests never run. Let it go on. {_OTHERWISE}"
    if (now.runners or before.runners) and not (now.ran and before.ran):
        ending = check_results.last_line(without[0])
        return f"without it, no test runs. That ends with {ending} Mend that first."
    if uncovered and before.unnamed_passes:
        return f"{named(uncovered, 3)} may not have run before, and now fails. {_REPORT}"
    old, new = ([run.tests.outputs.get(WHOLE_RUN, "") for run in some] for some in (without, runs))
    if now.failures and not now.unnamed_failures and not before.unnamed_failures:
        complaint = "" if uncovered else plain_output.new_complaint(old, new)
        return (
            complaint and f"beside its old failures, it now says `{complaint}`. Mend those first."
        )
    if not new[0].strip():
        return f"it fails without it too, and prints nothing. {_REPORT}"
    if not now.runners and last.exit_code > (without[0].exit_code or 0):  # some count failures so
        return f"it fails without it too, and now exits {last.exit_code}. {_REPORT}"
    doubt = plain_output.doubt(old, new)
    return doubt and f"it does not say which tests fail, and {doubt}. {_REPORT}"


def _how(
    before: CheckResult,
    last: CheckResult,
    failing: SomeTests,
    lost: SomeTests,
    already: frozenset[str],
) -> str:
    said = ["It makes the suite worse."]
    if last.exit_code is None:
        said.append(f"That was stopped after {last.seconds:.0f} s, its time limit.")
    elif not failing.names and before.passed:
        said.append("That passes without this change.")
    said += [
        f"{what}: {some}."
        for some, what in ((failing, "Failing now"), (lost, "No longer run"))
        if some
    ]
    if already:
        said.append(f"Failing already, and not this task's: {named(already, 3)}.")
    return " ".join(said)


def _remarks(
    before: CheckResult, runs: Sequence[CheckResult], uncovered: Collection[str]
) -> list[str]:
    last, notes = runs[-1].tests, []
    if flaky := set(runs[0].tests.failed).symmetric_difference(last.failed):
        notes.append(_flaky(flaky))
    if not last.runners:
        notes.append("The suite's results cannot be read. Its output shows nothing worse.")
    elif not check_results.is_clean_pass(before):
        old = set(_failures(last)).intersection(_failures(before.tests))
        which, passed = f" ({named(old, 3)})" * bool(old), count(last.passes, "test")
        notes.append(f"The suite fails without this change too{which}; {passed} passed.")
    if uncovered:
        notes.append(f"Tests that could not run before now fail: {named(uncovered, 3)}.")
    return notes


def _flaky(names: Collection[str]) -> str:
    subject = named(names, 3) if names else "the suite"
    return f"Flaky, and not held against it: {subject} failed once and then passed."


def _failures(tests: TestResults) -> tuple[str, ...]:
    return (*tests.failed, *tests.errors)


def _kept(names: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted(names)[:MOST_NAMES])
