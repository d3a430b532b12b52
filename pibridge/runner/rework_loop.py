"""The rework loop: attempt, merge what passed, and send what failed up the ladder."""

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.attempt import attempt
from pibridge.attempt.spec import AttemptSpec
from pibridge.config import Settings
from pibridge.git import refs
from pibridge.git.checkout import Checkout
from pibridge.git.command import retried
from pibridge.merge import rounds
from pibridge.model import best_of
from pibridge.model.change import Change
from pibridge.model.results import Budget, EscalationState, Outcome
from pibridge.model.run import MemberMergeJob, WorkJob
from pibridge.model.status import FAILED, Status
from pibridge.model.task import Task
from pibridge.pi import prompts
from pibridge.recovery import endings
from pibridge.runner import (
    budget,
    escalation,
    executor,
    prerequisites,
    review,
    starting_tree,
    verification,
)
from pibridge.runner.executor import Executor, LocalExecutor, StoreEvents
from pibridge.store.run_context import RunContext
from pibridge.workspace.execution_config import ExecutionConfig

# If members have one template, a few runs on the base say whether its check is any good.
_MEMBERS_RUN_ON_BASE = 3


class _Step(NamedTuple):
    """An attempt that is to be made."""

    rung: EscalationState
    message: str
    origin: starting_tree.Origin
    has_climbed: bool = False  # a stronger model starts with an empty conversation


class _Shared(NamedTuple):
    """What stays the same from one attempt to the next."""

    run_context: RunContext
    job: WorkJob
    settings: Settings
    conditions: Callable[[], ExecutionConfig]  # found out once the task has waited its turn
    checkout: Checkout | None  # None for a task that only explores

    def budget(self, model: str) -> Budget:
        return budget.left(self.run_context.store, self.settings, self.run_context.task, model)


def run_rework_loop(
    run_context: RunContext, settings: Settings, job: WorkJob
) -> Outcome | EscalationState:
    """How the task ends. A member that is to be parked returns its rung, to go on from later."""
    if not prerequisites.wait_for_earlier_tasks(run_context):
        return Outcome(Status.BLOCKED)
    escalation.apply_learnt_ladder(run_context.store, run_context.lifecycle)
    shared, task, last = _set_up(run_context, settings, job), run_context.task, job.last_ending
    first = _Step(escalation.first_rung(task.plan), "", starting_tree.of_a_run(task.run))
    if job.checks_first and (checked := _recheck(shared, first)):
        if not (last := _reviewed_and_merged(shared, checked)):
            return first.rung
        if last.status not in escalation.REWORKED or last.final:
            return last
    return _loop(shared, first._replace(message=_first_message(run_context.task, job, last)))


def merge_member(
    run_context: RunContext, settings: Settings, job: MemberMergeJob
) -> Outcome | EscalationState:
    """Merge a member that was parked. If that fails, its rework goes on where it had stopped."""
    shared = _set_up(run_context, settings, job.work)
    following = _after(shared, job.rung, _merge(shared))
    return _loop(shared, following) if isinstance(following, _Step) else following


def _loop(shared: _Shared, step: _Step | Outcome) -> Outcome | EscalationState:
    dropped = None  # the last edits that a stronger model started without, and their attempt
    while isinstance(step, _Step):
        task = shared.run_context.task
        if step.has_climbed and step.origin.edits != "all" and task.has_open_round:
            dropped = task.change, len(task.attempts)
        if not (outcome := _reviewed_and_merged(shared, _attempt(shared, step))):
            return step.rung
        step = _after(shared, step.rung, outcome)
    if dropped and not shared.run_context.task.has_open_round and step.status is not Status.MERGED:
        _bring_back(shared, *dropped)
    return step


def _reviewed_and_merged(shared: _Shared, outcome: Outcome) -> Outcome | None:
    """What becomes of a change that has passed. None if it is to wait for its group."""
    run_context = shared.run_context
    if outcome.status is Status.VERIFIED and _is_due_for_review(run_context):
        outcome = review.review(run_context, shared.settings, shared.conditions())
    if outcome.status is not Status.VERIFIED or run_context.task.request.merge == "hold":
        return outcome
    return None if _merges_with_its_group(run_context) else _merge(shared)


