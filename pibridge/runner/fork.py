"""Forking the command line, or a group's runner, into a runner, to save starting Python.

A fork must come before any thread or SQLite connection exists, and so before the task does. The
copy therefore waits on a pipe as a spare. It either hears which task is its own, or leaves.
"""

import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pibridge.model.run import RUNNER
from pibridge.system import files, paths
from pibridge.system.detach import SpareProcess
from pibridge.system.startup import importing

_STANDARD = (0, 1, 2)


def _can_fork() -> bool:
    """macOS's system libraries are not safe to use after a fork."""
    has_streams = all((sys.stdin, sys.stdout, sys.stderr))  # or a pipe would get one's number
    is_alone = threading.active_count() == 1
    return sys.platform == "linux" and is_alone and has_streams


@contextmanager
def forked() -> Iterator[SpareProcess | None]:
    """None where a fork is not safe. A spare that was not used is gone when the block ends."""
    if not _can_fork():
        yield None
        return
    hears, orders = os.pipe()
    replies, says = os.pipe()
    _fork_twice(hears, says)
    os.close(hears)
    os.close(says)
    pid = os.read(replies, 20)
    spare = SpareProcess(int(pid), orders) if pid else None
    try:
        yield spare
    finally:
        os.close(orders)
        if spare and not spare.is_taken:
            os.read(replies, 1)  # returns when it has exited
        os.close(replies)


def _fork_twice(hears: int, says: int) -> None:
    """Some hosts end all their descendants. The second fork takes the runner out of that family."""
    if sys.platform == "linux":
        if middle := os.fork():
            os.waitpid(middle, 0)
            return
        try:
            os.setsid()
            if pid := os.fork():
                os.write(says, str(pid).encode())
            else:
                _drop_descriptors(kept=(hears, says))
                _become_runner(hears, says)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)  # never back into the command that was forked


def _drop_descriptors(kept: tuple[int, int]) -> None:
    """Whoever reads the command's output waits until every copy of that pipe is closed."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for standard in _STANDARD:
        os.dup2(nowhere, standard)
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {*_STANDARD, *kept}:
        with suppress(OSError):  # the listing's own
            os.close(descriptor)


def _become_runner(hears: int, says: int) -> None:
    with importing():
        from pibridge.runner.main import main

    if not (words := os.read(hears, 200).decode().split()):
        return
    os.close(hears)
    os.close(says)
    task_id, mark = words
    os.environ.update(paths.absolute_variables())
    with open(paths.runner_log(task_id), "ab", opener=files.private_opener) as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    os.chdir(paths.task_dir(task_id))
    try:
        _show_as(RUNNER, task_id)
    except OSError:
        os.execv(sys.executable, [sys.executable, "-P", "-m", RUNNER, task_id, mark])
    main(task_id, mark)


def _show_as(*words: str) -> None:
    """Overwrite our command line, where a worker's `pkill -f` would match the task's text."""
    start, end = map(int, Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[45:47])
    title = "\0".join(words).encode()[: end - start - 1]
    with open("/proc/self/mem", "r+b", buffering=0) as memory:
        memory.seek(start)
        memory.write(title.ljust(end - start, b"\0"))
