"""What a task still needs of those that it is to run `after`.

While any of them is at work, the task waits as `queued`. Once none is, and one is not done, it ends
as `blocked`, and holds no process. The next request on one of them starts it again. Both steps are
taken in a transaction, so that no task stays blocked on one that is at work.
"""

from collections.abc import Iterable

from pibridge.model import best_of
from pibridge.model.status import FAILED, LIVE, TAKEN_BACK, Status
from pibridge.model.task import Task
from pibridge.store.lifecycle import TaskLifecycle, reason_to_wait
from pibridge.store.tasks import Groups, Store

_DONE = (Status.MERGED, Status.ANSWERED)


class Dependencies:
    """One look at the store. `known` are tasks that have just been read."""

    def __init__(self, store: Store, known: Iterable[Task] = ()) -> None:
        self._store = store
        self._pending = {task.id: [] if _is_done(task) else [task] for task in known}

    def awaited(self, task: Task) -> Task | None:
        """One that is not done yet: if possible, one that is at work."""
        names = () if task.attempts else task.request.after
        return max((one for name in names for one in self._of(name)), key=is_coming, default=None)

    def blocker(self, task: Task) -> Task | None:
        """What it awaits, if that will not come by itself."""
        awaited = self.awaited(task)
        return None if not awaited or is_coming(awaited) else awaited

    def has_failed(self, name: str) -> bool:
        """Not if it is only held for review, or waits for one that is."""
        pending = self._of(name)
        causes = self._store.statuses({task.blocked_by or task.id for task in pending})
        is_lost = not (FAILED | TAKEN_BACK).isdisjoint(causes.values())
        return is_lost and not any(map(is_coming, pending))

    def _of(self, name: str) -> list[Task]:
        if name not in self._pending:
            group = Groups(self._store).get(name)
            # Neither finds one that `gc` has dropped, which had long since ended.
            statuses = self._store.statuses(group.members if group else [name])
            ids = [task_id for task_id, status in statuses.items() if status not in _DONE]
            tasks = [task for task in self._store.get_all(ids) if not _is_done(task)]
            is_one_done = len(tasks) < len(statuses)
            self._pending[name] = best_of.awaited(tasks, is_one_done) if group else tasks
        return self._pending[name]


def is_coming(task: Task) -> bool:
    return task.status in LIVE


def block(store: Store, seen: Iterable[Task]) -> None:
    """End those of the tasks that cannot go on by themselves. Give dependencies first."""
    with store.transaction():
        for task in seen:
            is_as_seen = store.get(task.id).run == task.run and not store.is_cancelled(task)
            if is_as_seen and (blocker := Dependencies(store).blocker(task)):
                TaskLifecycle(store, task).block_on(blocker)


def update_blocker(store: Store, blocked: Task) -> Task | None:
    """Have its record name what it waits for now. None if it may go on."""
    blocker = Dependencies(store).blocker(blocked)
    if blocker and blocked.reason != reason_to_wait(blocker):
        TaskLifecycle(store, blocked).stays_blocked_on(blocker)
    return blocker


def update_reasons(store: Store) -> None:
    for task in store.blocked_tasks():
        update_blocker(store, task)


def _is_done(task: Task) -> bool:
    nothing_to_add = task.merges.count > 0 and task.status is Status.NO_CHANGES
    return task.status in _DONE or nothing_to_add
