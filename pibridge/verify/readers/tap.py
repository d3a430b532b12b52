"""The Test Anything Protocol, as Perl, Bats, tape, node-tap and Node itself write it.

It is picked out of other output, and subtests are named after their parents. The libraries that
read TAP do neither.
"""

import re
from collections.abc import Iterator

from pibridge.model.results import TestResults
from pibridge.verify.readers import node
from pibridge.verify.readers.base import Case, Kind, Reader, Run, lines, results

_POINT = r"( *)(not )?ok(?: (\d+))?(?: (?:- )?(.*))?"
_PLAN = r"1\.\.(\d{1,9})(?: +#.*)?"
_DETAILS = r"(?ms)^( +)---$.*?(?:^\1\.\.\.$|(?=^\S)|\Z)"


class Tap(Reader):
    names = ("TAP",)
    commands = ("tape", "tap", "bats")
    marks = ("ok 1", "1..")

    def read(self, run: Run) -> TestResults | None:
        text = re.sub(_DETAILS, "", run.output)
        plans, has_header = lines(_PLAN, text), bool(lines(r"TAP version \d+", text))
        if not (plans or has_header or lines(r"(?:not )?ok 1(?: .*)?", text)):
            return None
        points = [point for point in lines(_POINT, text) if point[3] or point[4]]
        if not points and not has_header and not any(plan[1] == "0" for plan in plans):
            return None
        planned = sum(int(plan[1]) for plan in plans)
        is_short = sum(not point[1] for point in points) < planned or (has_header and not plans)
        has_died = "\nBail out!" in text or "no plan was declared" in text
        is_tape = has_header and "# Subtest" not in text and lines(r"# tests \d+", text)
        cases = _under_headings(text) if is_tape else _nested(text)
        return results("TAP", cases).but(stopped_early=is_short or has_died)


def _title_and_kind(point: re.Match[str]) -> tuple[str, Kind]:
    title, *directive = re.split(r"(?:^| )#", point[4] or "", maxsplit=1)
    is_off = directive and re.match(r"(?i) *(skip|todo)", directive[0])
    title = title.strip() or f"test {point[3]}"
    return title, "skipped" if is_off else "failed" if point[2] else "passed"


def _nested(text: str) -> Iterator[Case]:
    """A subtest's points are indented, and come before the point that sums them up."""
    waiting: list[tuple[int, list[Case]]] = []  # each point's cases, with its indentation
    for point in lines(_POINT, text):
        if not (point[3] or point[4]):
            continue
        (title, kind), depth = _title_and_kind(point), len(point[1])
        inner: list[Case] = []
        while waiting and waiting[-1][0] > depth:
            inner += ((f"{title} > {name}", of) for name, of in waiting.pop()[1])
        if not inner:
            inner += node.as_case(title, kind) if "# Subtest" in text[:2000] else [(title, kind)]
        elif kind == "failed":
            inner.append((title, "other_failures"))
        waiting.append((depth, inner))
    return (case for _, cases in waiting for case in cases)


def _under_headings(text: str) -> Iterator[Case]:
    """Each of tape's points is an assertion, of which a failing test may have more or fewer."""
    tests: list[Case] = []
    heading, is_new = "", True
    for line in lines(rf"{_POINT}|# (.*)", text):
        if line[5] is not None:
            heading, is_new = line[5], True
            if heading.startswith("SKIP "):
                tests.append((heading.removeprefix("SKIP "), "skipped"))
        elif is_new:
            tests.append((heading, _title_and_kind(line)[1]))
            is_new = False
        elif (kind := _title_and_kind(line)[1]) != "passed" and tests[-1][1] != "failed":
            tests[-1] = heading, kind
    return iter(tests)
