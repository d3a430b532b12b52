"""Names on a disk where case does not count. Git does not see them change there."""

import functools
import os
from collections.abc import Collection
from pathlib import Path, PurePosixPath


def is_ignored_in(top: Path) -> bool:
    listed = set(os.listdir(top))
    other = next((name.swapcase() for name in listed if name.swapcase() not in listed), None)
    return other is not None and os.path.lexists(top / other)


def respelt(top: Path, names: Collection[str]) -> dict[str, str]:
    """Those of these files that the disk has in another case, each with the name that it has.

    Of two names that differ in case alone, the disk can have only one. Those are left as they are.
    """
    if not names or not is_ignored_in(top):
        return {}

    @functools.cache
    def known() -> set[str]:
        """Slow in a large tree, and seldom needed."""
        return {str(path) for name in names for path in PurePosixPath(name).parents}.union(names)

    @functools.cache
    def entries(folder: str) -> dict[str, str]:
        is_there = os.path.isdir(top / folder) and not os.path.islink(top / folder)
        return {entry.lower(): entry for entry in os.listdir(top / folder)} if is_there else {}

    @functools.cache
    def on_disk(name: str) -> str:
        folder, slash, leaf = name.rpartition("/")
        found = entries(folder).get(leaf.lower(), leaf)
        if found != leaf and folder + slash + found in known():
            found = leaf
        return (folder and on_disk(folder)) + slash + found

    found = {name: on_disk(name) for name in names}
    return {old: new for old, new in found.items() if old != new and os.path.lexists(top / old)}


def put_right(top: Path, names: Collection[str]) -> None:
    """Give these files, and the folders around them, the case in which they are written here."""
    renames = {
        (str(actual), str(wanted))
        for pair in respelt(top, names).items()
        for wanted, actual in zip(*([p, *p.parents] for p in map(PurePosixPath, pair)), strict=True)
        if wanted.name != actual.name
    }
    for actual, wanted in sorted(renames):
        os.rename(top / actual, top / wanted)
