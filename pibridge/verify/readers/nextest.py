"""`cargo nextest`. `cargo` has the wrapper that makes it carry on past a failure."""

from pibridge.model.results import TestResults
from pibridge.verify.readers.base import Kind, Reader, Run, lines, results, totals

_TEST = r" {0,12}(?:TRY \d+ )?([A-Z][A-Z +-]*?)(?: \d+/\d+)? \[[ \d.]*s?\] (?:\([^)]*\) )? *(\S.*)"
_KINDS: dict[str, Kind] = {"PASS": "passed", "LEAK": "passed", "FLAKY": "passed", "SKIP": "skipped"}
_NO_RESULT = ("START", "SLOW", "RETRY", "DELAY", "SETUP", "TERMINATING")


class Nextest(Reader):
    names = ("nextest",)
    commands = ("nextest",)
    marks = ("  Summary [",)
    quoted = r"(?ms)^ +Starting \d+ tests? across.*?(?=^ +Summary \[|\Z)"

    def read(self, run: Run) -> TestResults | None:
        if not (ends := lines(r" +Summary \[.*?\] +(\d+/)?\d+ tests? run: (.*)", run.output)):
            return None
        cases = {
            " ".join(test[2].split()): _KINDS.get(test[1], "failed")
            for test in lines(_TEST, run.output)
            if not test[1].startswith(_NO_RESULT)
        }
        count = totals(end[2] for end in ends)
        return results(
            "nextest",
            cases.items(),
            passes=count["passed"],
            failures=count["failed"] + count["timed"],
            skips=count["skipped"],
        ).but(stopped_early=any(end[1] for end in ends))
