"""`pibridge trial`: measuring models on the repository's own commits.

Each attempt is a task of one group, so it has a slot, a log and a cost limit, and outlives the
command. A trial has no record of its own: its results are how those tasks went. Asking again
therefore runs only the attempts that are missing.
"""

import math
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from pibridge.config import load_settings
from pibridge.errors import UsageError
from pibridge.group import MAX_ITEMS
from pibridge.past import Past
from pibridge.pi import prompt
from pibridge.recovery import endings
from pibridge.repo.checkout import Checkout
from pibridge.request import Plan, Request
from pibridge.routing import measuring
from pibridge.state import ports
from pibridge.state.groups import Groups
from pibridge.state.outcomes import Outcomes
from pibridge.state.store import Store
from pibridge.status import Status
from pibridge.supervisor import dispatch, planning, stats, templates
from pibridge.supervisor.screening import Screen
from pibridge.system import paths
from pibridge.system.text import one_line
from pibridge.task import MARK, PORT, Outcome, refuse_recursion
from pibridge.trial import MOST_COMMITS, MOST_MODELS, REUSED_DAYS, Findings, Problem, Trial
from pibridge.views import GroupView
from pibridge.workspace import levels

_NO_CHECK = (
    'A trial needs a command that runs the tests. Give one, as in --verify "pytest -q {}", where '
    "{} stands for each commit's test files."
)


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
        "trial", model=names[0], verify=verify, max_cost=max_cost, mode="implement", where="local"
    )
    plan = planning.make_plan(request, settings)
    if not plan.check:
        raise UsageError(_NO_CHECK)
    shown = plan.check.command
    if shown != verify:  # it is the project's, in which {} is just that
        plan = replace(plan, check=replace(plan.check, command=shown.replace("{}", "{{}}")))
    else:
        templates.refuse_unquotable(shown, settings.verify_shell)
    models = {planning.with_models(plan, request, settings, name).model: None for name in names}
    plan = replace(plan, ladder=(), fallback=(), rework=0, suite=None, brief=())
    variables = {MARK: f"trial-{os.urandom(6).hex()}", PORT: ports.any_free()}
    conditions = levels.establish(plan, settings, variables)
    with Store() as store:
        earlier = [one for one in _pasts(store, plan) if one.trial]
        used = {one.trial[0] for one in earlier if one.trial}
        results = {one.trial for one in earlier if measuring.counts(one)}

        def is_done(one: Problem) -> bool:
            return all((one.commit, model, one.check) in results for model in models)

        screen = Screen(Checkout.at(plan.root), plan, conditions, store, say)
        problems, unusable = screen.find(commits, used, is_done)
    is_sandboxed = conditions.sandbox.has_mounts
    return Trial(plan, shown, (*models,), (*problems,), (*unusable,), is_sandboxed)


def findings(trial: Trial) -> Findings:
    with Store() as store:
        endings.reap(store, store.unfinished_tasks())
        return measuring.findings(trial, _pasts(store, trial.plan), stats.prices())


def under_way(trial: Trial) -> str | None:
    """The group of an earlier trial in the same checkout, if it is still at work."""
    with Store() as store:
        endings.reap(store, store.unfinished_tasks())
        live = (task for task in store.live_tasks() if task.plan.root == trial.plan.root)
        return next((task.group for task in live if task.plan.trial), None)


def start(trial: Trial, found: Findings, max_cost: float | None) -> GroupView | None:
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


def _attempt(template: Request, plan: Plan, problem: Problem, model: str) -> tuple[Request, Plan]:
    request = replace(
        template,
        task=prompt.from_a_commit(problem.message, problem.tests),
        title=one_line(f"Trial: {problem.subject}", 72),
        model=model,
        verify=problem.check.command,
    )
    return request, replace(plan, model=model, check=problem.check, trial=problem.commit)


def _pasts(store: Store, plan: Plan) -> list[Past]:
    """Without the results of trials that are too old to be used again."""
    since = time.time() - REUSED_DAYS * 86400
    return [one for one in Outcomes(store).of(plan.root) if not one.trial or one.created > since]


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
