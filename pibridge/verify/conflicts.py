"""Judging what a worker made of the conflicts that it was handed. Verify need not notice any of
this, in a README say, and the other side of a conflict may be the user's only copy."""

import re
from collections import Counter

from pibridge.git import trees
from pibridge.git.command import Git
from pibridge.model.change import Change
from pibridge.model.results import Outcome
from pibridge.model.status import Status
from pibridge.system.text import listing


def judge(git: Git, started_from: str, change: Change) -> Outcome | None:
    """Only markers bar a merge. The rest hold the task, for someone to look and merge it."""
    if not change.conflicted:
        return None
    if unresolved := markers_left(git, change):
        return unresolved
    if change.tree == started_from:
        problem = f"The worker did nothing about the conflicts in {listing(change.conflicted)}"
    elif thinned := [path for path in change.conflicted if _drops_lines(git, change, path)]:
        problem = f"Resolving dropped lines that the checkout had gained in {listing(thinned)}"
    else:
        return None
    return Outcome(Status.CONFLICT, f"{problem}. If that is right, it can be merged as it is.")


def markers_left(git: Git, change: Change) -> Outcome | None:
    def markers(tree: str, path: str) -> int:
        return len(re.findall(r"(?m)^(<{7}|>{7}) ", trees.read(git, f"{tree}:{path}") or ""))

    left = [p for p in change.conflicted if markers(change.tree, p) > markers(change.base.tree, p)]
    reason = f"Conflict markers are left in {listing(left)}."
    return Outcome(Status.CONFLICT, reason) if left else None


def _drops_lines(git: Git, change: Change, path: str) -> bool:
    """Whether more of the checkout's new lines are gone than the worker wrote in their place."""

    def lines(tree: str) -> Counter[str]:
        text = trees.read(git, f"{tree}:{path}") or ""
        return Counter(filter(None, map(str.strip, text.splitlines())))

    first, now, result = map(lines, (change.base.first.tree, change.base.tree, change.tree))
    return (now - first - (result - first)).total() > (result - now).total()
