"""Lua's busted. It names only the tests that do not pass."""

from pibridge.model.results import TestResults
from pibridge.verify.readers.base import Case, Reader, Run, lines, results, totals


class Busted(Reader):
    names = ("busted",)
    commands = ("busted",)
    marks = (" pending : ",)

    def read(self, run: Run) -> TestResults | None:
        if not (ends := lines(r"\d+ success\w* / \d+ failure.* pending : .*", run.output)):
            return None
        cases: list[Case] = []
        for one in lines(r"(Failure|Error|Pending) (?:->|→) (.+?)(?: @ (\d+))?\n(.*)", run.output):
            if not one[3] or one[4].startswith("suite "):
                cases.append((one[2], "errors"))
            else:
                cases.append(
                    (f"{one[2]}: {one[4]}", "skipped" if one[1] == "Pending" else "failed")
                )
        count = totals(end[0] for end in ends)
        return results(
            "busted",
            cases,
            passes=count["success"] + count["successes"],
            failures=sum(count[word] for word in ("failure", "failures", "error", "errors")),
            skips=count["pending"],
        )
