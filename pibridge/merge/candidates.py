"""Holding a batch's candidate, the tree that it would write, to each of its requirements."""

from collections.abc import Sequence
from typing import NamedTuple

from pibridge.errors import SetupError, Stalled
from pibridge.merge import batch
from pibridge.merge.batch import Member, Requirement
from pibridge.merge.context import MergeContext
from pibridge.request import Check
from pibridge.state import ledger
from pibridge.status import Status
from pibridge.task import MergeRecord, Outcome, Verdict
from pibridge.verify.protected import AppliedChange
from pibridge.verify.verifier import Candidate, Verifier


class CandidateChecks(NamedTuple):
    """Puts questions about tasks to a verifier, which knows only trees and commands."""

    context: MergeContext
    verifier: Verifier
    occasion: str  # why the checks are run, for the log

    def requirements(self, members: Sequence[Member]) -> list[Requirement]:
        return batch.requirements([member.task for member in members], self.merged_since(members))

    def judge(self, members: Sequence[Member], one: Requirement, *, is_probe: bool) -> Outcome:
        """Whether these tasks, merged together, meet one requirement."""
        candidate = self.candidate(members)
        try:
            match one.kind:
                case "own":
                    return self.verifier.judge_check(candidate, one.check)
                case "suite":
                    return self.verifier.judge_suite(candidate, one.check, is_probe=is_probe)
                case "earlier":
                    return self.verifier.judge_earlier_check(candidate, one.check, one.task)
        except SetupError as error:
            if len(members) == 1 or isinstance(error, Stalled):
                raise
            return Outcome(Status.SETUP_FAILED, str(error))  # the command may be a rider's

    def candidate(self, members: Sequence[Member]) -> Candidate:
        return Candidate(
            changes=[
                AppliedChange(task.plan, change, before, after, task.may_edit_tests)
                for task, change, before, after in members
            ],
            occasion=self.occasion,
            # A cached verdict must be newer than the present run of every member.
            since=max(member.task.run.started for member in members),
            # Only `merge --edit-tests` says that someone has read which tests are gone.
            may_drop_tests=all(member.task.run.merge.edit_tests for member in members),
        )

    def verdict(self, member: Member, tree: str, check: Check) -> Verdict:
        """On some other tree that has to do with this member."""
        return self.verifier.verdict(tree, check, self.occasion, member.task.run.started)

    def merged_since(self, members: Sequence[Member]) -> list[MergeRecord]:
        """What was merged after the oldest of these tasks first started."""
        bases = (member.change.base.first for member in members)
        return ledger.merged_since(self.context.checkout, *bases)
