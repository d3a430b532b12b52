"""The merge queue's decisions, free of effects. Its rules are in `queue`."""

import itertools
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

from msgspec.structs import replace

from pibridge.model import best_of
from pibridge.model.change import Change
from pibridge.model.group import MAX_ITEMS
from pibridge.model.request import Check
from pibridge.model.results import Outcome
from pibridge.model.rounds import MergeRecord
from pibridge.model.run import MergeJob
from pibridge.model.status import Status
from pibridge.model.task import Task

LARGEST = MAX_ITEMS  # a group in parts would run the checks of each part again for the next
_MOST_NOTES = 5


class BatchMember(NamedTuple):
    """A task in a batch, with the tree before and after its change.

    The first member is the head, and its `before` is the checkout. Each other member's `before` is
    the `after` of the one in front. The last `after` is the candidate: what the checkout becomes.
    """

    task: Task
    change: Change
    before: str
    after: str

    def accepted_up_to(self, tree: str) -> "BatchMember":
        """A member to follow this one, with edits that are the user's to make, tests included."""
        run = replace(self.task.run, job=MergeJob(edit_tests=True))
        return BatchMember(replace(self.task, run=run), self.change, self.after, tree)


class Requirement(NamedTuple):
    """A command that a candidate is held to, and a task that it comes from."""

    kind: Literal["own", "suite", "earlier"]
    check: Check
    task: str


class BatchJudge(Protocol):
    def requirements(self, members: Sequence[BatchMember]) -> list[Requirement]: ...

    def judge(self, members: Sequence[BatchMember], one: Requirement, *, is_probe: bool) -> Outcome:
        """A probe only looks for a culprit and blames nobody, so it need not rule out a flake."""


class BatchResult(NamedTuple):
    """The members that may be merged, each with its outcome; or the head alone, and its failure."""

    members: list[BatchMember]
    outcomes: list[Outcome]


def has_passed_already(task: Task, now: str, merged_since: Sequence[MergeRecord]) -> bool:
    """Whether the attempt that has just ended verified the very tree that would be written."""
    is_fresh = bool(task.run.work) and task.request.merge != "commit" and not task.plan.suite
    return is_fresh and not merged_since and bool(task.change and task.change.base.tree == now)


def may_join(head: Task, other: Task) -> bool:
    """Whether a waiting task can be verified and merged in the head's batch."""
    return (
        other.id != head.id
        and not other.run.is_side_job
        and not other.awaits_review
        and other.request.merge != "commit"
        and best_of.may_share_a_batch(other)
        and bool(other.to_merge and not other.to_merge.conflicted)
        and (other.plan.branch, other.plan.exclude) == (head.plan.branch, head.plan.exclude)
        and (other.plan.setup, other.plan.setup_inputs) == (head.plan.setup, head.plan.setup_inputs)
        and (other.is_parked or other.run.environment == head.run.environment)
    )


def requirements(tasks: Sequence[Task], merged_since: Iterable[MergeRecord]) -> list[Requirement]:
    """Each distinct command once, the likeliest to fail first: the others have passed before."""
    own = [Requirement("own", check, task.id) for task in tasks for check in task.checks]
    suites = [Requirement("suite", task.plan.suite, task.id) for task in tasks if task.plan.suite]
    earlier = [
        Requirement("earlier", check, one.task)
        for one in merged_since
        for check in filter(None, [one.check and _hiding(one.check, tasks[0]), one.holdout])
    ]
    distinct: dict[tuple[bool, Check], Requirement] = {}
    for one in (*own[:1], *suites, *own[1:], *earlier):
        distinct.setdefault((one.kind == "suite", one.check), one)
    return list(distinct.values())


def _hiding(check: Check, head: Task) -> Check:
    """Another task's check, whose output the head's worker may be told."""
    return replace(check, without=tuple(dict.fromkeys([*head.plan.hide, *check.without])))


def sift(
    members: list[BatchMember],
    judge: BatchJudge,
    restack: Callable[[Sequence[BatchMember]], list[BatchMember]],
) -> BatchResult:
    """Leave out each member that makes a command fail, until the rest pass all, or the head fails.

    Each new candidate is first held to what has not been run yet. So however many members are left
    out, few commands are run more than twice.
    """
    passed: dict[Requirement, Outcome] = {}
    passed_at: dict[Requirement, int] = {}
    clock = itertools.count(1)
    while True:
        required = judge.requirements(members)
        for one in sorted(required, key=lambda one: passed_at.get(one, 0)):
            outcome = judge.judge(members, one, is_probe=False)
            if outcome.status is not Status.VERIFIED:
                break
            passed[one], passed_at[one] = outcome, next(clock)
        else:
            return BatchResult(members, _shares(members, {one: passed[one] for one in required}))
        if len(members) == 1:
            return BatchResult(members, [outcome])
        at = _culprit(members, one, judge)
        members = restack([*members[:at], *members[at + 1 :]]) if at else members[:1]


def _culprit(members: list[BatchMember], failed: Requirement, judge: BatchJudge) -> int:
    """The place of a member with which the command fails, and without which it did not yet."""

    def fails_with(at: int) -> bool:
        return judge.judge(members[: at + 1], failed, is_probe=True).status is not Status.VERIFIED

    # A task's own check says nothing about a tree that lacks its change.
    first = next((at for at, one in enumerate(members) if one.task.id == failed.task), 0)
    last = len(members) - 1
    if first == last or fails_with(first):
        return first
    return bisect_left(range(last), True, first + 1, key=fails_with)


def _shares(members: Sequence[BatchMember], passed: dict[Requirement, Outcome]) -> list[Outcome]:
    """What the batch's runs say about each member."""
    by_command = {(one.kind, one.check): outcome for one, outcome in passed.items()}
    excuses = [note for one, of in passed.items() if one.kind == "earlier" for note in of.notes]

    def share(task: Task) -> Outcome:
        nothing = Outcome(Status.VERIFIED)
        own = by_command["own", task.check] if task.check else nothing
        suite = by_command["suite", task.plan.suite] if task.plan.suite else nothing
        holdout = by_command["own", task.plan.holdout] if task.plan.holdout else nothing
        notes = (*own.notes, *suite.notes, *excuses[:_MOST_NOTES])
        return replace(own, notes=notes, suite=suite.suite, withheld=holdout.verdict)

    return [share(member.task) for member in members]


def remarks(task: Task) -> Iterator[str]:
    """What a reader must know about the check that a merge used, and where it went."""
    own, used = task.plan.check, task.check
    if not used:
        yield "It has no verify command, so its own change was not checked."
    elif own and own.command != used.command:
        yield f"The verify command was replaced for this merge; its own is `{own.command}`."
    if task.plan.reviewer and not task.review and task.change and task.change.serious:
        yield "Its findings were accepted, so the reviewer was not asked."
    if task.run.merge.moved and task.merges.count:
        before = task.run.merge.moved[0]
        where = f"on {before.branch}" if before.root == task.plan.root else f"in {before.root}"
        yield f"What it merged earlier {where} stays there."
