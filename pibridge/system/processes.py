"""Running a task's processes, ending those and no others, and lending one our terminal.

Pi gives each command a session of its own, so process groups do not hold them. Instead every
process carries a mark in its environment, which its descendants inherit. Some drop it, and macOS
hides the environment of its own programs, so the group of each process that we find is ended too.
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from pibridge.model.run import MARK
from pibridge.system import paths
from pibridge.system.waits import Stopwatch

OUTPUT_BYTES, _MOST_IN_MEMORY = 16_000, 1_000_000
# What psutil raises about a process that has gone, or is another's. The last is seen on macOS.
UNREADABLE = (psutil.Error, OSError, SystemError)
_scoring = threading.Lock()

# Runs in the sandbox, whose own processes must stay deaf to Ctrl-C: they would kill the command.
# A shell gets a group of its own there. It cannot see ours, and would fail on returning to that.
_ATTACH = """
import os, signal, sys
_, is_shell, *command = sys.argv
if is_shell and os.isatty(0):
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    try:
        os.setpgid(0, 0)
        os.tcsetpgrp(0, os.getpid())
    except OSError:
        pass
for name in "INT", "QUIT", "PIPE", "XFSZ", "TTOU":
    signal.signal(getattr(signal, "SIG" + name), signal.SIG_DFL)
try:
    os.execvp(command[0], command)
except OSError as error:
    print(f"pibridge: {command[0]!r}: {error.strerror}", file=sys.stderr)
    sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
