"""The checkout seen through a worktree: one overlay, with the worktree on top.

    the worktree   the task's tree, and whatever its commands write
    a mask         hides all that the checkout has, but for the ignored entries to show
    the checkout   read, and never written

With a mount for each ignored folder instead, `rm -rf build` would fail on the mount point.
"""

import os
import stat
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from pibridge.system import files
from pibridge.workspace import relative_paths

_OPAQUE = "user.overlay.opaque"  # on a folder that hides its namesakes in the layers below
_LOOK_SECONDS = 0.05


class OverlayMask:
    def __init__(
        self,
        folder: Path,
        checkout: Path,
        shown: Iterable[str],
        holes: Collection[str],
        covered: Collection[str],
    ) -> None:
        """Show `shown` without the `holes` in it. The worktree's files, `covered`, need no mask."""
        self.folder, self._checkout, self._covered = folder, checkout, covered
        self._shown = {name for name in shown if not relative_paths.is_within(name, holes)}
        # Only in these folders can anything of the checkout's show: the others are hidden whole.
        self._open = dict.fromkeys(["", *sorted(relative_paths.all_parents(self._shown))], 0)
        self._next_look = 0.0
        self.was_outrun = False  # a file that is new in the checkout may have been seen
        files.remove(folder)
        for name in self._open:
            (folder / name).mkdir()
            self._hide_the_rest(name)
        for name in holes:
            if any(parent in self._shown for parent in relative_paths.parents(name)):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                white_out(folder / name)

    def keep_up(self, *, at_once: bool = False) -> None:
        """Hide what the user, or another task's merge, has added to the checkout since."""
        if (began := time.monotonic()) < self._next_look and not at_once:
            return
        for name, seen in self._open.items():
            with suppress(OSError):
                if os.stat(os.path.join(self._checkout, name)).st_mtime_ns != seen:
                    self.was_outrun |= self._hide_the_rest(name)
        self._next_look = began + max(_LOOK_SECONDS, 20 * (time.monotonic() - began))

    def _hide_the_rest(self, folder: str) -> bool:
        """Return whether there was anything new to hide."""
        try:
            self._open[folder] = os.stat(self._checkout / folder).st_mtime_ns
            there = set(os.listdir(self._checkout / folder))
        except OSError:
            return False
        found = (
            relative_paths.joined(folder, e) for e in there - set(os.listdir(self.folder / folder))
        )
        known = (self._covered, self._shown, self._open)
        hidden = [name for name in found if not any(name in some for some in known)]
        for name in hidden:
            white_out(self.folder / name)
        return bool(hidden)


def marks(worktree: Path) -> tuple[list[Path], list[str]]:
    """How the overlay noted deletions: whiteouts, and opaque folders."""
    whiteouts, opaque = [], []
    folders = [str(worktree)] if sys.platform == "linux" else []
    while folders:
        if is_opaque(folder := folders.pop()):
            opaque.append(folder)
        with suppress(PermissionError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif not entry.is_file(follow_symlinks=False) and is_whiteout(os.lstat(entry)):
                    whiteouts.append(Path(entry))
    return whiteouts, opaque


def sweep(worktree: Path) -> None:
    """Remove those marks. Git cannot make sense of them."""
    whiteouts, opaque = marks(worktree)
    for whiteout in whiteouts:
        whiteout.unlink()
    for folder in opaque:
        set_opaque(folder, False)


def is_whiteout(status: os.stat_result) -> bool:
    return sys.platform == "linux" and stat.S_ISCHR(status.st_mode) and status.st_rdev == 0


def white_out(path: Path | str) -> None:
    """Hide what the layers below have at this path. It needs no privilege."""
    if sys.platform == "linux":
        os.mknod(path, stat.S_IFCHR, 0)


def is_opaque(folder: str) -> bool:
    if sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(folder, _OPAQUE) == b"y"
    return False


def set_opaque(folder: str, opaque: bool) -> None:
    if sys.platform == "linux" and opaque:
        os.setxattr(folder, _OPAQUE, b"y")
    elif sys.platform == "linux":
        with suppress(OSError):
            os.removexattr(folder, _OPAQUE)
