"""Getting one run's results: what is asked of the runners first, and what is gathered after.

Only what the run itself produced counts. The user's old reports are in the workspace too.
"""

import os
import re
import shlex
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from pibridge.git.worktree import Worktree
from pibridge.model.request import Check
from pibridge.model.results import TestResults
from pibridge.system import files
from pibridge.system.processes import FinishedProcess
from pibridge.verify import readers
from pibridge.verify.readers import READERS, junit
from pibridge.workspace.commands import MOST_OUTPUT_BYTES
from pibridge.workspace.provision.fill_worktree import clock
from pibridge.workspace.sandbox import bubblewrap

VARIABLE = "PIBRIDGE_JUNIT"
MOST_REPORT_BYTES = 100_000_000  # of all the reports of one run
NO_PYTEST_REPORT = "unrecognized arguments: --junitxml"  # a project may have switched them off
WHOLE_RUN = ""  # among the outputs

_NOT_SEARCHED = {".git", "node_modules", "site-packages", "__pycache__", "incremental"}
_WANTED = (".xml", *(name for reader in READERS for name in reader.files))
# A command that examines a runner's output must get the output that it expects.
_EXAMINES_OUTPUT = r"\| *(grep|egrep|rg|diff|cmp|wc|awk)\b"
# Jest and Vitest count the tests that this leaves out as skipped, the task's new ones too.
_SELECTS_BY_NAME = r" (-t|--testNamePattern)[ =]"


class Recording:
    """A `check_run.Recorder`."""

    def __init__(self, worktree: Worktree, check: Check, scratch: Path, *, is_suite: bool) -> None:
        self._worktree, self._check, self._is_suite = worktree, check, is_suite
        self._scratch = scratch / "run"
        self._began = 0
        self.wants_pytests_report = is_suite  # which may hide its output

    def start(self, env: Mapping[str, str]) -> dict[str, str]:
        files.remove(self._scratch)
        self._scratch.mkdir()
        env = {**env, VARIABLE: str(self._scratch / "junit.xml")}
        may_say_more = not re.search(_EXAMINES_OUTPUT, self._check.command)
        for reader in READERS:
            if may_say_more:
                env |= reader.variables(env)
            if self._is_suite:
                env |= reader.for_a_suite(env, self._scratch)
        # Or each `npm test` would be taken for a check that needs the network.
        env.setdefault("npm_config_update_notifier", "false")
        if self._is_suite:
            env["MAKEFLAGS"] = _with_keep_going(env.get("MAKEFLAGS", ""))
        if self.wants_pytests_report:
            env["PYTEST_ADDOPTS"] += " " + shlex.quote(f"--junitxml={self._scratch / 'pytest.xml'}")
        self._began = clock(self._worktree.own_dir)
        return env

    def finish(self, done: FinishedProcess, clean: Callable[[str], str]) -> tuple[TestResults, str]:
        reports, has_failed = self._reports(), done.exit_code != 0
        shown = clean(done.output)  # first: a reader may cut a secret in two
        tests = readers.read(shown, reports or {}, has_failed=has_failed)
        if re.search(_SELECTS_BY_NAME, self._check.command):
            tests = tests.but(unnamed_skips=0)
        if reports is None:
            tests = tests.but(problem=f"its reports are over {MOST_REPORT_BYTES // 10**6} MB")
        elif done.is_cut and (tests.runners or has_failed):
            tests = tests.but(problem=f"its output is over {MOST_OUTPUT_BYTES // 10**6} MB")
        for reader in (one for one in READERS if one.added and tests.runners):
            shown = re.sub(reader.added, "", shown)
        outputs = {**tests.outputs, WHOLE_RUN: shown} if self._is_suite and not done.is_cut else {}
        return _cleaned(tests.but(outputs=outputs), clean), shown

    def _reports(self) -> dict[str, bytes] | None:
        """By their paths, or None if they are too large."""
        worktree, found, room = self._worktree, {}, MOST_REPORT_BYTES
        written = _files_below(worktree.path, worktree.own_dir / "outside")
        for path, status in (*_files_below(self._scratch), *written):
            is_asked_for = path.startswith(str(self._scratch))
            if not is_asked_for and not self._is_new(status):
                continue
            with suppress(OSError), open(path, "rb") as file:
                start = file.read(2000)
                if path.endswith(".xml") and not (is_asked_for or junit.is_a_report(path, start)):
                    continue
                if (room := room - status.st_size) < 0:
                    return None
                found[path] = start + file.read()
        old = self._old_reports({len(data) for p, data in found.items() if "pytest.xml" not in p})
        return {path: data for path, data in found.items() if data not in old}

    def _is_new(self, status: os.stat_result) -> bool:
        """A file that was put there for the run may be dated in the future."""
        return min(status.st_mtime_ns, status.st_ctime_ns) >= self._began

    def _old_reports(self, sizes: set[int]) -> set[bytes]:
        """Those of the checkout's that the run did not write anew, and so may only have copied."""
        root, old = str(self._worktree.checkout.root), set()
        for path, status in _files_below(Path(root)) if sizes else ():
            if status.st_size in sizes:
                with suppress(OSError):
                    ours = str(self._worktree.path) + path[len(root) :]
                    if not (os.path.exists(ours) and self._is_new(os.stat(ours))):
                        old.add(Path(path).read_bytes())
        return old


@contextmanager
def recording(worktree: Worktree, check: Check, *, is_suite: bool) -> Iterator[Recording]:
    """It gets a temporary folder that commands can write, outside the checkout."""
    kept_out = [worktree.checkout.root, *bubblewrap.own_folders()]
    usable = (f for f in bubblewrap.temporary_folders() if not bubblewrap.is_inside(f, kept_out))
    parent = next((folder for folder in usable if os.access(folder, os.W_OK)), None)
    with tempfile.TemporaryDirectory(None, "pibridge-", parent, ignore_cleanup_errors=True) as name:
        yield Recording(worktree, check, Path(name), is_suite=is_suite)


def _with_keep_going(flags: str) -> str:
    """Make takes a first word of letters for options, and what follows `--` for variables."""
    first = flags.partition(" ")[0]
    return f"k{flags}" if first.isalpha() else f"k {flags}".strip()


def _files_below(*tops: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Those that may be reports, by their names."""
    folders = list(map(str, tops))
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if files.is_real_dir(entry):
                    if entry.name not in _NOT_SEARCHED:
                        folders.append(entry.path)
                elif entry.name.endswith(_WANTED) and entry.is_file(follow_symlinks=False):
                    yield entry.path, entry.stat()


def _cleaned(tests: TestResults, clean: Callable[[str], str]) -> TestResults:
    """A test's name may hold its parameters, and so a secret or the worktree's path."""

    def each(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(clean("\0".join(names)).split("\0")) if names else ()

    return tests.but(
        passed=each(tests.passed),
        failed=each(tests.failed),
        skipped=each(tests.skipped),
        errors=each(tests.errors),
        other_failures=each(tests.other_failures),
        problem=clean(tests.problem),
        outputs={clean(name): clean(text) for name, text in tests.outputs.items()},
    )
