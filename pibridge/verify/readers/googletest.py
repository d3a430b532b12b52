"""A program that is built with GoogleTest."""

from pibridge.model.results import TestResults
from pibridge.verify.readers.base import Kind, Reader, Run, lines, results, totals

# A test's own output may precede its result on the line.
_TEST = r".*?\[ +(OK|FAILED|SKIPPED) +\] ([^\s,]+).* \(\d+ ms\)"
_KINDS: dict[str, Kind] = {"OK": "passed", "FAILED": "failed", "SKIPPED": "skipped"}


class GoogleTest(Reader):
    marks = ("[==========] ",)

    def read(self, run: Run) -> TestResults | None:
        starts = lines(r"\[=+\] Running \d+ tests? from .*", run.output)
        ends = lines(r"\[=+\] \d+ tests? from .* ran\..*", run.output)
        if not starts and not ends:
            return None
        passes = totals(one[1] for one in lines(r"\[  PASSED  \] (\d+ test)s?\.", run.output))
        disabled = lines(r"  YOU HAVE (\d{1,9}) DISABLED TESTS?", run.output)
        crashed = ("the test program",) * (len(starts) > len(ends))
        cases = [(test[2], _KINDS[test[1]]) for test in lines(_TEST, run.output)]
        return results("GoogleTest", cases, passes=passes.total()).but(
            unnamed_skips=sum(int(one[1]) for one in disabled),
            errors=crashed,
            stopped_early=bool(crashed),
        )
