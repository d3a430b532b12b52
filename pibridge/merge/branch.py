"""Putting a commit on the user's branch, and their index in step, in a way that can be resumed."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pibridge.errors import GitError, Refused
from pibridge.git import refs, trees
from pibridge.git.checkout import Checkout
from pibridge.git.command import Git, nul_separated
from pibridge.git.snapshot import copy_index, index_flags
from pibridge.merge import merged_changes
from pibridge.merge.merged_changes import Trace
from pibridge.system import files
from pibridge.system.text import listing, storable


class Commit(NamedTuple):
    """A commit that exists, but is not yet on the branch. It may be the last of several."""

    id: str
    parent: str | None  # where the branch is now
    base: str  # the trees before and after the change, as it was before any hook edited it
    result: str
    branch: str | None = None  # None for whatever HEAD leads to, detached or not
    is_new: bool = False  # the branch is yet to be made, and HEAD and the index stay as they are
    own_files: Sequence[str] = ()  # the user's version replaces whatever they had staged of these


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
    def _seen(self) -> Path:
        """The index as it was."""
        return self.folder / "seen"

    @property
    def _was_replaced(self) -> Path:
        return self.folder / "index-replaced"

    @property
    def _branch(self) -> str:
        return f"refs/heads/{self.commit.branch}" if self.commit.branch else "HEAD"

    @property
    def _ref(self) -> str:
        """Keeps the commit, and what either index refers to, from being pruned meanwhile."""
        return refs.pending_ref(self.checkout)

    def stage(self) -> None:
        """Make an index with the change in it. The old one would stage its revert."""
        commit, git = self.commit, self.checkout.git
        git.require_objects(commit.id, *([f"^{commit.parent}"] if commit.parent else []))
        if commit.is_new:
            return refs.keep(self.checkout, commit.id, self._ref)
        copy_index(self._index, self._seen)
        copy_index(self._seen, self._new_index)
        in_index = git.with_index(self._new_index)
        staged = in_index.write_tree()
        try:
            tree = _with_commit(self.checkout, staged, commit)
        except Refused:
            self._new_index.unlink(missing_ok=True)
            raise
        old = git.whole_commit(staged, commit.id, "old index")
        refs.keep(self.checkout, git.whole_commit(tree, old, "new index"), self._ref)
        _set_entries(in_index, {one.path: one.new for one in trees.deltas(git, staged, tree)}, tree)

    def lock_index(self) -> bool:
        """False if another git command holds the index, or has changed it since `stage`."""
        if self.commit.is_new:
            return True
        if not self._take_lock():
            return False
        if not self._seen.exists():
            return not self._index.exists()
        return _are_same(self._seen, self._index)

    def put_on_branch(self) -> None:
        """The index goes first. If we die in between, the user finds the change itself staged.

        The other way round, their next commit would take its revert.
        """
        if not self.commit.is_new:
            self._was_replaced.touch()
            self._replace_index(self._new_index)
        self._move_head()

    def _move_head(self) -> None:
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

    def complete(self) -> None:
        """Once the commit is on the branch."""
        if self._holds_lock():
            self._replace_index(self._new_index)
            self._lock.unlink()
        self._forget()

    def take_back(self) -> None:
        """If it never got there. The user may have removed our lock, and used git since."""
        if self._was_replaced.exists() and self._new_index.exists():
            is_untouched = self._holds_lock() or self.checkout.head() == self.commit.parent
            if self._holds_lock() or self._take_lock():
                if is_untouched and _are_same(self._new_index, self._index):
                    self._replace_index(self._seen)
                else:
                    self._unstage()
            self._was_replaced.unlink()
        if self._holds_lock():
            self._lock.unlink()
        self._forget()

    def _unstage(self) -> None:
        """Those of our entries that the user has neither replaced nor committed."""
        git, head = self.checkout.git, self.checkout.head_tree()
        old, new = map(self.checkout.tree_of, (f"{self._ref}^", self._ref))
        since = git.fields("diff-index", "--cached", "--name-only", "--no-renames", "-z", new)
        staged = {one.path for one in trees.deltas(git, head, new)}.difference(since)
        if ours := {one.path: one.old for one in trees.deltas(git, old, new) if one.path in staged}:
            with files.scratch() as scratch:
                copy_index(self._index, scratch / "index")
                _set_entries(git.with_index(scratch / "index"), ours, old)
                self._replace_index(scratch / "index")

    def _replace_index(self, source: Path) -> None:
        if not source.exists():
            return self._index.unlink(missing_ok=True)
        if not _are_same(source, self._index):
            copy_index(source, copy := self.checkout.own_dir / "index.next")
            if self._index.exists():
                shutil.copymode(self._index, copy)
            os.replace(copy, self._index)

    def _take_lock(self) -> bool:
        """Git's own. Ours is a link to the new index, so recovery can recognise it."""
        try:
            os.link(self._new_index, self._lock)
        except FileExistsError:
            return False
        return True

    def _forget(self) -> None:
        files.remove(self._new_index)
        with suppress(GitError):  # the next commit replaces it
            self.checkout.git.set_refs({self._ref: None})

    def _holds_lock(self) -> bool:
        both = self._lock.exists() and self._new_index.exists()
        return both and self._lock.samefile(self._new_index)


def _are_same(one: Path, other: Path) -> bool:
    return other.exists() and one.read_bytes() == other.read_bytes()


def _set_entries(index: Git, blobs: Mapping[str, trees.Blob | None], like: str) -> None:
    """Git would drop the flags by which the user keeps their private edits out of commits."""
    flags = index_flags(index)
    trees.put_in_index(index, blobs, like)
    for flag, names in flags.items():
        if kept := [name for name in names if blobs.get(name)]:
            index.run("update-index", flag, "-z", "--stdin", input=nul_separated(kept))


def _with_commit(checkout: Checkout, staged: str, commit: Commit) -> str:
    git, own = checkout.git, set(commit.own_files)
    differing = trees.deltas(git, staged, commit.result) if own else ()
    taken = {one.path: one.new for one in differing if storable(one.path) in own}
    tree = _with_change(git, trees.edited(git, staged, taken), commit)
    return trees.carried(git, (commit.result, checkout.tree_of(commit.id)), tree, in_part=True)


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
