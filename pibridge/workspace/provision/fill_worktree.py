"""Filling a worktree with what its `MountPlan` asks for, and emptying it of all else.

What `setup` makes from a snapshot of the checkout is kept as a pristine copy, and later trees start
from that. What it makes from a task's tree is never kept, so no task builds on another's.
"""

import functools
import json
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from pibridge.git import snapshot
from pibridge.git.worktree import Worktree
from pibridge.model import Value
from pibridge.system import files
from pibridge.workspace import relative_paths
from pibridge.workspace.provision.directory_sync import DirectorySync, SyncPass
from pibridge.workspace.provision.find_ignored import IgnoredFiles, files_of, is_incidental
from pibridge.workspace.sandbox import overlay
from pibridge.workspace.sandbox.user_setup import MountPlan

_MOST_EDITS = 2000


class PristineCopy(Value):
    """Describes the pristine copy of what `setup` made."""

    conditions: str  # a digest of all but the tree
    inputs: str  # a digest of the part of the tree that `setup` depends on
    tree: str
    made: tuple[str, ...]  # paths in the worktree
    provided: tuple[str, ...]
    generated: tuple[str, ...] = ()  # the tracked files that `setup` wrote


class _Prepared(Value):
    """What the worktree remembers between tasks."""

    provided: tuple[str, ...] = ()  # never part of a task's change
    last_pass: SyncPass = SyncPass()
    source: str = ""  # what the copies were made from, and how
    copies: tuple[str, ...] = ()
    outside_copies: tuple[str, ...] = ()
    submodules: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    unignored_secrets: tuple[str, ...] = ()
    nested: tuple[str, ...] = ()  # the ignored entries inside folders that a worker may move
    kept: PristineCopy | None = None


