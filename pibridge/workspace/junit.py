"""How each test came out, from the JUnit XML that a command writes to $PIBRIDGE_JUNIT."""

import os
import shlex
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from pibridge.system.text import head
from pibridge.workspace.sandbox import bubblewrap

VARIABLE = "PIBRIDGE_JUNIT"
PYTEST_OPTION = "--junitxml"
MOST_BYTES = 100_000_000
_LONGEST_NAME = 1000


class JUnitResults(NamedTuple):
    """The names of the tests that passed and failed. A skipped test is in neither."""

    passed: frozenset[str] = frozenset()
    failed: frozenset[str] = frozenset()


class JUnitReports:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen: dict[Path, tuple[int, int]] = {}
        self._written: list[bytes] = []

    def variables(self, env: Mapping[str, str], *, asks_pytest: bool) -> dict[str, str]:
        # One module that cannot be imported would otherwise leave every test without a result.
        options = [f"{PYTEST_OPTION}={self._path}", "--continue-on-collection-errors"]
        asked = {"PYTEST_ADDOPTS": f"{env.get('PYTEST_ADDOPTS', '')} {shlex.join(options)}".strip()}
        return {**env, VARIABLE: str(self._path), **(asked if asks_pytest else {})}

    def look(self) -> None:
        """Call while the command runs too: a second pytest in it overwrites the first's report."""
        for path in [self._path, *self._path.rglob("*.xml")]:
            with suppress(OSError):
                status = path.stat()
                fingerprint = (status.st_mtime_ns, status.st_size)
                room = MOST_BYTES - sum(map(len, self._written))
                if (
                    path.is_file()
                    and fingerprint != self._seen.get(path)
                    and status.st_size <= room
                ):
                    self._seen[path] = fingerprint
                    self._written.append(path.read_bytes())

    def tests(self) -> JUnitResults:
        from junitparser import JUnitXml, JUnitXmlError, Skipped

        self.look()
        passed, failed = set(), set()
        for report in self._written:
            # It may have been read when it was half written.
            with suppress(SyntaxError, JUnitXmlError, LookupError, ValueError, RecursionError):
                met = Counter[str]()
                for name, case in _cases(JUnitXml.fromstring(report), ()):
                    met[name] += 1
                    name = name if met[name] == 1 else f"{name} ({met[name]})"
                    if not case.result:
                        passed.add(name)
                    elif not all(isinstance(one, Skipped) for one in case.result):
                        failed.add(name)
        return JUnitResults(frozenset(passed - failed), frozenset(failed))


def _cases(parent: Any, suites: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """Each with its whole name. Node puts some outside any suite, and nests the others."""
    from junitparser import TestCase, TestSuite

    for case in parent.iterchildren(TestCase):
        parts = [*dict.fromkeys([*suites, case.classname]), case.name]
        yield head("::".join(filter(None, parts)), _LONGEST_NAME), case
    for suite in parent.iterchildren(TestSuite):
        yield from _cases(suite, suites if suite.name == "pytest" else (*suites, suite.name))


@contextmanager
def reports(guarded: Path) -> Iterator[JUnitReports]:
    """Make a place for reports, in a temporary folder outside `guarded` that commands can write."""
    kept_out = [guarded, *bubblewrap.own_folders()]
    usable = (f for f in bubblewrap.temporary_folders() if not bubblewrap.is_inside(f, kept_out))
    parent = next((folder for folder in usable if os.access(folder, os.W_OK)), None)
    with tempfile.TemporaryDirectory(None, "pibridge-", parent, ignore_cleanup_errors=True) as name:
        yield JUnitReports(Path(name, "junit.xml"))
