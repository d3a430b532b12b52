"""One worktree of the pool, as git sees it."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from pibridge.errors import GitError, SetupError
from pibridge.git import letter_case, refs, snapshot, trees
from pibridge.git.checkout import Checkout
from pibridge.git.command import Git, nul_separated
from pibridge.system import files

_SETTINGS = (
    *("index.sparse=false", "core.logAllRefUpdates=false", "lfs.skipDownloadErrors=true"),
    # The user's own setting is about their disk, and not about ours.
    *(["core.fileMode=true"] if os.name == "posix" else []),
)
_STAMP = ".git/pibridge-entry"


def stamp_of(folder: Path) -> Path | None:
    """The entry of the pool that a worktree beside a checkout belongs to, if this is one."""
    with suppress(OSError):
        if not folder.is_symlink():
            return Path(os.fsdecode((folder / _STAMP).read_bytes()))
    return None


def registration_of(own_dir: Path) -> Path:
    """Where, in the repository's git directory, git has its note of the worktree."""
    return Path(os.fsdecode((own_dir / "link").read_bytes()).partition(": ")[2].strip())


class Worktree:
    """Every command names the git directory and our own index: a worker can reach neither.

    That git directory is the checkout's, since filters such as git-crypt keep their keys there.
    """

    def __init__(self, checkout: Checkout, own_dir: Path, path: Path) -> None:
        """`own_dir` holds what pibridge keeps about this worktree."""
        self.checkout, self.own_dir, self.path = checkout, own_dir, path
        self.index = own_dir / "index"

    @property
    def git(self) -> Git:
        places = {"DIR": self.checkout.git_dir, "WORK_TREE": self.path, "INDEX_FILE": self.index}
        return Git(self.path, {f"GIT_{name}": str(at) for name, at in places.items()}, _SETTINGS)

    @property
    def is_beside(self) -> bool:
        """It lies next to the checkout, and not in `own_dir`."""
        return self.path.parent == self.checkout.root.parent

    def reset(self, tree: str) -> list[str]:
        """Put the files of `tree` on disk, and return their names. Other files are left."""
        if not files.is_real_dir(self.path):
            raise SetupError(f"The worktree {self.path} was removed or replaced.")
        read = ("read-tree", "--reset", "-u", "--no-recurse-submodules", tree)
        try:
            self.git.run(*read)
        except GitError:
            files.unlock_folders(self.path)
            self.git.run(*read)
        entries = self.git.fields("ls-files", "-zt")
        absent = self._as_sparse_as_the_checkout({e[2:] for e in entries if e[0] == "S"})
        names = [name for entry in entries if (name := entry[2:]) not in absent]
        letter_case.put_right(self.path, names)
        return names

    def _as_sparse_as_the_checkout(self, skipped: set[str]) -> set[str]:
        """Bring in the files outside the sparse patterns that the user has, or would get."""
        if not skipped:
            return skipped
        theirs = (e[2:] for e in self.checkout.git.fields("ls-files", "-zt") if e[0] == "S")
        absent = {name for name in theirs if not os.path.lexists(self.checkout.root / name)}
        if wanted := skipped - absent:
            unskip = ("update-index", "--no-skip-worktree", "-z", "--stdin")
            self.git.run(*unskip, input=nul_separated(wanted))
            self.restore(wanted)
        return skipped & absent

    def take_away(self, names: Collection[str]) -> None:
        """From the disk alone: git takes them for unchanged. The next reset brings them back."""
        self.git.run("update-index", "--skip-worktree", "-z", "--stdin", input=nul_separated(names))
        for name in names:
            files.remove(self.path / name)
            with suppress(OSError):  # it holds other files
                for folder in (self.path / name).parents[: name.count("/")]:
                    folder.rmdir()

    def restore(self, names: Collection[str]) -> None:
        """Write these files again, as the last reset had them."""
        for name in names:
            files.remove(self.path / name)
        self.git.run("checkout-index", "-ufz", "--stdin", input=nul_separated(names))

    def note_times(self) -> None:
        """After files got other times, so that git need not read them at every look."""
        self.git.run("update-index", "-q", "--ignore-submodules", "--refresh", accept=(0, 1))

    def leftovers(self) -> list[str]:
        """What is on disk and not in the tree, whole folders at a time."""
        return [name.rstrip("/") for name in self.git.fields("ls-files", "-zo", "--directory")]

    def point_head(self, commit: str, before: str | None = None) -> None:
        """Keep `commit` from being pruned for as long as the worktree is in use, or is kept."""
        git = self.git.using(GIT_DIR=str(registration_of(self.own_dir)))

        def point_at(target: str | None) -> None:
            if target:
                git.run("update-ref", "--no-deref", "HEAD", target)

        def take_back() -> None:
            point_at(before or self.checkout.head())

        with refs.safe_from_pruning(self.checkout, commit, take_back):
            point_at(commit)

    def new_git_dir(self) -> Path:
        """Replace the one that commands have had with an empty folder."""
        files.remove(folder := self.path / ".git")
        folder.mkdir(mode=files.mode_like(self.checkout.common_dir))
        if self.is_beside:
            (self.path / _STAMP).write_bytes(os.fsencode(self.own_dir))
        return folder

    def drop_git_dir(self) -> None:
        """Leave only the stamp, or the `.git` file by which git knows the folder as a worktree."""
        if self.is_beside:
            self.new_git_dir()
        else:
            files.remove(self.path / ".git")
            (self.path / ".git").write_bytes((self.own_dir / "link").read_bytes())

    def capture(self, base: str, deleted: Collection[str], written: Collection[str]) -> str:
        """The tree of the last reset, with these files as they are on disk."""
        tree = snapshot.evidence(self.git, self.index, deleted, written)
        changes = trees.deltas(self.checkout.git, base, tree)
        untouched = {change.path: change.old for change in changes if self._is_untouched(change)}
        return trees.edited(self.checkout.git, tree, untouched) if untouched else tree

    def modified(self) -> list[str]:
        """The tracked files that no longer match the tree of the last reset."""
        options = ("-z", "--raw", "--no-abbrev", "--no-renames", "--ignore-submodules=all")
        raw = self.git.using("diff.autoRefreshIndex=true").fields("diff", *options)
        return [change.path for change in trees.parse(raw) if not self._is_untouched(change)]

    def _is_untouched(self, change: trees.Delta) -> bool:
        """Git sees a change in a file that was committed before its `text` or `filter` rule."""
        path, old, new = change
        return bool(old and new and old.mode == new.mode and old.is_at(self.path / path))

    def shared_settings(self) -> bytes:
        """The settings, shared with the checkout, that decide what git sees of a file."""
        keys = r"^(filter\.|core\.(filemode|autocrlf|eol|symlinks|attributesfile|ignorecase))"
        attributes = self.checkout.common_dir / "info" / "attributes"
        found = self.git.run("config", "--get-regexp", keys, accept=(0, 1)).stdout
        return found + (attributes.read_bytes() if attributes.exists() else b"")
