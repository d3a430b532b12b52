"""`pibridge trial`: measuring models on the repository's own commits, to choose a ladder.

`CommitScreener` finds the commits that will do. It runs tests, and asks no model.

Each attempt is a task of one group, so it has a slot, a log and a cost limit, and outlives the
command. A trial has no record of its own: its results are how those tasks went. Asking again
therefore runs only the attempts that are missing.

The ladder is the cheapest that matches the best model on the same problems. Hundreds of ladders
meet a few dozen problems, so some match the best model by luck. A ladder that does without that
model is therefore trusted only if it gives a task three real chances: each rung solved a problem
that those below it had not.
"""

import math
import os
import posixpath
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.analytics import stats
from pibridge.analytics.stats import Prices
from pibridge.analytics.values import (
    FAILS_ITS_CHECK,
    MOST_COMMITS,
    MOST_MODELS,
    REUSED_DAYS,
    Problem,
    Score,
    SuggestedLadder,
    Trial,
    TrialResults,
    UnusableCommit,
)
from pibridge.attempt import trial_problem
from pibridge.config import load_settings
from pibridge.errors import GitError, SetupError, UsageError
from pibridge.git import trees
from pibridge.git.checkout import Checkout
from pibridge.model.change import DOCS
from pibridge.model.group import MAX_ITEMS
from pibridge.model.history import TaskHistory
from pibridge.model.request import NO_REVIEWER, Check, Plan, Request
from pibridge.model.results import Attempt, CheckResult, Outcome, Usage
from pibridge.model.run import MARK, PORT, refuse_recursion
from pibridge.model.status import Status
from pibridge.model.views import GroupView
from pibridge.pi import prompts
from pibridge.recovery import endings
from pibridge.report import group
from pibridge.runner import learning
from pibridge.runner.learning import Expense, Sample, is_judged, sample_of, share, weight
from pibridge.store import run_context
from pibridge.store.history import History
from pibridge.store.tasks import Groups, Store
from pibridge.supervisor import dispatch, planning
from pibridge.system import paths, templates
from pibridge.system.text import head, one_line, storable
from pibridge.verify.check_runner import LocalRunner
from pibridge.verify.protection import protected_files
from pibridge.verify.verifier import Verifier
from pibridge.workspace import workspace
from pibridge.workspace.execution_config import ExecutionConfig
from pibridge.workspace.sandbox import self_test

_NO_CHECK = (
    'A trial needs a command that runs the tests. Give one, as in --verify "pytest -q {}", where '
    "{} stands for each commit's test files."
)

MOST_LOOKED_AT = 1000
MOST_FILES, MOST_LINES = 20, 1000  # of source in one commit: more is no bounded task
_RUNS_FOR_EACH, _LEAST_RUNS = 3, 20  # commits whose tests are run, for each that is wanted
_MESSAGE_CHARACTERS = 20_000

ASSUMED_TOKENS = 100_000, 10_000  # in and out, for an attempt by a model that has made none here
_STOPPED = (Status.CANCELLED, Status.OVER_BUDGET)

MOST_RUNGS = 3

Round = Mapping[str, Sample]  # one problem, with each model's attempt at it


def prepare(
    names: Sequence[str],
    commits: int,
    verify: str | None,
    max_cost: float | None,
    say: Callable[[str], None],
) -> Trial:
    """Choose the commits, in the current directory's repository. It costs only time."""
    refuse_recursion()
    settings = load_settings()
    names = names or settings.escalation
    _refuse_bad_size(len({*map(settings.model_id, names)}), commits)
    if not paths.enclosing_checkout(Path.cwd()):
        raise UsageError("A trial needs a repository's history. Run it inside one.")
    request = Request(
        "trial",
        model=names[0],
        verify=verify,
        max_cost=max_cost,
        mode="implement",
        where="local",
        reviewer=NO_REVIEWER,
    )
    plan = planning.make_plan(request, settings)
    if not plan.check:
        raise UsageError(_NO_CHECK)
    shown = command = plan.check.command
    if shown != verify:  # it is the project's, in which {} is just that
        command = shown.replace("{}", "{{}}")
    else:
        templates.refuse_unquotable("verify command", shown, settings.verify_shell)
    models = {planning.with_models(plan, request, settings, name).model: None for name in names}
    check = Check(command, plan.check.directory)
    plan = replace(plan, ladder=(), fallback=(), rework=0, suite=None, brief=(), format=None)
    plan = replace(plan, holdout=None, hide=(), check=check)
    variables = {MARK: f"trial-{os.urandom(6).hex()}", PORT: run_context.any_free_port()}
    conditions = self_test.establish_config(plan, settings, variables)
    with Store() as store:
        earlier = [one for one in _pasts(store, plan) if one.trial]
        used = {one.trial[0] for one in earlier if one.trial}
        results = {one.trial for one in earlier if counts(one)}

        def is_done(one: Problem) -> bool:
            return all((one.commit, model, one.check) in results for model in models)

        screener = CommitScreener(Checkout.at(plan.root), plan, conditions, store, say)
        problems, unusable = screener.find(commits, used, is_done)
    is_sandboxed = conditions.sandbox.confines_tools
    return Trial(plan, shown, (*models,), (*problems,), (*unusable,), is_sandboxed)


