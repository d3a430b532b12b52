"""Locks between processes. The system releases them when their holder dies."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Protocol

from pibridge.system import files, waits


class Lock(Protocol):
    def release(self) -> None: ...


if sys.platform == "win32":

    def try_lock(path: Path) -> Lock | None:
        from filelock import FileLock, Timeout  # slow to import, and `status` seldom needs it

        path.parent.stat()  # or the library would make it anew, where a repository used to be
        lock = FileLock(path, mode=0o600, thread_local=False)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            return None
        return lock

else:
    import fcntl

    class _LockedFile(FileIO):
        def release(self) -> None:
            if not self.closed:
                with self:
                    fcntl.flock(self, fcntl.LOCK_UN)  # a fork may still have it open

    def try_lock(path: Path) -> Lock | None:
        """Not by filelock, which makes the folder anew if the repository is moved just then."""
        while True:
            file = _LockedFile(path, "a", opener=files.private_opener)
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.close()
                return None
            if os.fstat(file.fileno()).st_nlink:  # or it was removed while we took it
                return file
            file.close()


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