def _recheck(shared: _Shared, step: _Step) -> Outcome | None:
    """Hold what is there to the corrected check. None if it takes a worker to get that far."""
    run_context, checkout, task = shared.run_context, shared.checkout, shared.run_context.task
    if not checkout or not (task.has_open_round or shared.job.as_merged):
        return None
    start = retried(lambda: starting_tree.choose(run_context, checkout, step.origin))
    if start.conflicted or (task.has_open_round and start.tree == start.base.tree):
        return None
    run_context.lifecycle.recheck_starts()
    spec = _attempt_spec(shared, step)
    with StoreEvents(run_context, shared.settings, spec) as events:
        result = attempt.recheck(spec, checkout, start, events, task.findings)
    run_context.lifecycle.rechecked(result)
    return result.outcome if run_context.task.live else Outcome(Status.MERGED)


def _bring_back(shared: _Shared, edits: Change | None, attempt: int) -> None:
    """They may have been right after all, and the check wrong."""
    task = shared.run_context.task
    assert shared.checkout and edits
    refs.save(shared.checkout, task.id, attempt, edits.base, edits.tree, task.title)
    shared.run_context.lifecycle.change_saved(edits, rounds.whole(task, edits), attempt)


def _after(shared: _Shared, rung: EscalationState, outcome: Outcome) -> _Step | Outcome:
    """The next attempt, or how the task ends if there is to be none."""
    run_context = shared.run_context
    if not (following := escalation.next_rung(run_context.task.plan, rung, outcome)):
        return outcome
    if (left := shared.budget(following.model)).dollars <= 0:
        return Outcome(Status.OVER_BUDGET, f"{outcome.reason} {left.reason}")
    run_context.lifecycle.sent_back(outcome)
    has_climbed = escalation.has_climbed(rung, following)
    origin = starting_tree.after(outcome, has_climbed=has_climbed)
    message = _next_message(run_context.task, outcome, following.model, has_climbed, origin)
    return _Step(following, message, origin, has_climbed)


def _set_up(run_context: RunContext, settings: Settings, job: WorkJob) -> _Shared:
    task = run_context.task
    return _Shared(
        run_context=run_context,
        job=job,
        settings=settings,
        conditions=functools.cache(lambda: verification.prepare_to_run(run_context, settings)),
        checkout=Checkout.at(task.plan.root) if task.plan.has_worktree else None,
    )


def _is_due_for_review(run_context: RunContext) -> bool:
    """A suite is run in the merge queue, and comes first. A group's is run once for a batch."""
    task = run_context.task
    goes_to_the_suite = task.plan.suite and task.request.merge != "hold" and not task.run.grouped
    return task.awaits_review and not goes_to_the_suite


def _merges_with_its_group(run_context: RunContext) -> bool:
    """A commit is made alone, and of several tries only the first: those gain nothing by it."""
    task = run_context.task
    may_wait = (
        task.run.grouped and task.request.merge == "apply" and best_of.may_share_a_batch(task)
    )
    return bool(may_wait and task.group and endings.has_runner(run_context.store, task.group))


def _first_message(task: Task, job: WorkJob, last: Outcome | None) -> str:
    """Empty for a new task. For one that is continued: how it ended, and what is wanted now."""
    asked = [prompts.follow_up(job.message)] if job.message else []
    if job.starts_over or not (asked or (job.is_corrected and task.attempts)):
        return "".join(asked)
    news = [prompts.discarded()] if task.run.before is Status.DISCARDED else []
    if job.is_corrected and task.attempts:
        news.append(prompts.corrected(task.plan))
    if task.merges.left_out and not task.change:
        news.append(prompts.left_out(task.merges.left_out))
    if last and last.status in escalation.REWORKED:
        news += filter(None, [prompts.last_time(last), _how_to_restore(task, last)])
    has_failed = last and last.status in FAILED
    if task.rounds.left_by or (has_failed and _takes_over_edits(task, task.plan.model)):
        news.append(prompts.how_to_discard())
    return "\n\n".join([*news, *asked])


