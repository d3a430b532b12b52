"""Getting a worker's edits into the task's ref, when the attempt that made them could not."""

from pathlib import Path

from msgspec.structs import replace

from pibridge.errors import GitError, PibridgeError, Refused, StoreError
from pibridge.git import refs, trees
from pibridge.git.checkout import Checkout
from pibridge.git.command import retried
from pibridge.git.worktree import Worktree
from pibridge.merge import rounds
from pibridge.model.change import Base, Change
from pibridge.model.task import Task
from pibridge.pi import session
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.tasks import Store
from pibridge.system import files, paths, waits
from pibridge.system.locks import locked, try_lock
from pibridge.workspace import pool_entries
from pibridge.workspace.capture import BulkFiles, capture
from pibridge.workspace.sandbox import overlay

_ANOTHER_CLONE = "{} is another clone than the task started in, or the task's refs were deleted."
_BY_HAND = "Move the old one back, if there is one, or take the edits by hand."


def salvage(store: Store, task: Task) -> str | None:
    """Put the edits that a worker left in its worktree in the task's refs, or say why not.

    Callers hold the task's lock, and have read the task since they took it.
    """
    assert task.unsaved
    try:
        change = _saved(task, task.unsaved.base)
        whole = rounds.whole(task, change)
    except (PibridgeError, OSError) as error:
        return f"The worker's edits could not be put in git: {error}"
    TaskLifecycle(store, task).change_saved(change, whole)
    return None


def salvage_again(store: Store, task_id: str) -> None:
    """For an ended task whose edits could not be saved. One that is in use is left alone."""
    if lock := try_lock(paths.task_lock(task_id)):
        try:
            if (task := store.get(task_id)).unsaved and not task.live:
                with waits.briefly():
                    salvage(store, task)
        finally:
            lock.release()


def make_ready(store: Store, task: Task) -> None:
    """Before an ended task goes on: see that the repository has all of its work, or refuse."""
    if not (task.unsaved or task.change or task.merges.count):
        return
    unsaved = task.unsaved and (pool_entries.place_of_edits(task) or task.unsaved.worktree)
    place = unsaved or paths.task_patch(task.id)
    kept = f" The worker's edits are kept in {place}." if Path(place).exists() else ""
    if not Path(task.plan.root).is_dir():
        there = f", or run `git cherry-pick -n pibridge/{task.id}` where it is now"
        raise Refused(
            f"{task.plan.root} no longer exists. Move it back{'' if task.unsaved else there}.{kept}"
        )
    patient = waits.waiter()._replace(patience=max(task.plan.timeout, waits.waiter().patience))
    try:
        checkout = Checkout.at(task.plan.root)
        if task.unsaved or _has_lost_its_ref(checkout, task) or rounds.are_missing(task):
            files.private_dir(paths.task_dir(task.id))
            with locked(paths.task_lock(task.id), task.id), waits.on_behalf_of(patient):
                _bring_back(store, checkout, store.get(task.id))
                rounds.rebuild(store, checkout, store.get(task.id))
    except StoreError:
        raise
    except (PibridgeError, OSError) as error:
        raise Refused(f"{task.id} cannot go on: {error}{kept}") from None


def _has_lost_its_ref(checkout: Checkout, task: Task) -> bool:
    return bool(task.unmerged and task.change and not checkout.git.has(task.change.commit))


def _bring_back(store: Store, checkout: Checkout, task: Task) -> None:
    if task.unsaved:
        change = _saved(task, _in_this_clone(checkout, task.unsaved.base))
        TaskLifecycle(store, task).change_saved(change, rounds.whole(task, change))
    elif task.result and _has_lost_its_ref(checkout, task):
        TaskLifecycle(store, task).change_replaced(_from_patch(checkout, task, task.result))


def _saved(task: Task, base: Base) -> Change | None:
    place, number = task.unsaved, len(task.attempts)
    assert place
    entry = pool_entries.with_edits_of(task)
    if folder := entry and entry.files_of(Path(place.worktree)):
        overlay.sweep(folder)  # if it has to be kept, it is plain files
    elif entry and entry.may_hold_edits:
        raise GitError(f"The worktree {entry.claimed} is gone. Put it back, or discard the task.")
    checkout = Checkout.at(task.plan.root)
    if not checkout.git.has(base.commit):
        raise GitError(_ANOTHER_CLONE.format(checkout.root))

    def save() -> Change | None:
        tree, bulk = (
            checkout.git.resolve(f"{refs.attempt_ref(task.id, number)}^{{tree}}"),
            BulkFiles(),
        )
        # If it was cleared, they were saved, though the store did not hear of it.
        if entry and folder:
            worktree = Worktree(checkout, entry.folder, folder)
            asked, calls = session.asked(task.id, task.request), session.tool_calls(task.id)
            tree, bulk = capture(worktree, base.tree, task.plan, asked, calls)
        if not tree:
            return None
        saved = refs.save(checkout, task.id, number, base, tree, task.title)
        return replace(saved, findings=bulk.findings)

    if not (change := retried(save)):
        return task.change
    if entry:
        entry.mark_expendable()
    return replace(change, conflicted=place.conflicted)


def _in_this_clone(checkout: Checkout, base: Base) -> Base:
    """A new clone lacks the base's commit. It has the same files, if they had been committed."""
    if checkout.git.has(base.commit):
        return base
    if not checkout.git.has(base.tree):
        lacks = "It lacks the files that the task started from."
        raise GitError(f"{_ANOTHER_CLONE.format(checkout.root)} {lacks} {_BY_HAND}")
    commit = checkout.git.whole_commit(base.tree, checkout.head(), "pibridge base")
    return replace(base, commit=commit)


def _from_patch(checkout: Checkout, task: Task, lost: Change) -> Change:
    base = _in_this_clone(checkout, lost.base)
    if not paths.task_patch(task.id).exists():
        raise GitError(f"{_ANOTHER_CLONE.format(checkout.root)} {_BY_HAND}")
    tree = trees.patched(checkout.git, base.tree, paths.task_patch(task.id))
    saved = refs.save(checkout, task.id, len(task.attempts), base, tree, task.title)
    return replace(lost, base=base, commit=saved.commit, tree=saved.tree, files=saved.files)
