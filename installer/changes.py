"""A planned change to one file, and a plan of several."""

import difflib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from pibridge.errors import Refused
from pibridge.installer.formats import Document, Syntax, Unreadable
from pibridge.installer.formats.jsonc import MAX_MEGABYTES
from pibridge.installer.formats.splicing import common_ends
from pibridge.installer.hosts import Host
from pibridge.installer.records import Record
from pibridge.system.text import Redactor

Kind = Literal["mcp", "skill", "config", "models"]
Action = Literal["create", "update", "delete", "none"]

_SECRET = re.compile(
    r"""(?i)((?:key|token|secret|passw|auth)[\w-]{0,40}["']?\s*[:=]\s*)("(?:[^"\\]|\\.)*"|'[^']*')"""
)


class Outcome(NamedTuple):
    content: bytes | None  # None for no file
    record: Record | None = None
    note: str = ""


@dataclass
class Change:
    """`decide` is kept, so that it can be asked again if the file changes before we write."""

    path: Path
    kind: Kind
    decide: Callable[[bytes | None], Outcome]
    hosts: list[Host] = field(default_factory=list)
    private: bool = False  # whether a new file is for its owner only
    by_hand: str = ""  # what the user can do if we cannot
    before: bytes | None = None
    outcome: Outcome = field(default=Outcome(None))
    backup: Path | None = None

    @property
    def target(self) -> Path:
        """Writing here keeps a symlink a symlink."""
        return Path(os.path.realpath(self.path))

    @property
    def action(self) -> Action:
        if self.outcome.content == self.before:
            return "none"
        if self.before is None:
            return "create"
        return "delete" if self.outcome.content is None else "update"

    def prepare(self) -> None:
        try:
            self.before = read(self.path)
            self.outcome = self.decide(self.before)
            if self.action == "update" and not os.access(self.target, os.W_OK):
                raise Refused(f"{self.path} is read-only. Make it writable.")
            if self.action == "update" and self.target.stat().st_nlink > 1:
                raise Refused(f"Replacing {self.path} would break its hard link. Use a symlink.")
        except Refused as error:
            raise Refused(f"{error} {self.by_hand}".rstrip()) from None

    def diff(self) -> str:
        """Without context and with secrets masked: these files hold keys, and diffs get pasted."""
        if self.action == "none":
            return ""
        old, new = (
            (content or b"").decode(errors="replace").splitlines()
            for content in (self.before, self.outcome.content)
        )
        lines = [f"--- {self.path}", f"+++ {self.path}", *_hunks(old, new)]
        return Redactor()(_SECRET.sub(r'\1"[redacted]"', "\n".join(lines)))


def on_document(
    path: Path, syntax: Syntax, decide: Callable[[bytes | None, Document], Outcome]
) -> Callable[[bytes | None], Outcome]:
    """A `Change.decide` that parses the file first, and refuses one that cannot be edited."""

    def parsing(content: bytes | None) -> Outcome:
        try:
            return decide(content, Document.load(syntax, content))
        except Unreadable as error:
            raise Refused(f"{path} {error}. Correct that, and try again.") from None

    return parsing


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    # difflib is quadratic, so it sees only what lies between the common ends.
    head, tail = common_ends(old, new)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    for tag, a, b, c, d in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            yield f"@@ -{head + a + (b > a)},{b - a} +{head + c + (d > c)},{d - c} @@"
            yield from (f"-{line}" for line in old[a:b])
            yield from (f"+{line}" for line in new[c:d])


def read(path: Path) -> bytes | None:
    try:
        if path.exists() and not path.is_file():
            raise Refused(f"{path} is not a file. Move it away.")
        if path.stat().st_size > MAX_MEGABYTES * 1_000_000:
            raise Refused(f"{path} is over {MAX_MEGABYTES} MB. Make it smaller.")
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Refused(f"Cannot read {path}: {error.strerror}.") from None


@dataclass
class Plan:
    changes: list[Change] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    next_steps: list[str] = field(default_factory=list)
    purged: list[str] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        return [*filter(None, (change.outcome.note for change in self.changes)), *self.remarks]

    def add(self, change: Change) -> None:
        """Hosts may share a file, directly or through a symlink. It changes once."""
        for planned in self.changes:
            if planned.target == change.target and planned.kind == change.kind:
                planned.hosts += [host for host in change.hosts if host not in planned.hosts]
                return
        try:
            change.prepare()
            self.changes.append(change)
        except Refused as error:
            if str(error) not in self.problems:
                self.problems.append(str(error))
