"""Vitest. It names only the tests that fail."""

from pibridge.model.results import TestResults
from pibridge.verify.readers.base import Case, Kind, Reader, Run, lines, results, totals


class Vitest(Reader):
    names = ("vitest",)
    commands = ("vitest",)
    marks = ("Test Files  ", "No test files found")
    quoted = r"(?ms)^ RUN  v\d.*?(?=^ Test Files  |\Z)"

    def read(self, run: Run) -> TestResults | None:
        ends = lines(r" Test Files  (.*?)(?: \((\d{1,9})\))?\n +Tests  (.*)", run.output)
        if not ends and not lines(r"No test files found, exiting.*", run.output):
            return None
        cases: dict[Case, None] = {}
        kind: Kind = "failed"
        for line in lines(
            r"⎯+ Failed (Suites|Tests) \d+ ⎯+| FAIL  (.+?)(?: \[ .* \])?", run.output
        ):
            if line[1]:
                kind = "errors" if line[1] == "Suites" else "failed"
            else:
                cases[line[2], kind] = None
        count = totals(end[3] for end in ends)
        unhandled = totals(line[1] for line in lines(r" +Errors  (.*)", run.output)).total()
        has_left_files = totals(end[1] for end in ends).total() < sum(int(e[2] or 0) for e in ends)
        return results(
            "vitest",
            cases,
            passes=count["passed"],
            failures=count["failed"] + sum(kind == "errors" for _, kind in cases),
            skips=count["skipped"] + count["expected"],
        ).but(other_failures=("an unhandled error",) * unhandled, stopped_early=has_left_files)
