"""The rework loop: attempt, merge what passed, and send what failed up the ladder."""

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from pibridge import best_of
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
from pibridge.task import Budget, MemberMergeJob, Outcome, Rung, Task, WorkJob
from pibridge.workspace.conditions import Conditions

_HAD_PASSED = (Status.CONFLICT, Status.FLAGGED)
# A group's members have one template, so a few runs on the base say whether its check is any good.
_MEMBERS_RUN_ON_BASE = 3


class _Step(NamedTuple):
    """An attempt that is to be made."""

    rung: Rung
    message: str
    origin: starts.Origin


class _Shared(NamedTuple):
    """What stays the same from one attempt to the next."""

    live: LiveTask
    job: WorkJob
    settings: Settings
    conditions: Callable[[], Conditions]  # found out once the task has waited its turn
    checkout: Checkout | None  # None for a task that only explores

    def budget(self, model: str) -> Budget:
        return budget.left(self.live.store, self.settings, self.live.task, model)


def work(live: LiveTask, settings: Settings, job: WorkJob) -> Outcome | Rung:
    """How the task ends. A member that is to be parked returns its rung, to go on from later."""
    waiting.for_earlier_tasks(live)
    routes.choose(live.store, live.record)
    task = live.task
    first = _Step(ladder.first(task.plan), _first_message(task, job), starts.of_a_run(task.run))
    return _loop(_set_up(live, settings, job), first)


def merge_member(live: LiveTask, settings: Settings, job: MemberMergeJob) -> Outcome | Rung:
    """Merge a member that was parked. If that fails, its rework goes on where it had stopped."""
    shared = _set_up(live, settings, job.work)
    following = _after(shared, job.rung, _merge(shared))
    return _loop(shared, following) if isinstance(following, _Step) else following


def _loop(shared: _Shared, step: _Step | Outcome) -> Outcome | Rung:
    while isinstance(step, _Step):
        outcome = _attempt(shared, *step)
        if outcome.status is Status.VERIFIED and shared.live.task.request.merge != "hold":
            if _merges_with_its_group(shared.live):
                return step.rung
            outcome = _merge(shared)
        step = _after(shared, step.rung, outcome)
    return step


def _after(shared: _Shared, rung: Rung, outcome: Outcome) -> _Step | Outcome:
    """The next attempt, or how the task ends if there is to be none."""
    live = shared.live
    if not (following := ladder.after(live.task.plan, rung, outcome)):
        return outcome
    if (left := shared.budget(following.model)).dollars <= 0:
        return Outcome(Status.OVER_BUDGET, f"{outcome.reason} {left.reason}")
    live.record.sent_back(outcome)
    message = _next_message(live.task, outcome, following.model)
    return _Step(following, message, starts.after(outcome))


def _set_up(live: LiveTask, settings: Settings, job: WorkJob) -> _Shared:
    task = live.task
    return _Shared(
        live=live,
        job=job,
        settings=settings,
        conditions=functools.cache(lambda: conditions.establish(live, settings)),
        checkout=Checkout.at(task.plan.root) if task.plan.has_worktree else None,
    )


def _merges_with_its_group(live: LiveTask) -> bool:
    """A commit is made alone, and of several tries only the first: those gain nothing by it."""
    task = live.task
    may_wait = (
        task.run.grouped and task.request.merge == "apply" and best_of.may_share_a_batch(task)
    )
    return bool(may_wait and task.group and endings.has_runner(live.store, task.group))


def _first_message(task: Task, job: WorkJob) -> str:
    """Empty for a new task. For one that is continued: how it ended, and what is wanted now."""
    if not job.message or job.starts_over:
        return job.message and prompt.follow_up(job.message)
    last = job.last_ending
    news = [prompt.discarded()] if task.run.before is Status.DISCARDED else []
    if task.merges.left_out and not task.change:
        news.append(prompt.left_out(task.merges.left_out))
    if last and last.status in ladder.REWORKED:
        news.append(prompt.last_time(last))
    if _takes_over_edits(task, task.plan.model) and last and last.status in FAILED:
        news.append(prompt.how_to_discard())
    return "\n\n".join([*news, prompt.follow_up(job.message)])


def _next_message(task: Task, failure: Outcome, model: str) -> str:
    is_rework = failure.status in ladder.REWORKED
    news = [prompt.rework(failure) if is_rework else prompt.handover(failure)]
    if _takes_over_edits(task, model) and failure.status not in _HAD_PASSED:
        news.append(prompt.how_to_discard())
    return "\n\n".join(news)


def _takes_over_edits(task: Task, model: str) -> bool:
    """Not those that have passed: the user has seen them, and only asked for more."""
    has_passed = any(one.status is Status.VERIFIED for one in task.attempts[:-1])
    is_wanted = has_passed and not task.merges.count and not task.passed_before_retry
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
    if profile.command and has_answered and not shared.job.starts_over:
        # A follow-up is a question about the command's output, and no reason to run it again.
        profile = replace(profile, command=None)
        message = f"{prompt.kept_output(task.worker.outputs)}\n\n{message}"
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
        earlier=task.rounds.earlier,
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
