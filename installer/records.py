"""What `setup` wrote, so that `update` can tell it from the user's edits and `uninstall` undo it.

Only our own values are kept here, never the user's.
"""

import hashlib
from pathlib import Path
from typing import Any

import msgspec

from pibridge.errors import Refused
from pibridge.installer.formats.splicing import common_ends
from pibridge.model import Value
from pibridge.system import files, paths

FORMAT = 2


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class OriginalSpacing(Value):
    """The spacing that taking an entry out again cannot infer, such as `{}` against `{ }`."""

    digest: str  # of the file that it applies to
    start: int
    end: int
    original: bytes

    @classmethod
    def between(cls, content: bytes, original: bytes) -> "OriginalSpacing | None":
        if content == original:
            return None
        start, tail = common_ends(content, original)
        return cls(digest(content), start, len(content) - tail, original[start:][: -tail or None])

    def mend(self, content: bytes) -> bytes:
        if digest(content) != self.digest:
            return content
        return content[: self.start] + self.original + content[self.end :]


class EntryRecord(Value, tag="entry"):
    host: str
    project: str  # empty for global scope
    written: dict[str, Any] = {}
    made_file: bool = False
    made_table: bool = False
    seam: OriginalSpacing | None = None


class SkillRecord(Value, tag="skill"):
    host: str  # one of those that read it
    project: str  # empty for global scope
    digest: str


class ModelsRecord(Value, tag="models"):
    """What was put into Pi's models.json, by provider."""

    providers: dict[str, dict[str, Any]] = {}  # those that we made, without their models
    models: dict[str, list[dict[str, Any]]] = {}
    made_lists: tuple[str, ...] = ()  # the user's providers that had no `models`
    made_file: bool = False
    made_table: bool = False
    seam: OriginalSpacing | None = None

    @property
    def ids(self) -> list[str]:
        return [f"{name}/{one['id']}" for name, models in self.models.items() for one in models]


class LadderRecord(Value, tag="ladder"):
    """The local models that were put into config.toml."""

    default: str | None = None
    rungs: tuple[str, ...] = ()
    made_list: list[str] = []  # all of `escalation`, if there was none


LocalRecord = ModelsRecord | LadderRecord
Record = EntryRecord | SkillRecord | LocalRecord


class InstallRecords(msgspec.Struct):
    format: int
    files: dict[str, Record] = {}
    folders: list[str] = []  # that we made


class _Stored(InstallRecords):
    models: dict[str, LocalRecord] = {}  # format 1 kept these apart from `files`


class _AnyFormat(msgspec.Struct):
    format: int


def folder() -> Path:
    return paths.state_dir() / "installer"


def load() -> InstallRecords:
    path = folder() / "records.json"
    if not path.exists():
        return InstallRecords(FORMAT)
    content = path.read_bytes()
    try:
        if (found := msgspec.json.decode(content, type=_AnyFormat).format) > FORMAT:
            raise Refused(
                f"{path} has format {found}, and this pibridge reads format {FORMAT}. "
                "Upgrade pibridge."
            )
        stored = msgspec.json.decode(content, type=_Stored)
        return InstallRecords(FORMAT, {**stored.files, **stored.models}, stored.folders)
    except msgspec.MsgspecError as error:
        raise Refused(
            f"{path} is damaged ({error}). Delete it: entries are recognised without it."
        ) from None


def save(records: InstallRecords) -> None:
    content = msgspec.json.format(msgspec.json.encode(records))
    files.write_atomically(folder() / "records.json", content, durable=True)


def erase() -> None:
    """Remove the records, and the backups beside them."""
    files.remove(folder())
