"""Ending a task properly, whether its runner does it or whoever finds the runner dead.

Reading tasks passes through here, so the costly imports wait until there is something to do.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from pibridge.errors import GitError, PibridgeError, StoreFull
from pibridge.recovery import stopping
from pibridge.state import reserve
from pibridge.state.lifecycle import Record
from pibridge.state.store import Store
from pibridge.status import Status
from pibridge.system import files, paths, waits
from pibridge.task import Outcome, Task, result_ref
from pibridge.workspace import entries

_DIED = Outcome(Status.INTERRUPTED, "The task's runner died before it was done.")
_ENDED = Outcome(Status.CANCELLED)


def current(store: Store, prefix: str) -> Task:
    """The task as it really stands."""
    task = store.find(prefix)
    return reap(store, [task]).get(task.id) or store.get(task.id)


def reap(store: Store, tasks: Iterable[Task]) -> dict[str, Task]:
    """End those of the tasks whose runner has died, and settle what ended ones left half merged.

    Returns those that the store had no room to end, as they really stand.
    """
    unrecorded = {}
    for seen in tasks:
        if seen.live:
            with _if_abandoned(store, seen.id) as task:
                if task:
                    outcome = _ENDED if store.is_cancelled(task) else _DIED
                    try:
                        _end_git_commands(task)
                        conclude(store, task, outcome)
                    except StoreFull as error:
                        reason = f"{outcome.reason} {error}".strip()
                        unrecorded[task.id] = replace(task, status=outcome.status, reason=reason)
        elif seen.unsettled:
            _settle(store, seen)
    return unrecorded


@contextmanager
def _if_abandoned(store: Store, task_id: str) -> Iterator[Task | None]:
    """The task, with its lock held, if it is live and has no runner."""
    from pibridge.system.locks import try_lock

    files.private_dir(paths.task_dir(task_id))
    if not (lock := try_lock(paths.task_lock(task_id))):
        yield None
        return
    try:
        task = store.get(task_id)
        yield task if task.live and not stopping.is_starting(task) else None
    finally:
        lock.release()


def _end_git_commands(task: Task) -> None:
    """One that went on could move the branch after we have taken its merge back."""
    from pibridge.repo.git import marked
    from pibridge.system.processes import end_marked

    end_marked(marked(task.run.mark), gently=True)


def conclude(store: Store, ran: Task, outcome: Outcome) -> None:
    """End a run with nothing left running, unsaved or half merged. Callers hold the task's lock.

    What cannot be done at once is noted in the task, and done later.
    """
    from pibridge.recovery import saving
    from pibridge.system.processes import end_run

    end_run(ran.run.mark)
    reserve.release_if_full()
    with waits.briefly(), ExitStack() as stack:
        task = store.get(ran.id)  # `ran` may hold a write that the store had no room for
        is_unsaved = task.unsaved and task.run.mark == ran.run.mark
        problem = saving.salvage(store, task) if is_unsaved else None
        is_settled = task.status is not Status.MERGING or _hold_settled(stack, store, task)
        stack.enter_context(store.transaction())
        task = store.get(ran.id)
        if not task.live or task.run.mark != ran.run.mark:
            return  # it was merged meanwhile
        reason, record = " ".join(filter(None, [outcome.reason, problem])), Record(store, task)
        if not is_settled:
            record.note_unsettled(True)
        if task.run.job == "undo":
            record.refuse_undo(reason)
        elif store.has_message(task.id, "discard"):
            discard(store, task)
        else:
            record.finish(outcome.status, reason)


def _hold_settled(stack: ExitStack, store: Store, task: Task) -> bool:
    """False if the checkout is gone, cannot be written, or stays locked."""
    from pibridge.merge import receipts
    from pibridge.repo.checkout import Checkout

    with suppress(PibridgeError, OSError):
        stack.enter_context(receipts.settled(store, Checkout.at(task.plan.root)))
        return True
    return False


def _settle(store: Store, task: Task) -> None:
    if Path(task.plan.root).is_dir():
        reserve.release_if_full()
        with suppress(StoreFull), waits.briefly(1), ExitStack() as stack:
            if _hold_settled(stack, store, task):
                Record(store, task).note_unsettled(False)


def discard(store: Store, task: Task) -> None:
    """Drop a task's result. Its attempts stay in their refs until the next `gc`."""
    from pibridge.repo import refs

    Record(store, task).discard()
    if task.change and (repository := repository_of(task)):
        with suppress(GitError):  # it is no repository any more
            refs.of_repository(repository).set_refs({result_ref(task.id): None})
    paths.task_patch(task.id).unlink(missing_ok=True)
    if entry := entries.with_edits_of(task):
        entry.mark_expendable()


def repository_of(task: Task) -> Path | None:
    """The git directory with the task's refs, if it is still there."""
    from pibridge.repo.checkout import Checkout

    if task.plan.repository and Path(task.plan.repository).is_dir():
        return Path(task.plan.repository)
    with suppress(GitError):
        return Checkout.at(task.plan.root).common_dir if task.plan.has_worktree else None
    return None
