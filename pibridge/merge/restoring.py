"""A batch's candidate as it would be if its members had left a check's protected files alone."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.merge.batch import Member
from pibridge.protection.rules import Rules
from pibridge.repo import trees
from pibridge.repo.git import Git
from pibridge.repo.trees import Blob
from pibridge.request import Check
from pibridge.system.text import storable


class Restored(NamedTuple):
    tree: str
    paths: list[str]


def without_edits_to_tests(git: Git, members: Sequence[Member], check: Check) -> Restored | None:
    """None if they did leave them alone, or were allowed not to."""
    put_back: dict[str, Blob | None] = {}
    for task, _, before, after in reversed(_suspects(git, members, check)):  # the oldest one wins
        put_back |= Rules(git, before, replace(task.plan, check=check)).examine(after).put_back
    if not put_back:
        return None
    return Restored(trees.edited(git, members[-1].after, put_back), list(map(storable, put_back)))


def _suspects(git: Git, members: Sequence[Member], check: Check) -> list[Member]:
    """One look at the whole batch clears most members, and saves a look at each for each check."""
    bound = [member for member in members if not member.task.may_edit_tests]
    if len(bound) < 2:
        return bound
    now, candidate = members[0].before, members[-1].after
    protect = {glob for member in bound for glob in member.task.plan.protect if glob[:1] != "!"}
    strictest = replace(bound[0].task.plan, check=check, files=(), protect=tuple(protect))
    doubtful = set(map(storable, Rules(git, now, strictest).examine(candidate).put_back))
    # A test that one member adds is protected from the next.
    touches = Counter(path for member in members for path in member.change.paths)
    added = (storable(delta.path) for delta in trees.deltas(git, now, candidate) if not delta.old)
    doubtful |= {path for path in added if touches[path] > 1}
    # Git's merge follows a renamed file, so a member may have changed a path that it does not list.
    if doubtful - touches.keys():
        return bound
    return [member for member in bound if not doubtful.isdisjoint(member.change.paths)]
