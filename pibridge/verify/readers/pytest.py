"""pytest. It names the tests that pass only when asked to, and tox does not pass that on."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from pibridge.model.results import TestResults
from pibridge.verify.readers.base import Case, Kind, Reader, Run, lines, results, totals

_WORDS = r"passed|failed|skipped|deselected|x(?:passed|failed)|errors?|warnings?|rerun|subtests \w+"
_COUNTS = (
    rf"=* ?((?:\d+ (?:{_WORDS})(?:, )?)+|no tests ran) in [\d.]+(?:s| seconds)(?: \(.*\))? ?=*"
)
_SUMMARY = r"=+ short test summary info =+"
_MODULE = r"([\w./\\-]+)( - |$)"
_KINDS: dict[str, Kind] = {"PASSED": "passed", "XPASS": "passed", "XFAIL": "skipped"}


class Pytest(Reader):
    names = ("pytest",)
    commands = ("pytest", "py.test")
    marks = (" in ", "short test summary")
    quoted = rf"(?ms)^=+ (?:FAILURES|ERRORS|PASSES) =+$.*?(?=^(?:{_SUMMARY}|{_COUNTS})$|\Z)"
    added = (
        rf"(?m)^(?:{_SUMMARY}\n)(?:PASSED .*\n)+(?!FAILED|ERROR|XFAIL|XPASS|SUB)|^PASSED \S+::.*\n"
    )

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        return {"PYTEST_ADDOPTS": f"-rpXxfE {env.get('PYTEST_ADDOPTS', '')}".strip()}

    def for_a_suite(self, env: Mapping[str, str], scratch: Path) -> dict[str, str]:
        options = "--continue-on-collection-errors --maxfail=0"
        return {"PYTEST_ADDOPTS": f"{env.get('PYTEST_ADDOPTS', '')} {options}".strip()}

    def read(self, run: Run) -> TestResults | None:
        text = re.sub(self.quoted, "", run.output)
        ends = [end[1] for end in lines(_COUNTS, text)]
        if not ends and not lines(_SUMMARY, text):
            return None
        cases, count = list(_cases(text)), totals(ends)
        passes = count["passed"] + count["xpassed"]
        # A test whose teardown fails is counted twice.
        failed = {name for name, kind in cases if kind == "failed"}
        both = [case for case in cases if case[1] == "passed" and case[0] in failed]
        return results(
            "pytest",
            (case for case in cases if case[1] != "passed" or case[0] not in failed),
            passes=passes - len(both),
            failures=count["failed"] + count["error"] + count["errors"],
            skips=count["skipped"] + count["xfailed"],
        ).but(stopped_early=bool(lines(r"!+ (?:stopping after|Interrupted|\S*Exit).* !+", text)))


def _cases(text: str) -> Iterator[Case]:
    start = min((line.start() for line in lines(_SUMMARY, text)), default=len(text))
    failed = set()
    for line in lines(r"(PASSED|XPASS|XFAIL|FAILED|ERROR|SUBFAIL\w*) ?(.+)", text):
        word, rest = line.groups()
        path, is_a_test, test = rest.partition("::")
        if word.startswith("SUB"):
            yield f"{path}::{test.partition(' - ')[0]}", "other_failures"
        elif is_a_test and re.fullmatch(r"[^\[:]*[^\s\[:]", path):
            name = _as_in_junit(path, test, has_a_reason=word != "PASSED")
            kind = _KINDS.get(word, "failed")
            yield name, "other_failures" if (word, name in failed) == ("ERROR", True) else kind
            failed.update([name] * (word == "FAILED"))
        elif word == "ERROR" and line.start() > start and (module := re.match(_MODULE, rest)):
            yield _dotted(module[1]), "errors"


def _as_in_junit(path: str, test: str, *, has_a_reason: bool) -> str:
    """So that a test has one name, whichever way we hear of it."""
    if has_a_reason and (found := re.match(r"[^\[ ]+(?:\[.*?\](?= - |$))?", test)):
        test = found[0]
    plain, bracket, parameters = test.partition("[")
    *classes, function = plain.split("::")
    return f"{'.'.join([_dotted(path), *classes])}::{function}{bracket}{parameters}"


def _dotted(path: str) -> str:
    return re.sub(r"[/\\]", ".", path.removesuffix(".py"))
