"""The protocol of a reader, and what readers share."""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from pibridge.model.results import TestResults

# The last two are explained at `TestResults`.
Kind = Literal["passed", "failed", "skipped", "errors", "other_failures"]
Case = tuple[str, Kind]


class Run(NamedTuple):
    output: str  # without colours, and with a newline after each line
    files: Mapping[str, bytes]


class Reader(Protocol):
    names: tuple[str, ...] = ()  # under which the results of these commands may be read
    commands: tuple[str, ...] = ()  # one or two words each, which call this runner
    stops_with: tuple[str, ...] = ()  # short options that end it at a failure, without a word
    marks: tuple[str, ...]  # its output has at least one of these
    files: tuple[str, ...] = ()  # the names of those that it wants, if the run writes them
    # A pattern for what later readers must not see, such as a failed test's own output.
    quoted: str = ""
    added: str = ""  # a pattern for the lines that it prints only because `variables` asked

    @abstractmethod
    def read(self, run: Run) -> TestResults | None:
        """None if this runner did not run."""

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Those that make it say more. They must change no verdict."""
        return {}

    def for_a_suite(self, env: Mapping[str, str], scratch: Path) -> dict[str, str]:
        """Those that make it carry on past a failure. It may write in `scratch`."""
        return {}


def results(
    runner: str, cases: Iterable[Case], *, passes: int = 0, failures: int = 0, skips: int = 0
) -> TestResults:
    """The numbers are the runner's own totals, which include the cases that it names."""
    names: dict[Kind, list[str]] = {}
    for name, kind in cases:
        names.setdefault(kind, []).append(name)
    passed, failed, skipped, errors, others = (
        tuple(names.get(kind, ()))
        for kind in ("passed", "failed", "skipped", "errors", "other_failures")
    )
    return TestResults(
        runners=(runner,),
        passed=passed,
        failed=failed,
        skipped=skipped,
        errors=errors,
        other_failures=others,
        unnamed_passes=max(passes - len(passed), 0),
        unnamed_failures=max(failures - len(failed) - len(errors) - len(others), 0),
        unnamed_skips=max(skips - len(skipped), 0),
    )


def totals(lines: Iterable[str]) -> Counter[str]:
    """The sums of phrases such as "3 passed", by their word."""
    found = Counter[str]()
    for number, word in re.findall(r"\b(\d{1,9}) ([a-z]+)", "\n".join(lines)):
        found[word] += int(number)
    return found


def lines(pattern: str, text: str) -> list[re.Match[str]]:
    """The matches that begin at the start of a line, and end at the end of one."""
    return list(re.finditer(rf"(?m)^(?:{pattern})$", text))
