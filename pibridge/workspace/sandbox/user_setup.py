"""How a task gets each part of the user's set-up: through an overlay, as a copy, or not.

What lies outside the checkout, such as their home folder, is seen as it is. Every write to it is
kept in the worktree's `outside` folder.
"""

import os
import re
import tomllib
import zlib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pibridge.git import trees
from pibridge.git.worktree import Worktree
from pibridge.model.request import Check, Plan
from pibridge.system import files, shell
from pibridge.workspace import relative_paths
from pibridge.workspace.provision import dependencies
from pibridge.workspace.provision.find_ignored import (
    MOST_FILES_LOOKED_AT,
    DirFingerprint,
    IgnoredFiles,
    dir_fingerprint,
    files_of,
    goes_with_its_folder,
)
from pibridge.workspace.sandbox import bubblewrap
from pibridge.workspace.sandbox.bubblewrap import Mount

# Variables that name a folder of build outputs or of installed packages, and then a cache.
OUTPUTS = re.compile(r"\w*(TARGET|BUILD)_DIR|VIRTUAL_ENV|UV_PROJECT_ENVIRONMENT")
_CACHES = re.compile(r"(?i)(?!XDG_|PI|NODE_COMPILE)\w*(CACHE(_?DIR)?|STORE_DIR|_HOME)|GOPATH")
_OTHERS = ("CONDA_PREFIX", "PIP_CACHE_DIR", "XDG_CACHE_HOME")
_CACHES_AT_HOME = (
    *(".npm", ".pnpm-store", ".local/share/pnpm/store", ".yarn/berry", ".bun/install/cache"),
    *(".cargo/registry", ".cargo/git", "go/pkg", ".m2/repository", ".m2/wrapper", ".gradle"),
    *(".nuget/packages", ".ivy2", ".ccache", "Library/pnpm/store"),
)
_CACHES_BELOW = (
    *(("CARGO_HOME", "registry"), ("CARGO_HOME", "git"), ("GOPATH", "pkg")),
    *(("GRADLE_USER_HOME", ""), ("PNPM_HOME", "store")),
)
WHERE_TOOLS_ADD_FOLDERS = (".cache", ".config", ".local", ".local/share", ".local/state")
_CAN_BE_OVERLAID = ("ext4", "xfs", "btrfs", "f2fs", "zfs", "tmpfs", "bcachefs")
_MOST_ENTRIES = 300  # each is a mount, and bubblewrap's time grows with their square
MOST_CACHE_FILES, MOST_CACHE_BYTES = 2000, 50_000_000  # in one cache, for it to be copied


class CopyBudget(NamedTuple):
    files: int
    size: int

    def fitting(self, fingerprints: dict[str, DirFingerprint]) -> list[str]:
        """The smallest go first, so that one huge folder does not push out all the rest."""
        chosen, files, size = [], 0, 0
        for name, one in sorted(fingerprints.items(), key=lambda item: self._share(item[1])):
            if files + one.files <= self.files and size + one.size <= self.size:
                chosen.append(name)
                files, size = files + one.files, size + one.size
        return chosen

    def _share(self, one: DirFingerprint) -> float:
        return max(one.files / self.files, one.size / self.size)


_MOST_COPIED = CopyBudget(100_000, 2_000_000_000)


class EntrySelection(NamedTuple):
    """The checkout's ignored entries, by how commands get them."""

    shown: list[str]  # through an overlay
    copied: list[str]
    left_out: list[str]  # too large to copy


class OutsideMounts(NamedTuple):
    mounts: list[Mount]
    copies: dict[str, Path]  # to be made first, by their path in the `outside` folder
    too_large: list[Path]  # caches that `setup` and verify write for real, and workers only read


