"""What has got worse between two runs of one command. Decisions only.

Tests are compared by name where the runner names them, and by its totals where it does not. Two
tests may have one name, so names are counted too.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import product
from operator import and_
from typing import NamedTuple

from pibridge.model.results import TestResults
from pibridge.report.formatting import count
from pibridge.system.text import listing, one_line
from pibridge.verify.readers import summary


class SomeTests(NamedTuple):
    names: frozenset[str] = frozenset()
    number: int = 0  # that the totals show, which may be more than are named

    def __bool__(self) -> bool:
        return bool(self.names or self.number)

    def __and__(self, other: "SomeTests") -> "SomeTests":
        return SomeTests(self.names & other.names, min(self.number, other.number))

    def __str__(self) -> str:
        return named(self.names, 8) if self.names else count(self.number, "test")


def named(names: Iterable[str], most: int) -> str:
    return listing((one_line(name, 120) for name in sorted(names)), most)


def switched_off(without: Sequence[TestResults], runs: Sequence[TestResults]) -> SomeTests:
    """The tests that ran in all of `without`, and are skipped or missing in all of `runs`."""
    return reduce(and_, (_switched_off(*pair) for pair in product(without, runs)))


def newly_failing(without: Sequence[TestResults], runs: Sequence[TestResults]) -> SomeTests:
    """What fails in all of `runs`, and in none of `without`."""
    tests = reduce(and_, (_newly_failing(*pair) for pair in product(without, runs)))
    more = (
        Counter(b.other_failures) - Counter(a.other_failures) for a, b in product(without, runs)
    )
    others = frozenset(reduce(and_, more))
    if not tests and not _may_be_flaky(runs):  # its name differs from run to run
        rise = min(run.failures for run in runs) - max(run.failures for run in without)
        tests = SomeTests(number=max(rise, 0))
    return (
        tests if tests.names or _may_uncover(without[0], runs[0]) else tests._replace(names=others)
    )


def uncovered(before: TestResults, now: TestResults, failing: frozenset[str]) -> frozenset[str]:
    """Those of `failing` that may have had no chance to run before."""
    return failing.difference(before.passed) if _may_uncover(before, now) else frozenset()


def _may_be_flaky(runs: Sequence[TestResults]) -> bool:
    """Whether what failed in only one of the runs passed in the other, as far as is known."""
    first, last = runs[0], runs[-1]
    differing = set(first.failed).symmetric_difference(last.failed)
    return bool(last.unnamed_passes) or differing <= {*first.passed, *last.passed}


def _may_uncover(before: TestResults, now: TestResults) -> bool:
    return before.stopped_early or not before.ran or not set(before.errors) <= set(now.errors)


def _newly_failing(before: TestResults, now: TestResults) -> SomeTests:
    more = max(now.failures - before.failures, 0) if now.unnamed_failures else 0
    if before.unnamed_failures:  # any name that was not seen to pass may be one of those
        return SomeTests(frozenset(now.failed).intersection(before.passed) - {*before.failed}, more)
    new = Counter([*now.failed, *now.errors]) - Counter([*before.failed, *before.errors])
    return SomeTests(frozenset(new), more)


def _switched_off(before: TestResults, now: TestResults) -> SomeTests:
    if not now.runners and before.runners == (summary.RUNNER,):
        return SomeTests()  # many programs give their totals only when something has failed
    gone = Counter([*before.passed, *before.failed]) - Counter([*now.passed, *now.failed])
    if now.unnamed_passes or now.unnamed_failures:
        gone &= Counter(now.skipped)
    fewer = before.ran - now.ran if now.is_counted and before.is_counted else 0
    # Tests that are new, or that did not get their turn before, can make up the total.
    has_no_names = before.unnamed_passes or now.unnamed_passes or now.unnamed_failures
    is_comparable = before.ran and before.is_counted and set(before.errors) <= set(now.errors)
    more_skips = now.skips - before.skips if has_no_names and is_comparable else 0
    return SomeTests(frozenset(gone), max(fewer, more_skips, 0 if now.runners else before.ran))
