"""Mocha, by the summary that most of its reporters end with. Passes are only counted."""

import re
from collections.abc import Mapping
from pathlib import Path

from pibridge.model.results import TestResults
from pibridge.verify.readers.base import Case, Reader, Run, lines, results, totals

_END = r"  \d+ passing \(\w+\)(?:\n  \d+ pending)?(?:\n  \d+ failing)?"
# A title takes one line for each level, and ends with a colon.
_FAILURE = r"(?<=\n\n)  \d+\) ((?:.*(?<!:)\n {7,}(?! )){0,20}.*):"


class Mocha(Reader):
    names = ("mocha", "TAP")
    commands = ("mocha",)
    stops_with = ("-b",)
    marks = (" passing (",)

    def for_a_suite(self, env: Mapping[str, str], scratch: Path) -> dict[str, str]:
        return {"MOCHA_OPTIONS": f"{env.get('MOCHA_OPTIONS', '')} --no-bail".strip()}

    def read(self, run: Run) -> TestResults | None:
        if not (ends := lines(_END, run.output)):
            return None
        cases: list[Case] = []
        stops = [*(end.start() for end in ends[1:]), len(run.output)]
        for end, stop in zip(ends, stops, strict=True):
            failures = lines(_FAILURE, run.output[end.end() : stop])
            for failure in failures[: totals([end[0]])["failing"]]:
                name = re.sub(r"\n +", " > ", failure[1])
                is_a_hook = re.search(r'"(before|after) (all|each)" hook|^Uncaught error', name)
                cases.append((name, "errors" if is_a_hook else "failed"))
        count = totals(end[0] for end in ends)
        return results(
            "mocha",
            cases,
            passes=count["passing"],
            failures=count["failing"],
            skips=count["pending"],
        )
