"""The files of a change as text, and which of their lines it has added.

A line that only moved, within a file or to another, or that got other indentation, is not added.
"""

import bisect
import functools
import itertools
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from pibridge.git import trees
from pibridge.git.command import Git
from pibridge.git.trees import SUBMODULE, SYMLINK
from pibridge.system.text import storable
from pibridge.verify.protection import conventions

LARGEST_FILE = 500_000  # bytes. Nobody writes a larger one by hand
COMMENT = re.compile(r"\s*(#|//|/?\*|--)")
_NOT_BY_HAND = re.compile(
    r"(^|/)(vendor|node_modules|third[_-]?party|dist)/|\.(min\.js|lock|sum|map|pb\.go)$|-lock\."
)
_DEFINED = re.compile(
    r"(?m)(?:\b(?:def|fn|func(?: \([^()\n]*\))?|function) |^  (?:async )?(?=\w+\(.* \{$))(\w+)"
)
_LONGEST_LINE = 1000
_SAYS_GENERATED = re.compile(r"(?i)@generated|generated (by|from|code|file)|do not edit")


class Edit:
    """One file before and after. A side on which it does not exist is empty."""

    def __init__(self, path: str, old: str, new: str) -> None:
        self.path, self.old, self.new = storable(path), old, new
        self.suffix = posixpath.splitext(path)[1]
        self.lines = new.split("\n")
        self.added, self.removed = _differences(old.split("\n"), self.lines)  # lines count from 0
        self.displaced = len(self.added)  # with those that only moved

    @functools.cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(len(line) + 1 for line in self.lines)]

    def line_at(self, offset: int) -> int:
        return bisect.bisect_right(self._starts, offset) - 1

    def offset_of(self, line: int) -> int:
        return self._starts[line]

    def has_added(self, first: int, last: int) -> bool:
        return self.count_added(first, last) > 0

    def count_added(self, first: int, last: int) -> int:
        return bisect.bisect_right(self.added, last) - bisect.bisect_left(self.added, first)

    def stretches(self, around: int) -> Iterator[tuple[int, int]]:
        """The offsets of the added lines, with so many lines on either side."""
        spans: list[list[int]] = []
        for line in self.added:
            if not spans or line - around > spans[-1][1]:
                spans.append([max(line - around, 0), 0])
            spans[-1][1] = min(line + around + 1, len(self.lines))
        return ((self._starts[start], self._starts[end]) for start, end in spans)

    def added_lines(self) -> Iterator[tuple[int, str]]:
        """Each without its indentation, and with the offset of what is left."""
        for at in self.added:
            text = self.lines[at].lstrip()
            yield self._starts[at + 1] - 1 - len(text), text[:_LONGEST_LINE]

    @functools.cached_property
    def added_text(self) -> str:
        return "\n".join(self.lines[at] for at in self.added)

    @functools.cached_property
    def definitions(self) -> tuple[Counter[str], ...]:
        """How many functions have each name, before and after."""
        return tuple(Counter(_DEFINED.findall(text)) for text in (self.old, self.new))

    @functools.cached_property
    def lost(self) -> list[str]:
        """The removed lines of code that have a word which the file no longer has."""
        code = [line for line in self.removed if not COMMENT.match(line)]
        kept = set(re.findall(r"\w+", self.new)) if code else set()
        return [line for line in code if not kept.issuperset(re.findall(r"\w+", line))]

    def leave_out_inline_tests(self) -> None:
        if found := inline_tests(self.suffix, self.new):
            end = self.new.find("\n}", found.end()) % (len(self.new) + 1)  # or the file's end
            tests = range(self.line_at(found.start()), self.line_at(end) + 1)
            self.added = [at for at in self.added if at not in tests]


def inline_tests(suffix: str, text: str) -> re.Match[str] | None:
    pattern = conventions.INLINE_TESTS.get(suffix)
    return re.search(pattern, text) if pattern else None


def read(git: Git, deltas: Sequence[trees.Delta], sizes: dict[str, int]) -> list[Edit]:
    """Of the text files that people write."""

    def is_small(blob: trees.Blob | None) -> bool:
        is_a_file = blob and blob.mode not in (SYMLINK, SUBMODULE)
        return not blob or bool(is_a_file and sizes.get(blob.id, LARGEST_FILE) < LARGEST_FILE)

    wanted = [d for d in deltas if all(map(is_small, d[1:])) and not _NOT_BY_HAND.search(d.path)]
    contents = trees.contents(git, list({b.id for d in wanted for b in (d.old, d.new) if b}))
    edits = []
    for path, *blobs in wanted:
        old, new = (as_text(contents[blob.id]) if blob else "" for blob in blobs)
        # Only the old text is believed: a worker can write any heading.
        if "\0" not in old and "\0" not in new and not _SAYS_GENERATED.search(old[:300]):
            edits.append(Edit(path, old, new))
    _cancel_moves(edits)
    for edit in edits:
        edit.leave_out_inline_tests()
    return edits


def as_text(content: bytes) -> str:
    return content.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def _differences(old: list[str], new: list[str]) -> tuple[list[int], Counter[str]]:
    """In linear time. A line is unchanged if it still follows the same line."""
    pairs, added = Counter(itertools.pairwise(["", *old])), []
    for at, pair in enumerate(itertools.pairwise(["", *new])):
        if pairs.get(pair):
            pairs[pair] -= 1
        elif pair[1].strip():
            added.append(at)
    removed = Counter(line.strip() for _, line in pairs.elements())
    del removed[""]
    return added, removed


def _cancel_moves(edits: Sequence[Edit]) -> None:
    def cancel(edit: Edit, removed: Counter[str]) -> Counter[str]:
        moved, added = Counter[str](), []
        for at in edit.added:
            if removed.get(line := edit.lines[at].strip(), 0) > moved.get(line, 0):
                moved[line] += 1
            else:
                added.append(at)
        edit.added = added
        return moved

    gone = Counter[str]()
    for edit in edits:
        edit.removed -= cancel(edit, edit.removed)
        gone.update(edit.removed)
    elsewhere = Counter[str]()
    for edit in edits:
        gone.subtract(moved := cancel(edit, gone))
        elsewhere.update(moved)
    for edit in edits:
        edit.removed = Counter({k: n for k, n in edit.removed.items() if k not in elsewhere})
