"""The pool of worktrees: `worktrees/<checkout>/<entry>/w/<name of the checkout>`.

Where commands run at the worktree's own path, its files lie `beside` the checkout. Git still has
its note of the worktree at the path above.

An entry is leased by locking it. `pool_entries` says when one may be leased again, or removed.
"""

import os
import re
import time
import zlib
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from pibridge.errors import GitError, Stalled
from pibridge.git.checkout import Checkout, own_dir
from pibridge.git.worktree import Worktree, registration_of
from pibridge.system import files, paths
from pibridge.system.locks import Lock, locked
from pibridge.workspace import beside, pool_entries
from pibridge.workspace.pool_entries import PoolEntry
from pibridge.workspace.provision.directory_sync import DirectorySync, SyncPass

# As git's note of a worktree has it, whichever PIBRIDGE_HOME made it.
_IN_A_POOL = r"(.*/(worktrees|\.pibridge-worktrees-\w{8})/[0-9a-f]{8}[wnb]?/[0-9a-f]{14})/w/"


class Lease(NamedTuple):
    worktree: Worktree
    entry: PoolEntry
    lock: Lock
    at_own_path: bool  # as it was asked for

    def hand_back(self) -> None:
        if self.worktree.is_beside and not self.at_own_path:
            discard(self.entry)  # there, it could not be the upper layer of an overlay
        else:
            self.entry.mark_clean()
        self.lock.release()

    def abandon(self) -> None:
        self.lock.release()


def lease(checkout: Checkout, commit: str, *, at_own_path: bool) -> Lease:
    """A free worktree, holding whatever it held last. A new one starts empty, at `commit`."""
    name = f"{zlib.crc32(os.fsencode(checkout.root)):08x}{'b' if at_own_path else 'n'}"
    pool = files.private_dir(paths.worktrees_dirs()[0] / name)
    for entry in pool_entries.of_pool(pool):
        if not entry.dirty and (lock := entry.try_lock()):
            if not entry.dirty:
                worktree = _intact(checkout, entry)  # first: a clean entry needs its stamp
                if not worktree:
                    entry.give_up_claim()
                entry.mark_dirty()
                if worktree:
                    return Lease(worktree, entry, lock, at_own_path)
            lock.release()
    # Names sort by age, so the oldest and warmest entry is tried first.
    entry = PoolEntry(pool / f"{int(time.time()):08x}{os.urandom(3).hex()}")
    lock = entry.try_lock()
    assert lock, "the name is new"
    try:
        worktree = _create(checkout, entry, commit)
        if at_own_path:
            move_beside(worktree)
        return Lease(worktree, entry, lock, at_own_path)
    except BaseException:
        lock.release()
        raise


def move_beside(worktree: Worktree) -> None:
    """With all that it holds, if the checkout has a place. A crash leaves it whole in one."""
    if worktree.is_beside:
        return
    entry, old = PoolEntry(worktree.own_dir), worktree.path
    # A name stays reserved though the user has deleted the folder.
    reserved = {other.claimed for other in pool_entries.every()}
    if not (place := beside.claim(worktree.checkout.root, reserved)):
        return
    entry.note_claim(place)
    Worktree(worktree.checkout, entry.folder, place).new_git_dir()
    mirror, names = DirectorySync({}, SyncPass(), lambda: None), set(os.listdir(old)) - {".git"}
    files.unlock_folders(old)
    for name in names:
        mirror.copy(old / name, place / name)
    if mirror.left_out:
        beside.release(place)
        return
    entry.mark_moved()
    for name in names:
        files.remove(old / name)
    worktree.drop_git_dir()
    worktree.path = place


def discard(entry: PoolEntry) -> None:
    """Remove the entry and git's note of it. Call with its lock held."""
    common_dir = entry.common_dir
    place = entry.beside
    (entry.folder / "link").unlink(missing_ok=True)  # so that half of it is never leased
    if place:
        beside.release(place)
    files.remove(entry.folder)
    if common_dir:
        with suppress(Stalled, OSError):  # the next `gc` will try again
            unregister_vanished(common_dir)


def unregister_vanished(common_dir: Path, dry_run: bool = False) -> list[Path]:
    """Remove git's notes of entries that are gone. `worktree prune` would take the user's too."""
    vanished = []
    for note in common_dir.glob("worktrees/*/gitdir"):
        with suppress(FileNotFoundError):
            target = os.path.normpath(note.parent / os.fsdecode(note.read_bytes()).strip())
            found = re.match(_IN_A_POOL, Path(target).as_posix())
            if found and not Path(found[1]).exists():
                vanished.append((note, note.read_bytes()))
    if vanished and not dry_run:
        with _registry_locked(common_dir):
            for note, seen in vanished:
                if note.exists() and note.read_bytes() == seen:  # git uses a free name again
                    files.remove(note.parent)
    return [note.parent for note, _ in vanished]


def _registry_locked(common_dir: Path) -> AbstractContextManager[None]:
    """Git's own bookkeeping of worktrees fails when two commands change it at once."""
    return locked(own_dir(common_dir) / "worktrees.lock", "git's list of worktrees")


def _intact(checkout: Checkout, entry: PoolEntry) -> Worktree | None:
    if entry.common_dir == checkout.common_dir and (entry.folder / "link").exists():
        note = registration_of(entry.folder) / "gitdir"
        path = Path(os.fsdecode(note.read_bytes()).strip()).parent if note.exists() else Path()
        # The repository may have been cloned anew, and git's name for the worktree reused.
        if path.is_relative_to(entry.folder) and (place := entry.files_of(path)):
            return Worktree(checkout, entry.folder, place)
    return None


def _create(checkout: Checkout, entry: PoolEntry, commit: str) -> Worktree:
    path = entry.folder / "w" / (checkout.root.name or "root").replace(" ", "_")
    files.private_dir(path.parent)
    entry.mark_dirty()
    (entry.folder / "repository").write_bytes(os.fsencode(checkout.common_dir))
    git = checkout.git.using("worktree.useRelativePaths=false", "core.logAllRefUpdates=false")
    add = ("worktree", "add", "--quiet", "--no-checkout", "--detach", "--force", str(path), commit)
    with _registry_locked(checkout.common_dir):
        try:
            git.run(*add)
        except GitError:  # the user's own `git gc` can prune a worktree as it is being made
            files.remove(path)
            git.run(*add)
    (entry.folder / "link").write_bytes((path / ".git").read_bytes())
    return Worktree(checkout, entry.folder, path)
