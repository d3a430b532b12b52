"""The pool of worktrees: `worktrees/<checkout>/<entry>/w/<name of the checkout>`.

Without a sandbox the checkout's whole path is repeated below `w`, so that what lies around the
checkout can be linked around the worktree.

An entry is leased by locking it, and is marked dirty until it is handed back. A dirty entry that
nobody has locked may hold a dead runner's edits: it is never leased again, only discarded.
"""

import os
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pibridge.errors import GitError
from pibridge.repo.checkout import Checkout
from pibridge.repo.worktree import Worktree, registration_of
from pibridge.system import files, paths
from pibridge.system.locks import Lock, locked, try_lock


class Lease(NamedTuple):
    worktree: Worktree
    lock: Lock

    def hand_back(self) -> None:
        (self.worktree.own_dir / "dirty").unlink()
        self.lock.release()

    def abandon(self) -> None:
        self.lock.release()


class PoolEntry(NamedTuple):
    folder: Path

    @property
    def dirty(self) -> bool:
        return (self.folder / "dirty").exists() or not (self.folder / "link").exists()

    @property
    def idle_seconds(self) -> float:
        return time.time() - self.folder.stat().st_mtime

    @property
    def common_dir(self) -> Path | None:
        """The git directory of the repository that the entry belongs to, if it still exists."""
        note = self.folder / "repository"
        common = Path(os.fsdecode(note.read_bytes())) if note.exists() else None
        return common if common and common.is_absolute() and common.is_dir() else None

    def try_lock(self) -> Lock | None:
        return try_lock(self.folder.with_suffix(".lock"))

    def discard(self) -> None:
        """Remove the entry and git's note of it. `worktree prune` would take the user's too."""
        if common := self.common_dir:
            with locked(_registry_lock(common)):
                for note in common.glob("worktrees/*/gitdir"):
                    target = note.parent / os.fsdecode(note.read_bytes()).strip()
                    if Path(os.path.normpath(target)).is_relative_to(self.folder):
                        files.remove(note.parent)
        files.remove(self.folder)


def pools() -> Iterator[list[PoolEntry]]:
    folders = (pool for top in paths.worktrees_dirs() for pool in sorted(top.glob("*")))
    return (_entries(pool) for pool in folders if files.is_real_dir(pool))


def lease(checkout: Checkout, commit: str, *, whole_path: bool) -> Lease:
    """A free worktree, holding whatever it held last. A new one starts empty, at `commit`."""
    name = f"{zlib.crc32(os.fsencode(checkout.root)):08x}{'w' if whole_path else 'n'}"
    pool = files.private_dir(paths.worktrees_dirs()[0] / name)
    for entry in _entries(pool):
        if not entry.dirty and (lock := entry.try_lock()):
            if not entry.dirty and (worktree := _intact(checkout, entry)):
                (entry.folder / "dirty").touch()
                return Lease(worktree, lock)
            lock.release()
    # Names sort by age, so the oldest and warmest entry is tried first.
    entry = PoolEntry(pool / f"{int(time.time()):08x}{os.urandom(3).hex()}")
    lock = entry.try_lock()
    assert lock, "the name is new"
    try:
        return Lease(_create(checkout, entry, commit, whole_path), lock)
    except BaseException:
        lock.release()
        raise


def reopen(checkout: Checkout, path: str) -> Worktree | None:
    """The worktree that a record names, if it really is one of the pool's."""
    entries = (entry for pool in pools() for entry in pool)
    found = next((entry for entry in entries if Path(path).is_relative_to(entry.folder)), None)
    worktree = found and _intact(checkout, found)
    return worktree if worktree and worktree.path == Path(path) else None


def _entries(pool: Path) -> list[PoolEntry]:
    return [PoolEntry(folder) for folder in sorted(pool.iterdir()) if files.is_real_dir(folder)]


def _registry_lock(common_dir: Path) -> Path:
    """Git's own bookkeeping of worktrees fails when two commands change it at once."""
    return files.private_dir(common_dir / "pibridge") / "worktrees.lock"


def _intact(checkout: Checkout, entry: PoolEntry) -> Worktree | None:
    if entry.common_dir == checkout.common_dir and (entry.folder / "link").exists():
        note = registration_of(entry.folder) / "gitdir"
        path = Path(os.fsdecode(note.read_bytes()).strip()).parent if note.exists() else Path()
        # The repository may have been cloned anew, and git's name for the worktree reused.
        if path.is_relative_to(entry.folder) and files.is_real_dir(path):
            return Worktree(checkout, entry.folder, path)
    (entry.folder / "dirty").touch()
    return None


def _create(checkout: Checkout, entry: PoolEntry, commit: str, whole_path: bool) -> Worktree:
    parts = checkout.root.parts[1:] or ("root",)
    below = "/".join(parts if whole_path else parts[-1:])
    path = entry.folder / "w" / below.replace(" ", "_")
    files.private_dir(path.parent)
    (entry.folder / "dirty").touch()
    (entry.folder / "repository").write_bytes(os.fsencode(checkout.common_dir))
    git = checkout.git.using("worktree.useRelativePaths=false", "core.logAllRefUpdates=false")
    add = ("worktree", "add", "--quiet", "--no-checkout", "--detach", "--force", str(path), commit)
    with locked(_registry_lock(checkout.common_dir)):
        try:
            git.run(*add)
        except GitError:  # the user's own `git gc` can prune a worktree as it is being made
            files.remove(path)
            git.run(*add)
    (entry.folder / "link").write_bytes((path / ".git").read_bytes())
    return Worktree(checkout, entry.folder, path)