def results(trial: Trial) -> TrialResults:
    with Store() as store:
        endings.reap(store, store.unfinished_tasks())
        return results_of(trial, _pasts(store, trial.plan), stats.prices())


def under_way(trial: Trial) -> str | None:
    """The group of an earlier trial in the same checkout, if it is still at work."""
    with Store() as store:
        endings.reap(store, store.unfinished_tasks())
        live = (task for task in store.live_tasks() if task.plan.root == trial.plan.root)
        return next((task.group for task in live if task.plan.trial), None)


def start(trial: Trial, found: TrialResults, max_cost: float | None) -> GroupView | None:
    """The missing attempts. None if the trial has cost its limit already."""
    left = math.inf if max_cost is None else max_cost - found.spent.cost
    if left <= 0:
        return None
    title = f"Trial of {', '.join(trial.models)}"
    template = Request(
        title, merge="hold", where="local", max_cost=None if max_cost is None else left
    )
    members = {
        f"{problem.commit[:10]} {model}": _attempt(template, trial.plan, problem, model)
        for problem, model in found.missing
    }
    return dispatch.start_group(template, members, load_settings(), None)


def stop_starting(group_id: str) -> None:
    """Attempts that are under way go on: they are partly paid for."""
    with Store() as store:
        waiting = [task for task in Groups(store).members(group_id) if task.is_parked]
        endings.end_parked(store, waiting, Outcome(Status.CANCELLED, "The trial was interrupted."))


def _attempt(template: Request, plan: Plan, problem: Problem, model: str) -> dispatch.NewMember:
    request = replace(
        template,
        task=prompts.from_a_commit(problem.message, problem.tests),
        title=one_line(f"Trial: {problem.subject}", 72),
        model=model,
        verify=problem.check.command,
    )
    own = replace(plan, model=model, check=problem.check, trial=problem.commit)
    return dispatch.NewMember(request, own)


def _pasts(store: Store, plan: Plan) -> list[TaskHistory]:
    """Without the results of trials that are too old to be used again."""
    since = time.time() - REUSED_DAYS * 86400
    return [one for one in History(store).of(plan.root) if not one.trial or one.created > since]


def _refuse_bad_size(models: int, commits: int) -> None:
    if not 0 < models <= MOST_MODELS:
        raise UsageError(f"Name 1 to {MOST_MODELS} models to measure, each with --model.")
    if not 0 < commits <= MOST_COMMITS:
        raise UsageError(f"--commits is {commits}. Give 1 to {MOST_COMMITS}.")
    if models * commits > MAX_ITEMS:
        raise UsageError(
            f"That is {models * commits} attempts, and a trial makes {MAX_ITEMS} at most. Give "
            "fewer models or commits."
        )


