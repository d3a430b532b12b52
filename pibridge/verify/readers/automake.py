"""Automake's `make check`. Each of its tests is a program, whose own output is in the log."""

import re

from pibridge.model.results import TestResults
from pibridge.verify.readers.base import Kind, Reader, Run, lines, results

_LOG = "test-suite.log"
_TEST = r"(PASS|FAIL|SKIP|XFAIL|XPASS|ERROR): (\S.*)"
_KINDS: dict[str, Kind] = {"PASS": "passed", "SKIP": "skipped", "XFAIL": "skipped"}


class Automake(Reader):
    marks = ("\nTestsuite summary for ",)
    files = (_LOG,)
    quoted = r"(?ms)^\.\. contents:: :depth: 2$.*?(?=^Testsuite summary for |\Z)"

    def read(self, run: Run) -> TestResults | None:
        tests = lines(_TEST, re.sub(self.quoted, "", run.output))
        cases = [(test[2], _KINDS.get(test[1], "failed")) for test in tests]
        failed, outputs = [name for name, kind in cases if kind == "failed"], dict[str, str]()
        for log in (data for path, data in run.files.items() if path.endswith(_LOG)):
            _, *parts = re.split(rf"(?m)^{_TEST}\n=+$", log.decode(errors="replace"))
            outputs |= dict(zip(parts[1::3], parts[2::3], strict=True))
        # The log names a test without its extension.
        stems = {name: name if name in outputs else name.rpartition(".")[0] for name in failed}
        of_failed = {name: outputs[stem] for name, stem in stems.items() if stem in outputs}
        return results("automake", cases).but(outputs=of_failed)
