"""Paths from a checkout's root, with forward slashes."""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path


def parents(name: str) -> Iterator[str]:
    """The folders around `name`, innermost first, without the root."""
    while name := name.rpartition("/")[0]:
        yield name


def all_parents(names: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for name in names:
        while (name := name.rpartition("/")[0]) and name not in found:
            found.add(name)
    return found


def is_within(name: str, others: Collection[str]) -> bool:
    return name in others or any(parent in others for parent in parents(name))


def outermost(names: Iterable[str]) -> list[str]:
    known = set(names)
    return sorted(name for name in known if not any(p in known for p in parents(name)))


def joined(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def without(top: Path, names: Iterable[str], holes: Collection[str]) -> list[str]:
    """`names` less `holes`. A folder with a hole in it is replaced by the rest of its entries."""
    around_holes, left, found = all_parents(holes), list(names), []
    while left:
        if is_within(name := left.pop(), holes):
            continue
        if name not in around_holes:
            found.append(name)
        elif (top / name).is_dir():
            left += [joined(name, entry) for entry in os.listdir(top / name)]
    return found
