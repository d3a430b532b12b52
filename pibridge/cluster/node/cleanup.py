"""A machine cleans up after itself. A result that nobody has fetched goes last, and only by age."""

import threading
import time
from contextlib import suppress
from pathlib import Path

from pibridge.cluster.node import storage
from pibridge.cluster.node.storage import PLACE, JobFolder, MirrorRepository
from pibridge.errors import PibridgeError, Refused
from pibridge.git import refs
from pibridge.system import files, paths
from pibridge.system.locks import Lock, try_lock
from pibridge.workspace import pool, pool_entries

KEPT_SECONDS = 7 * 86400
_ROUND_SECONDS, _MEASURE_SECONDS = 600, 30
_RELEASED = "released"


class DiskCleaner:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self._used = most_bytes, 0
        self._has_work, self._next_measure = threading.Event(), 0.0

    def release(self, job: JobFolder) -> None:
        job.file(_RELEASED).touch()
        self._has_work.set()

    @property
    def is_full(self) -> bool:
        return self._used > self._most_bytes

    def keep_going(self) -> None:
        while True:
            self._has_work.clear()
            is_pending = False
            with suppress(PibridgeError, OSError):  # the next round will try again
                is_pending = self.tidy()
            pause = _MEASURE_SECONDS if self.is_full else _ROUND_SECONDS
            self._has_work.wait(0.5 if is_pending else pause)

    def tidy(self) -> bool:
        """Returns whether there is more to do in a moment."""
        for job in storage.all_job_folders():
            with suppress(PibridgeError, OSError):
                _settle(job)
        is_idle = not any(job.is_running for job in storage.all_job_folders())
        if is_idle or time.monotonic() >= self._next_measure:  # measuring reads every folder
            self._trim()
            self._next_measure = time.monotonic() + _MEASURE_SECONDS
        return any(job.file(_RELEASED).exists() for job in storage.all_job_folders())

    def _trim(self) -> None:
        """Projects go whole, the longest unused first."""
        for entry in (entry for mirror in storage.all_mirrors() for entry in _worktrees(mirror)):
            _discard(entry, only_if_spoilt=True)
        sizes = {one: sum(map(files.disk_use, _folders(one))) for one in storage.all_mirrors()}
        used = sum(
            [*sizes.values(), *(files.disk_use(job.folder) for job in storage.all_job_folders())]
        )
        for mirror in sorted(sizes, key=lambda one: one.last_used):
            is_stale = time.time() - mirror.last_used > KEPT_SECONDS
            if (is_stale or used > self._most_bytes) and _remove(mirror):
                used -= sizes[mirror]
        self._used = used


def join_lock() -> Lock | None:
    """Held by `cluster join`. None if one is running."""
    return try_lock(files.private_dir(paths.cluster_dir()) / "join.lock")


def refuse_if_needed(force: bool) -> None:
    """Before all of it is removed."""
    if not (lock := join_lock()):
        raise Refused("This machine is in a cluster. Stop its `pibridge cluster join` first.")
    lock.release()
    if any(job.is_running for job in storage.all_job_folders()):
        raise Refused("This machine is still at work for a cluster. Wait for that to end.")
    unfetched = (job for job in storage.all_job_folders() if not job.file(_RELEASED).exists())
    if not force and any(job.file(PLACE).exists() for job in unfetched):
        raise Refused(
            "This machine has results that nobody has fetched. Join its cluster again, or add "
            "--force."
        )


def _settle(job: JobFolder) -> None:
    with storage.mirrors_locked():  # so that it is not one which is being started
        if job.is_running:
            return
    if job.file(_RELEASED).exists() or job.unasked_seconds > KEPT_SECONDS:
        with suppress(PibridgeError, OSError):
            storage.salvage_result(job)
            for repository in MirrorRepository.of(job.job_config).folder.glob("w/*/.git"):
                refs.drop(repository, [job.job])
        files.remove(job.folder)
    else:
        storage.salvage_result(job)


def _worktrees(mirror: MirrorRepository) -> list[pool_entries.PoolEntry]:
    found = ((entry, entry.common_dir) for entry in pool_entries.every())
    return [entry for entry, home in found if home and home.is_relative_to(mirror.folder)]


def _folders(mirror: MirrorRepository) -> list[Path]:
    return [mirror.folder, *(entry.folder for entry in _worktrees(mirror))]


def _remove(mirror: MirrorRepository) -> bool:
    with storage.mirrors_locked():
        if any(
            not job.is_done and MirrorRepository.of(job.job_config) == mirror
            for job in storage.all_job_folders()
        ):
            return False
        for entry in _worktrees(mirror):
            _discard(entry)
        (mirror.folder / "trees").unlink(missing_ok=True)  # first, for it vouches for the rest
        files.remove(mirror.folder)
    return True


def _discard(entry: pool_entries.PoolEntry, *, only_if_spoilt: bool = False) -> None:
    def is_doomed() -> bool:
        return not only_if_spoilt or (entry.dirty and not entry.may_hold_edits)

    if is_doomed() and (lock := entry.try_lock()):
        try:
            if is_doomed():
                pool.discard(entry)
        finally:
            lock.release()
