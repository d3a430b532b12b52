"""What the parts of a merge have in common."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pibridge.change import Change
from pibridge.errors import Refused
from pibridge.merge import receipts
from pibridge.repo.checkout import Checkout
from pibridge.state.live import LiveTask
from pibridge.task import Task
from pibridge.verify.verifier import Verifier


class MergeContext(NamedTuple):
    """A task that is to be merged, the checkout that it goes into, and how to run checks."""

    live: LiveTask
    checkout: Checkout
    environment: str  # a digest, which is the same for runners that could run each other's checks
    max_verify: int
    # For candidates that are built on this tree, and meant for this branch.
    verifier_for: Callable[[str, str | None], Verifier]
    # Whether another task's checks would run on the same machine as this one's.
    shares_verifier: Callable[[Task], bool]

    @property
    def task(self) -> Task:
        return self.live.task

    @property
    def change(self) -> Change:
        assert self.task.to_merge, "only a task with a change joins the queue"
        return self.task.to_merge


@contextmanager
def checkout_locked(live: LiveTask, checkout: Checkout) -> Iterator[None]:
    """Keep other runners from writing the checkout. Refuses if the user's side is not ready."""
    with receipts.settled(live.store, checkout):
        if problem := checkout.not_ready(live.task.plan.branch):
            raise Refused(problem)
        yield