class MountPlan(NamedTuple):
    worktree: Worktree
    ignored: IgnoredFiles
    tracked: Collection[str]  # the files of the task's tree
    path: Path  # where commands see the task's tree
    shown: list[str]  # through the overlay
    copies: dict[str, Path]  # by path in the worktree
    outside: OutsideMounts
    moves: dict[str, str]  # at the worktree's own path: each of the user's folders, to its copy
    environment: Path | None  # the project's Python environment, as commands see it
    left_out: list[str]  # for their size
    hidden: list[Mount]  # over the repository: in a trial, and for a worker of a task with `hide`

    @property
    def at_own_path(self) -> bool:
        """Commands see the tree at the worktree's path, and not at the checkout's."""
        return self.path == self.worktree.path

    def following(self, folders: Mapping[str, str]) -> "MountPlan":
        """With the dependencies of these renamed folders gone along, as `mv` would take them."""
        if not folders:
            return self
        root, ignored = self.worktree.checkout.root, self.ignored

        def moved(name: str) -> str:
            new = trees.after_renames(name, folders)
            entry = next((p for p in relative_paths.parents(name) if p in ignored.entries), name)
            is_taken = new in self.tracked or new in ignored.entries
            return new if goes_with_its_folder(entry) and not is_taken else name

        def with_moved(names: Collection[str]) -> list[str]:
            return sorted({*names, *map(moved, names)})

        going = relative_paths.without(
            root, (n for n in self.shown if moved(n) != n), ignored.excluded
        )
        copies = {name: root / name for name in going} | self.copies
        return self._replace(
            shown=[name for name in self.shown if moved(name) == name],
            copies={moved(name): original for name, original in copies.items()},
            ignored=ignored._replace(
                secrets=with_moved(ignored.secrets),
                included=with_moved(ignored.included),
                essential=set(with_moved(ignored.essential)),
                foreign=set(with_moved(ignored.foreign)),
            ),
        )

    @property
    def users_git_dir(self) -> Path:
        """Where commands find it. At the checkout's path, the task's own git directory hides it."""
        worktree = self.worktree
        return worktree.checkout.common_dir if self.at_own_path else worktree.own_dir / "users-git"


def copy_what_fits(ignored: IgnoredFiles) -> EntrySelection:
    optional = {n: s for n, s in ignored.entries.items() if n not in ignored.essential}
    copied = relative_paths.outermost([*ignored.essential, *_MOST_COPIED.fitting(optional)])
    return EntrySelection([], copied, sorted(ignored.entries.keys() - set(copied)))


def users_environment(root: Path, ignored: IgnoredFiles) -> Path | None:
    """The Python environment that the user's commands in the checkout would use."""
    own = [root / name for name in ignored.environments]
    active = dependencies.activated_environment()
    if active and active.resolve() not in [folder.resolve() for folder in own]:
        return active.resolve()
    return own[0] if own else dependencies.kept_elsewhere(root)


def output_folders(root: Path, plan: Plan, environment: Path | None) -> dict[str, Path]:
    """The folders outside the checkout that its builds and installs write, as they are named."""
    named = named_folders()
    found = {
        os.environ.get(variable, str(folder)): folder
        for variable, folder in named.items()
        if OUTPUTS.fullmatch(variable) and variable != "VIRTUAL_ENV"
    }
    if environment and (
        dependencies.is_python_project(root, plan.directory)
        or dependencies.editable_installs(environment, root)
    ):
        found[str(dependencies.activated_environment() or environment)] = environment
    return {written: f for written, f in found.items() if not f.is_relative_to(root)}


def folders_used(check: Check, plan: Plan, seen: MountPlan) -> set[Path]:
    """The folders outside the checkout that hold its builds, or that the command names."""
    root = seen.worktree.checkout.root
    words = (word for command in shell.simple_commands(check.command) for word in command)
    places = (os.path.expandvars(os.path.expanduser(word.rpartition("=")[2])) for word in words)
    named = {Path(os.path.realpath(root / check.directory / p)) for p in places if "/" in p}
    ours = [root, *bubblewrap.own_folders()]
    return {*output_folders(root, plan, seen.environment).values()} | {
        folder
        for folder in filter(os.path.isdir, named)
        if not any(folder.is_relative_to(one) or one.is_relative_to(folder) for one in ours)
    }


