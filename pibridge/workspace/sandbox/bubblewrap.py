"""Bubblewrap's command line, and the places on this machine that a sandbox treats specially.

Everything can be read, and mounts say what can be written.
"""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pibridge.system import paths


class Mount(NamedTuple):
    at: Path
    options: tuple[str, ...]  # all but the last word, which is `at`
    folders: tuple[Path, ...] = ()  # to be made first


_ROOT, _PROC = Path("/"), Mount(Path("/proc"), ("--proc",))
BASE = (Mount(_ROOT, ("--ro-bind", "/")), Mount(Path("/dev"), ("--dev",)), _PROC)
_CONTAINED, _POWERLESS = ("--unshare-pid", "--die-with-parent"), ("--cap-drop", "ALL")


def wrap(
    bwrap: str, mounts: Iterable[Mount], cwd: Path, command: Sequence[str], more: Sequence[str] = ()
) -> list[str]:
    options = [*_CONTAINED, *_POWERLESS, *more, *_options([*BASE, *mounts])]
    return [bwrap, *options, "--chdir", str(cwd), "--", *command]


def with_options(wrapped: Sequence[str], options: Sequence[str]) -> list[str]:
    """A command that `wrap` has made, with mounts or other options that come after its own."""
    end = wrapped.index("--chdir")
    return [*wrapped[:end], *options, *wrapped[end:]]


def wrap_as_it_is(
    bwrap: str, mounts: Iterable[Mount], cwd: Path, command: Sequence[str]
) -> list[str]:
    """Unlike `wrap`, everything can be written, and the mounts say what cannot."""
    options = _options([Mount(_ROOT, ("--dev-bind", "/")), _PROC, *mounts])
    return [bwrap, *_CONTAINED, *options, "--chdir", str(cwd), "--", *command]


def _options(mounts: Iterable[Mount]) -> list[str]:
    """The deeper mount wins; of two in one place, the later."""
    options = []
    for mount in sorted({m.at: m for m in mounts}.values(), key=lambda m: len(m.at.parts)):
        for folder in mount.folders:
            folder.mkdir(parents=True, exist_ok=True)
        options += [*mount.options, str(mount.at)]
    return options


def read_only(path: Path, at: Path | None = None) -> Mount:
    return Mount(at or path, ("--ro-bind-try", str(path)))


def written_through(path: Path, at: Path | None = None) -> Mount:
    return Mount(at or path, ("--bind-try", str(path)))


def in_place_of(folder: Path, path: Path) -> Mount:
    """`path`, written through, over a folder that must still be there.

    Bubblewrap makes a mount point that is missing, which would put an empty folder where the user
    has just moved theirs away. It makes no missing source, so the folder is named as one first.
    """
    return Mount(folder, ("--ro-bind", str(folder), str(folder), "--bind", str(path)))


def emptied(folder: Path) -> Mount:
    return Mount(folder, ("--tmpfs",))


def overlaid(layers: Sequence[Path], upper: Path | None = None, work: Path | None = None) -> Mount:
    """At the place of the first layer, which is the lowest. With no `upper`, writes are lost."""
    sources = [word for layer in layers for word in ("--overlay-src", str(layer))]
    if not upper or not work:
        return Mount(layers[0], (*sources, "--tmp-overlay"))
    return Mount(layers[0], (*sources, "--overlay", str(upper), str(work)), (upper, work))


def shared(writable: Iterable[Path], guarded: Sequence[Path]) -> list[Mount]:
    """What a command may write for real. That may be a device, such as a GPU."""
    mounts = [Mount(path, ("--dev-bind-try", str(path))) for path in writable]
    return [m for m in mounts if m.at.parent != m.at and not is_inside(m.at, guarded)]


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
    """The Unix sockets that have a file, and a program waiting behind it. Linux alone tells."""
    if sys.platform != "linux":
        return []
    listed = os.fsdecode(Path("/proc/net/unix").read_bytes())
    found = set(re.findall(r"(?m)^\S+ \S+ \S+ 00010000 \S+ \S+ +\d+ (/.*)", listed))
    places = (Path(os.path.realpath(name)) for name in found if os.path.exists(name))
    return sorted(place for place in places if place.is_socket())
