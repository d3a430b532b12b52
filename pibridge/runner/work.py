"""The rework loop: attempt, merge what passed, and send what failed up the ladder."""

import time

from msgspec.structs import replace

from pibridge.attempt import attempt
from pibridge.attempt.order import Order, Result, Start
from pibridge.errors import Cancelled
from pibridge.pi import prompt
from pibridge.repo import trees
from pibridge.repo.snapshot import as_on_branch, snapshot
from pibridge.runner import ladder, queue
from pibridge.runner.channel import StoreChannel
from pibridge.runner.runner import Runner
from pibridge.state import slots
from pibridge.supervisor import landings, recovery
from pibridge.task import HELD, Attempt, Base, Outcome, Status, Task, is_local

_AFTER_SECONDS = 0.2


def work(runner: Runner) -> Outcome:
    plan, run = runner.task.plan, runner.task.run
    _wait_for_earlier_tasks(runner)
    rung, spent_before = ladder.first(plan), runner.task.usage.cost
    message, catch_up = _opening(runner), bool(run.before)
    while True:
        budget = _budget(runner, spent_before)
        outcome = _attempt(runner, rung.model, message, catch_up, budget)
        if outcome.status is Status.VERIFIED and runner.task.request.merge != "hold":
            outcome = queue.merge(runner)
        if not (following := ladder.after(plan, rung, outcome)):
            return outcome
        if (left := _budget(runner, spent_before)) is not None and left <= 0 < (budget or 0):
            return Outcome(Status.OVER_BUDGET, f"{outcome.reason} The cost limit allows no more.")
        runner.amend_attempt(status=outcome.status, reason=outcome.reason)
        rung, catch_up = following, outcome.status is Status.CONFLICT
        message = prompt.rework(outcome) if outcome.status in ladder.REWORKED else prompt.handover()


def _opening(runner: Runner) -> str:
    run = runner.task.run
    if not run.message:
        return ""
    news = [prompt.discarded()] if run.before is Status.DISCARDED else []
    if run.failure and run.failure.status in ladder.REWORKED:
        news.append(prompt.last_time(run.failure))
    return "\n\n".join([*news, prompt.follow_up(run.message)])


def _budget(runner: Runner, spent_before: float) -> float | None:
    limit = runner.task.request.max_cost
    return None if limit is None else limit - (runner.task.usage.cost - spent_before)


def _wait_for_earlier_tasks(runner: Runner) -> None:
    """A task holds no slot until those named in `after` are merged or answered."""
    if runner.task.attempts:
        return
    for task_id in runner.task.request.after:
        runner.progress(f"waiting for {task_id}")
        while runner.store.status(task_id):  # one that `gc` dropped has long since ended
            earlier = recovery.current(runner.store, task_id)
            if _is_done(earlier):
                break
            if _has_failed(earlier):
                if runner.task.run.before and (earlier.ended or 0) < runner.task.resumed:
                    break  # whoever continued the task knew that
                raise Cancelled(f"It was to run after {task_id}, which is {earlier.status}.")
            runner.check()
            time.sleep(_AFTER_SECONDS)


def _is_done(task: Task) -> bool:
    nothing_to_add = task.landed > 0 and task.status is Status.NO_CHANGES
    return task.status in (Status.MERGED, Status.ANSWERED) or nothing_to_add


def _has_failed(task: Task) -> bool:
    """A task that is under review has not, nor has one whose `merge` could not run its command."""
    could_not_run = task.run.job == "merge" and task.status is Status.SETUP_FAILED
    return not (task.live or task.status in (*HELD, Status.VERIFIED) or could_not_run)


def _attempt(
    runner: Runner, model: str, message: str, catch_up: bool, budget: float | None
) -> Outcome:
    _take_worker_slot(runner, model)
    started, conditions = time.monotonic(), runner.conditions()
    runner.update(
        status=Status.RUNNING,
        attempts=(*runner.task.attempts, Attempt(model, Status.RUNNING)),
        sandboxed=bool(conditions.bwrap),
        workspace=conditions.level,
        verdict=None,
        merge_notes=(),
    )
    task = runner.task
    runner.log("attempt", f"{len(task.attempts)}: {model}")
    runner.progress("starting")
    profile = runner.settings.profile(task.request.profile)
    if profile.command and any(one.status is Status.ANSWERED for one in task.attempts):
        # A follow-up is a question about the command's output, and no reason to run it again.
        profile = replace(profile, command=None)
        message = f"{message}\n\n{prompt.kept_output(task.outputs)}"
    order = Order(
        *(task.id, len(task.attempts), task.title, task.request, task.plan),
        *(profile, conditions, model, message, budget),
    )
    result = _carry_out(runner, order, catch_up)
    outcome = result.outcome
    with runner.store.transaction():
        runner.amend_attempt(
            status=outcome.status, reason=outcome.reason, seconds=time.monotonic() - started
        )
        runner.update(
            verdict=outcome.verdict,
            passed_before=result.sight.passed_before,
            sees_change=result.sight.sees_change,
            answer=result.answer,
            commands=result.commands,
            notes=outcome.notes,
            outputs=result.outputs or task.outputs,
        )
    return outcome


def _carry_out(runner: Runner, order: Order, catch_up: bool) -> Result:
    channel = StoreChannel(runner)
    if order.plan.throwaway:
        base = _fresh_base(runner)
        return attempt.in_throwaway(order, runner.checkout, Start(base, base.tree), channel)
    if order.plan.mode == "explore":
        return attempt.explore(order, channel)
    start = _start(runner, catch_up)
    if runner.task.change and start.base != runner.task.change.base:
        order = replace(order, message=f"{order.message}\n\n{prompt.rebased(start.conflicted)}")
    try:
        return attempt.implement(order, runner.checkout, start, channel)
    finally:
        runner.stop_baseline()


def _start(runner: Runner, catch_up: bool) -> Start:
    """Rework goes on from the worker's change; to catch up, that moves onto today's checkout."""
    change, checkout = runner.task.change, runner.checkout
    if not change:
        base = _fresh_base(runner)
        return Start(base, base.tree)
    if not catch_up or checkout.not_ready(runner.task.plan.branch):
        return Start(change.base, change.tree, change.conflicted)
    base = replace(_fresh_base(runner), origin=change.base.first)
    moved = trees.merge(checkout.git, change.base.tree, base.tree, change.tree)
    return Start(base, moved.tree, tuple(dict.fromkeys([*change.conflicted, *moved.conflicts])))


def _fresh_base(runner: Runner) -> Base:
    checkout = runner.checkout
    with landings.settled(runner.store, checkout, runner.check):
        tree, landing = snapshot(checkout), runner.store.last_landing()
    parent, tree = as_on_branch(checkout, tree, runner.task.plan.branch)
    return Base(checkout.git.commit(tree, parent, "pibridge base"), tree, landing)


def _take_worker_slot(runner: Runner, model: str) -> None:
    task, sizes = runner.task, slots.to_work(model, runner.settings)
    if task.status is not Status.QUEUED:
        # While it waits for a local model, a task must not keep a cloud task from working.
        holds_slot = task.id in runner.slots.line(slots.WORKERS)
        local = {slots.LOCAL: runner.settings.max_local}
        if holds_slot and (not is_local(model) or runner.slots.take_if_free(task.id, local)):
            return
        runner.slots.release(task.id, slots.WORKERS)
        runner.update(status=Status.QUEUED, run=replace(task.run, model=model))
    runner.take_slots(sizes, "a worker")
    runner.check()
