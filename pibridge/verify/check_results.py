"""What a run of verify means. Decisions only."""

import re
from collections.abc import Collection

from msgspec.structs import replace

from pibridge.model.request import Check
from pibridge.model.results import CheckResult, Outcome
from pibridge.model.status import Status
from pibridge.system.text import listing, one_line, without_noise
from pibridge.workspace.workspace import PreparedTree

_FILTER = re.compile(r"(?<!\|)\|&? *(tail|head|tee|cat)\b[^|]*$")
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
    rewritten = [path for path in verdict.rewrote if path in touched]
    notes = []
    if verdict.flaky:
        notes.append("The check is flaky: it failed on this very tree, and then passed.")
    if verdict.rewrote:
        notes.append(f"Verify itself changed {listing(verdict.rewrote, 3)}; that is not merged.")
    notes += piped(verdict.check, "Verify")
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


def piped(check: Check, subject: str) -> list[str]:
    """A note, if the command ends in a filter that hides its exit status."""
    if "pipefail" not in check.command and (pipe := _FILTER.search(check.command)):
        return [f"{subject} pipes into `{pipe[1]}`, which passes even if the tests fail."]
    return []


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
