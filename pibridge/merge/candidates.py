"""Running checks on the trees that the merge queue might write, each at most once."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.attempt import verdicts
from pibridge.attempt.checker import Checker, key_of, recent
from pibridge.merge import batch, ledger
from pibridge.merge.batch import Member
from pibridge.merge.merger import Merger
from pibridge.protection.rules import Rules
from pibridge.repo import trees
from pibridge.repo.trees import Blob
from pibridge.state.store import MergeRecord
from pibridge.status import Status
from pibridge.system.text import one_line, storable
from pibridge.task import Base, Check, Outcome, Verdict
from pibridge.workspace.commands import Observer
from pibridge.workspace.conditions import Conditions, fingerprint
from pibridge.workspace.leasing import leased
from pibridge.workspace.survey import survey


def verdict_still_holds(merger: Merger) -> bool:
    """Whether the verdict of the task's attempt holds with the checkout's ignored files of now."""
    task = merger.task
    assert task.check
    conditions = fingerprint(task.plan, _conditions(merger), survey(merger.checkout, task.plan))
    key = key_of(conditions, merger.change.tree, task.check)
    known = recent(merger.live.store, key, task.resumed)
    return bool(known and known.passed)


@contextmanager
def checks(merger: Merger, now: str) -> Iterator["CandidateChecks"]:
    """For candidates that are built on `now`, the checkout's snapshot."""
    live, checkout = merger.live, merger.checkout
    with ExitStack() as stack:

        @functools.cache
        def lease_checker() -> Checker:
            base = Base(checkout.git.whole_commit(now, checkout.head(), "pibridge base"), now)
            plan = replace(live.task.plan, check=live.task.check)
            observer = Observer(live.raise_if_cancelled, live.progress)
            lease = leased(checkout, plan, base, _conditions(merger), observer)
            return Checker(stack.enter_context(lease), live.store, live.log)

        yield CandidateChecks(merger, now, lease_checker)


def _conditions(merger: Merger) -> Conditions:
    """The task ahead in the queue may just have merged a new dependency."""
    merged = merger.live.store.merged_dependencies(merger.task.plan.root)
    return replace(merger.conditions, merged_dependencies=merged)


class CandidateChecks(NamedTuple):
    merger: Merger
    now: str
    lease_checker: Callable[[], Checker]  # takes a worktree once; with no check, none is needed

    def judge(self, members: list[Member]) -> Outcome:
        """Whether these tasks may be merged together."""
        candidate, own = members[-1].after, members[0].task.check
        outcome = Outcome(Status.VERIFIED)
        if own:
            touched = {file.path for member in members for file in member.change.files}
            outcome = verdicts.meaning(self.verdict(members, candidate, own), touched)
            if outcome.status is not Status.VERIFIED:
                return outcome
            if bent := self._needs_edited_tests(members, own):
                return bent
        notes = list(outcome.notes)
        for check, task_id in batch.earlier_checks(own, self.merged_since(members)).items():
            if (verdict := self.verdict(members, candidate, check)).passed:
                failure = self._needs_edited_tests(members, check)
            else:
                reason = f"It breaks the check of {task_id}."
                failure = Outcome(Status.VERIFY_FAILED, reason, verdict)
            if failure and self.verdict(members, self.now, check).passed:
                return failure
            if failure:
                notes.append(
                    f"`{one_line(check.command, 80)}`, the check of {task_id}, fails without "
                    "this task too, so it was not held against it."
                )
        return replace(outcome, notes=tuple(notes))

    def verdict(
        self,
        members: Sequence[Member],
        tree: str,
        check: Check,
        occasion: str = "in the merge queue",
    ) -> Verdict:
        """A stored verdict is used only if it is newer than the present run of every member."""
        since = max(member.task.resumed for member in members)
        return self.lease_checker().verdict(tree, check, occasion, since)

    def merged_since(self, members: Sequence[Member]) -> list[MergeRecord]:
        """What was merged after the oldest of these tasks first started."""
        bases = (member.change.base.first for member in members)
        return ledger.merged_since(self.merger.live.store, self.merger.checkout, *bases)

    def _needs_edited_tests(self, members: Sequence[Member], check: Check) -> Outcome | None:
        """The outcome, if the batch passes only with its edits to protected files."""
        git, candidate = self.merger.checkout.git, members[-1].after
        put_back: dict[str, Blob | None] = {}
        for task, _, before, after in reversed(members):  # so that the oldest version wins
            if not task.may_edit_tests:
                plan = replace(task.plan, check=check)
                put_back |= Rules(git, before, plan).examine(after).put_back
        if not put_back:
            return None
        restored = trees.edited(git, candidate, put_back)
        without = self.verdict(members, restored, check, "with protected files put back")
        if without.passed:
            return None
        paths = [storable(path) for path in put_back]
        return verdicts.needs_its_own_tests(self.verdict(members, candidate, check), paths, without)