class CommitScreener(NamedTuple):
    checkout: Checkout
    plan: Plan  # with the check as it was given
    conditions: ExecutionConfig
    store: Store
    say: Callable[[str], None]

    def find(
        self, wanted: int, used: Collection[str], is_done: Callable[[Problem], bool]
    ) -> tuple[list[Problem], list[UnusableCommit]]:
        """Newest first. Those that a trial has `used` go before newer ones: they are paid for."""
        history = self._history()
        problems: list[Problem] = []
        unusable: list[UnusableCommit] = []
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
            workspace.wait_for_tidying()
        places = {commit: place for place, commit in enumerate(history)}
        return sorted(problems, key=lambda one: places[one.commit]), unusable

    def _history(self) -> dict[str, list[str]]:
        """Each commit with its parents."""
        if not (tip := self.checkout.head()):
            return {}
        listed = self.checkout.git.text("rev-list", "--parents", f"-n{MOST_LOOKED_AT}", tip, "--")
        return {commit: parents for commit, *parents in map(str.split, listed.splitlines())}

    def _as_a_problem(self, commit: str, parents: list[str]) -> Problem | UnusableCommit:
        git, check = self.checkout.git, self.plan.check
        assert check
        if len(parents) != 1:
            is_cut = not parents and (self.checkout.common_dir / "shallow").exists()
            remedy = "This clone is shallow: run `git fetch --unshallow`." * is_cut
            return UnusableCommit(commit, "is a merge" if parents else "has no parent", remedy)
        try:
            files = trees.file_changes(git, parents[0], commit)
        except GitError:
            return UnusableCommit(commit, "has files that this clone lacks")
        tests = [f.path for f in files if trial_problem.is_a_test(f.path) and f.change != "deleted"]
        source = [
            f for f in files if not trial_problem.is_given(f.path) and not DOCS.search(f.path)
        ]
        if not tests or not source:
            return UnusableCommit(commit, "changes no source" if tests else "changes no test")
        lines = sum((file.added or 0) + (file.removed or 0) for file in source)
        if len(source) > MOST_FILES or lines > MOST_LINES:
            return UnusableCommit(
                commit, f"changes over {MOST_FILES} files or {MOST_LINES:,} lines"
            )
        named = list(_as_arguments(trial_problem.to_run(tests), check.directory))
        if not named and templates.places(check.command):
            where = f"Only those in {check.directory} count: run this at the root."
            where *= bool(check.directory)
            return UnusableCommit(commit, "changes no test that could be run by its name", where)
        command = templates.command_for(check.command, named, self.conditions.shell)
        text = git.text(
            "show", "-s", "--no-show-signature", "--encoding=UTF-8", "--format=%B", commit
        )
        message = head(storable(text).strip(), _MESSAGE_CHARACTERS)
        return Problem(commit, message, tuple(tests), replace(check, command=command))

    def _objection(self, one: Problem) -> UnusableCommit | None:
        """The check runs just as it will for a model, with nothing but the dependencies."""
        plan = replace(self.plan, check=one.check, trial=one.commit)
        try:
            start = trial_problem.start_of(self.checkout, one.commit)
            solved = protected_files.reference_tree(self.checkout, plan, start.tree)
            local = LocalRunner(self.checkout, plan, start.base, self.conditions, self.store)
            with Verifier(local) as verifier:
                after = verifier.known(solved, one.check)
                if not (after and after.passed):  # what it lacked may have been started since
                    after = verifier.run(solved, one.check)
                if not after.passed:
                    why = FAILS_ITS_CHECK if after.exit_code else "takes too long to check"
                    return UnusableCommit(one.commit, why, _how_it_failed(after))
                before = verifier.verdict(start.tree, one.check, "on the parent")
        except (SetupError, GitError) as error:
            return UnusableCommit(one.commit, "cannot be set up", str(error))
        if before.passed:
            return UnusableCommit(one.commit, "passes its check without its change")
        if before.in_setup:
            return UnusableCommit(one.commit, "cannot be set up", _how_it_failed(before))
        return None


def _how_it_failed(verdict: CheckResult) -> str:
    said = group.first_error(verdict.output) or verdict.output.strip().rpartition("\n")[2]
    subject = "`setup`" if verdict.in_setup else f"`{one_line(verdict.check.command, 150)}`"
    return f"{subject} said: {one_line(said, 200) or 'nothing'}"


def _as_arguments(paths: list[str], directory: str) -> Iterator[str]:
    for path in paths:
        relative = posixpath.relpath(f"/{path}", f"/{directory}")
        if not relative.startswith("../"):
            yield f"./{relative}" if relative.startswith("-") else relative


