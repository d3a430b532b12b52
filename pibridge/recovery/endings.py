"""Ending a task properly, whether its runner does it or whoever finds the runner dead.

A task's or a group's runner can also be killed from outside. Its task is then ended by whoever
looks.

Reading tasks passes through here, so the costly imports wait until there is something to do.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from pibridge import notification
from pibridge.errors import GitError, PibridgeError, StoreFull
from pibridge.model import best_of
from pibridge.model.group import Group
from pibridge.model.results import EscalationState, Outcome
from pibridge.model.run import MemberMergeJob
from pibridge.model.status import Status
from pibridge.model.task import Task, result_ref
from pibridge.store import backups
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.tasks import Groups, Store
from pibridge.system import files, paths, waits
from pibridge.system.locks import try_lock
from pibridge.workspace import pool_entries

if TYPE_CHECKING:
    from pibridge.system.lock_holders import LockHolder


_DIED = Outcome(Status.INTERRUPTED, "The task's runner died before it was done.")
_GROUP_DIED = Outcome(Status.INTERRUPTED, "The group's runner died before this member's turn.")
_ENDED = Outcome(Status.CANCELLED)


def current(store: Store, prefix: str) -> Task:
    """The task as it really stands."""
    task = store.find(prefix)
    return reap(store, [task]).get(task.id) or store.get(task.id)


def current_all(store: Store, ids: Sequence[str]) -> list[Task]:
    """Those that are still stored, as they really stand."""
    unrecorded = reap(store, store.get_all(ids))
    return [unrecorded.get(task.id, task) for task in store.get_all(ids)]


def reap(store: Store, tasks: Iterable[Task]) -> dict[str, Task]:
    """End those of the tasks whose runner has died, and settle what ended ones left half merged.

    Returns those that the store had no room to end, as they really stand.
    """
    unrecorded, groups = {}, set()
    for seen in tasks:
        if seen.is_parked:
            groups.add(seen.group)
        elif seen.live:
            with _if_abandoned(store, seen.id) as task:
                if task:
                    outcome = _ENDED if store.is_cancelled(task) else _DIED
                    try:
                        _end_git_commands(task)
                        conclude(store, task, outcome)
                        notification.send(store)
                    except StoreFull as error:
                        unrecorded[task.id] = _as_it_stands(task, outcome, error)
        elif seen.merges.unsettled:
            _settle(store, seen)
    for group_id in filter(None, groups):
        unrecorded |= _reap_parked(store, group_id)
    return unrecorded


def _as_it_stands(task: Task, outcome: Outcome, error: StoreFull) -> Task:
    reason, run = f"{outcome.reason} {error}".strip(), replace(task.run, ended=time.time())
    if run.is_side_job:
        run = replace(run, job=replace(run.job, refusal=reason))
        return replace(task, status=run.before or task.status, run=run)
    return replace(task, status=outcome.status, reason=reason, run=run)


def _reap_parked(store: Store, group_id: str) -> dict[str, Task]:
    before = Groups(store).get(group_id)
    if has_runner(store, group_id):
        return {}
    reap(store, (t for t in store.live_tasks() if t.group == group_id and not t.is_parked))
    live = [task for task in store.live_tasks() if task.group == group_id]
    if Groups(store).get(group_id) != before:  # it has just been given a new runner
        return {}
    # A member that is still at work will merge by itself, and take along those that have passed.
    has_a_head = any(task.run.grouped and not task.is_parked for task in live)
    parked = (task for task in live if task.is_parked)
    lost = [t for t in parked if not (has_a_head and isinstance(t.run.job, MemberMergeJob))]
    try:
        end_parked(store, lost, _GROUP_DIED)
    except StoreFull as error:
        return {task.id: _as_it_stands(task, _GROUP_DIED, error) for task in lost}
    notification.send(store)
    return {}


def has_runner(store: Store, group_id: str) -> bool:
    """Whether a group's own process is alive."""
    with _if_unlocked(group_id) as is_free:
        group = Groups(store).get(group_id) if is_free else None
        return not is_free or bool(group and is_starting(group))


@contextmanager
def _if_abandoned(store: Store, task_id: str) -> Iterator[Task | None]:
    """The task, with its lock held, if it is live and has no runner."""
    with _if_unlocked(task_id) as is_free:
        task = store.get(task_id) if is_free else None
        is_abandoned = task and task.live and not task.is_parked and not is_starting(task)
        yield task if is_abandoned else None


@contextmanager
def _if_unlocked(name: str) -> Iterator[bool]:
    files.private_dir(paths.task_dir(name))
    lock = try_lock(paths.task_lock(name))
    try:
        yield bool(lock)
    finally:
        if lock:
            lock.release()


def _end_git_commands(task: Task) -> None:
    """One that went on could move the branch after we have taken its merge back."""
    from pibridge.git.command import marked
    from pibridge.system.processes import end_marked

    end_marked(marked(task.run.mark), gently=True)


