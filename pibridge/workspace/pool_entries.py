"""The entries of the pool of worktrees, as folders: `worktrees/<checkout>/<entry>/`.

Empty files say what may be done with one, whatever the store says or fails to say:

- `dirty` is there from the lease until the entry is handed back. A dirty entry that nobody has
  locked is never leased again.
- `expendable` says that a dirty entry holds nothing that is not saved elsewhere. Without it, the
  entry may have the only copy of a worker's edits, and nothing removes it.
- `of-<task>` names the task whose worker has had the entry since it was leased.
- `moved` says that the files are beside the checkout, in the folder that `claimed` names.
"""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pibridge.model.task import Task
from pibridge.system import files, paths
from pibridge.system.locks import Lock, try_lock


class PoolEntry(NamedTuple):
    folder: Path

    @property
    def dirty(self) -> bool:
        return self._has("dirty") or not self._has("link")

    @property
    def may_hold_edits(self) -> bool:
        return self._has("dirty") and self._has("link") and not self._has("expendable")

    @property
    def idle_seconds(self) -> float:
        return time.time() - self.folder.stat().st_mtime

    @property
    def common_dir(self) -> Path | None:
        """The git directory of the repository that the entry belongs to, if it still exists."""
        note = self.folder / "repository"
        common = Path(os.fsdecode(note.read_bytes())) if note.exists() else None
        return common if common and common.is_absolute() and common.is_dir() else None

    @property
    def claimed(self) -> Path | None:
        with suppress(FileNotFoundError):
            return Path(os.fsdecode((self.folder / "claimed").read_bytes()))
        return None

    @property
    def beside(self) -> Path | None:
        """The claimed folder, if it is still the entry's. The user may have put another there."""
        from pibridge.git.worktree import stamp_of  # slow to import, and `status` seldom needs it

        if not (place := self.claimed) or not files.is_real_dir(place):
            return None
        if stamp := stamp_of(place):  # by name, since PIBRIDGE_HOME may have been moved
            return place if stamp.name == self.folder.name else None
        # The git directory is made anew for each tree, and a worker may replace it.
        return place if self.dirty and self._has(f"inode-{place.stat().st_ino}") else None

    def files_of(self, worktree: Path) -> Path | None:
        """Where the files are now, of a worktree that was at that path."""
        if self._has("moved"):
            return self.beside
        return worktree if files.is_real_dir(worktree) else None

    def holds(self, path: Path) -> bool:
        return path == self.claimed or path.resolve().is_relative_to(self.folder.resolve())

    def note_claim(self, place: Path) -> None:
        (self.folder / f"inode-{place.stat().st_ino}").touch()
        files.write_atomically(self.folder / "claimed", os.fsencode(place))

    def give_up_claim(self) -> None:
        """Unless the folder is known to be the entry's."""
        if not self.beside:
            (self.folder / "claimed").unlink(missing_ok=True)

    def mark_moved(self) -> None:
        (self.folder / "moved").touch()

    def try_lock(self) -> Lock | None:
        return try_lock(self.folder.with_suffix(".lock"))

    def mark_dirty(self) -> None:
        """For an entry that is clean, or new."""
        self.mark_expendable()
        (self.folder / "dirty").touch()

    def mark_clean(self) -> None:
        (self.folder / "dirty").unlink()
        for mark in (*self.folder.glob("of-*"), self.folder / "expendable"):
            mark.unlink(missing_ok=True)

    def mark_expendable(self) -> None:
        (self.folder / "expendable").touch()

    def mark_precious(self, task_id: str) -> None:
        (self.folder / f"of-{task_id}").touch()
        (self.folder / "expendable").unlink(missing_ok=True)

    def is_of(self, task_id: str) -> bool:
        return self.dirty and self._has(f"of-{task_id}")

    def _has(self, name: str) -> bool:
        return (self.folder / name).exists()


def of_pool(pool: Path) -> list[PoolEntry]:
    return [PoolEntry(folder) for folder in sorted(pool.iterdir()) if files.is_real_dir(folder)]


def pools() -> Iterator[list[PoolEntry]]:
    folders = (pool for top in paths.worktrees_dirs() for pool in sorted(top.glob("*")))
    return (of_pool(pool) for pool in folders if files.is_real_dir(pool))


def every() -> Iterator[PoolEntry]:
    return (entry for pool in pools() for entry in pool)


def name_owners(worktrees: Mapping[str, Path]) -> None:
    """Add the `of-<task>` that the first release did not write. For the store's migration.

    `worktrees` has the place of each task's unsaved edits, by the task's id.
    """
    unnamed = [e for e in every() if e.may_hold_edits and not any(e.folder.glob("of-*"))]
    for entry in unnamed:
        for task_id, worktree in worktrees.items():
            if entry.holds(worktree):
                entry.mark_precious(task_id)


def with_edits_of(task: Task) -> PoolEntry | None:
    """The entry that the task's record names, unless it has been given back or leased again."""
    if not task.unsaved:
        return None
    worktree = Path(task.unsaved.worktree)
    found = (entry for entry in every() if entry.is_of(task.id) and entry.holds(worktree))
    # A folder beside the checkout may be away with it, and come back.
    return next((entry for entry in found if entry.claimed or files.is_real_dir(worktree)), None)


def place_of_edits(task: Task) -> Path | None:
    entry = with_edits_of(task)
    return entry.files_of(Path(task.unsaved.worktree)) if entry and task.unsaved else None
