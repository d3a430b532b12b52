"""Starting work: a new task or group, or more of it on one that has ended.

Each function returns at once. A `spare` process becomes the runner; without one, a new Python is
started. A group's id stands for those of its members that the request applies to.
"""

import functools
import hashlib
import os
import time
from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from pibridge.config import Settings, load_settings
from pibridge.errors import Refused
from pibridge.group import PREFIX, Group
from pibridge.recovery import endings, stopping
from pibridge.repo import scope
from pibridge.state import slots
from pibridge.state.groups import Groups
from pibridge.state.lifecycle import Record
from pibridge.state.slots import Slots
from pibridge.state.store import Store
from pibridge.status import Status
from pibridge.supervisor import members, planning, starting, templates
from pibridge.system import files, paths
from pibridge.system.launch import Spare
from pibridge.system.text import listing
from pibridge.task import (
    UNKNOWN_MODEL,
    Check,
    Membership,
    Outcome,
    Plan,
    Request,
    Run,
    Task,
    refuse_recursion,
)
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
    refuse_recursion()
    planning.refuse_bad_text("message", message)
    settings = load_settings()
    with Store() as store:
        advice = "Steer it, or wait for it to end."
        group, tasks = _ended(store, prefix, settings, advice, members.to_continue)
        if group and not tasks:
            raise Refused(
                f"No member of {group.id} has failed or is paused. Continue a member by its own id."
            )

        @functools.cache  # a group's members differ in nothing else that counts here
        def with_models(name: str | None) -> Plan:
            return planning.with_models(tasks[0].plan, tasks[0].request, settings, name)

        last = {task.id: None if task.model == UNKNOWN_MODEL else task.model for task in tasks}
        plans = {
            t.id: planning.using_models_of(with_models(model or last[t.id]), t.plan) for t in tasks
        }

        def ask(record: Record, run: Run) -> None:
            task, plan = record.task, plans[record.task.id]
            if task.id == tasks[0].id:
                starting.refuse_a_long_queue(store, store.live_tasks(), settings)
            failure = Outcome(task.status, task.reason, task.verdict)
            record.ask_to_continue(
                replace(run, message=message, model=plan.model, failure=failure), plan
            )

        return starting.again(store, group, tasks, "work", ask, spare)


def merge(
    prefix: str, verify: str | None = None, edit_tests: bool = False, spare: Spare | None = None
) -> Subject:
    """Verify an ended task's change together with the checkout, and apply it if it passes."""
    refuse_recursion()
    settings = load_settings()
    planning.refuse_unusable_settings(settings)
    if verify := verify if verify and verify.strip() else None:
        planning.refuse_bad_text("verify command", verify, planning.MAX_COMMAND_BYTES)
    applies = functools.partial(members.to_merge, has_new_check=bool(verify), edit_tests=edit_tests)
    with Store() as store:
        group, tasks = _ended(store, prefix, settings, "Wait for it to end.", applies)
        if group and verify:
            templates.refuse_unquotable(verify, settings.verify_shell)

        def ask(record: Record, run: Run) -> None:
            task, command = record.task, verify
            _refuse_unmergeable(task)
            if command and group and task.member:
                command = templates.command_for(command, task.member.item, settings.verify_shell)
            elif not command and task.from_ref and not task.plan.check:
                raise Refused(
                    f"{task.id} has lost its verify command, and may have failed. Give one."
                )
            check = Check(command, task.plan.directory) if command else None
            # A task that had no command keeps this one, so that no later merge goes unchecked.
            had_none = task.plan.check in (None, task.run.check)
            plan = replace(task.plan, check=check) if check and had_none else task.plan
            record.ask_to_merge(replace(run, check=check, edit_tests=edit_tests), plan)

        return starting.again(store, group, tasks, "merge", ask, spare)


def undo(prefix: str, spare: Spare | None = None) -> Subject:
    """Start taking a merged task back out. If that is refused, the task keeps its status."""
    refuse_recursion()
    with Store() as store:

        def newest_first(tasks: Sequence[Task]) -> list[Task]:
            if any(task.live for task in tasks):
                raise Refused(f"{tasks[0].group} is still at work. Cancel it, or wait for its end.")
            order = {
                merge.task: at for at, merge in enumerate(store.merges_since(tasks[0].plan.root, 0))
            }
            return sorted((t for t in tasks if t.id in order), key=lambda task: -order[task.id])

        group, tasks = _ended(store, prefix, load_settings(), "Cancel it instead.", newest_first)
        if not group and not store.merges_of((task := tasks[0]).id):
            raise Refused(f"{task.id} is {task.status}, not merged, so there is nothing to undo.")
        return starting.again(store, group, tasks, "undo", Record.ask_to_undo, spare)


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


def _refuse_unmergeable(task: Task) -> None:
    if task.status is Status.MERGED:
        raise Refused(f"{task.id} is merged already.")
    if not task.files:
        raise Refused(f"{task.id} is {task.status}, and has no changes to merge.")
    if strays := scope.outside(task.plan.scope, task.files):
        raise Refused(
            f"{task.id} changed files outside its scope: {listing(strays)}. "
            "Continue it, and ask for those to be put back."
        )


def _ended(
    store: Store,
    prefix: str,
    settings: Settings,
    otherwise: str,
    applies: Callable[[Sequence[Task]], list[Task]],
) -> tuple[Group | None, list[Task]]:
    """The task, or those of the group's members that the request `applies` to, ready to go on."""
    if group := Groups(store).find(prefix):
        if stopping.is_stopped(group):  # it would keep the next from starting
            stopping.kill_runner(group)
        tasks = endings.current_all(store, group.members)
        if group.run.job == "undo" and any(task.live and task.run.grouped for task in tasks):
            raise Refused(f"{group.id} is being undone. Wait for that to end.")
        tasks = applies(tasks)
    elif (task := endings.current(store, prefix)).live:
        raise Refused(f"{task.id} is still {task.status}. {otherwise}")
    else:
        tasks = [task]
    from pibridge.recovery import saving

    for task in tasks:
        if os.path.isdir(task.plan.root) or not (task.change or task.unsaved):
            planning.allowed_workdir(_nearest_folder(task), settings)
        if stopping.is_stopped(task):  # its run is over, and it would keep the next from starting
            stopping.kill_runner(task)
        saving.make_ready(store, task)
    ready = store.get_all([task.id for task in tasks])
    return group, [task for task in ready if not task.live] if group else ready


def _nearest_folder(task: Task) -> str:
    """A task may well have removed the directory that it ran in."""
    return task.request.workdir if os.path.isdir(task.request.workdir) else task.plan.root
