"""Whose fault it is that a task fails once merged: its own, another task's, or the user's."""

from collections.abc import Sequence

from msgspec.structs import replace

from pibridge.change import Change
from pibridge.merge.batch import Member
from pibridge.merge.candidates import CandidateChecks
from pibridge.repo import trees
from pibridge.repo.git import Git
from pibridge.status import Status
from pibridge.system.text import listing
from pibridge.task import MergeRecord, Outcome


def explain(checks: CandidateChecks, head: Member, failure: Outcome) -> Outcome:
    """For a head that failed with no other task in its batch."""
    change, verdict = head.change, failure.verdict
    if failure.status is not Status.VERIFY_FAILED or not verdict or verdict.passed:
        return failure
    if failure.suite:  # which has just been run without the change
        return failure
    if verdict.check == head.task.check:
        just_passed = head.task.verification.verdict if head.task.run.work else None
        candidate = checks.candidate([head])
        if own_fault := checks.verifier.fails_alone(candidate, failure, just_passed=just_passed):
            return own_fault

    def passes(tree: str) -> bool:
        return checks.verdict(head, tree, verdict.check).passed

    # A change that was moved onto a newer base has the other tasks' changes in that base.
    if change.base.origin and not passes(change.tree) and passes(change.base.tree):
        return replace(failure, status=Status.CONFLICT)
    merges = checks.merged_since([head])
    if merges and not passes(_without_users_edits(checks.context.checkout.git, change, merges)):
        others = listing(dict.fromkeys(one.task for one in merges), 5)
        reason = f"It passes alone, and fails together with what was merged since: {others}."
        return Outcome(Status.CONFLICT, reason, verdict)
    reason = "It passes alone, and fails with the edits made in the checkout since it started."
    return Outcome(Status.BLOCKED, reason, verdict)


def _without_users_edits(git: Git, change: Change, merges: Sequence[MergeRecord]) -> str:
    """The task's result, with the other tasks' changes and nothing else."""
    tree = change.tree
    for one in merges:
        if not git.has(one.before, one.after):
            continue  # its task has been dropped, and its trees pruned
        merged = trees.merge(git, one.before, tree, one.after)
        if merged.conflicts:  # they build on the user's edits, so take those made until then
            return trees.merge(git, change.base.tree, merges[-1].after, change.tree).tree
        tree = merged.tree
    return tree
