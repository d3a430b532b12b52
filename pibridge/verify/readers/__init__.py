"""How each test came out, read from what a run printed and from the files that it wrote.

There is one module for each test runner. To add one, write a `Reader` and put it in `READERS`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from pibridge.model.results import TestResults
from pibridge.verify.readers import (
    automake,
    bun,
    busted,
    cargo,
    ctest,
    go,
    googletest,
    jest,
    junit,
    meson,
    mocha,
    nextest,
    node,
    prove,
    pytest,
    steps,
    summary,
    tap,
    unittest,
    vitest,
)
from pibridge.verify.readers.base import Reader, Run

# A runner that reprints another's output comes before it.
READERS: tuple[Reader, ...] = (
    ctest.CTest(),
    meson.Meson(),
    automake.Automake(),
    nextest.Nextest(),
    pytest.Pytest(),
    go.Go(),
    cargo.Cargo(),
    jest.Jest(),
    vitest.Vitest(),
    unittest.Unittest(),
    bun.Bun(),
    node.Node(),
    mocha.Mocha(),
    googletest.GoogleTest(),
    busted.Busted(),
    prove.Prove(),
    tap.Tap(),
)

_LINE_END = 500  # characters that are kept of each end
# What Turborepo, pnpm and Compose put before each line of a package's output.
_PREFIX = r"[\w@/.-]+(?::test[\w:-]*| test[\w:-]*)(?<!:):(?: |$)|[\w.-]+-\d+ +\| ?"
_STOPS_ANY_RUNNER = r"--?(bail|fail-?fast|gtest_fail_fast|stop-on-fail\w*)(=(?!0|false)|$)"


def read(output: str, files: Mapping[str, bytes] = {}, *, has_failed: bool = True) -> TestResults:
    """`files` are the reports that the run wrote, by their paths."""
    text = _by_package(output)
    accounts = list(junit.read(files, is_strict=has_failed))
    for reader in READERS:
        if any(mark in text for mark in reader.marks) and (found := reader.read(Run(text, files))):
            accounts.append(found)
            text = re.sub(reader.quoted, "", text) if reader.quoted else text
    if not any(one.runners for one in accounts):
        accounts += filter(None, [summary.read(text)])
    if has_failed:
        accounts.append(steps.read(text))
    return _together(_fullest(accounts))


def called(commands: Iterable[Sequence[str]]) -> dict[str, Reader]:
    """The runners among the commands that a check executes, by the words that call them."""
    known = [(words, reader) for reader in READERS for words in reader.commands]
    return {
        words: reader
        for command in commands
        for words, reader in known
        if words.split()[0] in command and words.split()[-1] in command
    }


def option_that_stops(commands: Iterable[Sequence[str]]) -> str | None:
    """One that ends a run at its first failure, for runners whose output does not tell."""
    for command in commands:
        own = [option for reader in called([command]).values() for option in reader.stops_with]
        for word in command:
            if word in own or re.match(_STOPS_ANY_RUNNER, word):
                return word
    return None


def _by_package(output: str) -> str:
    """Also ends lines with a plain newline, and cuts those that could make a pattern slow."""
    prefix, packages = re.compile(_PREFIX), dict[str, list[str]]()
    for line in output.replace("\r\n", "\n").split("\n"):
        line = line.rpartition("\r")[2]
        if len(line) > 2 * _LINE_END:
            line = line[:_LINE_END] + line[-_LINE_END:]
        found = prefix.match(line) if "test" in line or "|" in line else None
        start = found[0] if found else ""
        packages.setdefault(start.strip(), []).append(line[len(start) :])
    return "\n".join(chain(*packages.values(), [""]))


def _fullest(accounts: Iterable[TestResults]) -> list[TestResults]:
    """A runner may tell of one run both in a file and in its output."""
    kept: dict[object, TestResults] = {}
    for one in accounts:
        other = kept.setdefault(key := one.runners or id(one), one)
        fullest = max(other, one, key=lambda each: each.ran + each.skips + len(each.errors))
        kept[key] = fullest.but(stopped_early=one.stopped_early or other.stopped_early)
    return list(kept.values())


def _together(accounts: list[TestResults]) -> TestResults:
    def names(field: str) -> tuple[str, ...]:
        return tuple(chain.from_iterable(getattr(one, field) for one in accounts))

    return TestResults(
        runners=names("runners"),
        passed=names("passed"),
        failed=names("failed"),
        skipped=names("skipped"),
        errors=names("errors"),
        other_failures=names("other_failures"),
        unnamed_passes=sum(one.unnamed_passes for one in accounts),
        unnamed_failures=sum(one.unnamed_failures for one in accounts),
        unnamed_skips=sum(one.unnamed_skips for one in accounts),
        is_counted=all(one.is_counted for one in accounts),
        stopped_early=any(one.stopped_early for one in accounts),
        problem=next((one.problem for one in accounts if one.problem), ""),
        outputs={name: text for one in accounts for name, text in one.outputs.items()},
    )
