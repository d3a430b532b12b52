"""Ending a task properly, whether its runner does it or whoever finds the runner dead.

Reading tasks passes through here, so the costly imports wait until there is something to do.
"""

from collections.abc import Iterable
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from pibridge.errors import GitError, PibridgeError
from pibridge.state.lifecycle import Record
from pibridge.state.store import Store
from pibridge.system import files, paths
from pibridge.task import Outcome, Status, Task, result_ref

_DIED = Outcome(Status.INTERRUPTED, "The task's runner died before it was done.")


def current(store: Store, prefix: str) -> Task:
    """The task as it really stands."""
    task = store.find(prefix)
    return store.get(task.id) if reap(store, [task]) else task


def reap(store: Store, tasks: Iterable[Task]) -> bool:
    """End those of the tasks whose runner has died. Return whether any may have changed."""
    changed = False
    for task in tasks:
        if task.live:
            from pibridge.system.locks import try_lock

            files.private_dir(paths.task_dir(task.id))
            if lock := try_lock(paths.task_lock(task.id)):
                with ExitStack() as stack:
                    stack.callback(lock.release)
                    changed = True
                    if (task := store.get(task.id)).live and not _is_starting(task):
                        conclude(store, task, _DIED)
    return changed


def _is_starting(task: Task) -> bool:
    from pibridge.system.processes import is_starting

    return bool(task.run.pid and task.run.launched and is_starting(task.run.pid, task.run.launched))


def conclude(store: Store, ran: Task, outcome: Outcome) -> None:
    """End a run with nothing left running, unsaved or half merged. Callers hold the task's lock."""
    from pibridge.merge import receipts
    from pibridge.repo.checkout import Checkout
    from pibridge.system.processes import end_marked

    end_marked(ran.run.mark)
    task = store.get(ran.id)  # `ran` may hold a write that a full disk kept from being committed
    problem = salvage(store, task) if task.unsaved and task.run.mark == ran.run.mark else None
    with ExitStack() as stack:
        if store.status(ran.id) is Status.MERGING:
            with suppress(PibridgeError, OSError):  # the checkout is gone, or cannot be written
                stack.enter_context(receipts.settled(store, Checkout.at(ran.plan.root)))
        stack.enter_context(store.transaction())
        task = store.get(ran.id)
        if not task.live or task.run.mark != ran.run.mark:
            return  # it was merged meanwhile
        reason = " ".join(filter(None, [outcome.reason, problem]))
        if task.run.job == "undo":
            Record(store, task).refuse_undo(reason)
        elif store.has_message(task.id, "discard"):
            discard(store, task)
        else:
            Record(store, task).finish(outcome.status, reason)


def salvage(store: Store, task: Task) -> str | None:
    """Put the edits that a worker left in its worktree in the task's refs, or say why not."""
    from pibridge.repo import refs
    from pibridge.repo.checkout import Checkout
    from pibridge.workspace import pool, workspace

    place = task.unsaved
    assert place
    change = task.change
    try:
        checkout = Checkout.at(task.plan.root)
        if worktree := pool.reopen(checkout, place.worktree):
            tree = workspace.capture(worktree, place.base.tree, task.plan.collect)
            change = refs.save(
                checkout.git, task.id, len(task.attempts), place.base, tree, task.title
            )
            change = replace(change, conflicted=place.conflicted)
    except (PibridgeError, OSError) as error:
        return f"The worker's edits are kept in {place.worktree}, and not yet in git: {error}"
    Record(store, task).change_saved(change)
    return None


def discard(store: Store, task: Task) -> None:
    """Drop a task's result. Its attempts stay in their refs until the next `gc`."""
    from pibridge.repo.checkout import Checkout

    if task.change:
        with suppress(GitError):  # the checkout is gone, and the ref with it
            Checkout.at(task.plan.root).git.set_refs({result_ref(task.id): None})
    Record(store, task).discard()
