"""`cargo test`."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from pibridge.model.results import TestResults
from pibridge.verify.readers.base import Case, Reader, Run, lines, results, totals

_LINE = (
    r" +Running .*?([\w-]+)-[0-9a-f]{16}(?:\.exe)?\)?| +(Doc-tests) .*"
    r"|test (.+?) \.\.\. (ok|ignored)\b.*|failures:((?:\n    \S.*)+)"
)
# Cargo stops after the first program that has a failure, and no variable or setting prevents it.
_WRAPPER = """#!/bin/sh
toolchain=
case $1 in +*) toolchain=$1; shift;; esac
case "$* " in
*fail-fast* | *--max-fail* | *--no-run*) ;;
"test "* | "t "*) shift; set -- test --no-fail-fast "$@";;
"nextest run "*) shift 2; set -- nextest run --no-fail-fast "$@";;
esac
exec {cargo} $toolchain "$@"
"""


class Cargo(Reader):
    names = ("cargo test",)
    commands = ("cargo test",)
    marks = ("running ", "test result: ")
    quoted = r"(?ms)^---- [^\n]* stdout ----$.*?(?=^(?:failures|successes):\n    \S|\Z)"

    def for_a_suite(self, env: Mapping[str, str], scratch: Path) -> dict[str, str]:
        if os.name != "posix" or not (cargo := shutil.which("cargo", path=env["PATH"])):
            return {}
        (folder := scratch / "bin").mkdir()
        (folder / "cargo").write_bytes(os.fsencode(_WRAPPER.format(cargo=shlex.quote(cargo))))
        (folder / "cargo").chmod(0o700)
        return {"PATH": f"{folder}{os.pathsep}{env['PATH']}"}

    def read(self, run: Run) -> TestResults | None:
        text = re.sub(self.quoted, "", run.output)
        ends = [end[1] for end in lines(r"test result: \w+\. (\d+ passed; .*)", text)]
        starts = lines(r"(?<=\n\n)running \d+ tests?|(?<=\A\n)running \d+ tests?", text)
        if not ends and not starts:
            return None
        cases: list[Case] = []
        program = ""
        for line in lines(_LINE, text):
            if line[1] or line[2]:
                program = f"{line[1]}::" if line[1] else ""
            elif line[3]:
                cases.append((program + _name(line[3]), "passed" if line[4] == "ok" else "skipped"))
            else:
                cases += ((program + _name(one), "failed") for one in line[5].split("\n    ")[1:])
        targets = "".join(
            one[1] for one in lines(r"error: \d+ targets? failed:((?:\n +`.*)+)", text)
        )
        has_given_up = not targets and lines(r"error: (?:doc)?test failed, to rerun .*", text)
        count = totals(ends)
        return results(
            "cargo test",
            cases,
            passes=count["passed"] + count["measured"],
            failures=count["failed"],
            skips=count["ignored"],
        ).but(
            other_failures=tuple(re.findall("`(.+)`", targets)),
            stopped_early=bool(has_given_up) or len(starts) > len(ends),
        )


def _name(shown: str) -> str:
    """A documentation test is named after its line, which any edit above it moves."""
    return re.sub(r" \(line \d+\).*| - should panic.*", "", shown)
