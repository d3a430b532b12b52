"""The log of what has been merged into a checkout, by every PIBRIDGE_HOME: a file for each merge.

A task must pass the checks of what was merged after it started, whoever merged that. The files lie
in the checkout's git directory, and are numbered and removed under its files lock.
"""

import os
import re
import time
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pibridge.errors import GitError, GitMissing
from pibridge.git.checkout import Checkout
from pibridge.model.change import Base
from pibridge.model.rounds import MergeRecord
from pibridge.system import files, paths

MOST_ENTRIES = 5000
_NAME = r"\d{20}-[0-9a-f]{8}-t-.*"  # its number, a digest of its store's path, and its run's mark


def last_number(checkout: Checkout) -> int:
    return max(map(_number, _entries(checkout)), default=0)


def numbered(checkout: Checkout, by_mark: Mapping[str, MergeRecord]) -> dict[str, MergeRecord]:
    """The merges of some runs, each with the number that it has or is to get."""
    numbers = {_mark(entry): _number(entry) for entry in _entries(checkout)}
    last = max(numbers.values(), default=0)
    for mark in (mark for mark in by_mark if mark not in numbers):
        # By the clock, so that the number of an entry that was taken out is not used again.
        last = numbers[mark] = max(time.time_ns(), last + 1)
    return {mark: replace(merge, number=numbers[mark]) for mark, merge in by_mark.items()}


def add(checkout: Checkout, store: str, by_mark: Mapping[str, MergeRecord]) -> None:
    """Once for each run, however often a crash has it repeated. The merges have their numbers."""
    entries = _entries(checkout)
    for mark in by_mark.keys() - map(_mark, entries):
        _write(checkout, store, mark, by_mark[mark])
    for entry in entries[:-MOST_ENTRIES]:
        entry.unlink()


def restore(root: str, known: Iterable[MergeRecord]) -> None:
    """Add the merges of those tasks that the log has never heard of, if the checkout is in reach.

    A log can start later than the store, or be lost with the git directory. This takes no lock: a
    merge waits for the store with the lock held, and our caller may hold the store. It needs none,
    since these merges have their numbers, and an entry too many only has a check run again.
    """
    with suppress(GitError, GitMissing, OSError):
        checkout = Checkout.at(root)
        logged = {_mark(entry).rpartition("-")[0] for entry in _entries(checkout)}
        for merge in (one for one in known if one.task not in logged):
            _write(checkout, str(paths.store_file()), f"{merge.task}-{merge.number}", merge)


def drop(checkout: Checkout, store: str, task_id: str = "") -> None:
    """The merges of one task, or of the whole store."""
    for entry in _entries(checkout):
        if f"-{_digest(store)}-{task_id}" in entry.name:
            entry.unlink()


def merges(checkout: Checkout, after: int = 0) -> list[MergeRecord]:
    found = []
    for entry in _entries(checkout):
        # It may be undone as we read, or have been cut short by a power failure.
        with suppress(FileNotFoundError, msgspec.DecodeError):
            if _number(entry) > after:
                merge = msgspec.json.decode(entry.read_bytes(), type=MergeRecord)
                found.append(replace(merge, number=_number(entry)))
    return found


def merged_since(checkout: Checkout, *bases: Base) -> list[MergeRecord]:
    """Since the oldest of the bases."""
    return merges(checkout, min(base.last_merge for base in bases))


def _write(checkout: Checkout, store: str, mark: str, merge: MergeRecord) -> None:
    (folder := checkout.own_dir / "merges").mkdir(mode=0o700, exist_ok=True)
    name = f"{merge.number:020}-{_digest(store)}-{mark}"
    files.write_atomically(folder / name, msgspec.json.encode(merge))


def _entries(checkout: Checkout) -> list[Path]:
    found = (checkout.git_dir / "pibridge" / "merges").glob("*")
    return sorted((path for path in found if re.fullmatch(_NAME, path.name)), key=_number)


def _number(entry: Path) -> int:
    return int(entry.name[:20])


def _mark(entry: Path) -> str:
    return entry.name.split("-", 2)[2]


def _digest(store: str) -> str:
    return f"{zlib.crc32(os.fsencode(store)):08x}"
