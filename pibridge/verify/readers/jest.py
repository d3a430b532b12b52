"""Jest. Of several files it names only the tests that fail, so passes are always just counted."""

import re

from pibridge.model.results import TestResults
from pibridge.verify.readers.base import Case, Reader, Run, lines, results, totals

_FILE_OR_FAILURE = r" ?(PASS|FAIL) +(.+?)(?: \([\d.]+ ?m?s.*\))?|  ● (.+)"


class Jest(Reader):
    names = ("jest",)
    commands = ("jest", "react-scripts test")
    marks = ("Test Suites: ", "No tests found")
    quoted = r"(?ms)^ ?(?:PASS|FAIL) .*?(?=^Test Suites: |\Z)"

    def read(self, run: Run) -> TestResults | None:
        ends = lines(r"Test Suites: (.*)\nTests: +(.*)", run.output)
        if not ends and not lines(r"No tests found(?:, exiting| related).*", run.output):
            return None
        cases: dict[Case, None] = {}  # a long run repeats its failures at the end
        file = ""
        for line in lines(_FILE_OR_FAILURE, run.output):
            if line[1]:
                file = line[2].removeprefix("./") if line[1] == "FAIL" else ""
            elif file and line[3] == "Test suite failed to run":
                cases[file, "errors"] = None
            elif file and line[3] != "Console":
                cases[f"{file} > {line[3]}".replace("\u203a", ">"), "failed"] = None
        count = totals(end[2] for end in ends)
        files = totals(re.sub(r"\d+ of ", "", end[1]) for end in ends)
        return results(
            "jest",
            cases,
            passes=count["passed"],
            failures=count["failed"] + sum(kind == "errors" for _, kind in cases),
            skips=count["skipped"],
        ).but(stopped_early=files.total() < 2 * files["total"])