def is_written_since(moment: int, folder: Path) -> bool:
    if dependencies.is_python_environment(folder):  # an install changes the folder that gets it
        found = map(os.stat, dependencies.package_folders(folder))
        return any(status.st_ctime_ns >= moment for status in found)
    below = islice(files_of(folder.parent, folder.name), MOST_FILES_LOOKED_AT)
    return any(status.st_ctime_ns >= moment for _, _, status in below)


def can_be_copied(folder: Path) -> bool:
    found = dir_fingerprint(folder.parent, folder.name, most_files=_MOST_COPIED.files)
    return dependencies.is_python_environment(folder) or bool(_MOST_COPIED.fitting({"": found}))


def named_folders() -> dict[str, Path]:
    """The folders of caches and build outputs that variables or Cargo's settings name."""
    named = {
        name: value
        for name, value in os.environ.items()
        if name in _OTHERS or OUTPUTS.fullmatch(name) or _CACHES.fullmatch(name)
    }
    cargo = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    with suppress(OSError, ValueError, LookupError, TypeError):
        settings = tomllib.loads((cargo / "config.toml").read_text(encoding="utf-8-sig"))
        named.setdefault("CARGO_TARGET_DIR", str(cargo.parent / settings["build"]["target-dir"]))
    found = {name: Path(value).resolve() for name, value in named.items() if os.path.isabs(value)}
    return {name: path for name, path in found.items() if not os.path.isfile(path)}


def private_folders(root: Path, linked: Iterable[Path], writable: Iterable[Path]) -> list[Path]:
    """The folders whose writes are kept from the user. Ignored links lead to `linked`."""
    temporary, home = bubblewrap.temporary_folders(), Path.home().resolve()
    # Any of the usual folders at home may be a link to a larger disk.
    usual = ((home / name).resolve() for name in (*WHERE_TOOLS_ADD_FOLDERS, *_CACHES_AT_HOME))
    wanted = [home, *usual, *named_folders().values(), *linked]
    if not bubblewrap.is_inside(root.parent, temporary):
        wanted.append(root.parent)  # builds are often made beside the checkout
    others = [root, *writable, *bubblewrap.own_folders()]
    usable = {
        folder
        for folder in wanted
        if folder.parent != folder
        and folder not in temporary
        and not bubblewrap.is_inside(folder, others)
        and (os.access(folder, os.W_OK) or _can_be_made(folder, temporary))
    }
    return sorted(
        folder for folder in usable if not bubblewrap.is_inside(folder, usable - {folder})
    )


def _can_be_made(folder: Path, temporary: Iterable[Path]) -> bool:
    return not os.path.lexists(folder) and bubblewrap.is_inside(folder, temporary)


def outside_with_overlays(folders: Iterable[Path], own_dir: Path | None) -> OutsideMounts:
    """`own_dir` is the worktree's. With none, writes are held in memory."""
    mount_points = bubblewrap.mount_points()
    found = OutsideMounts([], {}, [])

    def arrange(folder: Path) -> None:
        name = name_for(folder)
        if not os.path.isdir(folder):
            found.mounts.append(_standing_in(folder, own_dir))
        elif not any(folder in point.parents for point in mount_points):
            places = (own_dir / "outside" / name, own_dir / "work" / name) if own_dir else ()
            found.mounts.append(bubblewrap.overlaid([folder], *places))
        elif len(entries := _entries(folder)) > _MOST_ENTRIES:
            found.mounts.append(bubblewrap.read_only(folder))
        else:  # the kernel takes no layer with a mount below it
            found.mounts.append(_standing_in(folder, own_dir))
            for entry in entries:
                is_local = mount_points.get(entry, "ext4") in _CAN_BE_OVERLAID
                if is_local and files.is_real_dir(entry) and os.access(entry, os.W_OK):
                    arrange(entry)
                else:
                    _leave_as_it_is(found, entry, f"{name}/{entry.name}" if own_dir else None)

    for folder in folders:
        arrange(folder)
    return _with_a_cache_folder(found)


