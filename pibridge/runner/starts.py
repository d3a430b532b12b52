"""The tree that an attempt starts from."""

from msgspec.structs import replace

from pibridge.attempt.order import Start
from pibridge.merge import receipts
from pibridge.repo import trees
from pibridge.repo.checkout import Checkout
from pibridge.repo.snapshot import as_on_branch, snapshot
from pibridge.state.live import LiveTask
from pibridge.task import Base


def choose(live: LiveTask, checkout: Checkout, *, rebase: bool) -> Start:
    """A first attempt starts from a snapshot, and any other from the worker's change so far.

    `rebase` moves that change onto the checkout as it is now, with markers where they conflict.
    """
    change = live.task.change
    if not change:
        base = _fresh_base(live, checkout)
        return Start(base, base.tree)
    if not rebase or checkout.not_ready(live.task.plan.branch):
        return Start(change.base, change.tree, change.conflicted)
    base = replace(_fresh_base(live, checkout), origin=change.base.first)
    moved = trees.merge(checkout.git, change.base.tree, base.tree, change.tree)
    return Start(base, moved.tree, tuple(dict.fromkeys([*change.conflicted, *moved.conflicts])))


def _fresh_base(live: LiveTask, checkout: Checkout) -> Base:
    with receipts.settled(live.store, checkout, live.raise_if_cancelled):
        tree, last_merge = snapshot(checkout), live.store.last_merge()
    parent, tree = as_on_branch(checkout, tree, live.task.plan.branch)
    return Base(checkout.git.commit(tree, parent, "pibridge base"), tree, last_merge)
