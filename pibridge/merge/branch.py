"""Putting a commit on the user's branch, and their index in step, in a way that can be resumed."""

import filecmp
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pibridge.errors import GitError, Refused
from pibridge.git import refs, trees
from pibridge.git.checkout import Checkout
from pibridge.git.command import Git
from pibridge.git.snapshot import copy_index
from pibridge.merge import merged_changes
from pibridge.merge.merged_changes import Trace
from pibridge.system import files
from pibridge.system.text import listing


class Commit(NamedTuple):
    """A commit that exists, but is not yet on the branch. It may be the last of several."""

    id: str
    parent: str | None  # where the branch is now
    base: str  # the trees before and after the change, from which the new index is made
    result: str
    branch: str | None = None  # None for whatever HEAD leads to, detached or not
    is_new: bool = False  # the branch is yet to be made, and HEAD and the index stay as they are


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
        commit, git = self.commit, self.checkout.git
        git.require_objects(commit.id, *([f"^{commit.parent}"] if commit.parent else []))
        if commit.is_new:
            return refs.keep(self.checkout, commit.id, self._ref)
        copy_index(self._index, self.folder / "seen")
        copy_index(self.folder / "seen", self._new_index)
        in_index = git.with_index(self._new_index)
        staged = in_index.write_tree()
        try:
            tree = _with_change(git, staged, commit)
        except Refused:
            self._new_index.unlink(missing_ok=True)
            raise
        refs.keep(self.checkout, git.whole_commit(tree, commit.id, "index"), self._ref)
        changes = trees.deltas(git, staged, tree)
        trees.put_in_index(in_index, {change.path: change.new for change in changes}, like=staged)

    def lock_index(self) -> bool:
        """Take git's own lock. Ours is a link to the new index, so recovery can recognise it."""
        if self.commit.is_new:
            return True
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
        is_new, branch = self.commit.is_new, self.commit.branch
        # `git switch -c` needs no index, so our lock on that does not hold it back.
        if not is_new and self.checkout.branch() != branch:
            raise Refused("The checkout went to another branch meanwhile. Switch back.")
        old = "" if is_new else self.commit.parent or ""
        swap = ("--no-deref", self._branch, self.commit.id, old)
        try:
            self.checkout.git.run("update-ref", "-m", f"commit (pibridge): {subject}", *swap)
        except GitError as error:
            raise Refused(str(error) if is_new else "The branch moved meanwhile.") from None

    def is_on_branch(self) -> bool:
        tips = {self._branch, "HEAD"}  # since a crash, the branch may have been left or renamed
        return any(self.checkout.among([self.commit.id], tip) for tip in tips)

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


def _with_change(git: Git, staged: str, commit: Commit) -> str:
    """Where the change is staged with the user's edits to its lines, those stay as they are."""
    merged = trees.merge(git, commit.base, staged, commit.result)
    if not merged.conflicts:
        return merged.tree
    entries = trees.entries(git, staged)
    clashing = [
        d for d in trees.deltas(git, commit.base, commit.result) if d.path in merged.conflicts
    ]
    found = zip(
        clashing, merged_changes.find_traces(git, [[d] for d in clashing], entries), strict=True
    )
    edited = [delta for delta, trace in found if trace is not Trace.GONE]
    rest = trees.edited(git, commit.result, {delta.path: delta.old for delta in edited})
    if (merged := trees.merge(git, commit.base, staged, rest)).conflicts:
        raise Refused(
            f"The change clashes with what is staged in {listing(merged.conflicts)}. "
            "Commit or unstage that first."
        )
    kept = {d.path: trees.forced(git, d.old, entries.get(d.path), d.new, "ours") for d in edited}
    return trees.edited(git, merged.tree, kept)
