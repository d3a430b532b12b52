"""More work on a task that has ended. Each function returns at once.

A group's id stands for those of its members that the request applies to.
"""

import functools
import os

from pibridge.config import load_settings
from pibridge.errors import Refused
from pibridge.git.checkout import Checkout
from pibridge.model import best_of
from pibridge.model.request import Plan
from pibridge.model.run import refuse_recursion
from pibridge.model.task import UNKNOWN_MODEL, Task
from pibridge.model.views import Subject
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.tasks import Store
from pibridge.supervisor import dispatch, groups, planning, queries
from pibridge.system.detach import SpareProcess


def resume(
    prefix: str, message: str, model: str | None = None, spare: SpareProcess | None = None
) -> Subject:
    """Follow up an ended task, with its conversation and its changes."""
    planning.refuse_bad_text("message", message)
    return _go_on(prefix, message, model, spare, starts_over=False)


def retry(
    prefix: str, message: str = "", model: str | None = None, spare: SpareProcess | None = None
) -> Subject:
    """Start an ended task again, from a clean tree and an empty conversation."""
    if message := message.strip():
        planning.refuse_bad_text("message", message)
    return _go_on(prefix, message, model, spare, starts_over=True)


def _go_on(
    prefix: str, message: str, model: str | None, spare: SpareProcess | None, *, starts_over: bool
) -> Subject:
    from pibridge.supervisor import ended_tasks  # slow to import, and a new task does without

    refuse_recursion()
    settings = load_settings()
    with Store() as store:
        applies = groups.members_to_retry if starts_over else groups.members_to_continue
        advice = "Cancel it first." if starts_over else "Steer it, or wait for it to end."
        group, tasks = ended_tasks.ready(
            store, prefix, settings, advice, applies, "retry" if starts_over else "continue"
        )
        if group and not tasks:
            verb = "Retry" if starts_over else "Continue"
            raise Refused(
                f"No member of {group.id} has failed or is paused. {verb} a member by its own id."
            )
        if starts_over and not group and tasks[0].rounds.is_merged:
            raise Refused(f"{tasks[0].id} is merged. Undo it first, or continue it.")

        @functools.cache  # a group's members differ in nothing else that counts here
        def with_models(name: str | None) -> Plan:
            return planning.with_models(tasks[0].plan, tasks[0].request, settings, name)

        def usual_model(task: Task) -> str | None:
            if starts_over:
                return task.request.model or settings.profile(task.request.profile).model
            return None if task.model == UNKNOWN_MODEL else task.model

        plans = {
            t.id: planning.using_models_of(with_models(model or usual_model(t)), _going_on_at(t))
            for t in tasks
        }

        def ask(lifecycle: TaskLifecycle) -> None:
            task, plan = lifecycle.task, plans[lifecycle.task.id]
            best_of.refuse_a_loser(task)
            if task.id == tasks[0].id:
                dispatch.refuse_a_long_queue(store, store.live_tasks(), settings)
            lifecycle.ask_to_continue(message, plan, starts_over=starts_over, grouped=bool(group))

        queries.with_what_is_away(store, tasks, stop=True)  # last, as the above may refuse
        return dispatch.start_again(store, group, tasks, "work", ask, spare)


def _going_on_at(task: Task) -> Plan:
    """After a failed `merge --here`, the worker goes on there, if that branch is still current."""
    tried = task.run.merge.moved and task.run.merge.moved[1]
    if tried and os.path.isdir(tried.root) and Checkout.at(tried.root).branch() == tried.branch:
        return task.plan.at(tried)
    return task.plan
