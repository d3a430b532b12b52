"""Keeping a copy of a folder equal to its original, and a worktree's file times fit for builds.

Only what differs is copied. One pass both brings in the original's changes and undoes those of
commands. Copies are never links: a write through one would land in the user's files.

Builds decide by times what to make again. A file that is equal to the checkout's gets its time, so
that the user's build outputs stay valid. Any other is made newer than those outputs.
"""

import filecmp
import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pibridge.git.worktree import Worktree
from pibridge.system import files, shell
from pibridge.workspace.provision.repoint import Repointer
from pibridge.workspace.sandbox import overlay

# Bundlers' caches are compressed or signed, so no path in them can be replaced.
_TIED_TO_THE_PATH = re.compile(r"/node_modules/\.(cache|vite\w*)$")


class _LeadsBack(Exception):
    """A compiled file names the user's folder, and cannot be made to name the task's."""


class SyncPass(NamedTuple):
    """When a pass over the copies began and ended, by the filesystem's clock."""

    began: int = 0
    ended: int = 0


class DirectorySync:
    def __init__(
        self, moves: Mapping[str, str], last: SyncPass, while_working: Callable[[], None]
    ) -> None:
        """`moves` maps the folders that copies must not lead back to, to their replacements."""
        self._moves, self._last, self._while_working = moves, last, while_working
        self._moved, self._repointer = shell.path_mover(moves), Repointer(moves)
        self._is_essential = False
        self.left_out: list[str] = []  # the originals that could not be copied

    def copy(self, source: Path, target: Path, *, is_essential: bool = False) -> None:
        """If a file cannot be repointed, nothing is copied, unless the task cannot do without."""
        self._is_essential = is_essential
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._entry(str(source), str(target), _status(str(target)))
        except _LeadsBack:
            files.remove(target)
            self.left_out.append(str(source))

    def _entry(self, source: str, target: str, have: os.stat_result | None) -> None:
        want = _status(source)
        if want and have and self._is_current(want, have):
            return
        if have and not (want and files.kind(want) == files.kind(have) == stat.S_IFDIR):
            files.remove(Path(target))
            have = None
        try:
            if want and files.is_junction(want):
                self._junction(source, target)
            elif want and stat.S_ISDIR(want.st_mode):
                self._folder(source, target, want, have)
            elif want and stat.S_ISLNK(want.st_mode):
                os.symlink(self._link_target(source, target), target)
            elif want and stat.S_ISREG(want.st_mode):
                self._file(source, target, want)
            elif want and stat.S_ISSOCK(want.st_mode) and self._moves:
                os.symlink(source, target)
            elif want and overlay.is_whiteout(want):
                overlay.white_out(target)
        except FileNotFoundError:  # the user's package manager is at work
            pass
        except PermissionError:
            self.left_out.append(source)

    def _folder(
        self, source: str, target: str, want: os.stat_result, have: os.stat_result | None
    ) -> None:
        self._while_working()
        mode = stat.S_IMODE(want.st_mode) | stat.S_IRWXU  # a private folder stays private
        if not have:
            os.mkdir(target, mode)
        elif stat.S_IMODE(have.st_mode) != mode:
            os.chmod(target, mode)
        overlay.set_opaque(target, overlay.is_opaque(source))
        present = {entry.name: entry.stat(follow_symlinks=False) for entry in os.scandir(target)}
        wanted = {name: os.path.join(source, name) for name in os.listdir(source)}
        if self._moves:
            wanted = {name: path for name, path in wanted.items() if not self._is_tied(path, name)}
        # First, since where case does not count, an old name may be in the way of a new one.
        for name in present.keys() - wanted.keys():
            files.remove(Path(target, name))
        for name, path in wanted.items():
            self._entry(path, os.path.join(target, name), present.get(name))

    def _is_tied(self, path: str, name: str) -> bool:
        if name == ".git" and os.path.isfile(path):  # a submodule's way to its git directory
            written = os.fsdecode(Path(path).read_bytes()).partition(": ")[2].strip()
            git_dir = os.path.normpath(os.path.join(os.path.dirname(path), written))
            return self._moved(git_dir) == git_dir
        return name[0] == "." and bool(_TIED_TO_THE_PATH.search(path.replace(os.sep, "/")))

    def _is_current(self, want: os.stat_result, have: os.stat_result) -> bool:
        # A process can set a file's modification time, but not its change time.
        if want.st_ctime_ns >= self._last.began or have.st_ctime_ns > self._last.ended:
            return False
        if files.kind(want) == stat.S_IFLNK:
            return files.kind(have) == stat.S_IFLNK
        return (
            stat.S_ISREG(want.st_mode)
            and (want.st_mode, want.st_mtime_ns) == (have.st_mode, have.st_mtime_ns)
            and (want.st_size == have.st_size or bool(self._moves))
        )

    def _junction(self, source: str, target: str) -> None:
        """It is always absolute. A symlink in its place would need an administrator."""
        if not self._moves or os.path.isdir(source):  # of the user's, none that leads nowhere
            leads_to = os.path.realpath(source).removeprefix("\\\\?\\")
            files.link_folder(Path(target), Path(self._moved(leads_to)))

    def _link_target(self, link: str, copy: str) -> str:
        """A relative link stays as it is if it then leads to the right place."""
        written = os.readlink(link)
        old, new = (
            os.path.normpath(os.path.join(os.path.dirname(p), written)) for p in (link, copy)
        )
        return written if not self._moves or new == self._moved(old) else self._moved(old)

    def _file(self, source: str, target: str, want: os.stat_result) -> None:
        _clone(source, target)
        if not self._repointer.repoint(target) and not self._is_essential:
            raise _LeadsBack
        os.chmod(target, stat.S_IMODE(want.st_mode))
        os.utime(target, ns=(want.st_atime_ns, want.st_mtime_ns))


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _clone(source: str, target: str) -> None:
    """Copy a file, sharing its blocks where the filesystem can."""
    if sys.platform == "linux":
        import fcntl

        clone_file = 0x40049409
        with open(source, "rb") as original, open(target, "wb") as copy, suppress(OSError):
            fcntl.ioctl(copy, clone_file, original.fileno())
            return
    elif sys.platform == "darwin":
        import ctypes

        if ctypes.CDLL(None).clonefile(os.fsencode(source), os.fsencode(target), 0) == 0:
            return
    shutil.copyfile(source, target)