def _next_message(
    task: Task, failure: Outcome, model: str, has_climbed: bool, origin: starting_tree.Origin
) -> str:
    if has_climbed:
        news = [prompts.after_a_weaker_model(failure, has_edits=origin.edits == "all")]
    elif failure.status in escalation.REWORKED:
        news = [prompts.rework(failure)]
    else:
        news = [prompts.handover(), *[prompts.how_to_discard()] * _takes_over_edits(task, model)]
    return "\n\n".join(filter(None, [*news, _how_to_restore(task, failure)]))


def _how_to_restore(task: Task, failure: Outcome) -> str:
    serious = task.change.serious if task.change and failure.status is Status.FLAGGED else ()
    return prompts.how_to_restore(one.kind for one in serious)


def _takes_over_edits(task: Task, model: str) -> bool:
    """Not those that have passed: the user has seen them, and only asked for more."""
    has_passed = any(one.status is Status.VERIFIED for one in task.attempts[:-1])
    is_wanted = has_passed and not task.merges.count and not task.passed_before_retry
    return task.has_open_round and task.attempts[-1].model != model and not is_wanted


def _attempt(shared: _Shared, step: _Step) -> Outcome:
    run_context, rung, origin = shared.run_context, step.rung, step.origin
    here = LocalExecutor(run_context, shared.checkout, shared.conditions, origin)
    while True:
        with executor.reserved(here, shared.settings, rung.model) as slot:
            if (left := shared.budget(rung.model)).dollars <= 0:  # others spent it while we waited
                slot.decline()
                return Outcome(Status.OVER_BUDGET, left.reason)
            starts_over = origin.edits == "none"
            started = _record_start(run_context, slot, rung.model, starts_over=starts_over)
            spec = _attempt_spec(shared, step)
            with StoreEvents(run_context, shared.settings, spec) as events:
                result = slot.run(spec, events)
        if result:
            run_context.lifecycle.end_attempt(result, time.monotonic() - started)
            return result.outcome
        run_context.lifecycle.withdraw_attempt()


def _record_start(
    run_context: RunContext, slot: Executor, model: str, *, starts_over: bool
) -> float:
    """Returns the time from which the attempt counts."""
    level, machine, started = slot.level, slot.machine, time.monotonic()
    run_context.lifecycle.start_attempt(model, level, starts_over, machine)
    run_context.log(
        "attempt", f"{len(run_context.task.attempts)}: {model}{f' on {machine}' * bool(machine)}"
    )
    run_context.progress("starting")
    return started


def _attempt_spec(shared: _Shared, step: _Step) -> AttemptSpec:
    task, rung, message = shared.run_context.task, step.rung, step.message
    profile = shared.settings.profile(task.request.profile)
    has_answered = any(one.status is Status.ANSWERED for one in task.attempts)
    if profile.command and has_answered and not shared.job.starts_over:
        # A follow-up is a question about the command's output, and no reason to run it again.
        profile = replace(profile, command=None)
        message = f"{prompts.kept_output(task.worker.outputs)}\n\n{message}"
    was_full = any(one.context_full for one in task.attempts[-2:-1])
    afresh = was_full or task.attempts[-1].starts_over or step.has_climbed
    if afresh and (kept := starting_tree.so_far(task, step.origin)) and kept.files:
        message = f"{prompts.changed_so_far(file.path for file in kept.files)}\n\n{message}"
    return AttemptSpec(
        task_id=task.id,
        number=len(task.attempts),
        title=task.title,
        request=task.request,
        plan=task.plan,
        profile=profile,
        conditions=verification.with_merged_dependencies(shared.run_context, shared.conditions()),
        reach=shared.settings.reach + profile.reach,
        model=rung.model,
        message=message,
        max_turns=shared.settings.max_turns,
        has_fallback=escalation.has_fallback(task.plan, rung),
        afresh=afresh,
        runs_on_base=_runs_on_base(task),
        earlier=task.rounds.earlier,
    )


def _runs_on_base(task: Task) -> bool:
    if task.plan.fails_on_base:
        return False
    if not (task.run.grouped and task.member) or task.in_a_plan:
        return True
    return task.member.place < _MEMBERS_RUN_ON_BASE


def _merge(shared: _Shared) -> Outcome:
    return review.merge_once_reviewed(shared.run_context, shared.settings, shared.conditions())
