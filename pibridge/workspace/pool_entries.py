"""The entries of the pool of worktrees, as folders: `worktrees/<checkout>/<entry>/`.

Empty files say what may be done with one, whatever the store says or fails to say:

- `dirty` is there from the lease until the entry is handed back. A dirty entry that nobody has
  locked is never leased again.
- `expendable` says that a dirty entry holds nothing that is not saved elsewhere. Without it, the
  entry may have the only copy of a worker's edits, and nothing removes it.
- `of-<task>` names the task whose worker has had the entry since it was leased.
"""

import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pibridge.model.task import Task
from pibridge.system import files, paths

if TYPE_CHECKING:
    from pibridge.system.locks import Lock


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

    def holds(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.folder.resolve())

    def try_lock(self) -> "Lock | None":
        from pibridge.system.locks import try_lock  # slow to import, and `status` seldom needs it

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
    if not task.unsaved or not files.is_real_dir(worktree := Path(task.unsaved.worktree)):
        return None
    return next((e for e in every() if e.holds(worktree) and e.is_of(task.id)), None)