class Provisioner(NamedTuple):
    worktree: Worktree
    while_working: Callable[[], None] = lambda: None

    def kept(self, conditions: str) -> PristineCopy | None:
        kept = self._load().kept
        return kept if kept and kept.conditions == conditions else None

    def fill(
        self,
        mount_plan: MountPlan,
        ignored: IgnoredFiles,
        tracked: Collection[str],
        kept: PristineCopy | None,
    ) -> list[str]:
        """For a worktree that has just been reset. Return what could not be copied."""
        worktree, before = self.worktree, self._load()
        copies, outside, moves = mount_plan.copies, mount_plan.outside.copies, mount_plan.moves
        provided = [*ignored.foreign, *ignored.included]
        if kept:
            holes = set(tracked) - set(ignored.submodules)
            made = relative_paths.without(self._pristine / "files", kept.made, holes)
            provided = [*dict.fromkeys([*provided, *kept.provided])]
            copies, moves = {name: self._pristine / "files" / name for name in made}, {}
            outside = {entry.name: entry for entry in (self._pristine / "outside").glob("*")}
        source = ascii((kept and kept.conditions, moves))
        last = before.last_pass if before.source == source else SyncPass()
        state = _Prepared(
            provided=tuple(provided),
            last_pass=last,
            source=source,
            copies=tuple(copies),
            outside_copies=tuple(outside),
            submodules=tuple(ignored.submodules),
            secrets=tuple(ignored.secrets),
            unignored_secrets=tuple(ignored.unignored_secrets),
            nested=tuple(name for name in ignored.entries if "/" in name),
            kept=before.kept,
        )
        self._save(state)  # first, so that a half-made copy is never taken for a worker's change
        self._empty(state, [n for n in (*before.submodules, *ignored.submodules) if n in tracked])
        for name in ignored.empty_folders:
            if (target := self._target(name)) and not os.path.lexists(target):
                target.mkdir(parents=True)
        if not copies and not outside and not kept:
            return []

        began, mirror = self._now(), DirectorySync(moves, last, self.while_working)
        for name, original in copies.items():
            if target := self._target(name):
                is_essential = relative_paths.is_within(name, ignored.essential)
                mirror.copy(original, target, is_essential=is_essential)
        if worktree.is_beside:  # where other users can look
            _copy_modes(worktree, relative_paths.all_parents(copies))
        for name, original in outside.items():
            is_environment = (original / "pyvenv.cfg").exists()
            mirror.copy(original, worktree.own_dir / "outside" / name, is_essential=is_environment)
        for name in ignored.secrets if kept else ():
            if relative_paths.is_within(name, mount_plan.copies) and (target := self._target(name)):
                DirectorySync(mount_plan.moves, SyncPass(), self.while_working).copy(
                    worktree.checkout.root / name, target
                )
        self._save(msgspec.structs.replace(state, last_pass=SyncPass(began, self._now())))
        root = worktree.checkout.root
        below = (Path(path) for path in mirror.left_out if Path(path).is_relative_to(root))
        return [path.relative_to(root).as_posix() for path in below]

    def fill_outside(self, mount_plan: MountPlan) -> None:
        """Only what lies outside the checkout, and nothing of what `setup` made."""
        state = msgspec.structs.replace(self._load(), source="", outside_copies=())
        self._save(state)
        files.remove(self.worktree.own_dir / "outside")
        mirror = DirectorySync({}, SyncPass(), self.while_working)
        for name, original in mount_plan.outside.copies.items():
            mirror.copy(original, self.worktree.own_dir / "outside" / name)

    def note_made(self, ignored: IgnoredFiles) -> None:
        """What `setup` or an install has added beside the tree is no part of a worker's change."""
        worktree, state = self.worktree, self._load()
        made, left = [], worktree.leftovers()
        while left:
            if relative_paths.is_within(name := left.pop(), ignored.entries):
                continue
            # A folder that the user has too, empty perhaps, is one where the worker may add files.
            if all(
                files.is_real_dir(top / name) for top in (worktree.path, worktree.checkout.root)
            ):
                left += [
                    relative_paths.joined(name, entry) for entry in os.listdir(worktree.path / name)
                ]
            else:
                made.append(name)
        self._save(msgspec.structs.replace(state, provided=tuple({*state.provided, *made})))

    def keep(
        self,
        conditions: str,
        inputs: str,
        tree: str,
        ignored: IgnoredFiles,
        generated: Iterable[str],
    ) -> None:
        """Save all that the worktree holds beside the tree, but for the user's secrets."""
        worktree, state = self.worktree, self._load()
        deleted = [p.relative_to(worktree.path).as_posix() for p in overlay.marks(worktree.path)[0]]
        made = relative_paths.outermost([*worktree.leftovers(), *ignored.submodules, *deleted])
        goes_on = bool(state.kept and state.source == ascii((conditions, {})))
        self._save(msgspec.structs.replace(state, kept=None, source=""))
        last = SyncPass(state.last_pass.ended + 1, self._now()) if goes_on else SyncPass()
        mirror = DirectorySync({}, last, self.while_working)
        _prune(self._pristine / "files", "", set(made))
        for name in made:
            mirror.copy(worktree.path / name, self._pristine / "files" / name)
        mirror.copy(worktree.own_dir / "outside", self._pristine / "outside")
        _remove_below(self._pristine / "files", ignored.secrets)
        now = self._now()
        self._save(
            msgspec.structs.replace(
                state,
                last_pass=SyncPass(now + 1, now),
                source=ascii((conditions, {})),
                copies=tuple(made),
                outside_copies=tuple(entry.name for entry in worktree.own_dir.glob("outside/*")),
                kept=PristineCopy(
                    conditions, inputs, tree, tuple(made), state.provided, tuple(generated)
                ),
            )
        )

    def forget_kept(self) -> None:
        self._save(msgspec.structs.replace(self._load(), kept=None))
        files.remove(self._pristine)

    def withhold(self, secrets: Iterable[str]) -> None:
        _remove_below(self.worktree.path, secrets)

    def tidy(self) -> None:
        """Leave only the tree, and the copies that the next task can use again."""
        state = self._load()
        self._empty(state, state.submodules)
        self.withhold(state.secrets)
        self.worktree.drop_git_dir()

    def secrets_files(self) -> list[str]:
        """The user's secrets files, as they were when the worktree was filled."""
        return [*(state := self._load()).secrets, *state.unignored_secrets]

    def touched(self, collected: Sequence[str]) -> snapshot.TouchedFiles:
        """What differs on disk, without what we put there and without a profile's outputs."""
        worktree, state = self.worktree, self._load()
        provided = set(state.provided)

        moved = functools.cache(lambda: _in_vanished_folders(worktree, state.nested))

        def is_provided(name: str) -> bool:
            """Whether we put it there, even if the worker has since un-ignored or moved it.

            A copy is recognised by having its original's modification time.
            """
            if relative_paths.is_within(name, provided):
                return True
            ours, theirs = (
                _status(f"{top}/{name}") for top in (worktree.path, worktree.checkout.root)
            )
            if not ours or theirs:
                return bool(ours and theirs and ours.st_mtime_ns == theirs.st_mtime_ns)
            is_backdated = ours.st_mtime_ns < ours.st_ctime_ns
            return is_backdated and name.endswith(tuple(moved().get(ours.st_mtime_ns, ())))

        overlay.sweep(worktree.path)
        # Or `git add` would run git in them, with settings that the worker may have written.
        _remove_below(worktree.path, (f"{name}/.git" for name in state.submodules))
        return snapshot.touched(worktree.git, is_provided, collected)

    def modified(self) -> list[str]:
        """The tracked files that a command has changed."""
        overlay.sweep(self.worktree.path)
        return self.worktree.modified()

    def written_since(self, moment: int) -> list[Path]:
        """The files that a command wrote after `moment`, and that are in no tree yet."""
        worktree = self.worktree
        tops = [worktree.path / name for name in (*worktree.leftovers(), *self._load().submodules)]
        found: list[Path] = []
        left = [str(worktree.own_dir / "outside"), *map(str, tops)]
        while left and len(found) < _MOST_EDITS:
            path = left.pop()
            leaf = os.path.basename(path)
            with suppress(OSError):
                if files.is_real_dir(Path(path)):
                    if leaf == ".cache" or not is_incidental(leaf):
                        left += [entry.path for entry in os.scandir(path)]
                elif _written_at(os.lstat(path)) > moment:
                    found.append(Path(path))
        return found

    def _now(self) -> int:
        return clock(self.worktree.own_dir)

    def _empty(self, state: _Prepared, submodules: Iterable[str]) -> None:
        """Git lists no leftovers inside `submodules`."""
        top, copies = self.worktree.path, set(state.copies)
        overlay.sweep(top)
        around = relative_paths.all_parents(copies)
        for name in self.worktree.leftovers():
            if name in around and files.is_real_dir(top / name):
                _prune(top, name, copies)
            elif name not in copies:
                files.remove(top / name)
        for name in set(submodules) - copies:
            if files.is_real_dir(top / name) and self._target(name):
                _prune(top, name, copies)
        _prune(self.worktree.own_dir / "outside", "", set(state.outside_copies))

    def _target(self, name: str) -> Path | None:
        """Where `name` goes, unless the task's tree has put a link or a file on the way."""
        return _reachable(self.worktree.path, name)

    @property
    def _pristine(self) -> Path:
        return self.worktree.own_dir / "pristine"

    def _load(self) -> _Prepared:
        path = self.worktree.own_dir / "prepared.json"
        return msgspec.convert(json.loads(path.read_bytes()) if path.exists() else {}, _Prepared)

    def _save(self, prepared: _Prepared) -> None:
        text = json.dumps(msgspec.to_builtins(prepared))  # msgspec takes only names that are UTF-8
        files.write_atomically(self.worktree.own_dir / "prepared.json", text.encode())


