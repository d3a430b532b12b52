"""Removing what is no longer needed. Only what pibridge made is ever removed."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pibridge.errors import PibridgeError, Refused
from pibridge.repo import refs
from pibridge.repo.checkout import Checkout
from pibridge.state.store import Store
from pibridge.supervisor import landings, reading, recovery
from pibridge.system import files, paths
from pibridge.system.locks import locked, try_lock
from pibridge.system.text import listing
from pibridge.task import Status, Task
from pibridge.workspace import pool

KEPT_TASKS = 200
IDLE_SECONDS = 7 * 86400
_LITTER_SECONDS = 86400
_STATE = (
    "tasks",
    "scratch",
    "cache",
    "checks.lock",
    "gc.lock",
    "tasks.sqlite",
    "tasks.sqlite-journal",
)
_DATA = ("runtime", "runtime.lock", "packages", "packages.lock")


def gc(older_than: float | None = None, dry_run: bool = False) -> list[str]:
    """Drop old tasks and idle worktrees, and say what went."""
    with Store() as store, locked(paths.state_dir() / "gc.lock"):
        recovery.reap(store, store.live_tasks())
        doomed = {task.id: task for task in _surplus(store)}
        for task in store.tasks():
            if older_than is not None and task.ended and task.ended <= time.time() - older_than:
                doomed[task.id] = task
        removed = _drop_tasks(store, doomed.values(), dry_run)
        if not dry_run:
            with store.transaction():
                discarded = [task for task in store.tasks() if task.status is Status.DISCARDED]
                _drop_refs([task for task in discarded if not store.landings_of(task.id)])
            _sweep(store)
        return removed + _trim_worktrees(store, 0, dry_run)


def tidy(store: Store, spare_worktrees: int) -> None:
    """The light form of `gc`, run as each task ends."""
    if lock := try_lock(paths.state_dir() / "gc.lock"):
        try:
            _drop_tasks(store, _surplus(store), dry_run=False)
            _trim_worktrees(store, spare_worktrees, dry_run=False)
            _sweep(store)
        finally:
            lock.release()


def purge(force: bool, dry_run: bool = False) -> list[str]:
    """Remove every task, worktree, ref and download, and say what went."""
    removed = _purge_tasks(force, dry_run) if paths.store_file().exists() else []
    for top in filter(Path.exists, paths.worktrees_dirs()):
        removed.append(str(top))
        if not dry_run:
            files.remove(top)
    for folder, names in ((paths.state_dir(), _STATE), (paths.data_dir(), _DATA)):
        for path in filter(Path.exists, (folder / name for name in names)):
            if path.is_dir():
                removed.append(str(path))
            if not dry_run:
                files.remove(path)
        if not dry_run:
            with suppress(OSError):  # something of someone else's is in it
                folder.rmdir()
                if folder.parent.name == "pibridge":
                    folder.parent.rmdir()
    return removed


def _purge_tasks(force: bool, dry_run: bool) -> list[str]:
    with Store() as store:
        recovery.reap(store, store.live_tasks())
        if not force and (needed := [t.id for t in store.tasks() if t.live or t.unmerged]):
            raise Refused(
                f"These tasks are live or hold unmerged work: {listing(needed)}. "
                "Merge or discard them, or add --force."
            )
        if dry_run:
            return [_described(task) for task in store.tasks()]
        for task in (live := store.live_tasks()):
            store.send(task.id, "cancel")
        if any(reading.result([task.id], wait=30)[0].task.live for task in live):
            raise Refused("A task has not stopped yet. Try again in a moment.")
        tasks = store.tasks()
        checkouts = list(_checkouts(tasks))
        for checkout, _ in checkouts:
            with landings.settled(store, checkout):
                pass
        with locked(paths.state_dir() / "gc.lock"):
            removed = _drop_tasks(store, tasks, dry_run) + _trim_worktrees(store, 0, dry_run)
        for checkout, _ in checkouts:
            checkout.remove_own_files()
        return removed


def _surplus(store: Store) -> list[Task]:
    return [task for task in store.ended_before_newest(KEPT_TASKS) if not task.unmerged]


def _drop_tasks(store: Store, doomed: Iterable[Task], dry_run: bool) -> list[str]:
    if not (doomed := list(doomed)):
        return []
    with store.transaction():  # so that none is continued or merged as its refs go
        awaited = {task_id for task in store.live_tasks() for task_id in task.request.after}
        doomed = [t for t in doomed if t.id not in awaited and store.get(t.id).run == t.run]
        if not dry_run:
            _drop_refs(doomed)
            for task in doomed:
                store.delete(task.id)
    for task in [] if dry_run else doomed:
        files.remove(paths.task_dir(task.id))
    return [_described(task) for task in doomed]


def _described(task: Task) -> str:
    return f"task {task.id} ({task.status}{', with unmerged work' * task.unmerged})"


def _drop_refs(tasks: Sequence[Task]) -> None:
    for checkout, ids in _checkouts(tasks):
        refs.drop(checkout.git, ids)


def _checkouts(tasks: Sequence[Task]) -> Iterator[tuple[Checkout, set[str]]]:
    by_root: dict[str, set[str]] = {}
    for task in tasks:
        if task.plan.mode == "implement" or task.plan.throwaway:
            by_root.setdefault(task.plan.root, set()).add(task.id)
    for root, ids in by_root.items():
        try:
            checkout = Checkout.at(root)
        except PibridgeError:
            continue  # it is gone, and its refs with it
        yield checkout, ids


def _trim_worktrees(store: Store, spare: int, dry_run: bool) -> list[str]:
    """Keep `spare` clean worktrees for each checkout, and any that holds unsaved edits."""
    removed = []
    for slots in pool.pools():
        usable = [
            s for s in slots if not s.dirty and s.common_dir and s.idle_seconds < IDLE_SECONDS
        ]
        for slot in slots:
            if slot not in usable[:spare] and (lock := slot.try_lock()):
                try:
                    # A stored path may lead through a link to the state folder.
                    unsaved = (Path(place).resolve() for place in store.unsaved_places())
                    if not any(place.is_relative_to(slot.folder.resolve()) for place in unsaved):
                        removed.append(f"worktree {slot.folder}")
                        if not dry_run:
                            slot.discard()
                finally:
                    lock.release()
    return removed


def _sweep(store: Store) -> None:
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
