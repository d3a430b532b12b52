"""Removing what is no longer needed: old tasks, spare worktrees, and leftovers in repositories.

Only what pibridge made is ever removed, and only if no PIBRIDGE_HOME has a use for it.
"""

import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from pibridge.config import Settings
from pibridge.errors import GitError, GitMissing
from pibridge.git import refs
from pibridge.git.checkout import Checkout
from pibridge.git.command import require_git
from pibridge.model.group import PREFIX
from pibridge.model.task import Task
from pibridge.recovery import endings, kept_work
from pibridge.store import backups
from pibridge.store.history import History
from pibridge.store.tasks import Groups, Store
from pibridge.system import files, paths, waits
from pibridge.system.locks import locked, try_lock
from pibridge.system.text import listing
from pibridge.workspace import pool, pool_entries

KEPT_TASKS = 200
IDLE_SECONDS = 7 * 86400
_LITTER_SECONDS = 86400
_UNMERGED = ", with unmerged work"


def cleanup_lock() -> AbstractContextManager[None]:
    return locked(files.private_dir(paths.state_dir()) / "gc.lock", "other upkeep")


def tidy(store: Store, settings: Settings) -> None:
    """The light form of `gc`, run as each task or group ends. If it fails, the next tries again."""
    if lock := try_lock(paths.state_dir() / "gc.lock"):
        try:
            with waits.briefly():
                trim_worktrees(settings.max_workers + 1, dry_run=False)
                claim_refs(store)
                drop_tasks(store, surplus_tasks(store), dry_run=False)
                sweep_up(store)
        finally:
            lock.release()


def surplus_tasks(store: Store) -> list[Task]:
    old = store.ended_before_newest(KEPT_TASKS)
    done_with = (task for task in old if not task.unmerged and not task.blocked_by)
    without_comments = (task for task in done_with if not paths.task_comments(task.id).exists())
    return [task for task in without_comments if not kept_work.must_stay(task)]


def drop_tasks(store: Store, doomed: Iterable[Task], dry_run: bool) -> list[str]:
    if not (doomed := list(doomed)):
        return []
    if any(task.plan.has_worktree for task in doomed):
        require_git()
    with store.transaction():  # so that none is continued or merged as it goes
        gone = {task.id for task in doomed}
        waiting = [*store.live_tasks(), *(t for t in store.blocked_tasks() if t.id not in gone)]
        awaited = {task_id for task in waiting for task_id in task.request.after}
        doomed = [t for t in doomed if t.id not in awaited and store.get(t.id).run == t.run]
        groups = _whole_groups(store, doomed) - awaited
        doomed = [task for task in doomed if not task.group or task.group in groups]
        for group_id in [] if dry_run else groups:
            Groups(store).delete(group_id)
        History(store).keep([] if dry_run else doomed)
        for task in [] if dry_run else doomed:
            backups.drop(task.id)  # first, or it would seem to have been lost
            store.delete(task.id)
    if not dry_run:
        for name in (*groups, *(task.id for task in doomed)):
            files.remove(paths.task_dir(name))
        drop_refs(doomed)
    sizes = Counter(task.group for task in doomed)
    unmerged = {task.group for task in doomed if task.unmerged}
    return [
        *(described_tasks(task) for task in doomed if not task.group),
        *(f"group {g} ({sizes[g]} tasks{_UNMERGED * (g in unmerged)})" for g in sorted(groups)),
    ]


def _whole_groups(store: Store, tasks: Sequence[Task]) -> set[str]:
    """The groups that have no member but these. A group is removed whole, or not at all."""
    ids, groups = {task.id for task in tasks}, {task.group for task in tasks if task.group}
    return {g for g in groups if ids.issuperset(task.id for task in Groups(store).members(g))}


def described_tasks(task: Task) -> str:
    return f"task {task.id} ({task.status}{_UNMERGED * task.unmerged})"


def drop_refs(tasks: Sequence[Task]) -> None:
    """Those of a repository that has been moved away stay, until `gc` is run there."""
    for repository, together in by_repository(tasks):
        with suppress(GitError):
            ours = [task.id for task in together if not refs.is_anothers(repository, task.id)]
            refs.drop(repository, ours)


