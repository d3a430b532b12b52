"""More work on a task that has ended. Each function returns at once.

A group's id stands for those of its members that the request applies to.
"""

import functools
import os
from collections.abc import Sequence
from typing import NamedTuple

from pibridge.config import Settings, load_settings
from pibridge.errors import Refused, UsageError
from pibridge.git.checkout import Checkout
from pibridge.model import best_of
from pibridge.model.request import Plan, Request
from pibridge.model.run import refuse_recursion
from pibridge.model.status import Status
from pibridge.model.task import UNKNOWN_MODEL, Task
from pibridge.model.views import Subject
from pibridge.store.dependencies import Dependencies
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.tasks import Store
from pibridge.supervisor import dispatch, groups, planning, queries
from pibridge.system import templates
from pibridge.system.detach import SpareProcess


class Correction(NamedTuple):
    """What takes the place of a task's check or scope, for good."""

    verify: str | None = None
    scope: Sequence[str] = ()

    @property
    def is_given(self) -> bool:
        return bool((self.verify or "").strip() or self.scope)

    def may_mend(self, task: Task) -> bool:
        """With no worker. A scope alone does nothing for work that was left unfinished."""
        is_whole = task.status is Status.OUT_OF_SCOPE or task.worker_finished
        return bool((self.verify or "").strip() or (self.scope and is_whole))


NO_CORRECTION = Correction()


def resume(
    prefix: str,
    message: str,
    model: str | None = None,
    correction: Correction = NO_CORRECTION,
    spare: SpareProcess | None = None,
) -> Subject:
    """Follow up an ended task, with its conversation and its changes."""
    if not message.strip() and not correction.is_given:
        raise UsageError("The message is empty. Say what you want done, or give a verify or scope.")
    return _go_on(prefix, message, model, correction, spare, starts_over=False)


def retry(
    prefix: str,
    message: str = "",
    model: str | None = None,
    correction: Correction = NO_CORRECTION,
    spare: SpareProcess | None = None,
) -> Subject:
    """Start an ended task again, from a clean tree and an empty conversation."""
    return _go_on(prefix, message, model, correction, spare, starts_over=True)


def _go_on(
    prefix: str,
    message: str,
    model: str | None,
    correction: Correction,
    spare: SpareProcess | None,
    *,
    starts_over: bool,
) -> Subject:
    from pibridge.supervisor import ended_tasks  # slow to import, and a new task does without

    refuse_recursion()
    if message := message if message.strip() else "":
        planning.refuse_bad_text("message", message)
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

        plans = _with_models(tasks, settings, model, starts_over=starts_over)
        if correction.is_given:
            for task in tasks:
                own = _for_its_item(correction, task, settings) if group else correction
                plans[task.id] = planning.corrected(plans[task.id], *own)
        look, members = Dependencies(store), set(group.members if group else ())

        def is_needed(name: str) -> bool:
            """Whoever asks for work on a task whose dependency has failed does without that."""
            return not (message or starts_over) or name in members or not look.has_failed(name)

        def ask(lifecycle: TaskLifecycle) -> None:
            task = lifecycle.task
            best_of.refuse_a_loser(task)
            if task.id == tasks[0].id:
                dispatch.refuse_a_long_queue(store, store.live_tasks(), settings)
            after = task.request.after
            lifecycle.ask_to_continue(
                message,
                plans[task.id],
                after if task.attempts else tuple(filter(is_needed, after)),
                starts_over=starts_over,
                is_corrected=correction.is_given,
                checks_first=correction.may_mend(task),
                grouped=bool(group),
            )

        queries.with_what_is_away(store, tasks, stop=True)  # last, as the above may refuse
        return dispatch.start_again(store, group, tasks, "work", ask, spare)


def _with_models(
    tasks: Sequence[Task], settings: Settings, model: str | None, *, starts_over: bool
) -> dict[str, Plan]:
    """By task. The members of a template differ in nothing that counts here."""

    @functools.cache
    def with_models(plan: Plan, request: Request, name: str | None) -> Plan:
        return planning.with_models(plan, request, settings, name)

    def usual_model(task: Task) -> str | None:
        if starts_over:
            return task.request.model or settings.profile(task.request.profile).model
        return None if task.model == UNKNOWN_MODEL else task.model

    def plan_of(task: Task) -> Plan:
        like = task if task.in_a_plan else tasks[0]
        models = with_models(like.plan, like.request, model or usual_model(task))
        return planning.using_models_of(models, _going_on_at(task))

    return {task.id: plan_of(task) for task in tasks}


def _for_its_item(correction: Correction, task: Task, settings: Settings) -> Correction:
    if not task.item:
        return correction
    verify, shell = correction.verify, settings.verify_shell
    templates.refuse_unquotable("verify command", verify or "", shell)
    return Correction(
        verify and groups.command_for_its_item(verify, task, shell),
        groups.scope_for(correction.scope, task.item),
    )


def _going_on_at(task: Task) -> Plan:
    """After a failed `merge --here`, the worker goes on there, if that branch is still current."""
    tried = task.run.merge.moved and task.run.merge.moved[1]
    if tried and os.path.isdir(tried.root) and Checkout.at(tried.root).branch() == tried.branch:
        return task.plan.at(tried)
    return task.plan
