"""`bun test`."""

import re

from pibridge.model.results import TestResults
from pibridge.verify.readers.base import Case, Kind, Reader, Run, lines, results, totals

_LINE = (
    r"(?:::group::)?(\S.*\.[cm]?[jt]sx?):|\((pass|fail|skip|todo)\) (.*?)(?: \[[\d.]+m?s\])?"
    r"|# Unhandled error between tests"
)
_REPEATED = r"(?ms)^\d+ tests? (?:skipped|todo|failed):$.*?(?=^ +\d+ pass$|\Z)"
_KINDS: dict[str, Kind] = {"pass": "passed", "fail": "failed"}


class Bun(Reader):
    names = ("Bun",)
    commands = ("bun test",)
    marks = ("bun test v", " across ")

    def read(self, run: Run) -> TestResults | None:
        if not lines(r"bun test v\d.*|Ran \d+ tests? across \d+ files?\..*", run.output):
            return None
        cases: list[Case] = []
        file = ""
        for line in lines(_LINE, re.sub(_REPEATED, "", run.output)):
            if line[1]:
                file = line[1]
            elif line[2]:
                cases.append((f"{file} > {line[3]}", _KINDS.get(line[2], "skipped")))
            else:
                cases.append((file, "errors"))
        count = totals(line[0] for line in lines(r" +\d+ (?:pass|fail|skip|todo)", run.output))
        return results(
            "Bun",
            cases,
            passes=count["pass"],
            failures=count["fail"],
            skips=count["skip"] + count["todo"],
        ).but(stopped_early="\nBailed out after " in run.output)