def results_of(trial: Trial, histories: Sequence[TaskHistory], prices: Prices) -> TrialResults:
    """`histories` are the repository's, oldest first."""
    wanted = {(p.commit, m, p.check): (p, m) for p in trial.problems for m in trial.models}
    own = [(wanted[history.trial], history) for history in histories if history.trial in wanted]
    results = {key: history.attempts[-1] for key, history in own if counts(history)}
    scores = [
        stats.score(model, [one for (_, by), one in results.items() if by == model])
        for model in trial.models
    ]
    rounds = _rounds(trial.problems, [row.model for row in scores if row.tried], results)
    has_a_pass = any(sample.passed for one in rounds for sample in one.values())
    missing = [key for key in wanted.values() if key not in results]
    each = {row.model: _cost_of_one(row, histories, prices) for row in scores}
    left = {model: sum(by == model for _, by in missing) for model in trial.models}
    return TrialResults(
        scores=tuple(sorted(scores, key=lambda row: (-(row.rate or 0), not row.tried))),
        compared=len(rounds),
        choice=cheapest_ladder(rounds) if has_a_pass else None,
        spent=sum((history.usage for _, history in own), Usage()),
        missing=tuple(missing),
        troubles=_troubles({key: history for key, history in own if key not in results}),
        estimate={m: cost and cost * left[m] for m, cost in each.items() if left[m]},
    )


def counts(history: TaskHistory) -> bool:
    """A question is a failure too, since nobody is there to answer it."""
    return any(is_judged(one) or one.status is Status.NEEDS_INPUT for one in history.attempts[-1:])


def _rounds(
    problems: Sequence[Problem], models: Sequence[str], results: dict[tuple[Problem, str], Attempt]
) -> list[Round]:
    """Ladders are compared only on the problems that all these models have tried."""
    whole = (one for one in problems if models and all((one, m) in results for m in models))
    return [{model: sample_of(results[one, model]) for model in models} for one in whole]


def _troubles(
    uncounted: dict[tuple[Problem, str], TaskHistory],
) -> tuple[tuple[str, int, str], ...]:
    by_model: dict[str, list[str]] = {}
    for (_, model), history in uncounted.items():
        status = history.attempts[-1].status if history.attempts else None
        if history.ended and status and status not in _STOPPED:
            by_model.setdefault(model, []).append(f"{status}: {history.reason}")
    return tuple((model, len(why), why[-1]) for model, why in by_model.items())


def _cost_of_one(score: Score, histories: Sequence[TaskHistory], prices: Prices) -> float | None:
    if score.tried and not score.spent.usage.unpriced:
        return score.spent.usage.cost / score.tried
    tally = learning.experience_of(histories[-learning.RECENT_TASKS :]).tallies.get(score.model)
    pairs = zip(ASSUMED_TOKENS, prices.get(score.model, (0, 0)), strict=True)
    return (tally and tally.expense.dollars) or sum(n * price for n, price in pairs) or None


def _best_model(rounds: Sequence[Round]) -> str:
    """Of two that passed as often, the dearer is likelier to be the stronger."""

    def merit(model: str) -> tuple[int, float, float]:
        own = [one[model] for one in rounds]
        dollars, seconds = _total(own)
        return sum(sample.passed for sample in own), dollars or 0, seconds

    return max(rounds[0], key=merit)


def cheapest_ladder(rounds: Sequence[Round]) -> SuggestedLadder:
    best = _best_model(rounds)
    top = _total([one[best] for one in rounds])
    to_match = sum(one[best].passed for one in rounds)
    costs: dict[tuple[str, ...], float] = {}  # the shortest first, which wins a tie
    for length in range(1, MOST_RUNGS + 1):
        for ladder in permutations(rounds[0], length):
            made = _climbed(ladder, rounds)
            solvers = [sample.model for sample in made if sample.passed]
            is_trusted = len(set(solvers)) == MOST_RUNGS and len(solvers) >= to_match
            if is_trusted or ladder[-1] == best:
                costs[ladder] = sum(weight(sample.expense, top) for sample in made)
    ladder = min(costs, key=costs.__getitem__)
    made = _climbed(ladder, rounds)
    passed, paid = sum(one.passed for one in made), sum(one.expense.dollars or 0 for one in made)
    paid_share = paid / top.dollars if top.dollars else None
    multiple, by_time = share(_total(made), top)
    saved = None if by_time else ((top.dollars or 0) - paid) / len(rounds)
    return SuggestedLadder(ladder, best, passed, to_match, multiple, by_time, paid_share, saved)


def _total(samples: Sequence[Sample]) -> Expense:
    known = [one.expense.dollars for one in samples if one.expense.dollars is not None]
    seconds = sum(one.expense.seconds for one in samples)
    return Expense(sum(known) if len(known) == len(samples) else None, seconds)


def _climbed(ladder: Sequence[str], rounds: Sequence[Round]) -> list[Sample]:
    """The attempts that the ladder would have made."""
    made = []
    for one in rounds:
        for model in ladder:
            made.append(one[model])
            if one[model].passed:
                break
    return made
