"""A home folder for a worker's tools, where none can be mounted over the user's.

It is made of links to the user's entries, so all is found where programs look for it. New names
can be made in it, and are thrown away. Settings files are there without their logins.
"""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from pibridge.workspace.sandbox import bubblewrap, user_setup
from pibridge.workspace.sandbox.in_place.rules import Access

_BESIDE_HOME = [f"XDG_{kind}_HOME" for kind in ("CONFIG", "CACHE", "DATA", "STATE")]
_BESIDE_HOME += ["GRADLE_USER_HOME"]
# These tools build everything again if their folder has another path.
_PINNED = {"CARGO_HOME": ".cargo", "RUSTUP_HOME": ".rustup", "GOPATH": "go"}
_PNPM_STORES = (".local/share/pnpm/store", "Library/pnpm/store")


class StandInHome:
    def __init__(
        self,
        folder: Path,
        access: Mapping[Path, Access],
        settings: Mapping[Path, Path],
        written: Collection[Path],
    ) -> None:
        """`settings` leads from each name of a file to its clean copy. Tools add to `written`."""
        self.path, self._folder = folder / "home", folder
        self._home, self._settings = Path.home(), settings
        spared = {around for path, may in access.items() if may for around in path.parents}
        self._hidden = {path for path, may in access.items() if not may and path not in spared}
        closed = (p for p, may in access.items() if may < Access.WRITE)
        inner = (*settings, *written, *(p for p in closed if bubblewrap.is_inside(p, written)))
        # These are folders of links too. Any other is one link.
        self._opened = {around.resolve() for path in inner for around in path.parents}
        self._opened |= {cache.parent for cache in user_setup.tool_caches()}  # some are yet to come
        self._opened |= {(self._home / n).resolve() for n in user_setup.WHERE_TOOLS_ADD_FOLDERS}
        self._opened -= {path for path, may in access.items() if may == Access.READ}
        self._mirror(self._home, self.path)
        (self.path / ".cache").mkdir(exist_ok=True)  # scripts take it for granted

    def variables(self, env: Mapping[str, str], project: Path) -> dict[str, str]:
        added = {"HOME": str(self.path)}
        for name in _BESIDE_HOME:
            added |= {name: str(self._stand_in(name, Path(env[name])))} if env.get(name) else {}
        for name, usual in _PINNED.items():
            folder = Path(env.get(name) or self._home / usual)
            if self._needs_a_stand_in(name, folder, env):
                added |= {name: str(self._stand_in(name, folder))} if name in env else {}
            elif folder.is_dir():
                added[name] = str(folder)
        stores = (self._home / name for name in _PNPM_STORES if "PNPM_HOME" not in env)
        store = next(filter(Path.is_dir, (*stores, Path(env.get("PNPM_HOME", "/"), "store"))), None)
        if store and (project / "pnpm-lock.yaml").exists():  # it refuses a store that has moved
            added |= dict.fromkeys(("npm_config_store_dir", "pnpm_config_store_dir"), str(store))
        copies = {str(name): str(copy) for name, copy in self._settings.items()}
        return added | {name: copies[value] for name, value in env.items() if value in copies}

    def _needs_a_stand_in(self, name: str, folder: Path, env: Mapping[str, str]) -> bool:
        """In the real one, Cargo could neither read its logins nor make its cache."""
        return name == "CARGO_HOME" and (
            not (folder / "registry").is_dir()
            or any(path.parent == folder for path in self._settings)
            or any(variable.startswith("CARGO_REGISTRIES_") for variable in env)
        )

    def _stand_in(self, name: str, folder: Path) -> Path:
        if folder.is_relative_to(self._home):
            place = self.path / folder.relative_to(self._home)
            if not os.path.exists(folder) or not place.resolve().is_relative_to(folder.resolve()):
                return place
        self._mirror(folder, self._folder / name)
        return self._folder / name

    def _mirror(self, real: Path, place: Path, around: tuple[Path, ...] = ()) -> None:
        place.mkdir()
        around += (real.resolve(), *real.resolve().parents)  # a link may lead back to these
        for entry in real.glob("*"):
            target, new = Path(os.path.realpath(entry)), place / entry.name
            with suppress(OSError):
                if target in self._settings:
                    new.write_bytes(self._settings[target].read_bytes())
                elif target in self._hidden:
                    if target.is_dir():
                        new.mkdir()
                elif target in self._opened and target not in around and target.is_dir():
                    self._mirror(entry, new, around)
                else:
                    new.symlink_to(entry)
