"""Giving a task's git directory the user's refs as one file, where they have a file for each.

A few are simply copied, since some builds read them. Git changes a ref by renaming a file, so the
packed copy of many is current for as long as no folder of refs has changed.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from pibridge.model import Value
from pibridge.system import files
from pibridge.workspace.provision.fill_worktree import clock

_FEW = 200
_LEFT_OUT = re.compile(rb"refs/pibridge.*|.*\.lock")
_ID = re.compile(rb"[0-9a-f]{40}|[0-9a-f]{64}")
_HEADER = b"# pack-refs with: sorted \n"


class _Packed(Value):
    """The refs of a repository as they were at one moment."""

    moment: int  # by the filesystem's clock
    seen: list[tuple[bytes, int]]  # the folders and the file that they came from, with their times
    text: bytes
    symbolic: list[bytes]  # or broken, and so cannot be packed


def copy_packed(source: Path, target: Path, own_dir: Path, branch: str | None) -> bool:
    """From one git directory to another. False if there are so few that nothing was done."""
    top, note = os.fsencode(source), own_dir / "refs"
    packed = None
    with suppress(FileNotFoundError, msgspec.DecodeError):
        packed = msgspec.msgpack.decode(note.read_bytes(), type=_Packed)
    if not packed or not all(_time(top, name) == at < packed.moment for name, at in packed.seen):
        if not (packed := _pack(top, clock(own_dir))):
            return False
        files.write_atomically(note, msgspec.msgpack.encode(packed))
    (target / "packed-refs").write_bytes(packed.text)
    for folder in ("refs/heads", "refs/tags"):
        (target / folder).mkdir(parents=True)
    for name in [*map(os.fsdecode, packed.symbolic), *[f"refs/heads/{branch}"] * bool(branch)]:
        with suppress(FileNotFoundError):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source / name, target / name)
    return True


def _pack(top: bytes, moment: int) -> _Packed | None:
    """Loose refs are read first: `git gc` packs a ref before it removes the loose one."""
    seen = [(b"packed-refs", _time(top, b"packed-refs"))]
    if len(names := list(_walk(top, b"refs", seen))) <= _FEW:
        return None
    loose = {name: value for name in names if (value := _read(top, name).strip())}
    listed = re.findall(rb"(?m)^(\w+) (.+)$", _read(top, b"packed-refs"))
    refs = {name: value for value, name in listed if not _LEFT_OUT.fullmatch(name)} | loose
    symbolic = [name for name, value in loose.items() if not _ID.fullmatch(value)]
    plain = sorted(refs.keys() - set(symbolic))
    text = b"".join([_HEADER, *(b"%s %s\n" % (refs[name], name) for name in plain)])
    return _Packed(moment, seen, text, symbolic)


def _walk(top: bytes, folder: bytes, seen: list[tuple[bytes, int]]) -> Iterator[bytes]:
    seen.append((folder, _time(top, folder)))
    with suppress(FileNotFoundError, PermissionError), os.scandir(top + b"/" + folder) as entries:
        for entry in entries:
            if not _LEFT_OUT.fullmatch(name := folder + b"/" + entry.name):
                yield from _walk(top, name, seen) if entry.is_dir() else [name]


def _time(top: bytes, name: bytes) -> int:
    with suppress(FileNotFoundError):
        return os.stat(top + b"/" + name).st_mtime_ns
    return 0


def _read(top: bytes, name: bytes) -> bytes:
    with suppress(FileNotFoundError, PermissionError), open(top + b"/" + name, "rb", 0) as file:
        return file.read()
    return b""
