"""Putting a commit on the user's branch, and their index in step, in a way that can be resumed."""

import filecmp
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pibridge.errors import GitError, Refused
from pibridge.repo import refs, trees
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
    branch: str | None = None  # or a detached HEAD. The journals of older releases name none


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

    @property
    def _branch(self) -> str:
        return f"refs/heads/{self.commit.branch}" if self.commit.branch else "HEAD"

    @property
    def _ref(self) -> str:
        """Keeps the commit, and what the new index refers to, from being pruned meanwhile."""
        return refs.pending_ref(self.checkout)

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
        git.require_whole(self.commit.id)
        refs.keep(self.checkout, git.whole_commit(merged.tree, self.commit.id, "index"), self._ref)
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
        # `git switch -c` needs no index, so our lock on that does not hold it back.
        if self.checkout.branch() != self.commit.branch:
            raise Refused("The checkout went to another branch during the merge. Switch back.")
        swap = ("--no-deref", self._branch, self.commit.id, self.commit.parent or "")
        try:
            self.checkout.git.run("update-ref", "-m", f"commit (pibridge): {subject}", *swap)
        except GitError:
            raise Refused("The branch moved during the merge.") from None

    def is_on_branch(self) -> bool:
        git, ancestry = self.checkout.git, ("merge-base", "--is-ancestor", self.commit.id)
        tips = {self._branch, "HEAD"}  # since a crash, the branch may have been left or renamed
        return any(not git.run(*ancestry, tip, accept=(0, 1, 128)).returncode for tip in tips)

    def publish_index(self) -> None:
        if self._holds_lock():
            if self._index.exists():
                shutil.copymode(self._index, self._lock)
            os.replace(self._lock, self._index)
        self._forget()

    def unlock_index(self) -> None:
        if self._holds_lock():
            self._lock.unlink()
        self._forget()

    def _forget(self) -> None:
        files.remove(self._new_index)
        with suppress(GitError):  # the next commit replaces it
            self.checkout.git.set_refs({self._ref: None})

    def _holds_lock(self) -> bool:
        both = self._lock.exists() and self._new_index.exists()
        return both and self._lock.samefile(self._new_index)