def conclude(store: Store, ran: Task, outcome: Outcome) -> None:
    """End a run with nothing left running, unsaved or half merged. Callers hold the task's lock.

    What cannot be done at once is noted in the task, and done later.
    """
    from pibridge.recovery import salvage
    from pibridge.system.processes import end_run

    end_run(ran.run.mark)
    with suppress(OSError):  # a runner that died has left them
        files.remove(paths.turn_dir(ran.id))
    backups.release_reserve_if_full()
    with waits.briefly(), ExitStack() as stack:
        task = store.get(ran.id)  # `ran` may hold a write that the store had no room for
        is_unsaved = task.unsaved and task.run.mark == ran.run.mark
        problem = salvage.salvage(store, task) if is_unsaved else None
        is_settled = not task.may_be_writing or _hold_settled(stack, store, task)
        stack.enter_context(store.transaction())
        task = store.get(ran.id)
        if not task.live or task.run.mark != ran.run.mark:
            return  # it was merged meanwhile
        reason = " ".join(filter(None, [outcome.reason, problem]))
        _record(store, task, Outcome(outcome.status, reason), is_settled)


def park(store: Store, ran: Task, rung: EscalationState) -> None:
    """End a runner's part in a run that goes on without it. Callers hold the task's lock."""
    from pibridge.system.processes import end_run

    end_run(ran.run.mark)
    with store.transaction():
        if not store.is_cancelled(ran):
            return TaskLifecycle(store, ran).park(rung)
    conclude(store, ran, _ENDED)


def end_parked(store: Store, tasks: Sequence[Task], outcome: Outcome) -> None:
    """End those that are still parked as they were seen. A batch may be writing some of them."""
    if not tasks:
        return
    backups.release_reserve_if_full()
    with waits.briefly(), ExitStack() as stack:
        merging = [task for task in tasks if task.status is Status.MERGING]
        is_settled = not merging or _hold_settled(stack, store, merging[0])
        stack.enter_context(store.transaction())
        seen = {(task.run.mark, task.status) for task in tasks}
        for task in store.get_all([task.id for task in tasks]):
            if task.is_parked and (task.run.mark, task.status) in seen:
                ending = _ENDED if store.is_cancelled(task) else outcome
                _record(store, task, ending, is_settled or task.status is not Status.MERGING)


def _record(store: Store, task: Task, outcome: Outcome, is_settled: bool) -> None:
    lifecycle = TaskLifecycle(store, task)
    if not is_settled:
        lifecycle.note_unsettled(True)
    if task.run.is_side_job:
        lifecycle.refuse(outcome.reason)
    elif store.has_message(task.id, "discard"):
        discard(store, task)
    elif outcome.status is Status.CANCELLED:
        why = best_of.reason_for_cancelling(task)
        lifecycle.finish(outcome.status, f"{why} {outcome.reason}".strip())
    else:
        lifecycle.finish(outcome.status, outcome.reason)


def _hold_settled(stack: ExitStack, store: Store, task: Task) -> bool:
    """False if the checkout is gone, cannot be written, or stays locked."""
    from pibridge.git.checkout import Checkout
    from pibridge.merge import write_checkout

    with suppress(PibridgeError, OSError):
        stack.enter_context(write_checkout.settled(store, Checkout.at(task.plan.root)))
        return True
    return False


def _settle(store: Store, task: Task) -> None:
    if Path(task.plan.root).is_dir():
        backups.release_reserve_if_full()
        with suppress(StoreFull), waits.briefly(1), ExitStack() as stack:
            if _hold_settled(stack, store, task):
                TaskLifecycle(store, task).note_unsettled(False)


def discard(store: Store, task: Task) -> None:
    """Drop a task's result. Its attempts stay in their refs until the next `gc`."""
    from pibridge.git import refs

    TaskLifecycle(store, task).discard()
    if task.result and (repository := repository_of(task)):
        with suppress(GitError):  # it is no repository any more
            refs.of_repository(repository).set_refs({result_ref(task.id): None})
    paths.task_patch(task.id).unlink(missing_ok=True)
    if entry := pool_entries.with_edits_of(task):
        entry.mark_expendable()


def repository_of(task: Task) -> Path | None:
    """The git directory with the task's refs, if it is still there."""
    from pibridge.git.checkout import Checkout

    if task.plan.repository and Path(task.plan.repository).is_dir():
        return Path(task.plan.repository)
    with suppress(GitError):
        return Checkout.at(task.plan.root).common_dir if task.plan.has_worktree else None
    return None


def is_stopped(task: Task | Group) -> bool:
    """Whether its runner has been stopped, as by SIGSTOP. That of an ended task can be too."""
    from pibridge.system import lock_holders

    return any(
        one.is_stopped and (_is_runner_of(one, task) or is_starting(task))
        for one in lock_holders.of_pids([task.run.pid])
    )


def kill_runner(task: Task | Group) -> None:
    """With all that it has started."""
    from pibridge.pi import command_line
    from pibridge.system import lock_holders, processes

    runners = [one for one in lock_holders.runners() if _is_runner_of(one, task)]
    runners += lock_holders.of_pids([task.run.pid]) if is_starting(task) else []
    command_line.wait_for_refresh()
    processes.kill([one.process for one in runners])
    processes.end_run(task.run.mark)


def is_starting(task: Task | Group) -> bool:
    """Whether its runner is alive and has not taken the task's lock yet."""
    from pibridge.system import processes

    pid, launched = task.run.pid, task.run.launched
    return bool(pid and launched and processes.is_starting(pid, launched))


def _is_runner_of(holder: "LockHolder", task: Task | Group) -> bool:
    return holder.is_ours and holder.task == task.id
