"""Verifying each commit's tree, and finding by trying what one needs that fails.

It may need a file of the user's that they have added with `--with`: that goes into the first commit
that needs it. It may need a later commit: those two change places. Anything else that it needs is
not ours to commit unasked, so all of that is collected and named in one refusal.
"""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence

from pibridge.commit.splitter import CommitSplitter, PlannedCommit, WorkNeeded
from pibridge.errors import Refused
from pibridge.git import trees
from pibridge.git.trees import Blob
from pibridge.merge import batch
from pibridge.merge.batch import BatchMember, Requirement
from pibridge.merge.candidates import CandidateChecks
from pibridge.merge.fewest import fewest
from pibridge.model.change import Needs
from pibridge.model.results import Outcome
from pibridge.model.status import Status
from pibridge.system.text import listing, one_line, storable, tail
from pibridge.verify import check_results, holdout

OUTPUT_CHARACTERS = 1200

_Files = dict[str, Blob | None]


class _OrderChanged(Exception):
    pass


def verified_series(
    checks: CandidateChecks, splitter: CommitSplitter, *, as_one: bool
) -> list[PlannedCommit]:
    lacking = Needs()
    while True:
        try:
            series = splitter.as_one() if as_one else splitter.one_each()
        except WorkNeeded as clash:
            lacking += clash.needs
            if clash.needs.tasks:
                raise WorkNeeded(lacking) from None
            splitter.own_files |= set(clash.needs.files)  # to see what else is needed
            continue
        planner = _Planner(checks, splitter, series, lacking)
        try:
            return planner.verified()
        except _OrderChanged:
            continue


def verify_restaged(
    checks: CandidateChecks, series: Sequence[PlannedCommit], at: int, tree: str
) -> None:
    members, required = _held_to(series, at)
    for one in required:
        if (outcome := _judge(checks, members, one, tree)).status is not Status.VERIFIED:
            raise _refusal(one, outcome, "It passes until a hook changes its files. Mend the hook.")


