"""What a `merge` takes: the chosen files, of those that the checkout does not have yet.

Due are the files of a change that has not been merged, those that an earlier merge left out, and
those that are gone from the checkout since.
"""

from collections.abc import Collection

from msgspec.structs import replace

from pibridge.change import Change, Part
from pibridge.merge import landed
from pibridge.merge.landed import Traces
from pibridge.repo import refs, trees
from pibridge.repo.checkout import Checkout
from pibridge.repo.git import Git
from pibridge.repo.snapshot import snapshot
from pibridge.repo.traces import Trace
from pibridge.repo.trees import Delta
from pibridge.system.text import storable
from pibridge.task import Task


def due(task: Task, found: Traces) -> set[str]:
    """`found` is how the task's earlier merges stand in the checkout."""
    unmerged = task.change.paths if task.change and task.has_open_round else ()
    return {*unmerged, *task.merges.left_out, *landed.paths_with(Trace.GONE, found)}


def partly_reverted(task: Task, found: Traces) -> set[str]:
    """The files that have lost some of the task's lines, and can get them back without a clash."""
    if task.has_open_round or not (edited := landed.paths_with(Trace.EDITED, found)):
        return set()
    checkout = Checkout.at(task.plan.root)
    git, now = checkout.git, snapshot(checkout).tree
    base, tree = around(git, task, found, edited, ())
    merged = trees.merge(git, base, now, tree)
    revived = {delta.path for delta in trees.deltas(git, now, merged.tree)}
    return edited.intersection(map(storable, revived - set(merged.conflicts)))


def make(task: Task, found: Traces, chosen: set[str], rest: set[str]) -> Part | None:
    """None if it is the task's own change, as it stands."""
    latest = task.change or task.result
    assert latest
    if latest == task.change == task.result and chosen == latest.paths:
        return None
    git = (checkout := Checkout.at(task.plan.root)).git
    before, after = around(git, task, found, chosen, rest)
    base = refs.base_like(git, latest.base, before)
    change = refs.save_aside(checkout, task.id, base, after, task.title)
    conflicted = tuple(path for path in latest.conflicted if storable(path) in chosen)
    return Part(replace(change, conflicted=conflicted), tuple(sorted(rest)))


def around(
    git: Git, task: Task, found: Traces, chosen: Collection[str], rest: Collection[str]
) -> tuple[str, str]:
    """The task's tree without its changes to `rest`: before those to `chosen`, and after them."""
    latest = task.change or task.result
    assert latest and task.result
    # Where the checkout has the earlier rounds, the last alone is merged: it may rewrite them.
    there = found.keys() - landed.paths_with(Trace.GONE, found)
    deltas = _by_path(git, task.result)
    for older in task.rounds.unfinished:
        deltas |= {p: one for p, one in _by_path(git, older).items() if p in there}
    deltas |= {p: one for p, one in _by_path(git, latest).items() if p in there or p not in deltas}
    wanted, unwanted = ([deltas[p] for p in paths if p in deltas] for paths in (chosen, rest))
    after = {d.path: d.old for d in unwanted} | {d.path: d.new for d in wanted}
    tree = trees.edited(git, latest.tree, after)
    return trees.edited(git, tree, {delta.path: delta.old for delta in wanted}), tree


def _by_path(git: Git, change: Change) -> dict[str, Delta]:
    return {storable(one.path): one for one in trees.deltas(git, change.base.tree, change.tree)}
