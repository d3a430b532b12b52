"""What the parts of a merge have in common, and waiting for a turn at the checkout.

Merges, undos and commits stand in the same line.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pibridge.errors import Refused
from pibridge.git.checkout import Checkout
from pibridge.merge import write_checkout
from pibridge.model.change import Change
from pibridge.model.status import Status
from pibridge.model.task import Task
from pibridge.store import slots
from pibridge.store.run_context import RunContext
from pibridge.store.tasks import Groups
from pibridge.system.locks import locked
from pibridge.verify.verifier import Verifier


class MergeContext(NamedTuple):
    """A task that is to be merged, the checkout that it goes into, and how to run checks."""

    run_context: RunContext
    checkout: Checkout
    environment: str  # a digest, which is the same for runners that could run each other's checks
    max_verify: int
    # For candidates that are built on this tree, and meant for this branch.
    verifier_for: Callable[[str, str | None], Verifier]
    # Whether another task's checks would run on the same machine as this one's.
    shares_verifier: Callable[[Task], bool]

    @property
    def task(self) -> Task:
        return self.run_context.task

    @property
    def change(self) -> Change:
        assert self.task.to_merge, "only a task with a change joins the queue"
        return self.task.to_merge


@contextmanager
def checkout_locked(run_context: RunContext, checkout: Checkout) -> Iterator[None]:
    """Keep other runners from writing the checkout. Refuses if the user's side is not ready."""
    with write_checkout.settled(run_context.store, checkout):
        if problem := checkout.not_ready(run_context.task.plan.branch):
            raise Refused(problem)
        yield


@contextmanager
def turn_at_checkout(
    run_context: RunContext, checkout: Checkout, environment: str | None = None
) -> Iterator[None]:
    """Wait until this task is the head, or until another head has merged it in a batch."""
    task_id, pool = run_context.task.id, slots.merge_queue(run_context.task.plan.root)
    with run_context.store.transaction():
        run_context.lifecycle.join_merge_queue(environment)
        run_context.slots.release(task_id, slots.WORKERS)
        run_context.slots.request(task_id, {pool: 1})
    run_context.wait_in_line("the merge queue")
    if run_context.was_merged_in_a_batch():
        yield
        return
    run_context.progress("merging")
    # The ticket orders the tasks of one store, and the lock those of all.
    with locked(checkout.own_dir / "merge.lock", "the merge queue"):
        yield
    if not run_context.was_merged_in_a_batch():
        run_context.slots.release(task_id, pool)


def waiting_tasks(run_context: RunContext) -> list[Task]:
    """The tasks in the line that have not been cancelled, in order and the head included.

    Behind them come those of the head's own group that are parked to be merged.
    """
    store, head = run_context.store, run_context.task
    with store.transaction():
        tasks = store.get_all(run_context.slots.line(slots.merge_queue(head.plan.root)))
        members = Groups(store).members(head.group) if head.run.grouped else []
        tasks += [task for task in members if task.is_parked and task.status is Status.MERGING]
        return [task for task in tasks if not store.is_cancelled(task)]
