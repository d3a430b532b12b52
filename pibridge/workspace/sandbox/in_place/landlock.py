"""Landlock's rules for files; see landlock(7).

It can only allow, and what a folder allows holds for all below it. So a folder with something more
closed in it gets no rule, and each of its other entries gets one.
"""

import ctypes
import os
import stat
import struct
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pibridge.workspace.sandbox.in_place.rules import Access

assert sys.platform == "linux"
_CREATE_RULESET, _ADD_RULE = 444, 445
_ASK_FOR_VERSION = _PATH_BENEATH = 1
_OLDEST_VERSION = 3  # before it, any file could be truncated
_WRITE_FILE, _READ_FILE, _TRUNCATE = 1 << 1, 1 << 2, 1 << 14
_OF_A_FILE = _WRITE_FILE | _READ_FILE | _TRUNCATE
# Listing is left free: many tools list every folder above the project.
_ALL = _OF_A_FILE | sum(1 << bit for bit in range(4, 14))  # remove, make and move
_libc = ctypes.CDLL(None, use_errno=True)


def ruleset(files: Mapping[Path, Access]) -> int:
    """Its descriptor."""
    if _libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_FOR_VERSION) < _OLDEST_VERSION:
        raise OSError("Landlock is switched off, or Linux is older than 6.2")
    rules = _checked(_libc.syscall(_CREATE_RULESET, struct.pack("Q", _ALL), ctypes.c_size_t(8), 0))
    for path, access in grants(files):
        with suppress(OSError):  # it is not there, or is out of the user's own reach
            _allow(rules, path, _ALL if access is Access.WRITE else _READ_FILE)
    return rules


def grants(files: Mapping[Path, Access]) -> Iterator[tuple[str, Access]]:
    given = {"/": Access.READ} | {str(path): access for path, access in files.items()}
    lowest: dict[str, Access] = {}  # of the rules below each folder
    for rule, access in files.items():
        for folder in map(str, rule.parents):
            lowest[folder] = min(access, lowest.get(folder, access))
    left = list(given.items())
    while left:
        path, access = left.pop()
        if whole := min(access, lowest.get(path, access)):
            yield path, whole
        if whole < access:
            with suppress(OSError), os.scandir(path) as entries:
                # A link is judged by what it leads to.
                left += [
                    (e.path, access) for e in entries if e.path not in given and not e.is_symlink()
                ]


def _allow(rules: int, path: str, rights: int) -> None:
    opened = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        rights &= _ALL if stat.S_ISDIR(os.fstat(opened).st_mode) else _OF_A_FILE
        _libc.syscall(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", rights, opened), 0)
    finally:
        os.close(opened)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result
