"""Starting work: a new task or group, or more of it on one that has ended.

Each function returns at once. A `spare` process becomes the runner; without one, a new Python is
started. A group's id stands for those of its members that the request applies to.
"""

import functools
import hashlib
import os
import time
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from pibridge.config import load_settings
from pibridge.errors import Refused
from pibridge.group import PREFIX, Group
from pibridge.recovery import endings
from pibridge.repo.checkout import Checkout
from pibridge.request import Plan, Request
from pibridge.state import slots
from pibridge.state.groups import Groups
from pibridge.state.lifecycle import Record
from pibridge.state.slots import Slots
from pibridge.state.store import Store
from pibridge.supervisor import members, planning, starting, templates
from pibridge.system import files, paths
from pibridge.system.launch import Spare
from pibridge.task import UNKNOWN_MODEL, Membership, Outcome, Run, Task, refuse_recursion
from pibridge.views import GroupView, Subject, TaskView


def execute(request: Request, spare: Spare | None = None) -> TaskView:
    """The same request, while it is live, gives the same task."""
    refuse_recursion()
    settings = load_settings()
    plan = planning.make_plan(request, settings)
    with Store() as store:
        request = _settled(store, request, plan)
        endings.reap(store, store.unfinished_tasks())
        with store.transaction():
            live = store.live_tasks()
            for task in live:
                same = (task.request, task.plan.branch, task.group) == (request, plan.branch, None)
                if same and not task.run.before and not store.is_cancelled(task):
                    return TaskView(task)
            starting.refuse_a_long_queue(store, live, settings)
            record = Record.create(store, _new_task(store, request, plan))
            if not request.after:
                Slots(store).request(record.task.id, slots.to_work(plan.model, settings))
            return starting.launch(record, spare)


def execute_each(template: Request, items: Sequence[str], spare: Spare | None = None) -> GroupView:
    """A task for each item, as one group: all of them are stored, or none."""
    refuse_recursion()
    settings = load_settings()
    requests = templates.requests(template, items, settings.verify_shell)
    common = planning.make_plan(next(iter(requests.values())), settings)
    plans = {item: planning.plan_like(common, request) for item, request in requests.items()}
    with Store() as store:
        template = _settled(store, template, common)
        facts = msgspec.json.encode([template, list(requests), common.branch])
        digest = hashlib.sha256(facts).hexdigest()
        endings.reap(store, store.unfinished_tasks())
        with store.transaction():
            live = store.live_tasks()
            if same := _live_group(store, live, digest):
                return starting.as_stored(store, same)
            starting.refuse_a_long_queue(store, live, settings)
            group_id, ids, now = starting.new_id(store, PREFIX), [], time.time()
            for place, (item, request) in enumerate(requests.items()):
                request = replace(request, workdir=template.workdir, after=template.after)
                task = _new_task(store, request, plans[item], Membership(group_id, item, place))
                ids.append(Record.create(store, task).task.id)
                files.private_dir(paths.task_dir(task.id))
            group = Group(
                id=group_id,
                title=template.shown_title,
                root=common.root,
                members=tuple(ids),
                digest=digest,
                created=now,
                run=starting.new_run("work", group_id),
                chosen=tuple(ids),
                resumed=now,
                max_cost=template.max_cost,
            )
            return starting.launch_group(store, group, spare)


def resume(
    prefix: str, message: str, model: str | None = None, spare: Spare | None = None
) -> Subject:
    """Follow up an ended task, with its conversation and its changes."""
    from pibridge.supervisor import ended  # slow to import, and a new task does without

    refuse_recursion()
    planning.refuse_bad_text("message", message)
    settings = load_settings()
    with Store() as store:
        advice = "Steer it, or wait for it to end."
        group, tasks = ended.ready(store, prefix, settings, advice, members.to_continue)
        if group and not tasks:
            raise Refused(
                f"No member of {group.id} has failed or is paused. Continue a member by its own id."
            )

        @functools.cache  # a group's members differ in nothing else that counts here
        def with_models(name: str | None) -> Plan:
            return planning.with_models(tasks[0].plan, tasks[0].request, settings, name)

        last = {task.id: None if task.model == UNKNOWN_MODEL else task.model for task in tasks}
        plans = {
            t.id: planning.using_models_of(with_models(model or last[t.id]), _going_on_at(t))
            for t in tasks
        }

        def ask(record: Record, run: Run) -> None:
            task, plan = record.task, plans[record.task.id]
            if task.id == tasks[0].id:
                starting.refuse_a_long_queue(store, store.live_tasks(), settings)
            failure = Outcome(task.status, task.own_reason, task.verdict)
            record.ask_to_continue(
                replace(run, message=message, model=plan.model, failure=failure), plan
            )

        return starting.again(store, group, tasks, "work", ask, spare)


def _going_on_at(task: Task) -> Plan:
    """Where a `merge --here` has failed, the worker is to mend that, while the user is there."""
    tried = task.run.moved and task.run.moved[1]
    if tried and os.path.isdir(tried.root) and Checkout.at(tried.root).branch() == tried.branch:
        return task.plan.at(tried)
    return task.plan


def _settled(store: Store, request: Request, plan: Plan) -> Request:
    """With whole ids and paths, so that equal requests look equal."""
    after = tuple((Groups(store).find(prefix) or store.find(prefix)).id for prefix in request.after)
    return replace(request, workdir=os.path.join(plan.root, plan.directory), after=after)


def _new_task(store: Store, request: Request, plan: Plan, member: Membership | None = None) -> Task:
    task_id, now = starting.new_id(store), time.time()
    run = replace(starting.new_run("work", task_id), model=plan.model, grouped=bool(member))
    return Task(task_id, request, plan, run, now, resumed=now, member=member)


def _live_group(store: Store, live: Sequence[Task], digest: str) -> Group | None:
    """The group that this very request has started, if it is still at it."""
    firsts = {t.group: t for t in live if t.run.grouped and not t.run.before}
    wanted = (
        Groups(store).get(key) for key, task in firsts.items() if not store.is_cancelled(task)
    )
    return next((group for group in wanted if group and group.digest == digest), None)
