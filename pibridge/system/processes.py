"""Running a task's processes, and ending those and no others.

Pi gives each command a session of its own, so process groups do not hold them. Instead every
process carries a mark in its environment, which its descendants inherit.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from pibridge.task import MARK

OUTPUT_BYTES = 16_000


class Finished(NamedTuple):
    exit_code: int | None  # None when it ran out of time
    output: str
    seconds: float


class Child:
    """A process, and everything that it goes on to start."""

    def __init__(
        self,
        command: Sequence[str] | str,
        cwd: Path,
        env: Mapping[str, str],
        *,
        stdin: int = subprocess.DEVNULL,
        stderr: int = subprocess.STDOUT,
    ) -> None:
        self.mark = f"{env.get(MARK, '')}/{os.urandom(6).hex()}"
        self.process = subprocess.Popen(
            command,
            cwd=cwd,
            env={**env, MARK: self.mark, "PWD": str(cwd)},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=stderr,
            start_new_session=True,
        )

    def end(self) -> None:
        end_family(self.process)
        end_marked(self.mark)


class Tail:
    """Drains a pipe in the background, keeping only the end of what came through."""

    def __init__(self, descriptor: int) -> None:
        self._kept = b""
        self._thread = threading.Thread(target=self._drain, args=(os.dup(descriptor),), daemon=True)
        self._thread.start()

    def _drain(self, descriptor: int) -> None:
        while chunk := os.read(descriptor, 1 << 16):
            self._kept = (self._kept + chunk)[-OUTPUT_BYTES:]
        os.close(descriptor)

    def text(self) -> str:
        self._thread.join(timeout=1)
        return self._kept.decode(errors="replace")


def run(
    command: Sequence[str] | str,
    cwd: Path,
    env: Mapping[str, str],
    timeout: float,
    while_waiting: Callable[[], None] = lambda: None,
) -> Finished:
    """Run a command with no input and bounded output. `while_waiting` may raise to stop it."""
    started = time.monotonic()
    child = Child(command, cwd, env)
    assert child.process.stdout
    with child.process.stdout as pipe:
        output = Tail(pipe.fileno())
    # Popen.wait(timeout) sleeps in growing steps; a thread that blocks on it wakes us at once.
    waiter = threading.Thread(target=child.process.wait, daemon=True)
    waiter.start()
    try:
        while waiter.is_alive() and time.monotonic() - started < timeout:
            waiter.join(0.05)
            while_waiting()
        exit_code = child.process.returncode
    finally:
        child.end()
    return Finished(exit_code, output.text(), time.monotonic() - started)


def end_family(process: subprocess.Popen[bytes]) -> None:
    """Kill a child of ours that is still running, and its descendants."""
    family = []
    if process.poll() is None:
        with suppress(psutil.Error):
            family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        process.wait()
    _kill(family)


def end_marked(mark: str) -> None:
    """Kill every process whose mark starts with `mark`, including those they start meanwhile."""
    while mark and (marked := list(_marked(mark))) and _kill(marked):
        pass


def _marked(mark: str) -> Iterable[psutil.Process]:
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if pid != os.getpid() and process.environ().get(MARK, "").startswith(mark):
                yield process


def _kill(processes: list[psutil.Process]) -> bool:
    """Return whether they all went."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()  # psutil checks the start time, so a reused id is safe
    deadline = time.monotonic() + 5
    while (processes := [p for p in processes if _running(p)]) and time.monotonic() < deadline:
        time.sleep(0.002)
    return not processes


def _running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def is_starting(pid: int, launched: float) -> bool:
    """Whether `pid` is still the process that was started at about `launched`."""
    try:
        process = psutil.Process(pid)
        return _running(process) and process.create_time() < launched + 5
    except psutil.Error:
        return False


def adopt_orphans() -> None:
    """On Linux, keep even processes that drop their mark and their parent among our children."""
    if sys.platform == "linux":
        import ctypes

        set_child_subreaper = 36
        ctypes.CDLL(None).prctl(set_child_subreaper, 1, 0, 0, 0)


def end_adopted() -> None:
    """Kill what `adopt_orphans` caught. Our own git commands share our session, and are spared."""
    if sys.platform == "linux":
        strays = []
        for process in psutil.Process().children(recursive=True):
            with suppress(OSError):
                if os.getsid(process.pid) != os.getsid(0):
                    strays.append(process)
        _kill(strays)


def restore_signals() -> None:
    """Undo the launcher shell's ignoring of interrupts, which verify commands would inherit."""
    if sys.platform != "win32":
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGQUIT, signal.SIG_DFL)
