"""Removing what is no longer needed. Only what pibridge made is ever removed."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress

from pibridge.config import Settings
from pibridge.errors import GitError
from pibridge.group import PREFIX
from pibridge.recovery import kept, leftovers
from pibridge.repo import refs
from pibridge.repo.git import require_git
from pibridge.state import copies
from pibridge.state.groups import Groups
from pibridge.state.outcomes import Outcomes
from pibridge.state.store import Store
from pibridge.system import files, paths, waits
from pibridge.system.locks import locked, try_lock
from pibridge.task import Task
from pibridge.workspace import entries, pool

KEPT_TASKS = 200
IDLE_SECONDS = 7 * 86400
_LITTER_SECONDS = 86400
_UNMERGED = ", with unmerged work"


def alone() -> AbstractContextManager[None]:
    return locked(files.private_dir(paths.state_dir()) / "gc.lock", "other upkeep")


def tidy(store: Store, settings: Settings) -> None:
    """The light form of `gc`, run as each task or group ends. If it fails, the next tries again."""
    if lock := try_lock(paths.state_dir() / "gc.lock"):
        try:
            with waits.briefly():
                trim_worktrees(settings.max_workers + 1, dry_run=False)
                leftovers.claim_refs(store)
                drop_tasks(store, surplus(store), dry_run=False)
                sweep(store)
        finally:
            lock.release()


def surplus(store: Store) -> list[Task]:
    old = store.ended_before_newest(KEPT_TASKS)
    return [task for task in old if not task.unmerged and not kept.must_stay(task)]


def drop_tasks(store: Store, doomed: Iterable[Task], dry_run: bool) -> list[str]:
    if not (doomed := list(doomed)):
        return []
    if any(task.plan.has_worktree for task in doomed):
        require_git()
    with store.transaction():  # so that none is continued or merged as it goes
        awaited = {task_id for task in store.live_tasks() for task_id in task.request.after}
        doomed = [t for t in doomed if t.id not in awaited and store.get(t.id).run == t.run]
        groups = _whole_groups(store, doomed) - awaited
        doomed = [task for task in doomed if not task.group or task.group in groups]
        for group_id in [] if dry_run else groups:
            Groups(store).delete(group_id)
        Outcomes(store).keep([] if dry_run else doomed)
        for task in [] if dry_run else doomed:
            copies.drop(task.id)  # first, or it would seem to have been lost
            store.delete(task.id)
    if not dry_run:
        for name in (*groups, *(task.id for task in doomed)):
            files.remove(paths.task_dir(name))
        drop_refs(doomed)
    sizes = Counter(task.group for task in doomed)
    unmerged = {task.group for task in doomed if task.unmerged}
    return [
        *(described(task) for task in doomed if not task.group),
        *(f"group {g} ({sizes[g]} tasks{_UNMERGED * (g in unmerged)})" for g in sorted(groups)),
    ]


def _whole_groups(store: Store, tasks: Sequence[Task]) -> set[str]:
    """The groups that have no member but these. A group is removed whole, or not at all."""
    ids, groups = {task.id for task in tasks}, {task.group for task in tasks if task.group}
    return {g for g in groups if ids.issuperset(task.id for task in Groups(store).members(g))}


def described(task: Task) -> str:
    return f"task {task.id} ({task.status}{_UNMERGED * task.unmerged})"


def drop_refs(tasks: Sequence[Task]) -> None:
    """Those of a repository that has been moved away stay, until `gc` is run there."""
    for repository, together in leftovers.by_repository(tasks):
        with suppress(GitError):
            ours = [task.id for task in together if not refs.is_anothers(repository, task.id)]
            refs.drop(repository, ours)


def trim_worktrees(most: int, dry_run: bool) -> list[str]:
    """Keep up to `most` clean worktrees for each checkout, and any that may hold unsaved edits."""
    removed = []
    for found in entries.pools():
        usable = [
            e for e in found if not e.dirty and e.common_dir and e.idle_seconds < IDLE_SECONDS
        ]
        for entry in found:
            if entry not in usable[:most] and (lock := entry.try_lock()):
                try:
                    if not entry.may_hold_edits:
                        removed.append(f"worktree {entry.folder}")
                        if not dry_run:
                            pool.discard(entry)
                finally:
                    lock.release()
    return removed


def sweep(store: Store) -> None:
    """Remove what crashes left behind."""
    state = paths.state_dir()
    known = {*store.ids(), *Groups(store).ids(), *copies.ids(), *copies.ids(PREFIX)}
    locks = (lock for top in paths.worktrees_dirs() for lock in top.glob("*/*.lock"))
    strays = [
        *(f for f in state.glob("scratch/*") if re.fullmatch(r"[0-9a-f]{12}", f.name)),
        *(f for f in state.glob("tasks/[tg]-??????") if f.name not in known),
        *(f for f in locks if not f.with_suffix("").exists()),
    ]
    for path in strays:
        with suppress(FileNotFoundError):
            if path.lstat().st_mtime < time.time() - _LITTER_SECONDS:
                files.remove(path)
    store.forget_verdicts(time.time() - IDLE_SECONDS)
