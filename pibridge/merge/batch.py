"""The merge queue's decisions, free of effects. Its rules are in `queue`."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from pibridge.state.store import MergeRecord
from pibridge.status import Status
from pibridge.task import Change, Check, Outcome, Task

LARGEST = 32


class Member(NamedTuple):
    """A task in a batch, with the tree before and after its change.

    The first member is the head, and its `before` is the checkout. Each other member's `before` is
    the `after` of the one in front. The last `after` is the candidate: what the checkout becomes.
    """

    task: Task
    change: Change
    before: str
    after: str


def has_passed_already(task: Task, now: str, merged_since: Sequence[MergeRecord]) -> bool:
    """Whether the attempt that has just ended verified the very tree that would be written."""
    is_fresh = task.run.job == "work" and task.request.merge != "commit"
    return is_fresh and not merged_since and bool(task.change and task.change.base.tree == now)


def may_join(head: Task, other: Task) -> bool:
    """Whether a waiting task can be verified and merged in the head's batch."""
    return (
        other.id != head.id
        and other.run.job != "undo"
        and other.request.merge != "commit"
        and bool(other.change and not other.change.conflicted)
        and other.check is not None
        and (other.check, other.plan.branch) == (head.check, head.plan.branch)
        and (other.plan.setup, other.plan.setup_inputs) == (head.plan.setup, head.plan.setup_inputs)
        and (other.plan.exclude, other.run.environment) == (head.plan.exclude, head.run.environment)
    )


def longest_passing(
    members: list[Member], judge: Callable[[list[Member]], Outcome]
) -> tuple[list[Member], Outcome]:
    """Halve the batch until it passes, or only its head is left."""
    while (outcome := judge(members)).status is not Status.VERIFIED and len(members) > 1:
        members = members[: len(members) // 2]
    return members, outcome


def earlier_checks(own: Check | None, merged_since: Iterable[MergeRecord]) -> dict[Check, str]:
    """Each other check that the candidate must pass, with a task that it came from."""
    return {one.check: one.task for one in merged_since if one.check and one.check != own}


def remarks(task: Task) -> list[str]:
    """What a reader must know about the check that a merge used."""
    own, used = task.plan.check, task.check
    if not used:
        return ["It has no verify command, so its own change was not checked."]
    if own and own.command != used.command:
        return [f"The verify command was replaced for this merge; its own is `{own.command}`."]
    return []
