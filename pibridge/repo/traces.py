"""Whether a change to a file can still be found in a later version of that file.

A merge cannot tell: it conflicts as soon as the next line has been edited. So the lines decide
that the change gave the file, or took from it.
"""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto

from pibridge.repo import trees
from pibridge.repo.git import Git
from pibridge.repo.trees import Blob, Delta

MOST_BYTES = 200_000_000  # of all versions that are read at once; past it, a file counts as edited

History = Sequence[Delta]  # of one file, oldest first


class Trace(Enum):
    THERE = auto()
    EDITED = auto()  # in those very lines, so neither of the others can be said
    GONE = auto()


def find(git: Git, histories: Sequence[History], now: Mapping[str, Blob]) -> list[Trace]:
    """`now` has the present version of each file that still exists."""
    pairs = [(history, now.get(history[0].path)) for history in histories]
    doubtful = [(history, blob) for history, blob in pairs if not _by_ids(history, blob)]
    versions = (b for h, blob in doubtful for d in h for b in (d.old, d.new, blob))
    contents = _read(git, (blob.id for blob in versions if blob))
    return [_by_ids(*pair) or _by_lines(git, *pair, contents) for pair in pairs]


def _by_ids(history: History, now: Blob | None) -> Trace | None:
    first, last = history[0].old, history[-1].new
    if now == last:
        return Trace.THERE
    if now == first or not last:
        return Trace.GONE
    if not now:
        return Trace.EDITED
    if first and first.id == last.id:
        return Trace.THERE if now.mode == last.mode else Trace.GONE
    return Trace.THERE if now.id == last.id else None


def _by_lines(git: Git, history: History, now: Blob | None, contents: Mapping[str, bytes]) -> Trace:
    def content(blob: Blob | None) -> bytes:
        return contents[blob.id] if blob else b""

    def lines(blob: Blob | None) -> set[bytes]:
        return set(filter(bytes.strip, content(blob).splitlines()))

    try:
        present, (gained, lost) = lines(now), _net((lines(d.old), lines(d.new)) for d in history)
    except KeyError:
        return Trace.EDITED
    first = history[0]
    if now and first.old and now.id == first.old.id:
        return Trace.GONE
    if (gained or lost) and gained <= present and lost.isdisjoint(present):
        return Trace.THERE
    if not (gained or lost) or not lost <= present or not gained.isdisjoint(present):
        return Trace.EDITED
    # Lines that were only added look the same, whether they were taken out or written anew.
    if lost or present <= lines(first.old):
        return Trace.GONE
    base, ours, theirs = (content(b).replace(b"\r\n", b"\n") for b in (first.new, now, first.old))
    return Trace.EDITED if trees.merge_contents(git, base, ours, theirs) is None else Trace.GONE


def _net(versions: Iterable[tuple[set[bytes], set[bytes]]]) -> tuple[set[bytes], set[bytes]]:
    """The lines that the file has gained and lost by these steps, taken together."""
    gained, lost = set[bytes](), set[bytes]()
    for old, new in versions:
        added, removed = new - old, old - new
        gained, lost = (gained - removed) | (added - lost), (lost - added) | (removed - gained)
    return gained, lost


def _read(git: Git, ids: Iterable[str]) -> dict[str, bytes]:
    """Those that the repository has, the smallest first, as far as the limit allows."""
    if not (distinct := set(ids)):
        return {}
    by_size = sorted((size, name) for name, size in trees.sizes(git, distinct).items())
    room = MOST_BYTES
    return trees.contents(git, [name for size, name in by_size if (room := room - size) >= 0])
