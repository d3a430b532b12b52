"""Waiting for a turn at a checkout. Merges and undos stand in the same line."""

from collections.abc import Iterator
from contextlib import contextmanager

from pibridge.repo.checkout import Checkout
from pibridge.state import slots
from pibridge.state.live import LiveTask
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
    """The tasks in the line that have not been cancelled, in order and the head included."""
    with live.store.transaction():
        ids = live.slots.line(slots.merge_queue(live.task.plan.root))
        return [task for task in map(live.store.get, ids) if not live.store.is_cancelled(task)]
