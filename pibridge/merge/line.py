"""Waiting for a turn at a checkout. Merges, undos and commits stand in the same line."""

from collections.abc import Iterator
from contextlib import contextmanager

from pibridge.repo.checkout import Checkout
from pibridge.state import slots
from pibridge.state.groups import Groups
from pibridge.state.live import LiveTask
from pibridge.status import Status
from pibridge.system.locks import locked
from pibridge.task import Task


@contextmanager
def turn(live: LiveTask, checkout: Checkout, environment: str | None = None) -> Iterator[None]:
    """Wait until this task is the head, or until another head has merged it in a batch."""
    task_id, pool = live.task.id, slots.merge_queue(live.task.plan.root)
    with live.store.transaction():
        live.record.join_merge_queue(environment)
        live.slots.release(task_id, slots.WORKERS)
        live.slots.request(task_id, {pool: 1})
    live.wait_in_line("the merge queue")
    if live.was_merged_in_a_batch():
        yield
        return
    live.progress("merging")
    # The ticket orders the tasks of one store, and the lock those of all.
    with locked(checkout.own_dir / "merge.lock", "the merge queue"):
        yield
    if not live.was_merged_in_a_batch():
        live.slots.release(task_id, pool)


def waiting(live: LiveTask) -> list[Task]:
    """The tasks in the line that have not been cancelled, in order and the head included.

    Behind them come those of the head's own group that are parked to be merged.
    """
    store, head = live.store, live.task
    with store.transaction():
        tasks = store.get_all(live.slots.line(slots.merge_queue(head.plan.root)))
        members = Groups(store).members(head.group) if head.run.grouped else []
        tasks += [task for task in members if task.is_parked and task.status is Status.MERGING]
        return [task for task in tasks if not store.is_cancelled(task)]
