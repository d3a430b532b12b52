"""The rework loop: attempt, merge what passed, and send what failed up the ladder."""

import functools
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from pibridge.attempt import attempt
from pibridge.attempt.order import Order, Start
from pibridge.config import Settings
from pibridge.merge import queue
from pibridge.merge.merger import Merger
from pibridge.pi import prompt
from pibridge.recovery import endings
from pibridge.repo.checkout import Checkout
from pibridge.repo.git import retried
from pibridge.routing import ladder
from pibridge.runner import budget, conditions, routes, starts, waiting
from pibridge.runner.channel import StoreChannel
from pibridge.state.live import LiveTask
from pibridge.status import FAILED, Status
from pibridge.task import Budget, Outcome, Result, Rung, Task
from pibridge.workspace.conditions import Conditions

if TYPE_CHECKING:
    from pibridge.runner.placement import Elsewhere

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
    live, model = shared.live, rung.model
    with _placed(shared, model, origin) as elsewhere:
        if (left := shared.budget(model)).dollars <= 0:  # by others, perhaps while it waited
            if elsewhere:
                elsewhere.ready.visit.end()
            return Outcome(Status.OVER_BUDGET, left.reason)
        level = elsewhere.ready.level if elsewhere else shared.conditions().level
        machine, started = elsewhere and elsewhere.ready.visit.name, time.monotonic()
        live.record.start_attempt(model, level, origin == "nothing", machine)
        live.log("attempt", f"{len(live.task.attempts)}: {model}{f' on {machine}' * bool(machine)}")
        live.progress("starting")
        order = _order(shared, rung, message)
        with StoreChannel(live, shared.settings, order) as channel:
            if elsewhere:
                from pibridge.runner import remote

                order = _told_of_moves(order, live.task, elsewhere.start, origin)
                result = remote.carry_out(live, shared.settings, order, elsewhere, channel)
            else:
                result = retried(
                    lambda: _carry_out(shared, order, channel, origin),
                    unless=lambda: channel.has_had_a_worker,
                )
    if not result:
        live.record.withdraw_attempt()
        return _attempt(shared, rung, message, origin)
    live.record.end_attempt(result, time.monotonic() - started)
    return result.outcome


def _placed(
    shared: _Shared, model: str, origin: starts.Origin
) -> AbstractContextManager["Elsewhere | None"]:
    """Wait for a slot. None is for one on this machine."""
    live, settings = shared.live, shared.settings
    if not settings.cluster or live.task.request.where == "local":
        waiting.for_worker(live, settings, model)
        return nullcontext()
    from pibridge.runner.placement import Placer

    return Placer(live, settings, shared.conditions, model, origin).place()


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
    merged = () if task.plan.trial else shared.live.store.merged_dependencies(task.plan.root)
    return Order(
        task_id=task.id,
        number=len(task.attempts),
        title=task.title,
        request=task.request,
        plan=task.plan,
        profile=profile,
        conditions=replace(shared.conditions(), merged_dependencies=merged),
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
    if task.plan.trial:  # its commit was chosen because the check fails there
        return False
    return not (task.run.grouped and task.member) or task.member.place < _MEMBERS_RUN_ON_BASE


def _carry_out(
    shared: _Shared, order: Order, channel: StoreChannel, origin: starts.Origin
) -> Result:
    if order.plan.confined:
        return attempt.explore_confined(order, channel)
    if not shared.checkout:
        return attempt.explore(order, channel)
    start = starts.choose(shared.live, shared.checkout, origin)
    if order.plan.throwaway:
        return attempt.in_throwaway(order, shared.checkout, start, channel)
    order = _told_of_moves(order, shared.live.task, start, origin)
    return attempt.implement(order, shared.checkout, start, channel)


def _told_of_moves(order: Order, task: Task, start: Start, origin: starts.Origin) -> Order:
    change = starts.so_far(task, origin)
    is_moved = start.base != change.base if change else bool(start.conflicted)
    if is_moved or (order.afresh and start.conflicted):
        return replace(order, message=f"{prompt.rebased(start.conflicted)}\n\n{order.message}")
    return order


def _merge(shared: _Shared) -> Outcome:
    assert shared.checkout, "only a task with a worktree is verified"
    return queue.merge(Merger(shared.live, shared.checkout, shared.conditions(), shared.settings))
