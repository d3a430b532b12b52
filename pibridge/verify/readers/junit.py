"""JUnit XML, which is how Maven, Gradle and many others tell of their tests."""

from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from pibridge.model.results import TestResults
from pibridge.system.text import head
from pibridge.verify.readers.base import Case, Kind, results

_LONGEST_NAME = 1000
_FOR_A_WHOLE_CLASS = ("", None, "initializationError", "classMethod")
_NOT_READ = (SyntaxError, LookupError, ValueError, RecursionError)


def is_a_report(path: str, start: bytes) -> bool:
    """Meson's own tells of the tests that its output has named already."""
    is_junit = b"<testsuite" in start.replace(b"\0", b"")
    return path.endswith(".xml") and is_junit and not path.endswith("testlog.junit.xml")


def read(files: Mapping[str, bytes], *, is_strict: bool) -> Iterator[TestResults]:
    """With `is_strict`, a damaged report is a problem: it may be the one that has the failure."""
    if not (reports := {data: path for path, data in files.items() if path.endswith(".xml")}):
        return
    from junitparser import JUnitXml, JUnitXmlError

    cases: dict[str, list[Case]] = {}
    for data, path in reports.items():
        try:
            found = list(_cases(JUnitXml.fromstring(data), ()))
        except (JUnitXmlError, *_NOT_READ) as error:
            if is_strict:
                yield TestResults(problem=f"its {PurePath(path).name} is damaged ({error})")
            continue
        if b'<testsuite name="pytest"' in data:
            cases.setdefault("pytest", []).extend(_worst_tries(found))
        else:
            cases.setdefault("JUnit", []).extend(found)
    yield from (results(runner, found) for runner, found in cases.items())


def _worst_tries(cases: list[Case]) -> list[Case]:
    """pytest's names are unique. With `--reruns`, each failed try looks like one more pass."""
    return list(dict(sorted(cases, key=lambda case: case[1] != "passed")).items())


def _cases(parent: Any, suites: tuple[str, ...]) -> Iterator[Case]:
    """Each with its whole name. Node puts some outside any suite, and nests the others."""
    from junitparser import Skipped, TestCase, TestSuite

    for case in parent.iterchildren(TestCase):
        parts = [*dict.fromkeys([*suites, case.classname]), case.name]
        outcomes = case.result
        kind: Kind = "failed"
        if all(isinstance(one, Skipped) for one in outcomes):
            kind = "skipped" if outcomes else "passed"
        elif case.name in (*_FOR_A_WHOLE_CLASS, case.classname) and "." in (case.classname or ""):
            kind = "failed" if " " in case.classname else "errors"
        elif outcomes[0].message == "collection failure":
            kind = "errors"
        yield head("::".join(filter(None, parts)), _LONGEST_NAME), kind
    for suite in parent.iterchildren(TestSuite):
        yield from _cases(suite, suites if suite.name == "pytest" else (*suites, suite.name))
