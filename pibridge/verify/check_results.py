"""What a run of verify means. Decisions only."""

import re
from collections.abc import Collection

from msgspec.structs import replace

from pibridge.model.request import Check
from pibridge.model.results import CheckResult, Outcome
from pibridge.model.status import Status
from pibridge.system.text import listing, one_line, without_noise
from pibridge.verify.comparison import SomeTests
from pibridge.workspace.workspace import PreparedTree

_LAST_WORDS = r"(?:(?:&&|;) *(?:echo|printf)\b[^|&;\n)'$]*)$"
_OR_TRUE = r"(\|\| *(?:true|:|exit 0))$"
_FILTER = r"(?<!\|)(\|&? *(?:tail|head|tee|cat|cut|sort|uniq|tr))\b(?:[^|&;\n)\]]|>&)*$"
_LINES_COMPARED = 20
_REWRITTEN_KEPT = 50


def lacking(program: str, subject: str = "Verify") -> str:
    return (
        f"{subject} needs `{program}`, which the worktree does not have. Install it, put it on "
        "the host's PATH, or provide it through `setup` in .pibridge.toml."
    )


def meaning(verdict: CheckResult, touched: Collection[str]) -> Outcome:
    """`touched` holds the paths that the task changed."""
    if not verdict.passed:
        return Outcome(Status.VERIFY_FAILED, _how_it_failed(verdict), verdict)
    if verdict.regenerated:
        reason = (
            f"`setup` generates {listing(verdict.regenerated)}, so an edit there is lost when it "
            "next runs. Change the source of that instead."
        )
        return Outcome(Status.VERIFY_FAILED, reason, verdict)
    rewritten = [path for path in verdict.rewrote if path in touched]
    notes = []
    if verdict.flaky:
        notes.append("The check is flaky: it failed on this very tree, and then passed.")
    if verdict.rewrote:
        notes.append(f"Verify itself changed {listing(verdict.rewrote, 3)}; that is not merged.")
    verdict = replace(verdict, rewrote=verdict.rewrote[:_REWRITTEN_KEPT])
    if rewritten:
        reason = (
            f"Verify passed only after it rewrote {listing(rewritten)}, so what passed is not "
            "what would be merged. The files must already be as the command leaves them."
        )
        return Outcome(Status.VERIFY_FAILED, reason, verdict)
    return Outcome(Status.VERIFIED, verdict=verdict, notes=tuple(notes))


def with_setup_problems(outcome: Outcome, prepared: PreparedTree) -> Outcome:
    """Add what the workspace lacked. A failed install is part of the reason for a failure."""
    problems = [
        f"The new dependencies could not be installed for verify: {why}"
        for _, why in prepared.failed_installs
    ]
    notes = []
    if left_out := prepared.prepared_worktree.mount_plan.left_out:
        notes.append(f"Ignored files too large to copy were left out: {listing(left_out, 3)}.")
    if outcome.status is Status.VERIFIED:
        return replace(outcome, notes=(*outcome.notes, *problems, *notes))
    reason = "\n".join([outcome.reason, *problems])
    return replace(outcome, reason=reason, notes=(*outcome.notes, *notes))


def is_clean_pass(verdict: CheckResult) -> bool:
    """Exit 0 is not enough. A pipe can hide a failure, and so can the code under test."""
    tests = verdict.tests
    is_hidden = not tests.runners and _hider(verdict.check)
    return verdict.passed and not (tests.failures or tests.problem or is_hidden)


def of_its_tests(
    verdict: CheckResult, lost: SomeTests, *, are_failures_known: bool = False
) -> Outcome | None:
    """Why a run that exited 0 is no pass, if it is none. `lost` ran without the change.

    With `are_failures_known`, the base reports those failures too, and the user has accepted them.
    """
    tests = verdict.tests
    if tests.problem:
        reason = f"Verify passed, but its tests cannot be read: {tests.problem}. Narrow it."
        return Outcome(Status.BLOCKED, reason, verdict)
    if tests.failures and not are_failures_known:
        failing = SomeTests(frozenset([*tests.failed, *tests.errors]), tests.failures)
        reason = f"Verify exits 0, though it reports a failure of {failing}."
        if hider := _hider(verdict.check):
            reason += f" Its `{hider}` hides that."
        reason += f" It also no longer runs {lost}." * bool(lost)
        return Outcome(Status.TESTS_CHANGED, reason, verdict)
    if lost:
        reason = f"Verify passes, but it no longer runs {lost}: skipped, or missing."
        return Outcome(Status.TESTS_CHANGED, reason, verdict)
    if tests.none_ran:
        reason = "Verify exits 0, but no test ran. Correct the command, so that it selects a test."
        return Outcome(Status.UNVERIFIED, reason, verdict)
    if not tests.runners and (hider := _hider(verdict.check)):
        reason = f"Verify ends in `{hider}`, and so passes even if the rest fails. Take that out."
        return Outcome(Status.UNVERIFIED, reason, verdict)
    return None


def only_asks_a_server(verdict: CheckResult) -> Outcome:
    reason = (
        "Verify passes even with the changed files made unusable, and calls a server on this "
        "machine. If that runs the checkout's code, have it start its own. Otherwise, nothing "
        "tests this change."
    )
    return Outcome(Status.UNVERIFIED, reason, verdict)


def _hider(check: Check) -> str | None:
    """What the command ends in, if that takes the place of its exit status."""
    command = re.sub(_LAST_WORDS, "", check.command.strip())
    found = re.search(_OR_TRUE, command) or (
        "pipefail" not in command and re.search(_FILTER, command)
    )
    return " ".join(found[1].split()) if found else None


def _how_it_failed(verdict: CheckResult) -> str:
    subject = "With this change, `setup`" if verdict.in_setup else "Verify"
    if verdict.exit_code is None:
        return f"{subject} was stopped after {verdict.seconds:.0f} s, its time limit."
    return f"{subject} exited {verdict.exit_code}."


def last_line(verdict: CheckResult) -> str:
    last = verdict.output.strip().rpartition("\n")[2]
    return f"`{one_line(last, 200)}`." if last else f"exit {verdict.exit_code}."


def fails_just_as(one: CheckResult, other: CheckResult) -> bool:
    """`one` may have more to say, as when it had more to build."""

    def lines(verdict: CheckResult) -> list[str]:
        return without_noise(verdict.output).split("\n")

    ending = set(lines(other)[-_LINES_COMPARED:])
    is_as_silent = bool(other.output.strip()) or not one.output.strip()
    return one.exit_code == other.exit_code and is_as_silent and ending <= set(lines(one))


def needs_its_own_tests(
    passed: CheckResult, paths: Collection[str], without: CheckResult
) -> Outcome:
    reason = f"It passes only with the worker's edits to {listing(paths)}."
    if last := without.output.strip().rpartition("\n")[2][:200]:
        reason += f" With those put back: `{last}`."
    return Outcome(Status.TESTS_CHANGED, reason, passed)


def for_the_log(verdict: CheckResult, occasion: str = "") -> str:
    ending = "ran out of time" if verdict.exit_code is None else f"exit {verdict.exit_code}"
    heading = f"{verdict.check.command} ({', '.join(filter(None, [occasion, ending]))})"
    return f"{heading}\n{verdict.output}".rstrip()
