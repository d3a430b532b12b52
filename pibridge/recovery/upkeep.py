"""Removing what is no longer needed. Only what pibridge made is ever removed."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pibridge.errors import GitError
from pibridge.repo import refs
from pibridge.repo.checkout import Checkout
from pibridge.state.store import Store
from pibridge.system import files, paths
from pibridge.system.locks import try_lock
from pibridge.task import Task
from pibridge.workspace import pool

KEPT_TASKS = 200
IDLE_SECONDS = 7 * 86400
_LITTER_SECONDS = 86400


def tidy(store: Store, kept_worktrees: int) -> None:
    """The light form of `gc`, run as each task ends."""
    if lock := try_lock(paths.state_dir() / "gc.lock"):
        try:
            drop_tasks(store, surplus(store), dry_run=False)
            trim_worktrees(store, kept_worktrees, dry_run=False)
            sweep(store)
        finally:
            lock.release()


def surplus(store: Store) -> list[Task]:
    return [task for task in store.ended_before_newest(KEPT_TASKS) if not task.unmerged]


def drop_tasks(store: Store, doomed: Iterable[Task], dry_run: bool) -> list[str]:
    if not (doomed := list(doomed)):
        return []
    with store.transaction():  # so that none is continued or merged as its refs go
        awaited = {task_id for task in store.live_tasks() for task_id in task.request.after}
        doomed = [t for t in doomed if t.id not in awaited and store.get(t.id).run == t.run]
        if not dry_run:
            drop_refs(doomed)
            for task in doomed:
                store.delete(task.id)
    for task in [] if dry_run else doomed:
        files.remove(paths.task_dir(task.id))
    return [described(task) for task in doomed]


def described(task: Task) -> str:
    return f"task {task.id} ({task.status}{', with unmerged work' * task.unmerged})"


def drop_refs(tasks: Sequence[Task]) -> None:
    for checkout, ids in checkouts(tasks):
        refs.drop(checkout.git, ids)


def checkouts(tasks: Sequence[Task]) -> Iterator[tuple[Checkout, set[str]]]:
    by_root: dict[str, set[str]] = {}
    for task in tasks:
        if task.plan.has_worktree:
            by_root.setdefault(task.plan.root, set()).add(task.id)
    for root, ids in by_root.items():
        try:
            checkout = Checkout.at(root)
        except GitError:
            continue  # it is gone, and its refs with it
        yield checkout, ids


def trim_worktrees(store: Store, kept: int, dry_run: bool) -> list[str]:
    """Keep `kept` clean worktrees for each checkout, and any that holds unsaved edits."""
    removed = []
    for entries in pool.pools():
        usable = [
            s for s in entries if not s.dirty and s.common_dir and s.idle_seconds < IDLE_SECONDS
        ]
        for entry in entries:
            if entry not in usable[:kept] and (lock := entry.try_lock()):
                try:
                    # A stored path may lead through a link to the state folder.
                    unsaved = (Path(place).resolve() for place in store.unsaved_places())
                    if not any(place.is_relative_to(entry.folder.resolve()) for place in unsaved):
                        removed.append(f"worktree {entry.folder}")
                        if not dry_run:
                            entry.discard()
                finally:
                    lock.release()
    return removed


def sweep(store: Store) -> None:
    """Remove what crashes left behind."""
    state, known = paths.state_dir(), set(store.ids())
    locks = (lock for top in paths.worktrees_dirs() for lock in top.glob("*/*.lock"))
    strays = [
        *(f for f in state.glob("scratch/*") if re.fullmatch(r"[0-9a-f]{12}", f.name)),
        *(f for f in state.glob("tasks/t-??????") if f.name not in known),
        *(f for f in locks if not f.with_suffix("").exists()),
    ]
    for path in strays:
        with suppress(FileNotFoundError):
            if path.lstat().st_mtime < time.time() - _LITTER_SECONDS:
                files.remove(path)
    store.forget_old(time.time() - IDLE_SECONDS)
