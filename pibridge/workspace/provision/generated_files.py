"""Tracked files that `setup` writes. A task's edit to one lasts only until `setup` next runs."""

import os
import re
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

_HEADER = rb"(?i)do not (edit|modify)|@generated|auto-?generated|generated (by|from|with)"


def written_since(moment: int, top: Path, tracked: Iterable[str]) -> list[str]:
    """That includes those which were written with the same content."""
    paths = ((name, f"{top}/{name}") for name in tracked)
    return [n for n, path in paths if os.path.isfile(path) and os.stat(path).st_ctime_ns > moment]


def make_outdated(
    top: Path, root: Path, changed: Iterable[str], known: Collection[str]
) -> dict[Path, int]:
    """Backdate those of a task's files that seem generated, so that make writes them again.

    `root` is the checkout. Returns the times that they had.
    """
    found = (top / name for name in changed if name in known or _says_so(root / name))
    times = {
        path: path.stat().st_mtime_ns for path in found if path.is_file() and not path.is_symlink()
    }
    for path in times:
        os.utime(path, (0, 0))
    return times


def restore_times(times: Mapping[Path, int]) -> bool:
    """Of those that were not written after all. Returns whether there are any."""
    untouched = [path for path in times if path.is_file() and not path.stat().st_mtime_ns]
    for path in untouched:
        os.utime(path, ns=(now := max(times[path], time.time_ns()), now))
    return bool(untouched)


def _says_so(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return bool(re.search(_HEADER, file.read(1000)))
    return False
