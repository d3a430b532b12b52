"""Locks between processes. The system releases them when their holder dies."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from pibridge.system import waits

Lock = BaseFileLock


def try_lock(path: Path) -> Lock | None:
    path.parent.stat()  # or the library would make it anew, where a repository used to be
    lock = FileLock(path, mode=0o600, thread_local=False)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        return None
    return lock


@contextmanager
def locked(path: Path, what: str, patience: float | None = None) -> Iterator[None]:
    """Hold a lock. `what` names the thing that it guards, for whoever has to wait."""
    waiter = waits.waiter()
    with waits.for_file(path, what, waiter._replace(patience=patience or waiter.patience)) as wait:
        while (lock := try_lock(path)) is None:
            wait.go_on()
            time.sleep(0.005)
    try:
        yield
    finally:
        lock.release()
