"""Verifying each commit's tree, and finding by trying what one needs that fails.

First all the commits together must pass. What they need beyond that is not ours to commit unasked,
so it is collected and named in one refusal. Then each must pass. It may need a file that the user
has added with `--with`, which so goes into the first commit that needs it. Or it may need a later
commit, and then those two change places.
"""

import posixpath
import re
from collections.abc import Collection, Sequence

from pibridge.commit.splitter import CommitSplitter, PlannedCommit, WorkNeeded, private_files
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
_Failure = tuple[Requirement, Outcome]


class Planner:
    def __init__(self, checks: CandidateChecks, splitter: CommitSplitter, *, as_one: bool) -> None:
        self._checks, self._splitter, self._git = checks, splitter, splitter.git
        self._split = splitter.as_one if as_one else splitter.one_each
        self.series: list[PlannedCommit] = []
        # Private files that the checks need. They get them as they get ignored ones.
        self.lent: _Files = {}

    def plan(self) -> None:
        """Leaves the verified commits in `series`, or refuses."""
        lacking = self._split_despite_clashes()
        if self.series:
            own = self._splitter.own_files_beyond(self.series[-1].tree)
            whole = trees.edited(self._git, self.series[-1].tree, own)
            lacking += self._lacking(whole, is_refused=bool(lacking))
        if lacking:
            raise WorkNeeded(lacking)
        while self.series and not self._place(own, whole):
            self.series = self._split()

    def verify_restaged(self, at: int, tree: str) -> None:
        if failure := self._failure(at, tree):
            raise _refusal(*failure, "It passes until a hook changes its files. Mend the hook.")

    def _split_despite_clashes(self) -> Needs:
        """The files that it would take are taken for now, to see what else is needed."""
        lacking = Needs()
        while True:
            try:
                self.series = self._split()
            except WorkNeeded as clash:
                lacking += clash.needs
                if clash.needs.tasks:
                    raise WorkNeeded(lacking) from None
                self._splitter.own_files |= set(clash.needs.files)
            else:
                return lacking

    def _lacking(self, tree: str, *, is_refused: bool) -> Needs:
        """What all the commits together need of the other uncommitted work."""
        last, splitter, needed = len(self.series) - 1, self._splitter, set[str]()
        changed = set[str]().union(*(one.paths for one in self.series))
        while failure := self._failure(last, tree):
            if not (found := self._search(last, tree, splitter.now, *failure)):
                if needed or is_refused:
                    break
                remedy = "No uncommitted file mends that. Merge what it needs, or continue it."
                raise _refusal(*failure, remedy)
            private = private_files(self._git, map(storable, found)) - changed
            self.lent |= {path: blob for path, blob in found.items() if storable(path) in private}
            needed |= set(map(storable, found)) - private
            tree = trees.edited(self._git, tree, {p: found[p] for p in found.keys() - self.lent})
        return splitter.needs_in(needed) if needed else Needs()

    def _place(self, own: _Files, whole: str) -> bool:
        """Put each of the user's own files into its commit. False if the order has to change."""
        added: _Files = {}
        placed = []
        for at, planned in enumerate(self.series):
            tree = trees.edited(self._git, planned.tree, added)
            waiting = {path: blob for path, blob in own.items() if path not in added}
            if at == len(self.series) - 1:
                tree = whole
            elif named := _named_by(planned, waiting):
                with_named = trees.edited(self._git, tree, named)
                if not self._failure(at, with_named):
                    tree, added = with_named, added | named
            while failure := self._failure(at, tree):
                found = self._search(at, tree, whole, *failure)
                if not found or not found.keys() <= own.keys():
                    self._put_later(at, set(map(storable, found.keys() - own.keys())), failure)
                    return False
                tree, added = trees.edited(self._git, tree, found), added | found
            placed.append(planned._replace(tree=tree))
        self.series = placed
        return True

    def _put_later(self, at: int, needed: set[str], failure: _Failure) -> None:
        mine = self.series[at].tasks[0].id
        if not (later := [one.tasks[0].id for one in self.series[at + 1 :] if needed & one.paths]):
            raise _refusal(*failure, "It passed a moment ago, so the check may be flaky.")
        if not self._splitter.put_after(mine, later):
            together = (
                f"It and {listing(later)} need each other. Give `-m MESSAGE`, for one commit."
            )
            raise _refusal(*failure, together)

    def _search(self, at: int, tree: str, full: str, one: Requirement, failure: Outcome) -> _Files:
        """Those of the files that `full` has otherwise, with which `tree` would pass."""
        deltas = trees.deltas(self._git, tree, full)
        pool = {delta.path: delta.new for delta in deltas if delta.path not in self.lent}
        members, _ = self._held_to(at)
        said = f"{failure.reason} {failure.verdict.output if failure.verdict else ''}"

        def unlikelihood(path: str) -> tuple[bool, ...]:
            is_own = storable(path) in self._splitter.own_files
            return not is_own, not _is_named(path, one.check.command), not _is_named(path, said)

        def passes(paths: Collection[str]) -> bool:
            tried = trees.edited(self._git, tree, {path: pool[path] for path in paths})
            return self._judge(members, one, tried, is_probe=True).status is Status.VERIFIED

        return {path: pool[path] for path in fewest(sorted(pool, key=unlikelihood), passes) or ()}

    def _failure(self, at: int, tree: str) -> _Failure | None:
        members, required = self._held_to(at)
        judged = ((one, self._judge(members, one, tree)) for one in required)
        return next((pair for pair in judged if pair[1].status is not Status.VERIFIED), None)

    def _held_to(self, at: int) -> tuple[list[BatchMember], list[Requirement]]:
        """A commit must pass its own tasks' checks. The last must pass all, and their suites."""
        is_last = at == len(self.series) - 1
        commits = self.series if is_last else [self.series[at]]
        members = [member for one in commits for member in one.members]
        required = batch.requirements([member.task for member in members], ())
        return members, [one for one in required if is_last or one.kind == "own"]

    def _judge(
        self, members: Sequence[BatchMember], one: Requirement, tree: str, *, is_probe: bool = False
    ) -> Outcome:
        """What `tree` has beyond the members' changes is no worker's, so none of it is put back."""
        tree = trees.edited(self._git, tree, self.lent)
        if one.check.is_holdout:
            task = next(member.task for member in members if member.task.id == one.task)
            tree = holdout.with_hidden_files(self._git, task, tree)
        if tree != members[-1].after:
            members = [*members, members[-1].accepted_up_to(tree)]
        return self._checks.judge(members, one, is_probe=is_probe)


def _named_by(planned: PlannedCommit, files: _Files) -> _Files:
    """A test that is added to an old file belongs to its task, which passes without it too."""
    words = [check.command for task in planned.tasks for check in task.checks]
    text = " ".join([*words, *(name for task in planned.tasks for name in task.request.files)])
    return {path: blob for path, blob in files.items() if _is_named(path, text)}


def _is_named(path: str, text: str) -> bool:
    stem = posixpath.splitext(posixpath.basename(path))[0]
    return bool(re.search(rf"(?<!\w){re.escape(stem)}(?!\w)", text))


def _refusal(one: Requirement, failure: Outcome, remedy: str) -> Refused:
    """A worker may be told this, so a holdout's command and output are not in it."""
    if one.check.is_holdout:
        return Refused(f"The commit's tree fails the holdout of {one.task}. {remedy}")
    said = f"The commit's tree fails `{one_line(one.check.command, 100)}`, of {one.task}. {remedy}"
    if not (verdict := failure.verdict) or verdict.passed or failure.suite:
        return Refused(f"{said} {failure.reason}")
    output = tail(verdict.output.strip(), OUTPUT_CHARACTERS) or check_results.last_line(verdict)
    return Refused(f"{said}\n{output}")
