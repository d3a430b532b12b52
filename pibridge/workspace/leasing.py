"""Taking a worktree from the pool as a workspace, and giving it back once its edits are saved."""

import sys
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from pibridge.change import Base
from pibridge.errors import PibridgeError
from pibridge.repo.checkout import Checkout
from pibridge.request import Plan
from pibridge.system.background import in_background, result_of
from pibridge.workspace import pool
from pibridge.workspace.commands import Observer
from pibridge.workspace.conditions import Conditions
from pibridge.workspace.provision import Provisioner
from pibridge.workspace.survey import Survey, survey
from pibridge.workspace.workspace import Workspace

# A merge need not wait while the output of a build is deleted.
_tidying: list[Future[None]] = []


@contextmanager
def leased(
    checkout: Checkout,
    plan: Plan,
    base: Base,
    conditions: Conditions,
    observer: Observer,
    surveyed: Survey | None = None,
) -> Iterator[Workspace]:
    """`surveyed` is for a caller that has just looked at the checkout's ignored files."""
    wait_for_tidying()  # the worktree that this process used last is the warmest
    first_look = in_background(lambda: surveyed or survey(checkout, plan))
    whole_path = not conditions.sandbox.has_mounts and sys.platform != "win32"
    lease = pool.lease(checkout, base.commit, whole_path=whole_path)
    workspace = None
    try:
        lease.worktree.point_head(base.commit)
        surveyed = result_of(first_look)
        workspace = Workspace(lease.worktree, plan, base, conditions, surveyed, observer)
        yield workspace
    finally:
        if workspace and not lease.entry.may_hold_edits:
            _tidying.append(in_background(lambda: _hand_back(lease)))
        else:
            lease.abandon()


def wait_for_tidying() -> None:
    for tidying in _tidying.copy():
        result_of(tidying)


def _hand_back(lease: pool.Lease) -> None:
    try:
        Provisioner(lease.worktree).tidy()
        lease.hand_back()
    except (PibridgeError, OSError):
        lease.abandon()
