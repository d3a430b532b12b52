"""Finding the commits that models can be measured on. It runs tests, and asks no model."""

import posixpath
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.attempt import problem
from pibridge.errors import GitError, SetupError
from pibridge.repo import trees
from pibridge.repo.checkout import Checkout
from pibridge.report import likeness
from pibridge.request import Plan
from pibridge.state.store import Store
from pibridge.supervisor import templates
from pibridge.system.text import head, one_line, storable
from pibridge.task import Verdict
from pibridge.trial import FAILS_ITS_CHECK, Problem, Unusable
from pibridge.verify import protected
from pibridge.verify.runner import LocalRunner
from pibridge.verify.sensitivity import DOCS
from pibridge.verify.verifier import Verifier
from pibridge.workspace import leasing
from pibridge.workspace.conditions import Conditions

MOST_LOOKED_AT = 1000
MOST_FILES, MOST_LINES = 20, 1000  # of source in one commit: more is no bounded task
_RUNS_FOR_EACH, _LEAST_RUNS = 3, 20  # commits whose tests are run, for each that is wanted
_MESSAGE_CHARACTERS = 20_000


class Screen(NamedTuple):
    checkout: Checkout
    plan: Plan  # with the check as it was given
    conditions: Conditions
    store: Store
    say: Callable[[str], None]

    def find(
        self, wanted: int, used: Collection[str], is_done: Callable[[Problem], bool]
    ) -> tuple[list[Problem], list[Unusable]]:
        """Newest first. Those that a trial has `used` go before newer ones: they are paid for."""
        history = self._history()
        problems: list[Problem] = []
        unusable: list[Unusable] = []
        runs = 0
        try:
            for commit in sorted(history, key=lambda commit: commit not in used):
                if len(problems) == wanted or runs == max(_RUNS_FOR_EACH * wanted, _LEAST_RUNS):
                    break
                found = self._as_a_problem(commit, history[commit])
                if isinstance(found, Problem) and not is_done(found):
                    runs += 1
                    so_far = f"{len(problems)} of {wanted} found"
                    self.say(f"{so_far}; testing {commit[:10]} {one_line(found.subject, 60)}")
                    found = self._objection(found) or found
                if isinstance(found, Problem):
                    problems.append(found)
                else:
                    unusable.append(found)
        finally:
            leasing.wait_for_tidying()
        places = {commit: place for place, commit in enumerate(history)}
        return sorted(problems, key=lambda one: places[one.commit]), unusable

    def _history(self) -> dict[str, list[str]]:
        """Each commit with its parents."""
        if not (tip := self.checkout.head()):
            return {}
        listed = self.checkout.git.text("rev-list", "--parents", f"-n{MOST_LOOKED_AT}", tip, "--")
        return {commit: parents for commit, *parents in map(str.split, listed.splitlines())}

    def _as_a_problem(self, commit: str, parents: list[str]) -> Problem | Unusable:
        git, check = self.checkout.git, self.plan.check
        assert check
        if len(parents) != 1:
            is_cut = not parents and (self.checkout.common_dir / "shallow").exists()
            remedy = "This clone is shallow: run `git fetch --unshallow`." * is_cut
            return Unusable(commit, "is a merge" if parents else "has no parent", remedy)
        try:
            files = trees.file_changes(git, parents[0], commit)
        except GitError:
            return Unusable(commit, "has files that this clone lacks")
        tests = [f.path for f in files if problem.is_a_test(f.path) and f.change != "deleted"]
        source = [f for f in files if not problem.is_given(f.path) and not DOCS.search(f.path)]
        if not tests or not source:
            return Unusable(commit, "changes no source" if tests else "changes no test")
        lines = sum((file.added or 0) + (file.removed or 0) for file in source)
        if len(source) > MOST_FILES or lines > MOST_LINES:
            return Unusable(commit, f"changes over {MOST_FILES} files or {MOST_LINES:,} lines")
        named = list(_as_arguments(problem.to_run(tests), check.directory))
        if not named and templates.has_places(check.command):
            where = f"Only those in {check.directory} count: run this at the root."
            where *= bool(check.directory)
            return Unusable(commit, "changes no test that could be run by its name", where)
        command = templates.command_for(check.command, named, self.conditions.shell)
        text = git.text(
            "show", "-s", "--no-show-signature", "--encoding=UTF-8", "--format=%B", commit
        )
        message = head(storable(text).strip(), _MESSAGE_CHARACTERS)
        return Problem(commit, message, tuple(tests), replace(check, command=command))

    def _objection(self, one: Problem) -> Unusable | None:
        """The check runs just as it will for a model, with nothing but the dependencies."""
        plan = replace(self.plan, check=one.check, trial=one.commit)
        try:
            start = problem.start_of(self.checkout, one.commit)
            solved = protected.reference_tree(self.checkout, plan, start.tree)
            local = LocalRunner(self.checkout, plan, start.base, self.conditions, self.store)
            with Verifier(local) as verifier:
                after = verifier.known(solved, one.check)
                if not (after and after.passed):  # what it lacked may have been started since
                    after = verifier.run(solved, one.check).verdict
                if not after.passed:
                    why = FAILS_ITS_CHECK if after.exit_code else "takes too long to check"
                    return Unusable(one.commit, why, _how_it_failed(after))
                before = verifier.verdict(start.tree, one.check, "on the parent")
        except (SetupError, GitError) as error:
            return Unusable(one.commit, "cannot be set up", str(error))
        if before.passed:
            return Unusable(one.commit, "passes its check without its change")
        if before.in_setup:
            return Unusable(one.commit, "cannot be set up", _how_it_failed(before))
        return None


def _how_it_failed(verdict: Verdict) -> str:
    said = likeness.first_error(verdict.output) or verdict.output.strip().rpartition("\n")[2]
    subject = "`setup`" if verdict.in_setup else f"`{one_line(verdict.check.command, 150)}`"
    return f"{subject} said: {one_line(said, 200) or 'nothing'}"


def _as_arguments(paths: list[str], directory: str) -> Iterator[str]:
    for path in paths:
        relative = posixpath.relpath(f"/{path}", f"/{directory}")
        if not relative.startswith("../"):
            yield f"./{relative}" if relative.startswith("-") else relative
