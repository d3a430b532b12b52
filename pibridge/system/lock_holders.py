"""Who keeps us waiting: the process behind a lock, and the runner behind a task."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from pibridge.model.run import RUNNER
from pibridge.system import paths
from pibridge.system.processes import UNREADABLE
from pibridge.system.text import one_line

_LOCKS = Path("/proc/locks")


class LockHolder(NamedTuple):
    process: psutil.Process
    name: str
    words: list[str]  # its command line
    is_stopped: bool
    task: str | None  # whose runner it is
    is_ours: bool  # a runner of this PIBRIDGE_HOME

    def __str__(self) -> str:
        if self.task:
            name = self.task if self.is_ours else f"{self.task} of another PIBRIDGE_HOME"
        else:
            name = f"process {self.process.pid} ({one_line(self.name, 40)})"
        return f"{name}, which is stopped" if self.is_stopped else name

    @property
    def remedy(self) -> str:
        if not (self.task and self.is_stopped):
            return ""
        return f"End it with `pibridge cancel {self.task}`{'' if self.is_ours else ' there'}."


def of_pids(pids: Iterable[int | None]) -> list[LockHolder]:
    found = []
    for pid in sorted({pid for pid in pids if pid and pid != os.getpid()}):
        with suppress(*UNREADABLE):
            process = psutil.Process(pid)
            words = process.cmdline()
            task = words[words.index(RUNNER) + 1] if RUNNER in words[:-1] else None
            # A runner works in its task's folder, whichever release started it.
            is_ours = bool(task and Path(process.cwd()).resolve() == paths.task_dir(task))
            is_stopped = process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
            found.append(LockHolder(process, process.name(), words, is_stopped, task, is_ours))
    return found


def of_file(path: Path) -> list[LockHolder]:
    """Linux says who has locked it. Elsewhere, whoever has it open may have."""
    pids = []
    for pid in _lockers(path) if _LOCKS.exists() else psutil.pids():
        with suppress(*UNREADABLE):
            if str(path.resolve()) in (one.path for one in psutil.Process(pid).open_files()):
                pids.append(pid)
    return of_pids(pids)


def _lockers(path: Path) -> set[int]:
    """By inode alone: on some filesystems the device differs from the one that `stat` gives."""
    with suppress(OSError):
        inode = f":{path.stat().st_ino}"
        locks = (line.split() for line in _LOCKS.read_text(encoding="ascii").splitlines())
        return {int(pid) for *_, pid, file, _, _ in locks if file.endswith(inode) and pid.isdigit()}
    return set()


def children_of(pid: int) -> list[LockHolder]:
    with suppress(*UNREADABLE):
        return of_pids(child.pid for child in psutil.Process(pid).children())
    return []


def runners() -> list[LockHolder]:
    """Those of this PIBRIDGE_HOME, even if their run is over and they have not exited yet."""
    return [one for one in of_pids(psutil.pids()) if one.is_ours]
