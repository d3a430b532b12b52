"""The tree that an attempt starts from."""

from typing import Literal, NamedTuple

from msgspec.structs import replace

from pibridge.attempt import trial_problem
from pibridge.attempt.spec import AttemptSpec, StartingTree
from pibridge.git import trees
from pibridge.git.checkout import Checkout
from pibridge.git.snapshot import as_on_branch, snapshot
from pibridge.merge import merged_changes, write_checkout
from pibridge.merge.merged_changes import Trace
from pibridge.model.change import Base, Change
from pibridge.model.results import Outcome
from pibridge.model.run import Run
from pibridge.model.status import HELD_AFTER_A_PASS, Status
from pibridge.model.task import Task
from pibridge.pi import prompts
from pibridge.store import merge_log
from pibridge.store.run_context import RunContext


class Origin(NamedTuple):
    """Which of the task's edits an attempt starts with, and whether on today's checkout."""

    edits: Literal["all", "those that the user has seen pass", "none"]
    is_rebased: bool


def of_a_run(run: Run) -> Origin:
    if run.work and run.work.starts_over:
        return Origin("none", is_rebased=True)
    return Origin("all", is_rebased=bool(run.before))


def after(failure: Outcome, *, has_climbed: bool) -> Origin:
    """A stronger model does better without a weaker one's edits, unless those had passed."""
    is_clean = has_climbed and failure.status not in HELD_AFTER_A_PASS
    has_met_others = failure.status is Status.CONFLICT or bool(failure.suite)
    return Origin("those that the user has seen pass" if is_clean else "all", has_met_others)


def so_far(task: Task, origin: Origin) -> Change | None:
    return {"all": task.change, "none": None}.get(origin.edits, task.rounds.passed)


def choose(run_context: RunContext, checkout: Checkout, origin: Origin) -> StartingTree:
    """A first attempt starts from a snapshot, and any other from the edits that it keeps.

    A rebase moves those onto the checkout as it is now, with markers where they conflict.
    """
    task = run_context.task
    if commit := task.plan.reference_commit:
        return trial_problem.start_of(checkout, commit)
    change, last = so_far(task, origin), task.change
    if last and not change and not origin.is_rebased and not task.merges.gone:
        return StartingTree(last.base, last.base.tree)
    is_on_its_base = change and last and change.base == last.base and not origin.is_rebased
    if change and (is_on_its_base or checkout.not_ready(task.plan.branch)):
        return StartingTree(change.base, change.tree, change.conflicted)
    fresh = _with_what_is_gone(run_context, checkout, _fresh(run_context, checkout), change)
    if not change:
        return fresh
    base = replace(fresh.base, origin=change.base.first)
    moved = trees.merge(checkout.git, change.base.tree, fresh.tree, change.tree)
    conflicted = tuple(dict.fromkeys([*change.conflicted, *fresh.conflicted, *moved.conflicts]))
    return StartingTree(base, moved.tree, conflicted, fresh.notes)


def told_of_moves(
    spec: AttemptSpec, task: Task, start: StartingTree, origin: Origin
) -> AttemptSpec:
    """The order, with word for the worker if its change has been moved onto a newer base."""
    change = so_far(task, origin)
    is_moved = start.base != change.base if change else bool(start.conflicted)
    if is_moved or (spec.afresh and start.conflicted):
        return replace(spec, message=f"{prompts.rebased(start.conflicted)}\n\n{spec.message}")
    return spec


def _with_what_is_gone(
    run_context: RunContext, checkout: Checkout, fresh: StartingTree, change: Change | None
) -> StartingTree:
    """A follow-up has the task's changes, as it would after `undo`, though the user stashed them.

    Single files that are gone were not wanted, and stay out.
    """
    task, git = run_context.task, checkout.git
    if not task.rounds.earlier or not git.has(task.rounds.earlier.commit):
        return fresh
    found = merged_changes.traces_of(git, task, fresh.tree)
    run_context.lifecycle.note_gone(merged_changes.paths_with(Trace.GONE, found))
    brought_already = change.paths.intersection(task.merges.gone) if change else set()
    if not merged_changes.is_gone(found) or not (wanted := found.keys() - brought_already):
        return fresh
    earlier_rounds = replace(task, rounds=replace(task.rounds, latest=None, whole=None))
    before, after = merged_changes.change_around(git, earlier_rounds, found, wanted, ())
    tree, conflicts = trees.merge(git, before, fresh.tree, after)
    return replace(fresh, tree=tree, conflicted=conflicts)


def _fresh(run_context: RunContext, checkout: Checkout) -> StartingTree:
    with write_checkout.settled(run_context.store, checkout):
        tree, notes = snapshot(checkout)
        last_merge = merge_log.last_number(checkout)
    parent, tree = as_on_branch(checkout, tree, run_context.task.plan.branch)
    commit = checkout.git.whole_commit(tree, parent, "pibridge base")
    return StartingTree(Base(commit, tree, last_merge), tree, notes=notes)
