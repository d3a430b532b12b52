"""`meson test`. Each of its tests is a program, whose own output is in the log."""

import json
import re
from contextlib import suppress

from pibridge.model.results import TestResults
from pibridge.verify.readers.base import Kind, Reader, Run, lines, results

_LOG = "testlog.json"
_RESULTS = "OK|FAIL|SKIP|IGNORED|TIMEOUT|ERROR|INTERRUPT|EXPECTEDFAIL|UNEXPECTEDPASS"
_TEST = rf" *\d+/(\d{{1,9}}) (\S.*?) +({_RESULTS}) +[\d.]+s.*"
_REPEATED = r"(?ms)^Summary of Failures:$.*?(?=^Ok: |\Z)"
_KINDS: dict[str, Kind] = dict.fromkeys(("SKIP", "IGNORED", "EXPECTEDFAIL"), "skipped")
_KINDS["OK"] = "passed"


class Meson(Reader):
    names = ("meson",)
    commands = ("meson test",)
    marks = ("\nOk: ", "ests defined.")
    files = (_LOG,)
    quoted = r"(?ms)^ *1/\d+ .*?(?=^Ok: |\Z)"

    def read(self, run: Run) -> TestResults | None:
        tests = lines(_TEST, re.sub(_REPEATED, "", run.output))
        if not tests and not lines(r"No (?:suitable )?tests defined\.", run.output):
            return None
        cases = [(test[2], _KINDS.get(test[3], "failed")) for test in tests]
        failed = {name for name, kind in cases if kind == "failed"}
        outputs = dict[str, str]()
        for log in (data for path, data in run.files.items() if path.endswith(_LOG)):
            with suppress(ValueError, LookupError, TypeError):
                for test in map(json.loads, log.splitlines()):
                    if test["name"] in failed and test["result"] != "OK":
                        said = f"{test['stdout']}\n{test.get('stderr', '')}\n"
                        outputs[test["name"]] = outputs.get(test["name"], "") + said
        is_short = any(len(tests) < int(test[1]) for test in tests[:1])
        return results("meson", cases).but(outputs=outputs, stopped_early=is_short)