def trim_worktrees(most: int, dry_run: bool) -> list[str]:
    """Keep up to `most` clean worktrees for each checkout, and any that may hold unsaved edits."""
    removed = []
    for found in pool_entries.pools():
        usable = [
            e for e in found if not e.dirty and e.common_dir and e.idle_seconds < IDLE_SECONDS
        ]
        for entry in found:
            if entry not in usable[:most] and (lock := entry.try_lock()):
                try:
                    if not entry.may_hold_edits:
                        removed.append(f"worktree {entry.beside or entry.folder}")
                        if not dry_run:
                            pool.discard(entry)
                finally:
                    lock.release()
    return removed


def sweep_up(store: Store) -> None:
    """Remove what crashes left behind."""
    state = paths.state_dir()
    known = {*store.ids(), *Groups(store).ids(), *backups.ids(), *backups.ids(PREFIX)}
    locks = (lock for top in paths.worktrees_dirs() for lock in top.glob("*/*.lock"))
    turns = paths.temporary_turns()
    strays = [
        *turns.parent.glob(f"{turns.name}*"),
        *(f for f in state.glob("scratch/*") if re.fullmatch(r"[0-9a-f]{12}", f.name)),
        *(f for f in state.glob("tasks/[tg]-??????") if f.name not in known),
        *(f for f in locks if not f.with_suffix("").exists()),
    ]
    for path in strays:
        with suppress(FileNotFoundError):
            if path.lstat().st_mtime < time.time() - _LITTER_SECONDS:
                files.remove(path)
    store.forget_verdicts(time.time() - IDLE_SECONDS)


class OrphanedRefs(NamedTuple):
    """The refs of a task that no store or task folder knows."""

    repository: Path
    task_id: str
    made: float
    is_abandoned: bool  # its note leads to a folder that is gone. Without a note, who knows?


def checkout_here() -> Checkout | None:
    with suppress(GitError, GitMissing):
        return Checkout.around(here) if (here := paths.current_dir()) else None
    return None


def by_repository(tasks: Iterable[Task]) -> Iterator[tuple[Path, list[Task]]]:
    """Tasks whose repository is gone are left out."""
    alike: dict[tuple[str, str | None], list[Task]] = {}
    for task in tasks:
        alike.setdefault((task.plan.root, task.plan.repository), []).append(task)
    for together in alike.values():
        if repository := endings.repository_of(together[0]):
            yield repository, together


def of_worktrees() -> set[Path]:
    return set(filter(None, (entry.common_dir for entry in pool_entries.every())))


def known_repositories(store: Store) -> set[Path]:
    """The git directories that tasks or worktrees lead to, and that of the current directory."""
    found = {repository for repository, _ in by_repository(store.tasks())} | of_worktrees()
    return found | {here.common_dir} if (here := checkout_here()) else found


def claim_refs(store: Store) -> None:
    """Note whose they are, where the note is missing or this home has been moved since."""
    owned = (task for task in store.tasks() if task.change and not task.plan.from_ref)
    with suppress(GitError, GitMissing, OSError):
        for repository, tasks in by_repository(owned):
            if ids := {t.id for t in tasks if refs.owner(repository, t.id) != paths.task_dir(t.id)}:
                for task_id in ids & refs.by_task(repository).keys():
                    refs.note_owner(repository, task_id)


def orphaned_refs(store: Store, repository: Path) -> Iterator[OrphanedRefs]:
    found = {}
    with suppress(GitError):  # it is no repository any more
        found = refs.by_task(repository)
    for task_id, times in found.items():
        folder = refs.owner(repository, task_id)
        if not store.status(task_id) and not (folder and folder.exists()):
            yield OrphanedRefs(repository, task_id, max(times.values()), bool(folder))


def described_orphan(repository: Path, task_ids: list[str]) -> str:
    return (
        f"{repository} has refs of {listing(task_ids)}, which this store lacks. If another "
        "PIBRIDGE_HOME has those tasks, run `pibridge gc` with that one. If none does, "
        "`pibridge repair` makes tasks of them again."
    )
