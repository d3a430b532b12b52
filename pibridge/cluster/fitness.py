"""Can a machine stand in for the user's? Found out before any model is paid.

It lacks their ignored files, their variables and their programs. So the check is run there without
the change, and must come out as it does here.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

from pibridge.system import files, paths
from pibridge.task import Verdict
from pibridge.verify import verdicts

MOST_TRIED = 3  # machines that fail, before the project is taken to be at fault
_LACKS = re.compile(
    r"\b\w*(?:NotFound|Import|ConnectionRefused)(?:Error|Exception)\b|\b\w+_NOT_FOUND"
    r"|\bE(?:NOENT|ACCES|CONNREFUSED)\b"
    r"|(?i:not found|no such file|cannot find|can't open|no module|not set|refused)"
)
# Paths, versions and times differ between any two machines. What kind of thing went wrong does not.
_KINDS = re.compile(rf"\b[A-Z]\w*(?:Error|Exception)\b|\bERR_\w+|{_LACKS.pattern}")


def gets_further(there: Verdict, here: Verdict) -> bool:
    """Whether it is the user's machine that lacks something, for a check that fails there."""
    theirs, ours = (set(map(str.lower, _LACKS.findall(one.output))) for one in (there, here))
    return not here.passed and theirs <= ours and bool(ours or "assert" in there.output.lower())


def difference(there: Verdict, here: Verdict) -> str | None:
    """For a check that has failed there."""
    if not here.passed and _way(there) == _way(here):
        return None
    ours = "passes" if here.passed else f"ends with {verdicts.last_line(here).rstrip('.')}"
    return (
        f"Without the change, verify {ours} here, and there it ends with "
        f"{verdicts.last_line(there)} Ignored files and variables do not travel: make up for them "
        "with `cluster_setup` in .pibridge.toml."
    )


def _way(verdict: Verdict) -> object:
    last_line = verdict.output.strip().rpartition("\n")[2]
    kinds = {kind.lower() for kind in _KINDS.findall(verdict.output)}
    return verdict.exit_code, kinds or re.sub(r"\S*[/\\]\S*|[\d.]+", "", last_line)


class Findings(NamedTuple):
    """What one run of a task, or of a whole group, has found out about each machine."""

    folder: Path

    @classmethod
    def of(cls, name: str, mark: str) -> "Findings":
        return cls(paths.task_dir(name) / "machines" / mark)

    def note(self, machine_id: str, problem: str = "") -> None:
        name = os.fsencode(machine_id).hex()
        files.write_atomically(files.private_dir(self.folder) / name, problem.encode())

    def _all(self) -> dict[str, str]:
        notes = sorted(self.folder.glob("[!.]*"))
        return {bytes.fromhex(n.name).decode(): n.read_bytes().decode() for n in notes}

    def fits(self, machine_id: str) -> bool:
        return self._all().get(machine_id) == ""

    def problems(self) -> dict[str, str]:
        return {machine_id: problem for machine_id, problem in self._all().items() if problem}

    def are_hopeless(self) -> bool:
        return len(self.problems()) == len(self._all()) >= MOST_TRIED
