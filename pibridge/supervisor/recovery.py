"""Ending a task properly, whether its runner does it or whoever finds the runner dead.

Reading tasks passes through here, so the costly imports wait until there is something to do.
"""

from collections.abc import Iterable
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from pibridge.errors import PibridgeError
from pibridge.state import transcript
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
    from pibridge.supervisor import landings
    from pibridge.system.processes import end_marked

    end_marked(ran.run.mark)
    problem = salvage(store, ran) if ran.unsaved else None
    with ExitStack() as stack:
        if ran.status is Status.MERGING:
            with suppress(PibridgeError, OSError):  # the checkout is gone, or cannot be written
                stack.enter_context(landings.settled(store, landings.checkout_of(ran)))
        stack.enter_context(store.transaction())
        task = store.get(ran.id)
        if not task.live or task.run.mark != ran.run.mark:
            return  # it was merged meanwhile
        if task.run.job == "undo":
            outcome = Outcome(task.run.before or Status.MERGED, f"Not undone. {outcome.reason}")
        elif store.has_message(task.id, "discard"):
            discard(store, task)
            return
        attempts = task.attempts
        if attempts and attempts[-1].status is Status.RUNNING:
            usage = attempts[-1].usage + transcript.get_progress(task.id).usage
            attempts = (*attempts[:-1], replace(attempts[-1], status=outcome.status, usage=usage))
        reason = " ".join(filter(None, [outcome.reason, problem]))
        store.end(task.id, outcome.status, reason, attempts=attempts)


def salvage(store: Store, task: Task) -> str | None:
    """Put the edits that a worker left in its worktree in the task's refs, or say why not."""
    from pibridge.repo import refs
    from pibridge.supervisor.landings import checkout_of
    from pibridge.workspace import pool, workspace

    place = task.unsaved
    assert place
    change = task.change
    try:
        checkout = checkout_of(task)
        if worktree := pool.reopen(checkout, place.worktree):
            tree = workspace.record(worktree, place.base.tree, task.plan.collect)
            change = refs.save(
                checkout.git, task.id, len(task.attempts), place.base, tree, task.title
            )
            change = replace(change, conflicted=place.conflicted)
    except (PibridgeError, OSError) as error:
        return f"The worker's edits are kept in {place.worktree}, and not yet in git: {error}"
    store.update(task.id, change=change, unsaved=None, verdict=None)
    return None


def discard(store: Store, task: Task) -> None:
    """Drop a task's result. Its attempts stay in their refs until the next `gc`."""
    from pibridge.supervisor.landings import checkout_of

    if task.change:
        with suppress(PibridgeError):  # the checkout is gone, and the ref with it
            checkout_of(task).git.set_refs({result_ref(task.id): None})
    attempts = tuple(
        replace(attempt, status=Status.CANCELLED) if attempt.status is Status.RUNNING else attempt
        for attempt in task.attempts
    )
    store.end(task.id, Status.DISCARDED, attempts=attempts, change=None, unsaved=None, verdict=None)
