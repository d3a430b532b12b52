"""CMake's `ctest`. Each of its tests is a program, which may have many tests of its own."""

import re
from collections.abc import Mapping
from pathlib import Path

from pibridge.model.results import TestResults
from pibridge.verify.readers.base import Case, Kind, Reader, Run, lines, results

_TEST = r" *(?:(\d+)/(\d+) +)?Test +#\d+: (.+?) \.+ *(?:\*\*\*)?(\w.*?) +[\d.]+ sec"
_NEXT = r"(?m)^ +Start +\d+: |^\d+% tests passed"
_KINDS: dict[str, Kind] = {
    "Passed": "passed",
    "Skipped": "skipped",
    "Not Run (Disabled)": "skipped",
}


class CTest(Reader):
    names = ("ctest",)
    commands = ("ctest",)
    marks = ("Test project ", "% tests passed")
    quoted = r"(?ms)^Test project .*?(?=^\d+% tests passed|^No tests were found|\Z)"

    def for_a_suite(self, env: Mapping[str, str], scratch: Path) -> dict[str, str]:
        return {"CTEST_OUTPUT_ON_FAILURE": "1"}

    def read(self, run: Run) -> TestResults | None:
        text, tests = run.output, lines(_TEST, run.output)
        if not tests and "No tests were found!!!" not in text:
            return None
        cases: list[Case] = []
        outputs = dict[str, str]()
        stops = [*(test.start() for test in tests[1:]), len(text)]
        # With --repeat, only a test's first line has its place in the run.
        for test, stop in zip(tests, stops, strict=False):
            if cases and not test[1] and cases[-1][0] == test[3]:
                cases.pop()
            cases.append((name := test[3], kind := _KINDS.get(test[4], "failed")))
            if kind == "failed":
                said = re.split(_NEXT, text[test.end() : stop], maxsplit=1)[0]
                outputs[name] = outputs.get(name, "") + said
        is_short = any(test[1] != test[2] for test in tests[-1:])
        return results("ctest", cases).but(outputs=outputs, stopped_early=is_short)
