"""A place for a worktree beside the checkout, under a hidden name of the same length.

There, `../` leads where it does from the checkout, and one path can replace the other in any file,
compiled or not, without anything shifting.

The folder around the checkout is the user's. So a folder in it counts as ours only if its git
directory has the stamp of an entry of the pool.
"""

import os
import string
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

from pibridge.errors import GitError
from pibridge.git import snapshot
from pibridge.git.checkout import Checkout
from pibridge.git.worktree import stamp_of
from pibridge.system import files, paths
from pibridge.system.locks import locked


def places(root: Path) -> Iterator[Path]:
    """Those that the worktrees of the checkout at `root` may get, in order."""
    length = len(os.fsencode(root.name))
    counted = min(length - 1, 2)
    stem = "pibridge".ljust(length, "-")[: length - 1 - counted]
    for number in product(string.digits + string.ascii_lowercase, repeat=max(counted, 0)):
        if number:
            yield root.with_name(f".{stem}{''.join(number)}")


def worktrees(root: Path) -> list[Path]:
    """Those in the folder around `root`, of whichever checkout and PIBRIDGE_HOME."""
    with suppress(OSError):
        return [folder for folder in root.parent.glob(".*") if stamp_of(folder)]
    return []


def claim(root: Path, reserved: Collection[Path | None]) -> Path | None:
    """Make an empty folder in the first free place, if the checkout has one."""
    if root.is_relative_to(paths.state_dir()):
        return None  # another machine's checkout, around which nothing of the user's lies
    if (root / "__init__.py").exists():
        return None  # Python imports the folder by its name
    for place in places(root):
        if place in reserved:
            continue
        try:
            place.mkdir(mode=files.mode_like(root))
        except FileExistsError:
            continue
        except OSError:
            return None
        if _is_kept_out_of_sight(place):
            return place
        release(place)
        break
    return None


def release(place: Path) -> None:
    # The stamp goes last, or a crash would leave a folder that nobody may remove.
    for entry in list(place.iterdir()) if files.is_real_dir(place) else ():
        if entry.name != ".git":
            files.remove(entry)
    files.remove(place)
    with suppress(GitError, OSError):
        if around := _repository_around(place):
            _exclude(around, place, is_wanted=False)


def orphans(root: Path) -> Iterator[tuple[Path, bool]]:
    """The worktrees that no pool has, each with whether it may hold a worker's edits."""
    for place in worktrees(root):
        with suppress(OSError):
            entry = stamp_of(place)
            if entry and place.stat().st_uid == root.stat().st_uid and _is_gone(entry):
                yield place, len(os.listdir(place / ".git")) > 1


def _is_gone(entry: Path) -> bool:
    try:
        entry.lstat()
    except FileNotFoundError:
        return True
    return False


def _is_kept_out_of_sight(place: Path) -> bool:
    """Of the repository that the checkout lies in, if there is one."""
    try:
        if not (around := _repository_around(place)):
            return True
        name = [f"{place.relative_to(around.root).as_posix()}/"]
        if not around.git.ignored(name):
            _exclude(around, place, is_wanted=True)
        return bool(around.git.ignored(name))  # its .gitignore has the last word
    except (GitError, OSError):
        return False


def _repository_around(place: Path) -> Checkout | None:
    root = paths.enclosing_checkout(place.parent)
    return Checkout.at(str(root)) if root else None


def _exclude(around: Checkout, place: Path, *, is_wanted: bool) -> None:
    """Add the place to the repository's own list of files to ignore, or take it out."""
    listing = (around.common_dir / "info" / "exclude").resolve()
    ours = os.fsencode(f"{snapshot.exactly(place.relative_to(around.root).as_posix())}/\n")
    with locked(files.private_dir(paths.state_dir()) / "exclude.lock", "a list of ignored files"):
        before = listing.read_bytes() if listing.exists() else b""
        lines = [line for line in before.splitlines(keepends=True) if line != ours]
        if is_wanted:  # before a last line that has no end, which must stay as it is
            lines.insert(len(lines) - (bool(lines) and not lines[-1].endswith(b"\n")), ours)
        if (after := b"".join(lines)) != before:
            listing.parent.mkdir(exist_ok=True)
            mode = listing.stat().st_mode if listing.exists() else 0o644
            files.write_atomically(listing, after, durable=True)
            listing.chmod(mode)
