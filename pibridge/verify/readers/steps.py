"""The programs around a test runner, such as make: which of their steps failed, or never ran."""

from pibridge.model.results import TestResults
from pibridge.verify.readers.base import lines

_FAILED = r"g?make\S*: \*\*\* \[(?:.*: )?(.+)\] Error \d+|  (\S+): FAIL code \d.*"
_LEFT_BY_MAVEN = r"\[INFO\] .* \.* ?SKIPPED"
_SEVERAL_FOR_PNPM = r"Scope: (?:all \d+|(?!1 )\d+ of \d+) workspace projects"
_OF_TURBOREPO = r" *Tasks: +(\d{1,9}) successful, (\d{1,9}) total\n(?:.*\n){1,3}? *Failed: +(.*)"


def read(output: str) -> TestResults:
    failed = lines(_FAILED, output) if "] Error " in output or ": FAIL code " in output else []
    names = tuple(f"the step {step[1] or step[2]}" for step in failed)
    return TestResults(other_failures=names, stopped_early=_has_given_up(output))


def _has_given_up(output: str) -> bool:
    if "BUILD FAILURE" in output and lines(_LEFT_BY_MAVEN, output):
        return True
    if "RECURSIVE_RUN_FIRST_FAIL" in output and lines(_SEVERAL_FOR_PNPM, output):
        return True
    ends = lines(_OF_TURBOREPO, output) if " successful, " in output else []
    return any(int(end[1]) + len(end[3].split(", ")) < int(end[2]) for end in ends)
