"""Holding a batch's candidate, the tree that it would write, to each of its requirements.

If a task fails once merged, `blame` says whose fault that is: its own, another task's, or the
user's.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.errors import SetupError, Stalled
from pibridge.git import trees
from pibridge.git.command import Git
from pibridge.merge import batch
from pibridge.merge.batch import BatchMember, Requirement
from pibridge.merge.context import MergeContext
from pibridge.model.change import Change
from pibridge.model.request import Check
from pibridge.model.results import CheckResult, Outcome
from pibridge.model.rounds import MergeRecord
from pibridge.model.status import Status
from pibridge.store import merge_log
from pibridge.system.text import listing
from pibridge.verify.protection.protected_files import AppliedChange
from pibridge.verify.verifier import Candidate, Verifier


class CandidateChecks(NamedTuple):
    """Puts questions about tasks to a verifier, which knows only trees and commands."""

    context: MergeContext
    verifier: Verifier
    occasion: str  # why the checks are run, for the log

    def requirements(self, members: Sequence[BatchMember]) -> list[Requirement]:
        return batch.requirements([member.task for member in members], self.merged_since(members))

    def judge(self, members: Sequence[BatchMember], one: Requirement, *, is_probe: bool) -> Outcome:
        """Whether these tasks, merged together, meet one requirement."""
        candidate = self.candidate(members)
        try:
            match one.kind:
                case "own":
                    outcome = self.verifier.judge_check(candidate, one.check)
                    return self._unreproduced(members, outcome) or outcome
                case "suite":
                    return self.verifier.judge_suite(candidate, one.check, is_probe=is_probe)
                case "earlier":
                    return self.verifier.judge_earlier_check(candidate, one.check, one.task)
        except SetupError as error:
            if len(members) == 1 or isinstance(error, Stalled):
                raise
            return Outcome(Status.SETUP_FAILED, str(error))  # the command may be a rider's

    def _unreproduced(self, members: Sequence[BatchMember], outcome: Outcome) -> Outcome | None:
        """Among those whose attempt did not get that far."""
        if outcome.status is not Status.VERIFIED or not (passed := outcome.verdict):
            return None
        due = (m for m in members if m.task.awaits_reproduction and m.task.check == passed.check)
        failures = (self.verifier.judge_reproduction(one.change, passed) for one in due)
        return next(filter(None, failures), None)

    def candidate(self, members: Sequence[BatchMember]) -> Candidate:
        return Candidate(
            changes=[
                AppliedChange(task.plan, change, before, after, task.may_edit_tests)
                for task, change, before, after in members
            ],
            occasion=self.occasion,
            # A cached verdict must be newer than the present run of every member.
            since=max(member.task.run.started for member in members),
            # Only `merge --edit-tests` says that someone has read which tests are gone.
            is_reviewed=all(member.task.run.merge.edit_tests for member in members),
        )

    def verdict(self, member: BatchMember, tree: str, check: Check) -> CheckResult:
        """On some other tree that has to do with this member."""
        return self.verifier.verdict(tree, check, self.occasion, member.task.run.started)

    def merged_since(self, members: Sequence[BatchMember]) -> list[MergeRecord]:
        """What was merged after the oldest of these tasks first started."""
        bases = (member.change.base.first for member in members)
        return merge_log.merged_since(self.context.checkout, *bases)


def blame(checks: CandidateChecks, head: BatchMember, failure: Outcome) -> Outcome:
    """For a head that failed with no other task in its batch."""
    change, verdict = head.change, failure.verdict
    if failure.status is not Status.VERIFY_FAILED or not verdict or verdict.passed:
        return failure
    if failure.suite:  # which has just been run without the change
        return failure
    if verdict.check in (head.task.check, head.task.plan.holdout):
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
