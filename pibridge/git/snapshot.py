"""Recording a folder as a git tree, through a copy of an index."""

import os
import re
import shutil
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from pibridge.errors import SetupError
from pibridge.git import letter_case, trees
from pibridge.git.checkout import CASES_FOLLOWED, KEPT_OUT, MODES_FOLLOWED, Checkout
from pibridge.git.command import Git, nul_separated, retried
from pibridge.system import files, paths
from pibridge.system.text import listing, storable

T = TypeVar("T")

MAX_UNTRACKED_FILES = 100_000
MAX_UNTRACKED_BYTES = 2_000_000_000
_NAMED_BYTES = 5_000_000  # of untracked files, from which on the report names the largest

# What running tests leaves behind, and installed dependencies. Left out only while untracked.
LITTER = (
    *("__pycache__/", "*.pyc", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/"),
    *(".coverage", ".coverage.*", "htmlcov/", ".tox/", ".nox/", ".nyc_output/", ".eslintcache"),
    *("*.egg-info/", ".venv", "node_modules", ".gradle/", ".DS_Store", ".pibridge-landing-*"),
)
# An untracked folder that holds one of these was made by a tool, and is left out too.
GENERATED_FOLDER_MARKS = ("pyvenv.cfg", "CACHEDIR.TAG")


class Snapshot(NamedTuple):
    tree: str
    notes: tuple[str, ...]  # on what it left out, and on what makes it large


def exactly(path: str) -> str:
    """An ignore pattern that matches this one path."""
    return "/" + re.sub(r"([\\*?\[ ])", r"\\\1", path)


def excluding(patterns: Iterable[str]) -> list[str]:
    """Patterns given as options outrank every .gitignore, so a worker cannot undo them."""
    return [f"--exclude={pattern}" for pattern in patterns]


def copy_index(source: Path, target: Path) -> None:
    """Keeps the time, from which git knows that a same-second edit needs a closer look."""
    with suppress(FileNotFoundError), source.open("rb") as original:
        status = os.fstat(original.fileno())
        with target.open("wb") as copy:
            shutil.copyfileobj(original, copy)
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def snapshot(checkout: Checkout) -> Snapshot:
    """The tree of the checkout as the user sees it, untracked files included."""
    return retried(lambda: _snapshot(checkout))


def of_files(checkout: Checkout, names: Iterable[str]) -> dict[str, trees.Blob]:
    """Some of the checkout's files as a snapshot would have them, without the cost of one."""
    places = ((name, checkout.root / name) for name in names)
    real = [(name, path) for name, path in places if path.parent.resolve() == path.parent]
    renamed = set(_noted(checkout, CASES_FOLLOWED))
    real = [
        (n, p) for n, p in real if n not in renamed or not letter_case.respelt(checkout.root, [n])
    ]
    with files.scratch() as scratch:
        git = checkout.git.with_index(scratch / "index").using("index.sparse=false")
        present = [name for name, path in real if path.is_symlink() or path.is_file()]
        return trees.entries(git, _with_modes_followed(checkout, git, write_with(git, present)))


def as_on_branch(checkout: Checkout, tree: str, branch: str | None) -> tuple[str | None, str]:
    """The commit and the snapshot that there would be had the user not left `branch`."""
    git = checkout.git
    head, tip = git.resolve_all("HEAD", f"refs/heads/{branch}" if branch else "HEAD")
    if not head or not tip or tip == head:
        return head, tree
    here, there = git.text("rev-parse", f"{head}^{{tree}}", f"{tip}^{{tree}}").split()
    carried = trees.merge(git, here, there, tree)
    return tip, there if carried.conflicts else carried.tree


def untracked_files(checkout: Checkout, *pathspecs: str) -> list[str]:
    """Those that a snapshot would have, found without storing any."""
    left_out = _standard_and(_never_in_a_snapshot(checkout))
    listed = checkout.git.fields("ls-files", "-zo", *left_out, "--", *pathspecs)
    return list(_sized(checkout.root, [name for name in listed if not name.endswith("/")]))


def index_flags(git: Git) -> dict[str, list[str]]:
    """The files whose edits the user hides from git, by the option of `update-index` that does."""
    listed = b"\0" + git.run("ls-files", "-zv").stdout
    marks = {"--assume-unchanged": rb"\0[a-z] ([^\0]+)", "--skip-worktree": rb"\0[sS] ([^\0]+)"}
    return {flag: list(map(os.fsdecode, re.findall(mark, listed))) for flag, mark in marks.items()}


def keep_out(checkout: Checkout, secrets: Iterable[str]) -> None:
    """From now on these files count as ignored while untracked, whatever .gitignore says."""
    _add_to_note(checkout, KEPT_OUT, map(exactly, secrets))


def kept_out(checkout: Checkout) -> list[str]:
    """As ignore patterns."""
    return _noted(checkout, KEPT_OUT)


def follow_modes(checkout: Checkout, names: Iterable[str]) -> None:
    """From now on a snapshot has these files' modes from the disk, despite `core.fileMode`."""
    _add_to_note(checkout, MODES_FOLLOWED, names)


def follow_cases(checkout: Checkout, names: Iterable[str]) -> None:
    """From now on a snapshot has these files' names from the disk, despite `core.ignoreCase`."""
    _add_to_note(checkout, CASES_FOLLOWED, names)


def _add_to_note(checkout: Checkout, name: str, entries: Iterable[str]) -> None:
    with open(checkout.own_dir / name, "ab", opener=files.private_opener) as note:
        known = set(_noted(checkout, name))
        note.write(nul_separated(one for one in entries if one not in known))


def _noted(checkout: Checkout, name: str) -> list[str]:
    note = checkout.git_dir / "pibridge" / name
    return os.fsdecode(note.read_bytes()).split("\0")[:-1] if note.exists() else []


def _with_modes_followed(checkout: Checkout, git: Git, tree: str) -> str:
    """`git` has the index that `tree` was written from."""
    names = {n for n in _noted(checkout, MODES_FOLLOWED) if (checkout.root / n).is_file()}
    if not (listed := names.intersection(git.fields("ls-files", "-z") if names else ())):
        return tree
    return write_with(git.using("core.fileMode=true"), listed)


def _with_cases_followed(checkout: Checkout, git: Git, tree: str) -> str:
    names = set(_noted(checkout, CASES_FOLLOWED))
    listed = names.intersection(git.fields("ls-files", "-z") if names else ())
    if not (renamed := letter_case.respelt(checkout.root, listed)):
        return tree
    git.run("update-index", "--force-remove", "-z", "--stdin", input=nul_separated(renamed))
    return write_with(git, list(renamed.values()))


def _never_in_a_snapshot(checkout: Checkout) -> list[str]:
    own = (f for f in (paths.state_dir(), paths.data_dir()) if f.is_relative_to(checkout.root))
    return [*(exactly(f.relative_to(checkout.root).as_posix()) for f in own), *kept_out(checkout)]


def _snapshot(checkout: Checkout) -> Snapshot:
    own = _never_in_a_snapshot(checkout)
    with files.scratch() as scratch:
        copy_index(checkout.git_dir / "index", scratch / "index")
        git = checkout.git.with_index(scratch / "index")
        git.run("add", "--update", "--sparse")
        listed = b"\0" + git.run("ls-files", "-zvco", *_standard_and(own)).stdout
        # Edits under assume-unchanged or skip-worktree are hidden from git, not from the user.
        hidden = [
            name
            for name in map(os.fsdecode, re.findall(rb"\0[a-zS] ([^\0]+)", listed))
            if os.path.lexists(checkout.root / name)
        ]
        if hidden:
            for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
                git.run("update-index", flag, "-z", "--stdin", input=nul_separated(hidden))
            git.run("add", "--update", "--sparse")
        untracked = map(os.fsdecode, re.findall(rb"\0\? ([^\0]+)", listed))
        sizes = _sized(checkout.root, [name for name in untracked if not name.endswith("/")])
        unreadable = _unreadable(checkout.root, sizes)
        sizes = {name: size for name, size in sizes.items() if name not in unreadable}
        tree = _with_cases_followed(checkout, git, write_with(git, sizes))
        tree = _with_modes_followed(checkout, git, tree)
        return Snapshot(tree, tuple(_notes(sizes, unreadable)))


class TouchedFiles(NamedTuple):
    """What differs in a worktree, before git has stored any of it."""

    deleted: dict[str, trees.Blob]
    modified: dict[str, trees.Blob]  # as they were. Some may only have a new time
    added: dict[str, int]  # with their sizes

    def without(self, is_left_out: Callable[[str], bool]) -> "TouchedFiles":
        def kept(found: dict[str, T]) -> dict[str, T]:
            return {name: value for name, value in found.items() if not is_left_out(name)}

        return TouchedFiles(kept(self.deleted), kept(self.modified), kept(self.added))


def touched(git: Git, is_provided: Callable[[str], bool], collected: Sequence[str]) -> TouchedFiles:
    options = ("-z", "--no-abbrev", "--no-renames", "--ignore-submodules=dirty")
    but_for = [f":(exclude,literal){name}" for name in collected]
    changes = trees.parse(git.fields("diff-files", *options, "--", *but_for))
    left_out = _standard_and(map(exactly, collected))
    while True:
        listed = git.fields("ls-files", "-zo", *left_out)
        untracked = [name for name in listed if not is_provided(name.rstrip("/"))]
        # Git will not look inside a repository that the worker made, as `cargo new` does.
        if not (nested := [name for name in untracked if name.endswith("/")]):
            break
        for folder in nested:
            files.remove(git.cwd / folder / ".git")
    gone, renamed = _renamed_in_case(git)
    return TouchedFiles(
        deleted={one.path: one.old for one in changes if one.old and not one.new} | gone,
        modified={c.path: c.old for c in changes if c.new and c.old and c.path not in gone},
        added=_sizes(git.cwd, [*_without_generated(untracked), *renamed]),
    )


def _renamed_in_case(git: Git) -> tuple[dict[str, trees.Blob], list[str]]:
    """The files that were, and the names that they have now."""
    if not letter_case.is_ignored_in(git.cwd):
        return {}, []
    listed = (entry.partition("\t") for entry in git.fields("ls-files", "-zs"))
    blobs = {name: trees.Blob(*about.split()[:2]) for about, _, name in listed}
    renamed = letter_case.respelt(git.cwd, blobs)
    return {name: blobs[name] for name in renamed}, list(renamed.values())


def evidence(git: Git, index: Path, deleted: Collection[str], written: Collection[str]) -> str:
    """The tree of a worktree, judged through an index that the worker could not reach."""
    with files.scratch() as scratch:
        copy_index(index, scratch / "index")
        git = git.with_index(scratch / "index")
        if deleted:
            git.run("update-index", "--force-remove", "-z", "--stdin", input=nul_separated(deleted))
        return write_with(git, written)


def make_readable(folder: Path, names: Iterable[str]) -> None:
    for path in (folder / name for name in _unreadable(folder, names)):
        path.chmod(path.stat().st_mode | stat.S_IRUSR)


def _standard_and(patterns: Iterable[str]) -> list[str]:
    return ["--exclude-standard", *excluding([*LITTER, *patterns])]


def _without_generated(untracked: list[str]) -> list[str]:
    generated = tuple(
        name.rpartition("/")[0] + "/"
        for name in untracked
        if "/" in name and name.rpartition("/")[2] in GENERATED_FOLDER_MARKS
    )
    return [name for name in untracked if not name.startswith(generated)]


def _sizes(folder: Path, names: Iterable[str]) -> dict[str, int]:
    sizes = {}
    for name in names:
        try:
            sizes[name] = os.lstat(f"{folder}/{name}").st_size
        except PermissionError:
            sizes[name] = 0
        except (FileNotFoundError, NotADirectoryError):
            continue
    return sizes


def _sized(folder: Path, untracked: list[str]) -> dict[str, int]:
    """The user's untracked files that belong in a tree, with their sizes."""
    untracked = _without_generated(untracked)
    sizes = _sizes(folder, untracked[: MAX_UNTRACKED_FILES + 1])
    if len(untracked) > MAX_UNTRACKED_FILES or sum(sizes.values()) > MAX_UNTRACKED_BYTES:
        raise SetupError(
            f"{folder} has more than {MAX_UNTRACKED_FILES:,} untracked files or 2 GB of them; the "
            f"largest is {max(sizes, key=sizes.__getitem__)}. Add the bulk to .gitignore."
        )
    return sizes


def _unreadable(folder: Path, names: Iterable[str]) -> set[str]:
    doubtful = (name for name in names if not os.access(folder / name, os.R_OK))
    return {name for name in doubtful if not os.path.islink(folder / name)}


def _notes(sizes: Mapping[str, int], unreadable: Collection[str]) -> Iterator[str]:
    if unreadable:
        yield f"Untracked files that cannot be read were skipped: {listing(sorted(unreadable), 3)}."
    if (total := sum(sizes.values())) >= _NAMED_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        yield (
            f"{total / 1e6:,.0f} MB of untracked files are copied into .git whenever they change. "
            f"The largest is {storable(largest)}: add it to .gitignore if it is not source."
        )


def write_with(git: Git, names: Collection[str]) -> str:
    """The tree of the index, with these files as they are on disk, or missing there."""
    if names:
        options = ("--add", "--remove", "--replace", "-z", "--stdin")
        git.run("update-index", *options, input=nul_separated(names))
    return git.write_tree()
