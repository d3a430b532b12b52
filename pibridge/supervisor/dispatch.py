"""Starting a new task or group.

Each function returns at once. A `spare` process becomes the runner; without one, a new Python is
started.
"""

import hashlib
import os
import time
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from pibridge import best_of
from pibridge.config import Settings, load_settings
from pibridge.errors import UsageError
from pibridge.group import PREFIX, Group, GroupRun
from pibridge.pi import images
from pibridge.recovery import endings
from pibridge.request import Plan, Request
from pibridge.state import slots
from pibridge.state.groups import Groups
from pibridge.state.lifecycle import Record
from pibridge.state.slots import Slots
from pibridge.state.store import Store
from pibridge.supervisor import planning, starting, templates
from pibridge.system import files, paths
from pibridge.system.launch import Spare
from pibridge.task import Membership, Run, Task, WorkJob, new_mark, refuse_recursion
from pibridge.views import GroupView, Subject, TaskView


def start(request: Request, items: Sequence[str] | None, spare: Spare | None = None) -> Subject:
    """Whichever the request asks for: one task, one for each item, or several tries."""
    if items is not None:
        return execute_each(request, items, spare)
    return execute(request, spare) if request.best_of is None else _execute_best_of(request, spare)


def execute(
    request: Request, spare: Spare | None = None, pictures: Sequence[bytes] = ()
) -> TaskView:
    """The same request, while it is live, gives the same task. Its text names its `pictures`."""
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
            images.keep(record.task.id, pictures)
            if not request.after and record.task.may_run_here(plan.model):
                Slots(store).request(record.task.id, slots.to_work(plan.model, settings))
            return starting.launch(record, spare)


def execute_each(template: Request, items: Sequence[str], spare: Spare | None = None) -> GroupView:
    """A task for each item, as one group."""
    refuse_recursion()
    if template.best_of is not None:
        raise UsageError("`bestOf` and `each` cannot be used together. Leave one of them out.")
    settings = load_settings()
    requests = templates.requests(template, items, settings.verify_shell)
    common = planning.make_plan(next(iter(requests.values())), settings)
    members = {item: (one, planning.plan_like(common, one)) for item, one in requests.items()}
    return start_group(template, members, settings, spare)


def _execute_best_of(request: Request, spare: Spare | None) -> GroupView:
    """Several tries at one task, as one group."""
    refuse_recursion()
    settings = load_settings()
    items = best_of.items(request)
    tries = dict.fromkeys(items, (request, planning.make_plan(request, settings)))
    return start_group(request, tries, settings, spare)


def start_group(
    template: Request,
    members: Mapping[str, tuple[Request, Plan]],
    settings: Settings,
    spare: Spare | None,
) -> GroupView:
    """`members` are by item. All of them are stored, or none."""
    _, common = next(iter(members.values()))
    with Store() as store:
        template = _settled(store, template, common)
        facts = msgspec.json.encode([template, list(members), common.branch])
        digest = hashlib.sha256(facts).hexdigest()
        endings.reap(store, store.unfinished_tasks())
        with store.transaction():
            live = store.live_tasks()
            if same := _live_group(store, live, digest):
                return starting.as_stored(store, same)
            starting.refuse_a_long_queue(store, live, settings)
            group_id, ids, now = starting.new_id(store, PREFIX), [], time.time()
            for place, (item, (request, plan)) in enumerate(members.items()):
                request = replace(request, workdir=template.workdir, after=template.after)
                task = _new_task(store, request, plan, Membership(group_id, item, place))
                ids.append(Record.create(store, task).task.id)
                files.private_dir(paths.task_dir(task.id))
            group = Group(
                id=group_id,
                title=template.shown_title,
                root=common.root,
                members=tuple(ids),
                digest=digest,
                created=now,
                run=GroupRun("work", new_mark(group_id)),
                chosen=tuple(ids),
                resumed=now,
            )
            return starting.launch_group(store, group, spare)


def _settled(store: Store, request: Request, plan: Plan) -> Request:
    """With whole ids and paths, so that equal requests look equal."""
    after = tuple((Groups(store).find(prefix) or store.find(prefix)).id for prefix in request.after)
    return replace(request, workdir=os.path.join(plan.root, plan.directory), after=after)


def _new_task(store: Store, request: Request, plan: Plan, member: Membership | None = None) -> Task:
    task_id, now = starting.new_id(store), time.time()
    run = Run(WorkJob(plan.model), new_mark(task_id), now, grouped=bool(member))
    return Task(task_id, request, plan, run, now, member=member)


def _live_group(store: Store, live: Sequence[Task], digest: str) -> Group | None:
    """The group that this very request has started, if it is still at it."""
    firsts = {t.group: t for t in live if t.run.grouped and not t.run.before}
    wanted = (
        Groups(store).get(key) for key, task in firsts.items() if not store.is_cancelled(task)
    )
    return next((group for group in wanted if group and group.digest == digest), None)
