"""What confined commands may do, in terms that both Linux and macOS can enforce."""

from collections.abc import Callable, Collection, Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from pibridge.model.profile import Address


class Access(IntEnum):
    NONE = 0  # though names and sizes may still be seen
    READ = 1
    WRITE = 2


class Rules(NamedTuple):
    """Paths have their links resolved. Commands may always call a server of their own."""

    files: Mapping[Path, Access]  # the nearest decides, and what none covers can be read
    own: Sequence[Path] = ()  # folders in which a socket is the commands' own
    caches: Collection[Path] = ()  # of the folders that can be written, those that `strict` cannot
    is_offline: bool = True  # or else any address can be called, and any socket that is not closed
    ports: Mapping[int, int] = {}  # of the loopback: those that can be called, and where each leads
    hosts: Collection[Address] = ()
    open_sockets: Collection[Path] = ()
    closed_sockets: Collection[Path] = ()
    own_port: int | None = None  # no other task has it

    def access_to(self, path: Path) -> Access:
        nearest = (self.files[one] for one in (path, *path.parents) if one in self.files)
        return next(nearest, Access.READ)

    @property
    def strict(self) -> "Rules":
        return self._replace(files={**self.files, **dict.fromkeys(self.caches, Access.READ)})


class Enforcement(NamedTuple):
    prefix: Sequence[str]  # to put before a command
    strict_prefix: Sequence[str]
    refused: Callable[[], int] | None = None  # the connections so far, where they can be counted
    is_own: Callable[[int], bool] = lambda port: True  # whether a command's socket has that port