"""


class FinishedProcess(NamedTuple):
    exit_code: int | None  # None when it ran out of time
    output: str
    seconds: float
    is_cut: bool = False  # only the end of its output was kept


class ProcessTree:
    """A process, and everything that it goes on to start."""

    def __init__(
        self,
        command: Sequence[str] | str,
        cwd: Path,
        env: Mapping[str, str],
        *,
        stdin: int = subprocess.DEVNULL,
        stderr: int = subprocess.STDOUT,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self.mark = f"{env.get(MARK, '')}/{os.urandom(6).hex()}"
        with _first_to_be_killed():
            self.process = subprocess.Popen(
                command,
                cwd=cwd,
                env={**env, MARK: self.mark, "PWD": str(cwd)},
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,
                pass_fds=pass_fds,
            )
        # So that whoever finds our own process dead can end this one, mark or no mark.
        run = self.mark.partition("/")[0]
        self._note = _notes(run) / f"{run}.{self.process.pid}.child" if run else None
        if self._note:
            with suppress(OSError):
                self._note.touch(0o600)

    def end(self) -> None:
        end_family(self.process)
        if not psutil.pid_exists(self.process.pid):  # or the number is another's by now
            _kill_group(self.process.pid)
        end_marked(self.mark)
        if self._note:
            self._note.unlink(missing_ok=True)


@contextmanager
def _first_to_be_killed() -> Iterator[None]:
    """When memory runs out, Linux ends what is started meanwhile before any other program.

    A child inherits our score. Setting its own afterwards would miss what it has started by then.
    """
    score = Path("/proc/self/oom_score_adj")
    with _scoring, ExitStack() as stack:
        with suppress(OSError):
            usual = score.read_bytes()
            score.write_bytes(b"1000")
            stack.callback(score.write_bytes, usual)
        yield


class OutputTail:
    """Drains a pipe in the background, and keeps the end of what came through.

    It keeps the whole too, unless that is more than `most_bytes`.
    """

    def __init__(self, descriptor: int, most_bytes: int = 0) -> None:
        self._end, self._room = b"", most_bytes
        self._whole = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY)  # noqa: SIM115
        self._thread = threading.Thread(target=self._drain, args=(os.dup(descriptor),), daemon=True)
        self._thread.start()

    @property
    def is_cut(self) -> bool:
        return self._room < 0

    def _drain(self, descriptor: int) -> None:
        while chunk := os.read(descriptor, 1 << 16):
            self._end, self._room = (self._end + chunk)[-OUTPUT_BYTES:], self._room - len(chunk)
            try:
                self._whole.write(b"" if self.is_cut else chunk)
            except (OSError, ValueError):  # the disk is full, or the text has been taken
                self._room = -1
        os.close(descriptor)

    def text(self) -> str:
        self._thread.join(timeout=1)
        with suppress(OSError, ValueError), self._whole as whole:
            if not self.is_cut:
                whole.seek(0)
                return whole.read().decode(errors="replace")
        self._room = -1
        return self._end.decode(errors="replace")


def run(
    command: Sequence[str] | str,
    cwd: Path,
    env: Mapping[str, str],
    timeout: float,
    while_waiting: Callable[[], None] = lambda: None,
    *,
    most_bytes: int = 0,
    pass_fds: Sequence[int] = (),
    once_started: Callable[[], None] = lambda: None,
) -> FinishedProcess:
    """Run a command with no input and bounded output. `while_waiting` may raise to stop it."""
    watch = Stopwatch()
    child = ProcessTree(command, cwd, env, pass_fds=pass_fds)
    assert child.process.stdout
    with child.process.stdout as pipe:
        output = OutputTail(pipe.fileno(), most_bytes)
    # Popen.wait(timeout) sleeps in growing steps; a thread that blocks on it wakes us at once.
    waiter = threading.Thread(target=child.process.wait, daemon=True)
    waiter.start()
    try:
        once_started()
        while waiter.is_alive() and watch.read() < timeout:
            waiter.join(0.05)
            while_waiting()
        exit_code = child.process.returncode
    finally:
        child.end()
    return FinishedProcess(exit_code, output.text(), watch.read(), output.is_cut)


def run_attached(
    command: Sequence[str] | str, cwd: Path, env: Mapping[str, str], watch: Callable[[], None]
) -> int:
    """Run a command on our own terminal, and return its exit status as a shell would give it."""
    with terminal_lent():
        process = subprocess.Popen(command, cwd=cwd, env={**env, "PWD": str(cwd)})
        try:
            while process.poll() is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.05)
                watch()
        finally:
            end_family(process)
            end_marked(env[MARK])
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def end_family(process: subprocess.Popen[bytes], *, gently: bool = False) -> None:
    """Kill a child of ours that is still running, and its descendants."""
    if process.poll() is None:
        with suppress(*UNREADABLE):
            kill(_with_descendants(psutil.Process(process.pid)), gently=gently)
        process.poll()


def end_marked(mark: str, *, gently: bool = False) -> None:
    """Kill every process whose mark starts with `mark`, including those they start meanwhile."""
    while mark and (marked := list(_marked(mark))) and kill(marked, gently=gently):
        pass


def end_run(mark: str) -> None:
    """Kill what a task's run has started, but for its own git commands."""
    for note in _notes(mark).glob(f"{mark}.*.child"):
        with suppress(*UNREADABLE):
            if is_starting(pid := int(note.suffixes[0][1:]), note.stat().st_mtime):
                kill(_with_descendants(psutil.Process(pid)))
        note.unlink(missing_ok=True)
    end_marked(mark)


def _notes(run_mark: str) -> Path:
    return paths.task_dir(run_mark.rpartition("-")[0])


