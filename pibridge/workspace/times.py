"""Giving a worktree's files the times by which builds decide what to make again.

A file that is equal to the checkout's gets its time, so that the user's build outputs stay valid.
Any other is made newer than those outputs.
"""

import filecmp
import os
import stat
import time
from collections.abc import Collection, Iterable

from pibridge.repo.worktree import Worktree


def align(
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
