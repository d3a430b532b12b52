"""A git directory of the task's own: a copy of the user's, which borrows their objects.

Commands can stage, commit, configure and install hooks in it. It is made anew for each tree.
"""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pibridge.git import snapshot, trees
from pibridge.git.command import Git
from pibridge.git.worktree import Worktree
from pibridge.system import files
from pibridge.workspace import hiding
from pibridge.workspace.provision import loose_refs
from pibridge.workspace.provision.find_ignored import dir_fingerprint

# Not copied: objects, which are borrowed; pibridge's own files; other worktrees; and the state
# of an operation that the user has under way, such as a rebase.
_LEFT_OUT = re.compile(
    r"objects|lfs|worktrees|pibridge|refs/pibridge.*|logs/refs/(remotes|heads)|.*\.(lock|sample)"
    r"|rebase-\w+|sequencer|\w+_(HEAD|MSG|MODE)|BISECT_\w+|AUTO_MERGE|commondir|gitdir|gc\..*"
)
_ALWAYS = ("refs", "packed-refs", "reftable", "index")
_SETTINGS = ("config", "config.worktree")
_MOST_FILES, _MOST_BYTES = 2000, 50_000_000  # of what a tool keeps there, such as git-annex


def make(
    worktree: Worktree, seen_at: Path, branch: str | None, head: str | None, hide: Sequence[str]
) -> None:
    """Commands see the user's git directory at `seen_at`. HEAD is `head`, on `branch`."""
    checkout, private = worktree.checkout, worktree.new_git_dir()
    are_packed = loose_refs.copy_packed(checkout.common_dir, private, worktree.own_dir, branch)
    skipped = ("index", "config.worktree", *("refs", "packed-refs") * are_packed)
    _copy_repository(checkout.common_dir, private, seen_at, skipped)
    if (settings := checkout.git_dir / "config.worktree").exists():
        shutil.copyfile(settings, private / settings.name)
    # The user's `core.worktree` would turn a worker's `git clean` on the real checkout.
    add_settings(worktree, "[core]\n\tbare = false\n\tworktree = ..\n")
    snapshot.copy_index(worktree.index, private / "index")
    objects = str(checkout.common_dir / "objects")
    git = worktree.git.using(GIT_DIR=str(private), GIT_OBJECT_DIRECTORY=objects)
    hiding.take_out_of_index(git.with_index(private / "index"), hide)
    head = head and hiding.commit_without(checkout.git, head, hide)
    if branch and (private / "HEAD").read_bytes() != os.fsencode(f"ref: refs/heads/{branch}\n"):
        git.run("symbolic-ref", "HEAD", f"refs/heads/{branch}")
    if (private / "logs/refs/stash").exists() or (private / "reftable").exists():
        # On a clean tree, a worker's `git stash; git stash pop` would bring in the user's entry.
        git.run("update-ref", "-d", "refs/stash")
    if head:
        # With no commit yet, the base has no parent, and HEAD stays unborn as the user's is.
        git.run("update-ref", *([] if branch else ["--no-deref"]), "HEAD", head, accept=(0, 128))


def make_without_history(worktree: Worktree, head: str, tree: str, hide: Sequence[str]) -> None:
    """It borrows nothing, and has only the objects of `tree` and of `head`, with no parent."""
    private, users = worktree.new_git_dir(), worktree.checkout.git
    if hide:
        head = users.whole_commit(hiding.tree_without(users, head, hide), None, "pibridge base")
        tree = hiding.tree_without(users, tree, hide)
    git, algorithm = Git(worktree.path), trees.algorithm(head)
    git.run(
        "init", "--quiet", "--template=", "--initial-branch=main", f"--object-format={algorithm}"
    )
    wanted = f"{head}\n{tree}\n".encode()
    pack = users.run("pack-objects", "--revs", "--stdout", "--window=0", "--quiet", input=wanted)
    git.run("index-pack", "--stdin", input=pack.stdout)
    git.run("update-ref", "HEAD", head)
    snapshot.copy_index(worktree.index, private / "index")
    hiding.take_out_of_index(git, hide)


def add_settings(worktree: Worktree, text: str) -> None:
    """Append to the task's git config. Later settings override earlier ones."""
    for path in filter(Path.exists, (worktree.path / ".git" / name for name in _SETTINGS)):
        with path.open("a", encoding="utf-8") as config:
            config.write(f"\n{text}")


def submodule_settings(worktree: Worktree) -> list[str]:
    """The files in which a submodule may name its folder by the checkout's path."""
    found = (path for name in _SETTINGS for path in worktree.path.glob(f".git/modules/**/{name}"))
    return [str(path.relative_to(worktree.path)) for path in found]


def settings_files(worktree: Worktree) -> list[Path]:
    own = filter(Path.exists, (worktree.path / ".git" / name for name in _SETTINGS))
    return [*own, *(worktree.path / name for name in submodule_settings(worktree))]


def borrowed_folders(worktree: Worktree) -> list[Path]:
    """The folders of objects that the task borrows, relative to the user's git directory."""
    tops = {path.parent.relative_to(worktree.path / ".git") for path in settings_files(worktree)}
    return [top / name for top in {Path(), *tops} for name in ("objects", "lfs")]


def _copy_repository(source: Path, target: Path, seen_at: Path, skipped: tuple[str, ...]) -> None:
    (target / "objects" / "info").mkdir(parents=True)
    # Git LFS finds its own objects beside these.
    (target / "objects/info/alternates").write_bytes(os.fsencode(seen_at / "objects") + b"\n")
    # Loose refs go first: `git gc` packs a ref before it removes the loose one.
    for name in sorted(os.listdir(source), key=lambda name: name != "refs"):
        if name == "modules":
            _copy_submodules(source / name, target / name, seen_at / name)
        elif name not in skipped and not _LEFT_OUT.fullmatch(name) and _is_small(source, name):
            _copy(source, target, name)


def _copy_submodules(source: Path, target: Path, seen_at: Path) -> None:
    if (source / "HEAD").is_file():
        _copy_repository(source, target, seen_at, skipped=())
    elif files.is_real_dir(source):
        for name in os.listdir(source):
            _copy_submodules(source / name, target / name, seen_at / name)


def _is_small(source: Path, name: str) -> bool:
    if name in _ALWAYS:
        return True
    found = dir_fingerprint(source, name, most_files=_MOST_FILES)
    return found.files <= _MOST_FILES and found.size <= _MOST_BYTES


def _copy(source: Path, target: Path, name: str) -> None:
    """Links are followed: a write through one would reach the user's files."""
    with suppress(FileNotFoundError, PermissionError):
        if (source / name).is_dir():
            (target / name).mkdir()
            for entry in os.listdir(source / name):
                if not _LEFT_OUT.fullmatch(below := f"{name}/{entry}"):
                    _copy(source, target, below)
        elif (source / name).is_file():
            shutil.copy2(source / name, target / name)
