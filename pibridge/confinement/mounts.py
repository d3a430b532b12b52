"""What the tools' sandbox has in place of the user's temporary folders, sockets and secrets."""

import os
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pibridge.confinement import registries
from pibridge.model.profile import Address
from pibridge.system import files
from pibridge.workspace.sandbox import bubblewrap
from pibridge.workspace.sandbox.bubblewrap import Mount

_LARGEST_COPIED = 50_000_000


class ToolMounts:
    """The mounts so far. `folder` is the turn's own, and holds what they are made from."""

    def __init__(self, folder: Path, readable: Collection[Path]) -> None:
        self._folder = folder
        self._readable = readable
        self._mounts: dict[Path, Mount] = {}
        self._empty: set[Path] = set()  # of the mounts, those that show nothing of the user's
        self.hidden: list[Path] = []

    @property
    def mounts(self) -> list[Mount]:
        return list(self._mounts.values())

    def add(self, mounts: Iterable[Mount], *, are_empty: bool = False) -> None:
        for mount in mounts:
            self._mounts[mount.at] = mount
            is_empty = are_empty or mount.options == bubblewrap.emptied(mount.at).options
            (self._empty.add if is_empty else self._empty.discard)(mount.at)

    def stand_in_for(self, folders: Sequence[Path], needed: Iterable[Path]) -> None:
        """Replace each folder with one that has only the entries that are `needed`.

        The replacement is on disk and not in memory, since a build may fill it.
        """
        own = {place: self._new(files.private_dir) for place in folders}
        self.add((bubblewrap.written_through(own[at], at=at) for at in own), are_empty=True)
        for entry in needed:
            with suppress(OSError):
                if files.is_real_dir(entry):
                    self.add([bubblewrap.read_only(entry)])
                elif entry.is_symlink() or (entry.is_file() and _is_small(entry)):
                    shutil.copy2(entry, own[entry.parent] / entry.name, follow_symlinks=False)

    def hide(self, paths: Iterable[Path], needed: Collection[Path] = ()) -> None:
        """A folder is then empty but for what is `needed` in it, and a file has no content."""
        nothing = self._new(Path.touch)
        for path in sorted(paths):
            is_socket = path.is_socket()
            if not is_socket and bubblewrap.is_inside(path, self._readable):
                continue
            if is_socket or not bubblewrap.is_inside(path, self.hidden[-1:]):
                self.hidden.append(path)
            if not self._shows(path) or not os.path.exists(path):
                continue
            if not path.is_dir():
                self.add([bubblewrap.read_only(nothing, at=path)], are_empty=True)
                continue
            self.add([bubblewrap.emptied(path)])
            spared = (one for one in (*needed, *self._readable) if path in one.parents)
            self.add(bubblewrap.read_only(one) for one in spared if one not in self._mounts)

    def take_out_logins(self, settings_files: Iterable[Path], *, always: Collection[Path]) -> None:
        """Mount copies without logins. Those in `always` are missing otherwise, so all get one."""
        for path in settings_files:
            text = registries.text_of(path)
            clean = registries.without_logins(text)
            is_open = bubblewrap.is_inside(path, self._readable)
            if (path in always or clean != text) and not is_open and self._shows(path):
                self.replace(path, clean)

    def name_hosts(self, forwarded: Mapping[str, Address]) -> None:
        inside = {address.host: place.rpartition(":")[0] for place, address in forwarded.items()}
        lines = [f"{ip} {host}\n" for host, ip in inside.items() if ip.startswith("127.63.")]
        if lines and (hosts := Path("/etc/hosts").resolve()).is_file():
            self.replace(hosts, "".join(lines) + registries.text_of(hosts))

    def replace(self, path: Path, text: str) -> None:
        copy = self._new(lambda new: new.write_bytes(text.encode("utf-8", "surrogateescape")))
        self.add([bubblewrap.written_through(copy, at=path)])

    def _shows(self, path: Path) -> bool:
        nearest = next((one for one in (path, *path.parents) if one in self._mounts), None)
        return nearest not in self._empty

    def _new(self, make: Callable[[Path], object]) -> Path:
        make(path := self._folder / os.urandom(6).hex())
        return path


def _is_small(path: Path) -> bool:
    return path.stat().st_size <= _LARGEST_COPIED
