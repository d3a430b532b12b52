"""The places on this machine that a sandbox treats specially."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from pibridge.system import paths


def temporary_folders() -> list[Path]:
    named = ("/tmp", "/var/tmp", os.environ.get("TMPDIR", ""))
    return [Path(name).resolve() for name in named if os.path.isabs(name) and os.path.isdir(name)]


def own_folders() -> list[Path]:
    """pibridge's own folders, which no command may change."""
    return [paths.state_dir(), paths.data_dir(), *paths.worktrees_dirs()]


def users_programs() -> list[Path]:
    """Settings and programs that must stay read-only even inside a writable folder, like /tmp."""
    return [
        p.resolve() for p in (paths.config_file().parent, paths.pi_agent_dir(), Path(sys.prefix))
    ]


def is_inside(path: Path, folders: Iterable[Path]) -> bool:
    # `is_relative_to` parses both paths again, and this is asked a thousand times for a task.
    return any(path.parts[: len(folder.parts)] == folder.parts for folder in folders)


def mount_points() -> dict[Path, str]:
    """Each mount point, with the type of its filesystem."""
    found = {}
    for line in os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines():
        _, place, kind, *_ = line.split(" ")
        found[Path(re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), place))] = kind
    return found


def listening_sockets() -> list[Path]:
    """The Unix sockets that have a file, and a program waiting behind it."""
    listed = os.fsdecode(Path("/proc/net/unix").read_bytes())
    found = set(re.findall(r"(?m)^\S+ \S+ \S+ 00010000 \S+ \S+ +\d+ (/.*)", listed))
    places = (Path(os.path.realpath(name)) for name in found if os.path.exists(name))
    return sorted(place for place in places if place.is_socket())
