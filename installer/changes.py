"""A planned change to one file, a plan of several, and writing that plan: every file, or none."""

import difflib
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from pibridge.errors import Refused
from pibridge.installer import records
from pibridge.installer.formats import Document, Syntax, Unreadable
from pibridge.installer.formats.jsonc import MAX_MEGABYTES
from pibridge.installer.formats.splicing import common_ends
from pibridge.installer.hosts import Host
from pibridge.installer.records import Record
from pibridge.system import files
from pibridge.system.locks import locked
from pibridge.system.redaction import Redactor

Kind = Literal["mcp", "skill", "config", "models"]
Action = Literal["create", "update", "delete", "none"]

_SECRET = re.compile(
    r"""(?i)((?:key|token|secret|passw|auth)[\w-]{0,40}["']?\s*[:=]\s*)("(?:[^"\\]|\\.)*"|'[^']*')"""
)

TRIES = 5
BACKUPS_PER_FILE = 10


class EditResult(NamedTuple):
    content: bytes | None  # None for no file
    record: Record | None = None
    note: str = ""


@dataclass
class FileEdit:
    """`decide` is kept, so that it can be asked again if the file changes before we write."""

    path: Path
    kind: Kind
    decide: Callable[[bytes | None], EditResult]
    hosts: list[Host] = field(default_factory=list)
    private: bool = False  # whether a new file is for its owner only
    by_hand: str = ""  # what the user can do if we cannot
    before: bytes | None = None
    outcome: EditResult = field(default=EditResult(None))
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
    path: Path, syntax: Syntax, decide: Callable[[bytes | None, Document], EditResult]
) -> Callable[[bytes | None], EditResult]:
    """A `FileEdit.decide` that parses the file first, and refuses one that cannot be edited."""

    def parsing(content: bytes | None) -> EditResult:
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
class InstallPlan:
    changes: list[FileEdit] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    next_steps: list[str] = field(default_factory=list)
    purged: list[str] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        return [*filter(None, (change.outcome.note for change in self.changes)), *self.remarks]

    def add(self, change: FileEdit) -> None:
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


def apply(changes: Sequence[FileEdit]) -> None:
    known = records.load().files
    if all(c.action == "none" and c.outcome.record == known.get(str(c.path)) for c in changes):
        return
    with locked(files.private_dir(records.folder()) / "lock", "another `pibridge setup`"):
        kept = records.load()
        done: list[FileEdit] = []
        made: list[Path] = []
        place = records.folder()
        try:
            for change in changes:
                place = change.path
                _write(change, made)
                done.append(change)
                kept.files.pop(str(change.path), None)
                if change.outcome.record:
                    kept.files[str(change.path)] = change.outcome.record
            place = records.folder()
            ours = {*kept.folders, *map(str, made)}
            kept.folders = sorted(ours)
            records.save(kept)
        except BaseException as error:
            left = [change for change in reversed(done) if not _roll_back(change)]
            _remove_empty(made)
            if isinstance(error, OSError):
                raise _failure(f"Cannot write {place}: {error.strerror}.", left) from None
            if isinstance(error, Refused):
                raise _failure(str(error), left) from None
            raise
        emptied = {parent for c in changes if c.action == "delete" for parent in c.target.parents}
        if gone := _remove_empty([path for path in emptied if str(path) in ours]):
            kept.folders = sorted(ours - set(map(str, gone)))
            records.save(kept)


def _write(change: FileEdit, made: list[Path]) -> None:
    for _ in range(TRIES):
        if change.action == "none":
            return
        if change.before is not None:
            change.backup = _back_up(change.path, change.before)
        if change.action == "create":
            made += [parent for parent in change.target.parents if not parent.exists()]
            change.target.parent.mkdir(parents=True, exist_ok=True)
        if _swap(change.target, change.before, change.outcome.content, change.private):
            return
        change.prepare()  # the host wrote meanwhile: plan again, on top of what it wrote
    raise Refused(f"{change.path} keeps changing. Close the program that writes it, and try again.")


def _swap(path: Path, expected: bytes | None, content: bytes | None, private: bool) -> bool:
    """Replace the file if it still holds `expected`. All the slow work comes before that check."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        if content is not None:
            hidden = private or expected is not None
            with open(draft, "xb", opener=files.private_opener if hidden else None) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                _copy_permissions(path.stat(), draft)
        if read(path) != expected:
            return False
        if content is None:
            path.unlink()
        else:
            os.replace(draft, path)
        return True
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(status: os.stat_result, to: Path) -> None:
    if sys.platform != "win32":
        with suppress(PermissionError):
            os.chown(to, status.st_uid, status.st_gid)
    to.chmod(stat.S_IMODE(status.st_mode))


def _back_up(path: Path, content: bytes) -> Path:
    folder = files.private_dir(records.folder() / "backups" / records.digest(bytes(path))[:8])
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    backup = folder / f"{stamp}-{records.digest(content)[:4]}-{path.name}"
    files.write_atomically(backup, content, durable=True)
    # The oldest stays: it is the file as it was before pibridge first touched it.
    for old in sorted(folder.iterdir(), key=os.path.getmtime)[1 : 1 - BACKUPS_PER_FILE]:
        old.unlink()
    return backup


def _roll_back(change: FileEdit) -> bool:
    """Return whether the file is free of our change. Someone's later write is never undone."""
    try:
        ours = change.outcome.content
        return change.action == "none" or _swap(change.target, ours, change.before, change.private)
    except (OSError, Refused):
        return False


def _failure(cause: str, left: Sequence[FileEdit]) -> Refused:
    unsure = [
        f"Check {change.path}, which could not be put back"
        + (f"; its backup is {change.backup}." if change.backup else ".")
        for change in left
    ]
    return Refused(" ".join([cause, *(unsure or ["Every file is as it was."])]))


def _remove_empty(folders: Sequence[Path]) -> list[Path]:
    gone = []
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            folder.rmdir()
            gone.append(folder)
    return gone
