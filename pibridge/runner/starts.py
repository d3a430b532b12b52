"""The tree that an attempt starts from."""

from typing import Literal

from msgspec.structs import replace

from pibridge.attempt import problem
from pibridge.attempt.order import Order, Start
from pibridge.change import Base, Change
from pibridge.merge import landed, parts, receipts
from pibridge.pi import prompt
from pibridge.repo import trees
from pibridge.repo.checkout import Checkout
from pibridge.repo.snapshot import as_on_branch, snapshot
from pibridge.repo.traces import Trace
from pibridge.state import ledger
from pibridge.state.live import LiveTask
from pibridge.status import Status
from pibridge.task import Outcome, Run, Task

Origin = Literal["its change", "its change, rebased", "nothing"]


def of_a_run(run: Run) -> Origin:
    if run.work and run.work.starts_over:
        return "nothing"
    return "its change, rebased" if run.before else "its change"


def after(failure: Outcome) -> Origin:
    has_met_others = failure.status is Status.CONFLICT or failure.suite
    return "its change, rebased" if has_met_others else "its change"


def _so_far(task: Task, origin: Origin) -> Change | None:
    return None if origin == "nothing" else task.change


def choose(live: LiveTask, checkout: Checkout, origin: Origin) -> Start:
    """A first attempt starts from a snapshot, and any other from the worker's change so far.

    A rebase moves that change onto the checkout as it is now, with markers where they conflict.
    """
    if commit := live.task.plan.reference_commit:
        return problem.start_of(checkout, commit)
    change = _so_far(live.task, origin)
    if change and (origin == "its change" or checkout.not_ready(live.task.plan.branch)):
        return Start(change.base, change.tree, change.conflicted)
    fresh = _with_what_is_gone(live, checkout, _fresh(live, checkout), change)
    if not change:
        return fresh
    base = replace(fresh.base, origin=change.base.first)
    moved = trees.merge(checkout.git, change.base.tree, fresh.tree, change.tree)
    conflicted = tuple(dict.fromkeys([*change.conflicted, *fresh.conflicted, *moved.conflicts]))
    return Start(base, moved.tree, conflicted, fresh.notes)


def told_of_moves(order: Order, task: Task, start: Start, origin: Origin) -> Order:
    """The order, with word for the worker if its change has been moved onto a newer base."""
    change = _so_far(task, origin)
    is_moved = start.base != change.base if change else bool(start.conflicted)
    if is_moved or (order.afresh and start.conflicted):
        return replace(order, message=f"{prompt.rebased(start.conflicted)}\n\n{order.message}")
    return order


def _with_what_is_gone(
    live: LiveTask, checkout: Checkout, fresh: Start, change: Change | None
) -> Start:
    """A follow-up has the task's changes, as it would after `undo`, though the user stashed them.

    Single files that are gone were not wanted, and stay out.
    """
    task, git = live.task, checkout.git
    if not task.rounds.earlier or not git.has(task.rounds.earlier.commit):
        return fresh
    found = landed.traces_of(git, task, fresh.tree)
    live.record.note_gone(landed.paths_with(Trace.GONE, found))
    brought_already = change.paths.intersection(task.merges.gone) if change else set()
    if not landed.is_gone(found) or not (wanted := found.keys() - brought_already):
        return fresh
    earlier_rounds = replace(task, rounds=replace(task.rounds, latest=None, whole=None))
    before, after = parts.around(git, earlier_rounds, found, wanted, ())
    tree, conflicts = trees.merge(git, before, fresh.tree, after)
    return replace(fresh, tree=tree, conflicted=conflicts)


def _fresh(live: LiveTask, checkout: Checkout) -> Start:
    with receipts.settled(live.store, checkout):
        tree, notes = snapshot(checkout)
        last_merge = ledger.last_number(checkout)
    parent, tree = as_on_branch(checkout, tree, live.task.plan.branch)
    commit = checkout.git.whole_commit(tree, parent, "pibridge base")
    return Start(Base(commit, tree, last_merge), tree, notes=notes)
