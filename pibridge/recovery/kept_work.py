"""Work that is not where it belongs. It is kept, and `status`, `gc` and `doctor` say where."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from pibridge.model.status import Status
from pibridge.model.task import Task
from pibridge.store import backups
from pibridge.store.tasks import Store
from pibridge.system import paths
from pibridge.system.text import listing
from pibridge.workspace import pool_entries
from pibridge.workspace.pool_entries import PoolEntry


def place_of(task: Task) -> str | None:
    """Where an ended task's edits are, if they are in no ref."""
    if task.live or not task.unmerged:
        return None
    if task.unsaved:
        return str(pool_entries.place_of_edits(task) or task.unsaved.worktree)
    repository, patch = task.plan.repository, paths.task_patch(task.id)
    is_lost = repository and not paths.owner_note(Path(repository), task.id).exists()
    return str(patch) if is_lost and patch.exists() else None


def must_stay(task: Task) -> bool:
    """However old it is: without its record, nobody would finish what is half done."""
    return _may_be_half_merged(task) or bool(task.away or pool_entries.with_edits_of(task))


def _may_be_half_merged(task: Task) -> bool:
    return task.merges.unsettled and task.status is not Status.DISCARDED


def of_tasks(tasks: Iterable[Task]) -> Iterator[str]:
    for task in tasks:
        if _may_be_half_merged(task):
            yield (
                f"The merge of {task.id} may be half written in {task.plan.root}. Once that can be "
                "written again, `pibridge status` finishes it or takes it back."
            )
        if task.away and not task.live:
            yield (
                f"The attempt of {task.id} is on {task.away.machine}. Fetch it with `pibridge "
                f"result {task.id}`, or drop it with `pibridge cancel {task.id} --discard`."
            )
        if place := place_of(task):
            yield (
                f"The edits of {task.id} are in no ref, and are kept in {place}. Go on with "
                f"`pibridge merge {task.id}`, or drop them with "
                f"`pibridge cancel {task.id} --discard`."
            )


def unknown_to(store: Store) -> Iterator[str]:
    """What the state folder holds, and the store has no record of."""
    on_disk = backups.ids()  # first: a new task is in the store before it is in its folder
    lost = sorted({*on_disk} - {*store.ids()})
    if lost := [task_id for task_id in lost if backups.read(task_id)]:  # or `gc` has just taken it
        yield f"The store has lost {listing(lost)}. Run `pibridge repair`."
    claimed = {Path(task.unsaved.worktree) for task in _read(lost) if task.unsaved}
    for place in claimed:
        yield f"A worker's unsaved edits are kept in {place}. Run `pibridge repair`."
    for entry in ownerless(store, claimed):
        place = entry.files_of(entry.folder / "w") or entry.claimed or entry.folder
        yield (
            f"A worker's unsaved edits may be kept in {place}, and no task has them. "
            f"Copy what you need, then delete {entry.folder}"
            f"{f' and {entry.beside}' if entry.beside else ''}."
        )


def ownerless(store: Store, claimed: Collection[Path] = ()) -> Iterator[PoolEntry]:
    doubtful = [entry for entry in pool_entries.every() if entry.may_hold_edits]
    places = [*claimed, *store.unsaved_places()] if doubtful else []
    for entry in doubtful:
        if not any(map(entry.holds, places)) and (lock := entry.try_lock()):
            is_ownerless = entry.may_hold_edits
            lock.release()
            if is_ownerless:
                yield entry


def _read(ids: Iterable[str]) -> Iterator[Task]:
    return filter(None, map(backups.read, ids))
