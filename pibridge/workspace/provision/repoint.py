"""Making the copy of a file name the task's folders where the original names the user's."""

import mmap
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pibridge.system import shell
from pibridge.workspace.provision.dependencies import is_python_environment

_LARGEST_TEXT = 50_000_000
_ZIP = b"PK\x03\x04"  # its checksums would not hold, and nothing in it is opened by path
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_SHORTEST_DISTINCT = 12  # a shorter path, such as /usr/src, is also a piece of many others


class Repointer:
    def __init__(self, moves: Mapping[str, str]) -> None:
        self._moves, self._in_text = moves, shell.path_mover(moves)
        real = {old: _as_long_as(old, new) for old, new in moves.items() if os.path.isabs(old)}
        self._swaps = [(_in_a_binary(old), os.fsencode(new)) for old, new in real.items() if new]
        # What leads to the user's packages leads to none of the checkout's code.
        self._unswappable = [
            _in_a_binary(old)
            for old, new in real.items()
            if not new and not is_python_environment(Path(old))
        ]

    def repoint(self, path: str) -> bool:
        """Returns whether it could be done. A path of another length would corrupt a binary."""
        if not self._moves or not os.path.getsize(path):
            return True
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as read:
            if not shell.may_hold_path(read, self._moves) or read[:4] == _ZIP:
                return True
            is_text = len(read) <= _LARGEST_TEXT and read.find(b"\0") < 0
        os.chmod(path, 0o600)
        if not is_text and not path.endswith(".exe"):  # Windows' launchers take any length
            return self._repoint_binary(path)
        text = self._in_text(os.fsdecode(Path(path).read_bytes()))
        Path(path).write_bytes(os.fsencode(_with_working_shebang(text)))
        return True

    def _repoint_binary(self, path: str) -> bool:
        with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as content:
            for old, new in self._swaps:
                for start, end in [found.span() for found in old.finditer(content)]:
                    content[start:end] = new
            is_signed = sys.platform == "darwin" and content[:4] in _MACH_O
            is_done = not any(old.search(content) for old in self._unswappable)
        if is_signed:  # macOS kills a program that has changed since it was signed
            with suppress(OSError):
                subprocess.run(["codesign", "--force", "--sign", "-", path], capture_output=True)
        return is_done


def _as_long_as(old: str, new: str) -> str | None:
    """A spelling of `new`. The user may have come to the checkout through a link."""
    for spelling in (new, os.path.join(os.path.dirname(old), os.path.basename(new))):
        is_the_same = spelling == new or os.path.realpath(spelling) == new
        if is_the_same and len(os.fsencode(spelling)) == len(os.fsencode(old)):
            return spelling
    return None


def _in_a_binary(folder: str) -> re.Pattern[bytes]:
    """There, a string often has no end mark, and its length comes right before it. So any byte may
    adjoin the path, except those that make it the path of a neighbour."""
    path = Path(folder)
    if len(folder) < _SHORTEST_DISTINCT or len(path.parts) < 3:
        return re.compile(os.fsencode(shell.path_pattern([folder])))
    longer = []
    with suppress(OSError):
        names = (name for name in os.listdir(path.parent) if name.startswith(path.name))
        longer = [re.escape(name.removeprefix(path.name)) for name in names if name != path.name]
    but_for = f"(?!{'|'.join(longer)})" if longer else ""
    return re.compile(os.fsencode(shell.spellings(folder) + but_for))


def _with_working_shebang(script: str) -> str:
    """The kernel takes no space in an interpreter's path, nor a long one; the shell does."""
    found = re.match(r"#!(/.*/python[\d.]*)\n", script)
    if not found or (" " not in found[1] and len(found[1]) < 120):
        return script
    start = f"#!/bin/sh\n'''exec' {shlex.quote(found[1])} \"$0\" \"$@\"\n' '''\n"
    return start + script[found.end() :]