def align_times(
    worktree: Worktree, tracked: Iterable[str], outdated: Collection[str], newest_output: int
) -> None:
    """`outdated` names files that some output was built from another version of."""
    clock = worktree.own_dir / "aligned"
    last = clock.stat().st_mtime_ns if clock.exists() else None
    fresh = max(time.time_ns(), newest_output + 1_000_000)
    ours, theirs = (os.path.join(top, "") for top in (worktree.path, worktree.checkout.root))
    any_moved = False
    for name in tracked:
        own = _file_status(ours + name)
        if own and last and own.st_mtime_ns < last < own.st_ctime_ns:
            # Written and then backdated. Git, which compares whole seconds, can miss that.
            worktree.restore([name])
            own = _file_status(ours + name)
        if not own:
            continue
        users = None if name in outdated else _file_status(theirs + name)
        wanted = fresh
        if users and users.st_size == own.st_size:
            if users.st_mtime_ns == own.st_mtime_ns and last and own.st_ctime_ns <= last:
                continue
            if _have_equal_bytes(ours + name, theirs + name):
                wanted = users.st_mtime_ns
        os.utime(ours + name, ns=(wanted, wanted))
        any_moved = True
    if any_moved:
        worktree.note_times()
    clock.touch()


def _file_status(path: str) -> os.stat_result | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def _have_equal_bytes(one: str, other: str) -> bool:
    filecmp.clear_cache()
    try:
        return filecmp.cmp(one, other, shallow=False)
    except OSError:
        return False
