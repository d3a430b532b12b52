"""The user's checkout. Nothing here writes its files, index or HEAD."""

import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from pibridge.errors import GitError
from pibridge.git.command import Git
from pibridge.system.locks import try_lock
from pibridge.system.waits import Stopwatch

_UNFINISHED = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "sequencer": "a cherry-pick or revert",
    "BISECT_LOG": "a bisect",
}
_INDEX_LOCK_SECONDS = 5
MODES_FOLLOWED = "modes"  # names the files whose mode a merge has changed unseen by git
CASES_FOLLOWED = "cases"  # the same, for a name that has changed in case alone
KEPT_OUT = "secrets-files"  # in `own_dir`: those that a task has stopped ignoring


class Checkout(NamedTuple):
    root: Path
    git_dir: Path
    common_dir: Path  # shared with the repository's other worktrees

    @classmethod
    def around(cls, directory: Path | str) -> Self:
        if not Path(directory).is_dir():
            raise GitError(f"{directory} no longer exists. Restore it, or discard the task.")
        places = Git(Path(directory)).text(
            "rev-parse",
            "--path-format=absolute",
            "--show-toplevel",
            "--git-dir",
            "--git-common-dir",
        )
        return cls(*(Path(place).resolve() for place in places.split("\n")))

    @classmethod
    def at(cls, root: str) -> Self:
        """The checkout that was at `root`, and never one that happens to lie around it."""
        checkout = cls.around(root)
        if checkout.root != Path(root):
            raise GitError(f"{root} is no longer a git checkout. Restore it, or discard the task.")
        return checkout

    @property
    def git(self) -> Git:
        return Git(self.root)

    @property
    def own_dir(self) -> Path:
        """For locks and journals, which belong to the checkout whichever store is in use."""
        return own_dir(self.git_dir)

    def remove_own_files(self) -> None:
        for folder in {self.git_dir / "pibridge", self.common_dir / "pibridge"}:
            for path in folder.glob("*.lock"):
                if lock := try_lock(path):  # or a task of another PIBRIDGE_HOME has it
                    lock.release()
                    path.unlink(missing_ok=True)
            for note in (KEPT_OUT, MODES_FOLLOWED, CASES_FOLLOWED):
                (folder / note).unlink(missing_ok=True)
            for emptied in (*folder.glob("*"), folder):
                with suppress(OSError):  # it holds what is another store's
                    emptied.rmdir()

    def head(self) -> str | None:
        return self.git.resolve("HEAD")

    def head_tree(self) -> str:
        return self.tree_of(self.head())

    def tree_of(self, commit: str | None) -> str:
        """Before the first commit, the empty tree."""
        git = self.git
        return git.text("rev-parse", f"{commit}^{{tree}}") if commit else git.text("mktree")

    def among(self, commits: Collection[str], tip: str) -> set[str]:
        """Those commits, by their ids, that `tip` leads to."""
        if not commits:
            return set()
        end, *found = self.git.resolve_all(tip, *commits)
        if not end or not (known := set(filter(None, found))):
            return set()
        question = "".join(f"{line}\n" for line in (*known, f"^{end}")).encode()
        return known.difference(self.git.text("rev-list", "--stdin", input=question).split())

    def branch_in_the_way(self, name: str) -> str | None:
        """The branch that has this name, or that git would have to keep in the same place."""
        listed = self.git.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
        for other in filter(None, [*listed.split("\n"), self.branch()]):  # which may be unborn
            if f"{name}/".startswith(f"{other}/") or other.startswith(f"{name}/"):
                return other
        return None

    def branch(self) -> str | None:
        """The branch being worked on, even while a rebase has detached HEAD from it."""
        name = self.git.text("symbolic-ref", "-q", "HEAD", accept=(0, 1))
        for rebase in ("rebase-merge", "rebase-apply"):
            if not name and (saved := self.git_dir / rebase / "head-name").exists():
                name = saved.read_text(encoding="utf-8", errors="surrogateescape").strip()
        return name.removeprefix("refs/heads/") if name.startswith("refs/") else None

    def not_ready(self, branch: str | None) -> str | None:
        """Why work made for `branch` cannot be merged here at the moment, if it cannot."""
        if operation := self._unfinished():
            return f"The checkout is in the middle of {operation}."
        if (current := self.branch()) != branch:
            return (
                f"The task is for {_branch_name(branch)}, "
                f"and the checkout is on {_branch_name(current)}. "
                "Switch back, or merge it with `--here`."
            )
        watch = Stopwatch()
        while (lock := self.git_dir / "index.lock").exists():
            if watch.read() > _INDEX_LOCK_SECONDS:
                return f"Another git command holds {lock}."
            time.sleep(0.05)
        if self.git.run("ls-files", "--unmerged").stdout:
            return "The checkout has unresolved conflicts."
        return None

    def _unfinished(self) -> str | None:
        found = [marker for marker in _UNFINISHED if (self.git_dir / marker).exists()]
        if (self.common_dir / "reftable").is_dir():  # it holds some of them as refs, not as files
            found += filter(self.git.resolve, ("CHERRY_PICK_HEAD", "REVERT_HEAD"))
        return _UNFINISHED[found[0]] if found else None


def own_dir(git_dir: Path) -> Path:
    """Never makes `git_dir` itself: the repository may just have been moved away."""
    (git_dir / "pibridge").mkdir(mode=0o700, exist_ok=True)
    return git_dir / "pibridge"


def _branch_name(branch: str | None) -> str:
    return f"branch {branch}" if branch else "a detached HEAD"
