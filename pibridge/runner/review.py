"""Having the task's reviewer judge a change that has passed everything else."""

from msgspec.structs import replace

from pibridge.attempt import attempt
from pibridge.attempt.spec import AttemptSpec, StartingTree
from pibridge.commit.on_merge import commit_on_merge
from pibridge.config import Settings
from pibridge.errors import Cancelled, SetupError
from pibridge.git.checkout import Checkout
from pibridge.merge import queue
from pibridge.model.change import Finding
from pibridge.model.profile import Profile
from pibridge.model.results import Outcome, Usage
from pibridge.model.status import Status
from pibridge.model.task import Task
from pibridge.pi import reviewer, session
from pibridge.runner import budget, verification
from pibridge.runner.executor import StoreEvents
from pibridge.store import slots
from pibridge.store.run_context import RunContext
from pibridge.system import files
from pibridge.system.text import one_line
from pibridge.verify.findings import inspection
from pibridge.workspace.execution_config import ExecutionConfig

MOST_DIFF_CHARACTERS = 400_000
_MOST_REQUESTS = 40
# What a tool has written is named, and not shown.
_GENERATED = ("*.lock", "*-lock.json", "*-lock.yaml", "go.sum", "*.min.js", "*.map")


class _NoVerdict(Exception):
    pass


def merge_once_reviewed(
    run_context: RunContext, settings: Settings, conditions: ExecutionConfig
) -> Outcome:
    """The queue hands back a task that passes and awaits its review, and goes on meanwhile."""
    context = verification.merge_context(run_context, settings, conditions)
    while (outcome := queue.merge(context, commit_on_merge)).status is Status.VERIFIED:
        if (outcome := review(run_context, settings, conditions)).status is not Status.VERIFIED:
            break
    return outcome


def review(run_context: RunContext, settings: Settings, conditions: ExecutionConfig) -> Outcome:
    """`verified` or `flagged`. No verdict is no approval, and no rework could mend that."""
    task = run_context.task
    assert task.change and task.plan.reviewer
    run_context.lifecycle.review_starts(task.plan.reviewer)
    try:
        objections, has_verdict = _objections(run_context, settings, conditions), True
    except (_NoVerdict, SetupError) as why:
        message = f"The reviewer gave no verdict. {one_line(str(why), 300)}"
        objections, has_verdict = [Finding("review", "serious", "", None, message)], False
    change = replace(task.change, findings=(*objections, *task.change.findings))
    passed = Outcome(Status.VERIFIED, verdict=task.verification.verdict, final=not has_verdict)
    run_context.lifecycle.reviewed(change, outcome := inspection.flagged(change, passed))
    return outcome


def _objections(
    run_context: RunContext, settings: Settings, conditions: ExecutionConfig
) -> list[Finding]:
    task, checkout = run_context.task, Checkout.at(run_context.task.plan.root)
    assert task.change and task.plan.reviewer
    model, code = task.plan.reviewer, reviewer.new_code()
    asked = session.asked(task.id, task.request)()
    brief = reviewer.brief(task, asked, _diff(checkout, task), code)
    run_context.slots.release(task.id, slots.WORKERS)  # which is taken in one with the other
    run_context.take_slots(slots.to_work(model, settings), "a reviewer")
    if (left := budget.left(run_context.store, settings, task, model)).dollars <= 0:
        raise _NoVerdict(left.reason)
    run_context.log("attempt", f"review: {model}")
    run_context.progress("reviewing")
    spec = _spec(task, settings, conditions, model, brief)
    files.remove(spec.history)
    start = StartingTree(task.change.base, task.change.tree)
    result = attempt.in_throwaway(spec, checkout, start, _Events(run_context, settings, spec))
    if result.outcome.status is Status.CANCELLED:
        raise Cancelled
    if result.outcome.status is not Status.ANSWERED:
        raise _NoVerdict(result.outcome.reason.replace("The worker", "It"))
    if (objections := reviewer.verdict_in(result.answer, code)) is None:
        raise _NoVerdict(f"Its answer ends: {result.answer[-200:]}")
    return objections


def _diff(checkout: Checkout, task: Task) -> str:
    """Of all the task's rounds, since the request is for all of them."""
    assert task.result
    options = ("-r", "-p", "-M", "--irreversible-delete", "--unified=8")
    but_for = (f":(exclude,glob)**/{name}" for name in _GENERATED)
    sides = task.result.base.tree, task.result.tree
    patch = checkout.git.run("diff-tree", *options, *sides, "--", *but_for).stdout
    if len(patch) > MOST_DIFF_CHARACTERS:
        raise _NoVerdict(f"The diff has over {MOST_DIFF_CHARACTERS:,} characters.")
    return patch.decode(errors="replace")


def _spec(
    task: Task, settings: Settings, conditions: ExecutionConfig, model: str, brief: str
) -> AttemptSpec:
    return AttemptSpec(
        task_id=task.id,
        number=len(task.attempts),
        title=task.title,
        request=replace(task.request, thinking=None),
        plan=replace(task.plan, mode="explore", throwaway=True, setup=None, collect=()),
        profile=Profile(),
        conditions=conditions,
        reach=settings.reach,
        model=model,
        message="",
        max_turns=min(settings.max_turns, _MOST_REQUESTS),
        has_fallback=False,
        afresh=False,
        runs_on_base=False,
        reviewers_brief=brief,
    )


class _Events(StoreEvents):
    """Messages that wait for a worker are not the reviewer's to take."""

    def steering(self, *, last_call: bool = False) -> list[str]:
        return []

    def heard(self) -> None:
        pass

    def _record(self, usage: Usage) -> None:
        self._run_context.lifecycle.reviewer_ended(usage)
