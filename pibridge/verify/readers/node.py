"""`node --test`, with its `spec` reporter. Before Node 23 it writes TAP to a pipe."""

import re
from collections.abc import Iterator

from pibridge.model.results import TestResults
from pibridge.verify.readers.base import Case, Kind, Reader, Run, lines, results

_LINE = r"( *)([▶✔✖﹣⚠]) (.*?)( \([\d.]+ms\))?( # .*)?"
_REPEATED = r"(?m)^✖ failing tests:$|^test at .*\n.*"
_INFO = "\N{INFORMATION SOURCE}"


class Node(Reader):
    names = ("node:test", "TAP")
    commands = ("node --test", "tsx --test")
    marks = (f"{_INFO} tests ",)

    def read(self, run: Run) -> TestResults | None:
        if not lines(rf"{_INFO} tests \d+", run.output):
            return None
        count = {"pass": 0, "fail": 0, "cancelled": 0}
        for line in lines(rf"{_INFO} (pass|fail|cancelled) (\d{{1,9}})", run.output):
            count[line[1]] += int(line[2])
        if not (cases := list(_cases(re.sub(_REPEATED, "", run.output)))) and "✔" not in run.output:
            failures = count["fail"] + count["cancelled"]
            return results("node:test", (), passes=count["pass"], failures=failures)
        return results("node:test", cases)


def as_case(name: str, kind: Kind) -> Iterator[Case]:
    """Node reports a file as a test if it cannot be loaded, or has no test to run."""
    if not re.fullmatch(r"\S+\.[cm]?[jt]sx?", name):
        yield name, kind
    elif kind == "failed":
        yield name, "errors"


def _cases(text: str) -> Iterator[Case]:
    around: list[str] = []  # the suites that are open
    for indent, sign, title, took, remark in (line.groups("") for line in lines(_LINE, text)):
        depth = len(indent) // 2
        has_children = around[depth : depth + 1] == [title]
        del around[depth:]
        name = " > ".join([*around, title])
        if sign == "▶" and not took:
            around.append(title)
        elif has_children or sign == "▶":
            if sign == "✖" and not remark:
                yield name, "other_failures"
        elif remark or sign in "﹣⚠":
            yield name, "skipped"
        elif took or sign == "✖":
            yield from as_case(name, "passed" if sign == "✔" else "failed")
