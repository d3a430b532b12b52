"""`gc` and `uninstall --purge`: removing tasks and worktrees because the user asks."""

import time
from contextlib import suppress
from pathlib import Path

from pibridge.errors import Refused
from pibridge.merge import receipts
from pibridge.recovery import endings, upkeep
from pibridge.state.store import Store
from pibridge.supervisor import reading
from pibridge.system import files, paths
from pibridge.system.locks import locked
from pibridge.system.text import listing
from pibridge.task import Status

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
        endings.reap(store, store.live_tasks())
        doomed = {task.id: task for task in upkeep.surplus(store)}
        for task in store.tasks():
            if older_than is not None and task.ended and task.ended <= time.time() - older_than:
                doomed[task.id] = task
        removed = upkeep.drop_tasks(store, doomed.values(), dry_run)
        if not dry_run:
            with store.transaction():
                discarded = [task for task in store.tasks() if task.status is Status.DISCARDED]
                upkeep.drop_refs([task for task in discarded if not store.merges_of(task.id)])
            upkeep.sweep(store)
        return removed + upkeep.trim_worktrees(store, 0, dry_run)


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
        endings.reap(store, store.live_tasks())
        if not force and (needed := [t.id for t in store.tasks() if t.live or t.unmerged]):
            raise Refused(
                f"These tasks are live or hold unmerged work: {listing(needed)}. "
                "Merge or discard them, or add --force."
            )
        if dry_run:
            return [upkeep.described(task) for task in store.tasks()]
        for task in (live := store.live_tasks()):
            store.send(task.id, "cancel")
        if any(reading.result([task.id], wait=30)[0].task.live for task in live):
            raise Refused("A task has not stopped yet. Try again in a moment.")
        tasks = store.tasks()
        checkouts = list(upkeep.checkouts(tasks))
        for checkout, _ in checkouts:
            with receipts.settled(store, checkout):
                pass
        with locked(paths.state_dir() / "gc.lock"):
            removed = upkeep.drop_tasks(store, tasks, dry_run) + upkeep.trim_worktrees(
                store, 0, dry_run
            )
        for checkout, _ in checkouts:
            checkout.remove_own_files()
        return removed