def _with_descendants(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def _marked(mark: str) -> Iterable[psutil.Process]:
    return (process for process, _ in having(MARK, mark))


def having(variable: str, start: str = "") -> Iterator[tuple[psutil.Process, str]]:
    """Every other process in whose environment `variable` begins with `start`, and its value."""
    entry = os.fsencode(f"{variable}={start}")
    for pid in psutil.pids():
        try:
            if pid != os.getpid() and _may_have(pid, entry):
                process = psutil.Process(pid)
                value = process.environ().get(variable)
                if value is not None and value.startswith(start):
                    yield process, value
        except UNREADABLE:
            continue


def _may_have(pid: int, entry: bytes) -> bool:
    """A tenth of the cost of asking psutil, for each process of the machine."""
    if sys.platform != "linux":
        return True
    with open(f"/proc/{pid}/environ", "rb", buffering=0) as environment:
        return entry in environment.readall()


def kill(processes: Sequence[psutil.Process], *, gently: bool = False) -> bool:
    """Return whether they all went. Asked `gently`, git first removes its lock files."""
    if gently:
        for process in processes:
            with suppress(*UNREADABLE):
                process.terminate()
                process.resume()
        _have_gone(processes, 1)
    for process in processes:
        with suppress(*UNREADABLE):
            if _running(process) and _leads_a_session(process):
                _kill_group(process.pid)
            process.kill()  # psutil checks the start time, so a reused id is safe
    return _have_gone(processes, 5)


def _leads_a_session(process: psutil.Process) -> bool:
    """Then all in its group descend from it."""
    return sys.platform != "win32" and os.getsid(process.pid) == process.pid


def _kill_group(leader: int) -> None:
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


def _have_gone(processes: Sequence[psutil.Process], seconds: float) -> bool:
    watch = Stopwatch()
    while (processes := [p for p in processes if _running(p)]) and watch.read() < seconds:
        time.sleep(0.002)
    return not processes


def _running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except UNREADABLE:
        return False


def is_starting(pid: int, launched: float) -> bool:
    """Whether `pid` is still the process that was started at about `launched`."""
    try:
        process = psutil.Process(pid)
        return _running(process) and process.create_time() < launched + 5
    except UNREADABLE:
        return False


def adopt_orphans() -> None:
    """On Linux, keep even processes that drop their mark and their parent among our children."""
    if sys.platform == "linux":
        import ctypes

        set_child_subreaper = 36
        ctypes.CDLL(None).prctl(set_child_subreaper, 1, 0, 0, 0)


def end_adopted() -> None:
    """Kill what `adopt_orphans` caught. Our own git commands share our session, and are spared."""
    while (strays := _in_other_sessions()) and kill(strays):
        pass


def _in_other_sessions() -> list[psutil.Process]:
    found: list[psutil.Process] = []
    if sys.platform == "linux":
        for process in filter(_running, psutil.Process().children(recursive=True)):
            with suppress(OSError):
                if os.getsid(process.pid) != os.getsid(0):
                    found.append(process)
    return found


def restore_signals() -> None:
    """Undo the launcher shell's ignoring of interrupts, which verify commands would inherit."""
    if sys.platform != "win32":
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGQUIT, signal.SIG_DFL)


def users_shell() -> str:
    name, usual = ("COMSPEC", "cmd.exe") if sys.platform == "win32" else ("SHELL", "/bin/sh")
    return os.environ.get(name) or usual


def attached_command(command: Sequence[str] | str, *, is_shell: bool) -> Sequence[str] | str:
    """The command in the form in which to start it while the terminal is `terminal_lent`."""
    if sys.platform == "win32":
        return command
    return [os.path.realpath(sys.executable), "-IS", "-c", _ATTACH, "yes" * is_shell, *command]


@contextmanager
def terminal_lent() -> Iterator[None]:
    """Ctrl-C is the command's meanwhile. A request to end unwinds us, so that it is ended too."""
    with ExitStack() as stack:

        def handle(number: int, handler: Any) -> None:
            stack.callback(signal.signal, number, signal.signal(number, handler))

        handle(signal.SIGINT, signal.SIG_IGN)
        handle(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        if sys.platform != "win32":
            handle(signal.SIGQUIT, signal.SIG_IGN)
            handle(signal.SIGHUP, lambda number, _: sys.exit(128 + number))
            with suppress(OSError):  # there is no terminal
                if os.tcgetpgrp(0) == os.getpgrp():
                    stack.callback(_take_back)
        yield


def _take_back() -> None:
    """From the group of a shell that has ended."""
    if sys.platform != "win32":
        before = signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        with suppress(OSError):
            os.tcsetpgrp(0, os.getpgrp())
        signal.signal(signal.SIGTTOU, before)
