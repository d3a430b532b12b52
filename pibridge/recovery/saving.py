"""Getting a worker's edits into the task's ref, when the attempt that made them could not."""

from pathlib import Path

from msgspec.structs import replace

from pibridge.errors import GitError, PibridgeError, Refused, StoreError
from pibridge.repo import refs, trees
from pibridge.repo.checkout import Checkout
from pibridge.repo.git import retried
from pibridge.repo.worktree import Worktree
from pibridge.state.lifecycle import Record
from pibridge.state.store import Store
from pibridge.system import paths
from pibridge.task import Base, Change, Task
from pibridge.workspace import entries, overlay, workspace

_ANOTHER_CLONE = "{} is no longer the repository that the task started in"


def salvage(store: Store, task: Task) -> str | None:
    """Put the edits that a worker left in its worktree in the task's refs, or say why not."""
    assert task.unsaved
    try:
        change = _saved(task, task.unsaved.base)
    except (PibridgeError, OSError) as error:
        return f"The worker's edits could not be put in git: {error}"
    Record(store, task).change_saved(change)
    return None


def make_ready(store: Store, task: Task) -> None:
    """Before an ended task goes on: see that the repository has all of its work, or refuse."""
    place = task.unsaved.worktree if task.unsaved else paths.task_patch(task.id)
    kept = f" The worker's edits are kept in {place}." if Path(place).exists() else ""
    if not (task.unsaved or task.change):
        return
    if not Path(task.plan.root).is_dir():
        raise Refused(
            f"{task.plan.root} no longer exists. Move it back, or take the change where the "
            f"repository is now, with `git cherry-pick -n pibridge/{task.id}`.{kept}"
        )
    try:
        checkout = Checkout.at(task.plan.root)
        if task.unsaved:
            change = _saved(task, _in_this_clone(checkout, task.unsaved.base))
            Record(store, task).change_saved(change)
        elif task.unmerged and task.change and not _has(checkout, task.change.commit):
            Record(store, task).change_replaced(_from_patch(checkout, task, task.change))
    except StoreError:
        raise
    except (PibridgeError, OSError) as error:
        raise Refused(f"{task.id} cannot go on: {error}{kept}") from None


def _saved(task: Task, base: Base) -> Change | None:
    place, number = task.unsaved, len(task.attempts)
    assert place
    if entry := entries.around(place.worktree):
        overlay.sweep(Path(place.worktree))  # if it has to be kept, it is plain files
    checkout = Checkout.at(task.plan.root)
    if not _has(checkout, base.commit):
        raise GitError(_ANOTHER_CLONE.format(checkout.root) + ".")

    def save() -> Change | None:
        if entry:
            worktree = Worktree(checkout, entry.folder, Path(place.worktree))
            tree: str | None = workspace.capture(worktree, base.tree, task.plan.collect)
        else:  # it was cleared, so they were saved, though the store did not hear of it
            tree = checkout.git.resolve(f"{refs.attempt_ref(task.id, number)}^{{tree}}")
        return refs.save(checkout, task.id, number, base, tree, task.title) if tree else None

    if not (change := retried(save)):
        return task.change
    if entry:
        entry.mark_expendable()
    return replace(change, conflicted=place.conflicted)


def _in_this_clone(checkout: Checkout, base: Base) -> Base:
    """A new clone lacks the base's commit. It has the same files, if they had been committed."""
    if _has(checkout, base.commit):
        return base
    if not _has(checkout, base.tree):
        raise GitError(
            _ANOTHER_CLONE.format(checkout.root) + ", and lacks the files that it started from. "
            "Move the old one back, or take the edits by hand."
        )
    commit = checkout.git.whole_commit(base.tree, checkout.head(), "pibridge base")
    return replace(base, commit=commit)


def _from_patch(checkout: Checkout, task: Task, lost: Change) -> Change:
    base = _in_this_clone(checkout, lost.base)
    if not paths.task_patch(task.id).exists():
        raise GitError(_ANOTHER_CLONE.format(checkout.root) + ". Move the old one back.")
    tree = trees.patched(checkout.git, base.tree, paths.task_patch(task.id))
    saved = refs.save(checkout, task.id, len(task.attempts), base, tree, task.title)
    return replace(lost, base=base, commit=saved.commit, tree=saved.tree, files=saved.files)


def _has(checkout: Checkout, name: str) -> bool:
    return not checkout.git.run("cat-file", "-e", name, accept=(0, 1)).returncode