def clock(own_dir: Path) -> int:
    """The time by the filesystem's own clock, which runs a little behind the system's."""
    (own_dir / "clock").touch()
    return (own_dir / "clock").stat().st_mtime_ns


def _copy_modes(worktree: Worktree, folders: Iterable[str]) -> None:
    for name in folders:
        ours, theirs = _reachable(worktree.path, name), worktree.checkout.root / name
        if ours and files.is_real_dir(ours) and theirs.is_dir():
            ours.chmod(files.mode_like(theirs))


def _in_vanished_folders(worktree: Worktree, entries: Iterable[str]) -> dict[int, list[str]]:
    """The files of the entries whose folder is gone: how their paths would end, by their time."""
    found: dict[int, list[str]] = {}
    root = worktree.checkout.root
    for name in entries:
        if not (worktree.path / name).parent.exists():
            for path, _, status in files_of(root, name):
                ending = Path(path).relative_to((root / name).parent).as_posix()
                found.setdefault(status.st_mtime_ns, []).append(f"/{ending}")
    return found


def _written_at(status: os.stat_result) -> int:
    """A new link to a file, as uv and pnpm make from their caches, moves its change time too."""
    return status.st_ctime_ns if status.st_nlink == 1 else status.st_mtime_ns


def _prune(top: Path, folder: str, spared: Collection[str]) -> None:
    """Remove all that `folder` holds but for the `spared` paths, which start from `top`."""
    around, left = (
        relative_paths.all_parents(spared),
        [folder] if files.is_real_dir(top / folder) else [],
    )
    while left:
        for entry in os.listdir(top / (folder := left.pop())):
            if (name := relative_paths.joined(folder, entry)) in around and files.is_real_dir(
                top / name
            ):
                left.append(name)
            elif name not in spared:
                files.remove(top / name)


def _reachable(top: Path, name: str) -> Path | None:
    folders = (top / parent for parent in relative_paths.parents(name))
    is_clear = all(files.is_real_dir(folder) or not os.path.lexists(folder) for folder in folders)
    return top / name if is_clear else None


def _remove_below(top: Path, unwanted: Iterable[str]) -> None:
    for name in unwanted:
        if path := _reachable(top, name):
            files.remove(path)


def _status(path: str) -> os.stat_result | None:
    with suppress(OSError):
        return os.lstat(path)
    return None
