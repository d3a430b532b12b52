"""The rework loop: attempt, merge what passed, and send what failed up the ladder."""

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.attempt.order import Order
from pibridge.commit import on_merge
from pibridge.config import Settings
from pibridge.merge import queue
from pibridge.pi import prompt
from pibridge.recovery import endings
from pibridge.repo.checkout import Checkout
from pibridge.routing import ladder
from pibridge.runner import budget, conditions, executor, routes, starts, verification, waiting
from pibridge.runner.channel import StoreChannel
from pibridge.runner.executor import Executor, LocalExecutor
from pibridge.state.live import LiveTask
from pibridge.status import FAILED, Status
from pibridge.task import Budget, Outcome, Rung, Task
from pibridge.workspace.conditions import Conditions

_PASSED = Outcome(Status.VERIFIED)
_HAD_PASSED = (Status.CONFLICT, Status.FLAGGED)
# A group's members have one template, so a few runs on the base say whether its check is any good.
_MEMBERS_RUN_ON_BASE = 3


class _Shared(NamedTuple):
    """What stays the same from one attempt to the next."""

    live: LiveTask
    settings: Settings
    conditions: Callable[[], Conditions]  # found out once the task has waited its turn
    checkout: Checkout | None  # None for a task that only explores

    def budget(self, model: str) -> Budget:
        return budget.left(self.live.store, self.settings, self.live.task, model)


def work(live: LiveTask, settings: Settings) -> Outcome | Rung:
    """How the task ends. A member that is to be parked returns its rung, to go on from later."""
    if not (was_parked := live.task.run.rung):
        waiting.for_earlier_tasks(live)
        routes.choose(live.store, live.record)
    shared, plan = _set_up(live, settings), live.task.plan
    rung = was_parked or ladder.first(plan)
    message, origin = _first_message(live.task), starts.of_a_run(live.task.run)
    while True:
        outcome = _PASSED if was_parked else _attempt(shared, rung, message, origin)
        if outcome.status is Status.VERIFIED and live.task.request.merge != "hold":
            if not was_parked and _merges_with_its_group(live):
                return rung
            outcome, was_parked = _merge(shared), None
        if not (following := ladder.after(plan, rung, outcome)):
            return outcome
        if (left := shared.budget(following.model)).dollars <= 0:
            return Outcome(Status.OVER_BUDGET, f"{outcome.reason} {left.reason}")
        live.record.judge_attempt(outcome)
        message = _next_message(live.task, outcome, following.model)
        rung, origin = following, starts.after(outcome)


def _set_up(live: LiveTask, settings: Settings) -> _Shared:
    task = live.task
    return _Shared(
        live=live,
        settings=settings,
        conditions=functools.cache(lambda: conditions.establish(live, settings)),
        checkout=Checkout.at(task.plan.root) if task.plan.has_worktree else None,
    )


def _merges_with_its_group(live: LiveTask) -> bool:
    """A commit is made alone, and of several tries only the first: those gain nothing by it."""
    task = live.task
    may_wait = task.run.grouped and task.request.merge == "apply" and not task.is_a_try
    return bool(may_wait and task.group and endings.has_runner(live.store, task.group))


def _first_message(task: Task) -> str:
    """Empty for a new task. For one that is continued: how it ended, and what is wanted now."""
    run = task.run
    if not run.message or run.starts_over:
        return run.message and prompt.follow_up(run.message)
    news = [prompt.discarded()] if run.before is Status.DISCARDED else []
    if task.left_out and not task.change:
        news.append(prompt.left_out(task.left_out))
    if run.failure and run.failure.status in ladder.REWORKED:
        news.append(prompt.last_time(run.failure))
    if _takes_over_edits(task, task.plan.model) and run.failure and run.failure.status in FAILED:
        news.append(prompt.how_to_discard())
    return "\n\n".join([*news, prompt.follow_up(run.message)])


def _next_message(task: Task, failure: Outcome, model: str) -> str:
    is_rework = failure.status in ladder.REWORKED
    news = [prompt.rework(failure) if is_rework else prompt.handover(failure)]
    if _takes_over_edits(task, model) and failure.status not in _HAD_PASSED:
        news.append(prompt.how_to_discard())
    return "\n\n".join(news)


def _takes_over_edits(task: Task, model: str) -> bool:
    """Not those that have passed: the user has seen them, and only asked for more."""
    has_passed = any(one.status is Status.VERIFIED for one in task.attempts[:-1])
    is_wanted = has_passed and not task.times_merged and not task.passed_before_retry
    return task.has_open_round and task.attempts[-1].model != model and not is_wanted


def _attempt(shared: _Shared, rung: Rung, message: str, origin: starts.Origin) -> Outcome:
    live = shared.live
    here = LocalExecutor(live, shared.checkout, shared.conditions, origin)
    while True:
        with executor.reserved(here, shared.settings, rung.model) as slot:
            if (left := shared.budget(rung.model)).dollars <= 0:  # others spent it while we waited
                slot.decline()
                return Outcome(Status.OVER_BUDGET, left.reason)
            started = _record_start(live, slot, rung.model, starts_over=origin == "nothing")
            order = _order(shared, rung, message)
            with StoreChannel(live, shared.settings, order) as channel:
                result = slot.run(order, channel)
        if result:
            live.record.end_attempt(result, time.monotonic() - started)
            return result.outcome
        live.record.withdraw_attempt()


def _record_start(live: LiveTask, slot: Executor, model: str, *, starts_over: bool) -> float:
    """Returns the time from which the attempt counts."""
    level, machine, started = slot.level, slot.machine, time.monotonic()
    live.record.start_attempt(model, level, starts_over, machine)
    live.log("attempt", f"{len(live.task.attempts)}: {model}{f' on {machine}' * bool(machine)}")
    live.progress("starting")
    return started


def _order(shared: _Shared, rung: Rung, message: str) -> Order:
    task = shared.live.task
    starts_over = task.attempts[-1].starts_over
    profile = shared.settings.profile(task.request.profile)
    has_answered = any(one.status is Status.ANSWERED for one in task.attempts)
    if profile.command and has_answered and not task.run.starts_over:
        # A follow-up is a question about the command's output, and no reason to run it again.
        profile = replace(profile, command=None)
        message = f"{prompt.kept_output(task.outputs)}\n\n{message}"
    was_full = any(one.context_full for one in task.attempts[-2:-1])
    if was_full and task.files and not starts_over:
        message = f"{prompt.changed_so_far(file.path for file in task.files)}\n\n{message}"
    return Order(
        task_id=task.id,
        number=len(task.attempts),
        title=task.title,
        request=task.request,
        plan=task.plan,
        profile=profile,
        conditions=conditions.with_merged_dependencies(shared.live, shared.conditions()),
        reach=shared.settings.reach + profile.reach,
        model=rung.model,
        message=message,
        max_turns=shared.settings.max_turns,
        has_fallback=ladder.has_fallback(task.plan, rung),
        afresh=was_full or starts_over,
        runs_on_base=_runs_on_base(task),
        earlier=task.earlier,
    )


def _runs_on_base(task: Task) -> bool:
    if task.plan.fails_on_base:
        return False
    return not (task.run.grouped and task.member) or task.member.place < _MEMBERS_RUN_ON_BASE


def _merge(shared: _Shared) -> Outcome:
    assert shared.checkout, "only a task with a worktree is verified"
    live, settings = shared.live, shared.settings
    context = verification.merge_context(live, settings, shared.checkout, shared.conditions())
    return queue.merge(context, on_merge.prepare)
