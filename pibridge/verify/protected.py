"""A tree as it would be if the workers had left the check's protected files alone.

A change counts as verified only if that tree passes too. `protection` says which files those are.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.change import Change
from pibridge.protection.rules import Rules
from pibridge.repo import trees
from pibridge.repo.checkout import Checkout
from pibridge.repo.git import Git
from pibridge.repo.trees import Blob
from pibridge.request import Check, Plan
from pibridge.system.text import storable


class AppliedChange(NamedTuple):
    """One task's change, with the trees before and after it was put on those of other tasks."""

    plan: Plan
    change: Change
    before: str
    after: str
    may_edit_tests: bool


class RestoredTree(NamedTuple):
    tree: str
    paths: list[str]  # that were put back


def restore(git: Git, tree: str, put_back: Mapping[str, Blob | None]) -> RestoredTree | None:
    """None if there is nothing to put back."""
    if not put_back:
        return None
    return RestoredTree(trees.edited(git, tree, put_back), list(map(storable, put_back)))


def restore_all(git: Git, changes: Sequence[AppliedChange], check: Check) -> RestoredTree | None:
    """For changes that are each on top of the one before. Edits that were allowed stay."""
    put_back: dict[str, Blob | None] = {}
    for one in reversed(_suspects(git, changes, check)):  # the oldest version of a file wins
        rules = Rules(git, one.before, replace(one.plan, check=check))
        put_back |= rules.examine(one.after).put_back
    return restore(git, changes[-1].after, put_back)


def reference_tree(checkout: Checkout, plan: Plan, base: str) -> str:
    """The tree of the plan's reference commit as it would be judged, had a worker made it."""
    assert plan.reference_commit
    git, tree = checkout.git, checkout.tree_of(plan.reference_commit)
    restored = restore(git, tree, Rules(git, base, plan).examine(tree).put_back)
    return restored.tree if restored else tree


def _suspects(git: Git, changes: Sequence[AppliedChange], check: Check) -> list[AppliedChange]:
    """One look at them all clears most, and saves a look at each change for each check."""
    bound = [one for one in changes if not one.may_edit_tests]
    if len(bound) < 2:
        return bound
    before, after = changes[0].before, changes[-1].after
    protect = {glob for one in bound for glob in one.plan.protect if glob[:1] != "!"}
    strictest = replace(bound[0].plan, check=check, files=(), protect=tuple(protect))
    doubtful = set(map(storable, Rules(git, before, strictest).examine(after).put_back))
    # A test that one change adds is protected from the next.
    touches = Counter(path for one in changes for path in one.change.paths)
    added = (storable(delta.path) for delta in trees.deltas(git, before, after) if not delta.old)
    doubtful |= {path for path in added if touches[path] > 1}
    # Git's merge follows a renamed file, so a change may have touched a path that it does not list.
    if doubtful - touches.keys():
        return bound
    return [one for one in bound if not doubtful.isdisjoint(one.change.paths)]
