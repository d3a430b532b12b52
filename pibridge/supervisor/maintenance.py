"""`gc`, `uninstall --purge` and `repair`: looking after pibridge's folders when the user asks.

The first two remove tasks and worktrees. `repair` sets a damaged store aside, and recovers the
tasks that a store has lost.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from pibridge.errors import GitError, GitMissing, Refused, StoreDamaged, StoreError, StoreFull
from pibridge.git import refs
from pibridge.git.checkout import Checkout
from pibridge.merge import write_checkout
from pibridge.model.status import Status
from pibridge.model.task import Task
from pibridge.recovery import endings, kept_work, rebuild_store
from pibridge.recovery.cleanup import (
    checkout_here,
    claim_refs,
    cleanup_lock,
    described_orphan,
    described_tasks,
    drop_refs,
    drop_tasks,
    known_repositories,
    of_worktrees,
    orphaned_refs,
    surplus_tasks,
    sweep_up,
    trim_worktrees,
)
from pibridge.recovery.salvage import salvage_again
from pibridge.store import backups, merge_log
from pibridge.store.tasks import Store, trouble
from pibridge.supervisor import steer_cancel
from pibridge.system import files, paths
from pibridge.system.text import listing
from pibridge.workspace import beside, pool, pool_entries

_STATE = (
    *(
        "tasks",
        "scratch",
        "cache",
        "chat",
        "cluster",
        "networked",
        "network.lock",
        "exclude.lock",
        "checks.lock",
        "gc.lock",
        "tasks.sqlite",
    ),
    *("tasks.sqlite-journal", backups.NAME, rebuild_store.SET_ASIDE),
)
_DATA = ("runtime", "runtime.lock", "packages", "packages.lock")


class GcResult(NamedTuple):
    removed: list[str]
    kept: list[str]  # what could not go, and why


def gc(older_than: float | None = None, dry_run: bool = False) -> GcResult:
    """Drop old tasks and idle worktrees, and say what went. Unsaved edits always stay."""
    before = -1.0 if older_than is None else time.time() - older_than
    done = GcResult([], [])
    backups.release_reserve_if_full()
    with cleanup_lock(), ExitStack() as stack:
        repositories = of_worktrees()
        if not dry_run:  # first, since all else needs room
            done.removed.extend(trim_worktrees(0, dry_run))
        store = stack.enter_context(Store())
        repositories |= known_repositories(store)  # while tasks still lead there
        if not dry_run:
            claim_refs(store)
        unrecorded = endings.reap(store, store.unfinished_tasks())
        try:
            done.removed.extend(_drop_tasks(store, before, dry_run))
        except StoreFull as error:
            done.kept.append(str(error))
        done.removed.extend(trim_worktrees(0, dry_run))
        for repository in repositories:
            _clear(store, repository, before, dry_run, done)
        orphans = _clear_orphans(_checkouts(store.tasks()), dry_run)
        done.removed.extend(orphans.removed)
        done.kept.extend(orphans.kept)
        tasks = (unrecorded.get(task.id, task) for task in store.tasks())
        done.kept.extend([*kept_work.of_tasks(tasks), *kept_work.unknown_to(store)])
    return done


def out_of_place() -> list[str]:
    """For `doctor`: all that `gc` would say it keeps, found without ending or saving a task."""
    with Store() as store:
        found = [*kept_work.of_tasks(store.tasks()), *kept_work.unknown_to(store)]
        with suppress(GitMissing):
            for repository in known_repositories(store):
                if orphans := [one.task_id for one in orphaned_refs(store, repository)]:
                    found.append(described_orphan(repository, orphans))
        return found


def _drop_tasks(store: Store, ended_before: float, dry_run: bool) -> list[str]:
    for task in store.tasks():
        if task.unsaved and not dry_run:
            salvage_again(store, task.id)
    doomed = {task.id: task for task in surplus_tasks(store)}
    for task in store.tasks():
        if task.run.ended and task.run.ended <= ended_before and not kept_work.must_stay(task):
            doomed[task.id] = task
    removed = drop_tasks(store, doomed.values(), dry_run)
    if not dry_run:
        with store.transaction():
            discarded = [task for task in store.tasks() if task.status is Status.DISCARDED]
            drop_refs([task for task in discarded if not task.merges.count])
        sweep_up(store)
    return removed


def _clear_orphans(checkouts: Iterable[Checkout], dry_run: bool) -> GcResult:
    found = dict(one for checkout in checkouts for one in beside.orphans(checkout.root))
    idle = sorted(place for place, was_in_use in found.items() if not was_in_use)
    for place in [] if dry_run else idle:
        beside.release(place)
    advice = "and no task has them. Copy what you need, then delete it."
    return GcResult(
        [f"worktree {place}" for place in idle],
        [f"A worker's unsaved edits may be in {p}, {advice}" for p in sorted(found.keys() - idle)],
    )


def _clear(store: Store, repository: Path, before: float, dry_run: bool, done: GcResult) -> None:
    """Remove from a repository the refs and the notes of worktrees that nothing needs."""
    stale = pool.unregister_vanished(repository, dry_run)
    done.removed.extend(f"git's note of a worktree that is gone, {note}" for note in stale)
    orphans = list(orphaned_refs(store, repository))
    doomed = [one.task_id for one in orphans if one.is_abandoned and one.made <= before]
    if doomed and not dry_run:
        refs.drop(repository, doomed)
    done.removed.extend(f"the refs of {task_id}, which no store has" for task_id in doomed)
    if left := [one.task_id for one in orphans if one.task_id not in doomed]:
        done.kept.append(described_orphan(repository, left))


def purge(force: bool, dry_run: bool = False) -> list[str]:
    """Remove every task, worktree, ref and download, and say what went."""
    if paths.cluster_dir().exists():
        from pibridge.cluster.node import cleanup

        cleanup.refuse_if_needed(force)
    has_tasks = paths.store_file().exists() or any(pool_entries.every())
    removed = _purge_tasks(force, dry_run) if has_tasks else []
    for top in filter(Path.exists, paths.worktrees_dirs()):
        removed.append(str(top))
        if not dry_run:
            files.remove(top)
    for folder, names in ((paths.state_dir(), _STATE), (paths.data_dir(), _DATA)):
        for path in (found for name in names for found in sorted(folder.glob(name))):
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
        endings.reap(store, store.unfinished_tasks())
        if not force and (needed := [t.id for t in store.tasks() if t.live or t.unmerged]):
            raise Refused(
                f"These tasks are live or hold unmerged work: {listing(needed)}. "
                "Merge or discard them, or add --force."
            )
        if not force and (unknown := next(kept_work.unknown_to(store), None)):
            raise Refused(f"{unknown} Or add --force.")
        if dry_run:
            return [described_tasks(task) for task in store.tasks()]
        for task in (live := store.live_tasks()):
            store.send(task.id, "cancel")
        names = {task.group if task.is_parked else task.id for task in live}
        if any(steer_cancel.cancel(name).live for name in filter(None, names)):
            raise Refused("A task has not stopped yet. Try again in a moment.")
        tasks, repositories = store.tasks(), known_repositories(store)
        checkouts = {one.root: one for one in _checkouts(tasks)}.values()
        for checkout in checkouts:
            with write_checkout.settled(store, checkout):
                merge_log.drop(checkout, str(store.path))
        with cleanup_lock():
            removed = drop_tasks(store, tasks, dry_run)
            for entry in pool_entries.every():
                entry.mark_expendable()
            removed += trim_worktrees(0, dry_run) + _clear_orphans(checkouts, dry_run).removed
        for repository in repositories:
            pool.unregister_vanished(repository)
        for checkout in checkouts:
            checkout.remove_own_files()
        return removed


def _checkouts(tasks: list[Task]) -> Iterator[Checkout]:
    if here := checkout_here():  # its tasks may have been dropped already
        yield here
    for root in {task.plan.root for task in tasks if task.plan.has_worktree}:
        with suppress(GitError, GitMissing):  # it is gone
            yield Checkout.at(root)


class RepairResult(NamedTuple):
    set_aside: Path | None
    recovered: list[Task]
    kept: list[str]


def _trouble_once_migrated() -> StoreError | None:
    """The records of an older store are read only as it is opened."""
    try:
        Store().close()
    except StoreDamaged as error:
        return error
    return trouble()


def repair() -> RepairResult:
    """It deletes nothing, and leaves a sound store in place."""
    with cleanup_lock():
        backups.release_reserve_if_full()
        problem = trouble() or _trouble_once_migrated()
        if problem and not isinstance(problem, StoreDamaged):
            raise problem
        damaged = rebuild_store.set_aside() if problem else None
        with Store() as store:
            recovered = rebuild_store.recover(store)
            endings.reap(store, store.unfinished_tasks())
            tasks = [store.get(task.id) for task in recovered]
            return RepairResult(
                damaged, tasks, [*kept_work.of_tasks(tasks), *kept_work.unknown_to(store)]
            )
