"""Keeping a copy of a folder equal to its original, and a worktree's file times fit for builds.

Only what differs is copied. One pass both brings in the original's changes and undoes those of
commands. Copies are never links: a write through one would land in the user's files.

Builds decide by times what to make again. A file that is equal to the checkout's gets its time, so
that the user's build outputs stay valid. Any other is made newer than those outputs.
"""

import filecmp
import mmap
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
from pibridge.workspace.sandbox import overlay

_LARGEST_TEXT = 50_000_000
# Caches that hold the checkout's paths in ways that cannot be repointed.
_TIED_TO_THE_PATH = re.compile(r"/(node_modules/\.(cache|vite\w*)|site-packages/__pycache__)$")
_CLIMBING_PATH = re.compile(
    r"""(?<![\w./])((?:\.\./)+[\w.@+-]+/[\w.@+-]+)[^\s"'`]*?(?=/?[\s"'`])"""
)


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
        self._moved = shell.path_mover(moves)
        self._keeps_binaries = False
        self._entry_point = ""
        self.left_out: list[str] = []  # the originals that could not be copied

    def copy(self, source: Path, target: Path, *, whole: bool = False) -> None:
        """A compiled file cannot be repointed. It is left out unless the copy must be `whole`."""
        self._keeps_binaries, self._entry_point = whole, str(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        self._entry(str(source), str(target), _status(str(target)))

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
                self._folder(source, target, have)
            elif want and stat.S_ISLNK(want.st_mode):
                os.symlink(self._link_target(source), target)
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

    def _folder(self, source: str, target: str, have: os.stat_result | None) -> None:
        self._while_working()
        if not have:
            os.mkdir(target)
        elif have.st_mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(target, 0o755)
        overlay.set_opaque(target, overlay.is_opaque(source))
        present = {entry.name: entry.stat(follow_symlinks=False) for entry in os.scandir(target)}
        for name in os.listdir(source):
            path = os.path.join(source, name)
            if not (self._moves and self._is_tied(path, name)):
                self._entry(path, os.path.join(target, name), present.pop(name, None))
        for name in present:
            files.remove(Path(target, name))

    def _is_tied(self, path: str, name: str) -> bool:
        if name == ".git" and os.path.isfile(path):  # a submodule's way to its git directory
            written = os.fsdecode(Path(path).read_bytes()).partition(": ")[2].strip()
            git_dir = os.path.normpath(os.path.join(os.path.dirname(path), written))
            return self._moved(git_dir) == git_dir
        return bool(_TIED_TO_THE_PATH.search(path.replace(os.sep, "/")))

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

    def _link_target(self, link: str) -> str:
        """Relative links within the checkout, such as a workspace's, are right as they are."""
        written = os.readlink(link)
        leads_to = os.path.normpath(os.path.join(os.path.dirname(link), written))
        if not self._moves or (not os.path.isabs(written) and self._moved(leads_to) != leads_to):
            return written
        return self._moved(leads_to)

    def _file(self, source: str, target: str, want: os.stat_result) -> None:
        if source == self._entry_point and (rebased := self._rebased(source, target, want)):
            Path(target).write_bytes(rebased)
        elif not self._leads_back(source, want):
            _clone(source, target)
        elif (repointed := self._repointed(source, want)) is not None:
            Path(target).write_bytes(repointed)
        elif self._keeps_binaries:
            _clone(source, target)
        else:
            if not source.endswith(".pyc"):
                self.left_out.append(source)
            return
        os.chmod(target, stat.S_IMODE(want.st_mode))
        os.utime(target, ns=(want.st_atime_ns, want.st_mtime_ns))

    def _rebased(self, source: str, target: str, want: os.stat_result) -> bytes | None:
        """A loose file's text, with the relative paths that leave the checkout made to fit.

        They would work through the links around the worktree, but a map of packages, such as
        Yarn's, is also searched by real path.
        """

        def from_target(found: re.Match[str]) -> str:
            start, whole = (os.path.normpath(os.path.join(folder, found[n])) for n in (1, 0))
            if self._moved(whole) != whole or not os.path.exists(start):
                return found[0]
            return os.path.relpath(whole, os.path.dirname(target)).replace(os.sep, "/")

        folder = os.path.dirname(source)
        if not self._moves or want.st_size > _LARGEST_TEXT:
            return None
        text = os.fsdecode(Path(source).read_bytes())
        if "\0" in text or (rebased := _CLIMBING_PATH.sub(from_target, text)) == text:
            return None
        return os.fsencode(self._moved(rebased))

    def _leads_back(self, source: str, want: os.stat_result) -> bool:
        if not self._moves or not want.st_size:
            return False
        with open(source, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as m:
            return shell.may_hold_path(m, self._moves)

    def _repointed(self, source: str, want: os.stat_result) -> bytes | None:
        if want.st_size > _LARGEST_TEXT:
            return None
        content = Path(source).read_bytes()
        # A new length would corrupt a compiled program; Windows' launchers allow it.
        if b"\0" in content and not source.endswith(".exe"):
            return None
        return os.fsencode(_with_working_shebang(self._moved(os.fsdecode(content))))


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _with_working_shebang(script: str) -> str:
    """The kernel takes no space in an interpreter's path, nor a long one; the shell does."""
    import shlex

    found = re.match(r"#!(/.*/python[\d.]*)\n", script)
    if not found or (" " not in found[1] and len(found[1]) < 120):
        return script
    start = f"#!/bin/sh\n'''exec' {shlex.quote(found[1])} \"$0\" \"$@\"\n' '''\n"
    return start + script[found.end() :]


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