def outside_with_copies(
    folders: Collection[Path], own_dir: Path | None, outputs: Collection[Path], root: Path
) -> OutsideMounts:
    """Caches are copied, new names can be made where tools make them, and the rest is read-only.

    `outputs` are copied too. With no `own_dir` nothing is, and every cache counts as too large.
    """
    home, caches = Path.home().resolve(), tool_caches()
    open_to_new = {*_cache_homes(), *(home / name for name in WHERE_TOOLS_ADD_FOLDERS)}
    open_to_new |= {parent for path in (*caches, *outputs) for parent in path.parents}
    guarded = [root, *bubblewrap.own_folders()]
    found = OutsideMounts([], {}, [])

    def arrange(path: Path, name: str) -> None:
        is_folder = files.is_real_dir(path) and path not in guarded
        is_whole = is_folder and path not in open_to_new
        is_whole = is_whole and not any(other.is_relative_to(path) for other in guarded)
        if own_dir and is_whole and (path in outputs or (path in caches and _is_small(path))):
            found.copies[name] = path
        elif is_folder and path in open_to_new and len(_entries(path)) <= _MOST_ENTRIES:
            found.mounts.extend([] if path in folders else [Mount(path, ("--dir",))])
            for entry in _entries(path):
                arrange(entry, f"{name}/{entry.name}")
        else:
            _leave_as_it_is(found, path, name if own_dir else None)
            if is_whole and path in caches and path.name != "pypoetry":  # it holds environments
                found.too_large.append(path)

    for folder in folders:
        found.mounts.append(_standing_in(folder, own_dir))
        if folder.exists():
            arrange(folder, name_for(folder))
    return _with_a_cache_folder(found)


def tool_caches() -> set[Path]:
    """The folders in which tools keep what they have downloaded or compiled."""
    home, named, tops = Path.home().resolve(), named_folders(), _cache_homes()
    found = {path for name, path in named.items() if re.search(r"(?i)CACHE|STORE_DIR", name)}
    found |= {named[name] / below for name, below in _CACHES_BELOW if name in named}
    found |= {(home / name).resolve() for name in _CACHES_AT_HOME}
    return found.union(*map(_entries, tops)) - set(tops)


def _cache_homes() -> list[Path]:
    home = Path.home().resolve()
    usual = named_folders().get("XDG_CACHE_HOME", home / ".cache")
    return [usual.resolve(), *filter(Path.is_dir, [home / "Library/Caches"])]


def name_for(folder: Path) -> str:
    return f"{zlib.crc32(os.fsencode(folder)):08x}"


def _with_a_cache_folder(found: OutsideMounts) -> OutsideMounts:
    """Add ~/.cache if the user has none, since scripts take it for granted."""
    home = Path.home().resolve()
    is_private = any(m.at == home and m.options[0] != "--ro-bind-try" for m in found.mounts)
    if is_private and not os.path.lexists(home / ".cache"):
        found.mounts.append(Mount(home / ".cache", ("--dir",)))
    return found


def _is_small(cache: Path) -> bool:
    found = dir_fingerprint(cache.parent, cache.name, most_files=MOST_CACHE_FILES)
    return found.files <= MOST_CACHE_FILES and found.size <= MOST_CACHE_BYTES


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        # A network mount that has gone stale does not exist.
        return [p for p in folder.iterdir() if os.path.islink(p) or os.path.exists(p)]
    return []


def _standing_in(folder: Path, own_dir: Path | None) -> Mount:
    """An empty folder of the task's own, in place of the user's."""
    if not own_dir:
        return bubblewrap.emptied(folder)
    private = own_dir / "outside" / name_for(folder)
    return Mount(folder, ("--bind", str(private)), (private,))


def _leave_as_it_is(found: OutsideMounts, entry: Path, name: str | None) -> None:
    """For an entry of a folder that is stood in for. `name` is where a copy of it would go."""
    if not entry.is_symlink():
        found.mounts.append(bubblewrap.read_only(entry))
    elif name:
        found.copies[name] = entry
    else:
        found.mounts.append(Mount(entry, ("--symlink", os.readlink(entry))))
