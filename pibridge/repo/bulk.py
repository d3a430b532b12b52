"""The huge files and heaps of files that a worker leaves, which stay out of its change."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from pibridge.change import Finding
from pibridge.system.text import listing, storable

MAX_FILE_BYTES = 50_000_000  # of a new file, or added to an old one
MAX_NEW_FILES, MAX_NEW_BYTES = 20_000, 200_000_000
_MOST_BESIDE_A_HEAP = 100  # files. With more, their whole folder is the heap, if it is new
_LARGEST_LET_GO = 1_000_000  # a larger file may be what the bulk was made from
_MOST_NAMED = 20


class Bulk(NamedTuple):
    names: frozenset[str] = frozenset()
    findings: tuple[Finding, ...] = ()


def find(
    added: Mapping[str, int],
    grown: Mapping[str, int],
    deleted: Mapping[str, int],
    was_there: Callable[[str], bool],
) -> Bulk:
    """`grown` has the bytes that old files have gained, and the other two have sizes.

    What is deleted makes room, since a file that is moved or converted is new under its name.
    """
    room = MAX_FILE_BYTES + max(deleted.values(), default=0)
    huge = {name: size for name, size in {**added, **grown}.items() if size > room}
    limit = f"A file may gain {MAX_FILE_BYTES // 10**6} MB."
    findings = [
        _finding(name, f"Left out, since it gained {size / 1e6:,.0f} MB. {limit}")
        for name, size in huge.items()
    ]
    rest = {name: size for name, size in added.items() if name not in huge}
    while weights := _weights_if_too_much(rest, deleted):
        heap = _heaviest(list(rest), weights, was_there)
        size = sum(map(rest.pop, heap))
        message = (
            f"Left out {len(heap):,} new files{f' of {size / 1e6:,.0f} MB' * (size > 1e6)}, "
            f"such as {min(heap)}. "
            f"A change may add {MAX_NEW_FILES:,} files and {MAX_NEW_BYTES // 10**6} MB."
        )
        findings.append(_finding(_common_folder(heap) or ".", message))
    if kept := [name for name, size in deleted.items() if findings and size > _LARGEST_LET_GO]:
        message = f"{findings[0].message} So the change does not delete {listing(kept, 3)}."
        findings[0] = _finding(findings[0].path, message)
    names = frozenset({*huge, *(added.keys() - rest.keys()), *kept})
    return Bulk(names, tuple(findings[:_MOST_NAMED]))


def _finding(path: str, message: str) -> Finding:
    return Finding("bulk", "minor", storable(path), None, storable(message))


def _weights_if_too_much(sizes: Mapping[str, int], deleted: Mapping[str, int]) -> Mapping[str, int]:
    if len(sizes) > MAX_NEW_FILES + len(deleted):
        return dict.fromkeys(sizes, 1)
    return sizes if sum(sizes.values()) > MAX_NEW_BYTES + sum(deleted.values()) else {}


def _heaviest(
    names: list[str], weights: Mapping[str, int], was_there: Callable[[str], bool]
) -> list[str]:
    """Narrow down by folder, then by extension, then by name, to spare the real work beside it."""
    steps = {name: _steps(name) for name in names}
    while True:
        branches: dict[str | None, list[str]] = {}
        for name in names:
            branches.setdefault(next(steps[name], None), []).append(name)
        weighed = [(sum(map(weights.__getitem__, one)), one) for one in branches.values()]
        most = max(weight for weight, _ in weighed)
        heavy = [one for weight, one in weighed if 4 * weight >= most]
        heap = [name for one in heavy for name in one]
        if len(names) - len(heap) > _MOST_BESIDE_A_HEAP and not was_there(_common_folder(names)):
            return names
        if len(heavy) > 1 or None in branches:
            return heap
        names = heap


def _steps(name: str) -> Iterator[str]:
    """Generated names differ in their numbers."""
    *folders, leaf = re.sub(r"\d+", "#", name).split("/")
    stem, extension = posixpath.splitext(leaf)
    return iter([*(f"{folder}/" for folder in folders), extension, stem])


def _common_folder(names: list[str]) -> str:
    return posixpath.commonpath([posixpath.dirname(min(names)), posixpath.dirname(max(names))])
