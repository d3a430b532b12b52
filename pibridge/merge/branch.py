"""Putting a commit on the user's branch, and their index in step, in a way that can be resumed."""

import filecmp
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from pibridge.errors import GitError, Refused
from pibridge.repo import trees
from pibridge.repo.checkout import Checkout
from pibridge.repo.snapshot import copy_index
from pibridge.system import files
from pibridge.system.text import listing


class Commit(NamedTuple):
    """A commit that exists, but is not yet on the branch."""

    id: str
    parent: str | None
    base: str  # the task's base and result trees, from which the new index is made
    result: str


class PendingCommit(NamedTuple):
    """The steps that put a commit on the branch. Moving HEAD is the one that counts."""

    checkout: Checkout
    folder: Path
    commit: Commit

    @property
    def _index(self) -> Path:
        return self.checkout.git_dir / "index"

    @property
    def _lock(self) -> Path:
        return self.checkout.git_dir / "index.lock"

    @property
    def _new_index(self) -> Path:
        return self.checkout.own_dir / f"index{self.folder.name}"

    def stage(self) -> None:
        """Make an index with the change in it. The old one would now stage its revert."""
        copy_index(self._index, self.folder / "seen")
        copy_index(self.folder / "seen", self._new_index)
        git = self.checkout.git.with_index(self._new_index)
        staged = git.write_tree()
        merged = trees.merge(self.checkout.git, self.commit.base, staged, self.commit.result)
        if merged.conflicts:
            self._new_index.unlink(missing_ok=True)
            raise Refused(f"The change clashes with what is staged in {listing(merged.conflicts)}.")
        changes = trees.deltas(git, staged, merged.tree)
        trees.put_in_index(git, {change.path: change.new for change in changes}, like=staged)

    def lock_index(self) -> bool:
        """Take git's own lock. Ours is a link to the new index, so recovery can recognise it."""
        try:
            os.link(self._new_index, self._lock)
        except FileExistsError:
            return False
        seen = self.folder / "seen"
        if not seen.exists():
            return not self._index.exists()
        return filecmp.cmp(seen, self._index, shallow=False)

    def move_head(self) -> None:
        subject = self.checkout.git.text(
            "show", "-s", "--no-show-signature", "--format=%s", self.commit.id
        )
        swap = ("HEAD", self.commit.id, self.commit.parent or "")
        try:
            self.checkout.git.run("update-ref", "-m", f"commit (pibridge): {subject}", *swap)
        except GitError:
            raise Refused("The branch moved during the merge.") from None

    def is_on_branch(self) -> bool:
        ancestry = ("merge-base", "--is-ancestor", self.commit.id, "HEAD")
        return self.checkout.git.run(*ancestry, accept=(0, 1, 128)).returncode == 0

    def publish_index(self) -> None:
        if self._holds_lock():
            if self._index.exists():
                shutil.copymode(self._index, self._lock)
            os.replace(self._lock, self._index)
        files.remove(self._new_index)

    def unlock_index(self) -> None:
        if self._holds_lock():
            self._lock.unlink()
        files.remove(self._new_index)

    def _holds_lock(self) -> bool:
        both = self._lock.exists() and self._new_index.exists()
        return both and self._lock.samefile(self._new_index)