class _Planner:
    def __init__(
        self,
        checks: CandidateChecks,
        splitter: CommitSplitter,
        series: Sequence[PlannedCommit],
        lacking: Needs,
    ) -> None:
        self._checks, self._splitter, self._series = checks, splitter, series
        self._git, self._lacking = splitter.git, lacking
        last = series[-1].tree if series else splitter.onto
        self._own = splitter.own_files_beyond(last)  # those that no task has changed
        self._whole = trees.edited(self._git, last, self._own)
        self._added: _Files = {}  # to each commit from now on

    def verified(self) -> list[PlannedCommit]:
        series = [one._replace(tree=self._verified(at)) for at, one in enumerate(self._series)]
        if self._lacking:
            raise WorkNeeded(self._lacking)
        return series

    def _verified(self, at: int) -> str:
        members, required = _held_to(self._series, at)

        def with_files(more: Mapping[str, Blob | None]) -> str:
            return trees.edited(self._git, self._series[at].tree, self._added | dict(more))

        def failure(tree: str) -> tuple[Requirement, Outcome] | None:
            judged = ((one, _judge(self._checks, members, one, tree)) for one in required)
            return next((pair for pair in judged if pair[1].status is not Status.VERIFIED), None)

        if at == len(self._series) - 1:
            self._added |= self._own
        elif (named := self._own_named_by(self._series[at])) and not failure(with_files(named)):
            self._added |= named
        while failed := failure(tree := with_files({})):
            self._added |= self._needed(at, tree, *failed)
        return tree

    def _own_named_by(self, planned: PlannedCommit) -> _Files:
        """A test that is added to an old file belongs to its task, which passes without it too."""
        words = [check.command for task in planned.tasks for check in task.checks]
        text = " ".join([*words, *(name for task in planned.tasks for name in task.request.files)])
        waiting = {path: blob for path, blob in self._own.items() if path not in self._added}
        return {path: blob for path, blob in waiting.items() if _is_named(path, text)}

    def _needed(self, at: int, tree: str, one: Requirement, failure: Outcome) -> _Files:
        """The files with which `tree` would pass."""
        mine = self._series[at].tasks[0].id
        if found := self._search(at, tree, self._whole, one, failure):
            paths = set(map(storable, found.keys() - self._own.keys()))
            later = [p.tasks[0].id for p in self._series[at + 1 :] if paths & p.paths]
            if later and self._splitter.put_after(mine, later):
                raise _OrderChanged
            if later:
                together = (
                    f"It and {listing(later)} need each other. Give a message, for one commit."
                )
                raise _refusal(one, failure, together)
        elif found := self._search(at, tree, self._splitter.now, one, failure):
            self._lacking += self._splitter.needs_in(set(map(storable, found)))
        if found:
            return found
        if self._lacking:
            raise WorkNeeded(self._lacking)
        remedy = "No uncommitted file mends that. Merge what it needs, or continue it."
        raise _refusal(one, failure, remedy)

    def _search(self, at: int, tree: str, full: str, one: Requirement, failure: Outcome) -> _Files:
        """Among the files that `full` has otherwise."""
        deltas = trees.deltas(self._git, tree, full)
        pool = {delta.path: delta.new for delta in deltas if delta.path not in self._added}
        members, _ = _held_to(self._series, at)
        said = f"{failure.reason} {failure.verdict.output if failure.verdict else ''}"

        def unlikelihood(path: str) -> tuple[bool, ...]:
            is_named = _is_named(path, one.check.command), _is_named(path, said)
            return not is_named[0], not is_named[1], path not in self._own

        def passes(paths: Collection[str]) -> bool:
            tried = trees.edited(self._git, tree, {path: pool[path] for path in paths})
            outcome = _judge(self._checks, members, one, tried, is_probe=True)
            return outcome.status is Status.VERIFIED

        return {path: pool[path] for path in fewest(sorted(pool, key=unlikelihood), passes) or ()}


def _is_named(path: str, text: str) -> bool:
    stem = posixpath.splitext(posixpath.basename(path))[0]
    return bool(re.search(rf"(?<!\w){re.escape(stem)}(?!\w)", text))


def _held_to(
    series: Sequence[PlannedCommit], at: int
) -> tuple[list[BatchMember], list[Requirement]]:
    """A commit must pass its own tasks' checks. The last must pass all, and their suites."""
    is_last = at == len(series) - 1
    members = [member for one in (series if is_last else [series[at]]) for member in one.members]
    required = batch.requirements([member.task for member in members], ())
    return members, [one for one in required if is_last or one.kind == "own"]


def _judge(
    checks: CandidateChecks,
    members: Sequence[BatchMember],
    one: Requirement,
    tree: str,
    *,
    is_probe: bool = False,
) -> Outcome:
    """What `tree` has beyond the members' changes is no worker's, so no test of it is put back."""
    if one.check.is_holdout:
        task = next(member.task for member in members if member.task.id == one.task)
        tree = holdout.with_hidden_files(checks.context.checkout.git, task, tree)
    if tree != members[-1].after:
        members = [*members, members[-1].accepted_up_to(tree)]
    return checks.judge(members, one, is_probe=is_probe)


def _refusal(one: Requirement, failure: Outcome, remedy: str) -> Refused:
    """A worker may be told this, so a holdout's command and output are not in it."""
    if one.check.is_holdout:
        return Refused(f"The commit's tree fails the holdout of {one.task}. {remedy}")
    said = f"The commit's tree fails `{one_line(one.check.command, 100)}`, of {one.task}. {remedy}"
    if not (verdict := failure.verdict) or verdict.passed or failure.suite:
        return Refused(f"{said} {failure.reason}")
    output = tail(verdict.output.strip(), OUTPUT_CHARACTERS) or check_results.last_line(verdict)
    return Refused(f"{said}\n{output}")
