"""Starting a new task or group, or a new run of one: storing it, and giving it a runner.

Each function returns at once. A `spare` process becomes the runner; without one, a new Python is
started.
"""

import hashlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pibridge.config import Settings, load_settings
from pibridge.errors import Refused, UsageError
from pibridge.model import best_of
from pibridge.model.group import PREFIX, Group, GroupJob, GroupRun
from pibridge.model.request import Plan, Request
from pibridge.model.run import Run, WorkJob, new_mark, refuse_recursion
from pibridge.model.status import Status
from pibridge.model.task import Membership, Task
from pibridge.model.views import GroupView, Subject, TaskView
from pibridge.pi import images
from pibridge.recovery import endings
from pibridge.store import dependencies, slots
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.slots import WORKERS, Slots
from pibridge.store.tasks import Groups, Store, group_spending
from pibridge.supervisor import groups, planning, plans
from pibridge.system import files, paths
from pibridge.system.detach import SpareProcess, start_runner


class NewMember(NamedTuple):
    request: Request
    plan: Plan
    in_a_plan: bool = False
    max_cost: float | None = None  # see `Membership`


def start(
    request: Request,
    items: Sequence[str] | None,
    tasks: Sequence[object] | None = None,
    spare: SpareProcess | None = None,
) -> Subject:
    """Whichever the request asks for: one task, one for each item, a plan, or several tries."""
    if tasks is not None:
        if items is not None or request.best_of is not None:
            raise UsageError("A plan cannot be used with `each` or `bestOf`. Leave one out.")
        return _execute_plan(request, tasks, spare)
    if items is not None:
        return execute_each(request, items, spare)
    return execute(request, spare) if request.best_of is None else _execute_best_of(request, spare)


def execute(
    request: Request, spare: SpareProcess | None = None, pictures: Sequence[bytes] = ()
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
            refuse_a_long_queue(store, live, settings)
            lifecycle = TaskLifecycle.create(store, _new_task(store, request, plan))
            images.keep(lifecycle.task.id, pictures)
            if not request.after and lifecycle.task.may_run_here(plan.model):
                Slots(store).request(lifecycle.task.id, slots.to_work(plan.model, settings))
            return launch(lifecycle, spare)


def execute_each(
    template: Request, items: Sequence[str], spare: SpareProcess | None = None
) -> GroupView:
    """A task for each item, as one group."""
    refuse_recursion()
    if template.best_of is not None:
        raise UsageError("`bestOf` and `each` cannot be used together. Leave one of them out.")
    settings = load_settings()
    requests = groups.member_requests(template, items, settings.verify_shell)
    common = planning.make_plan(first := next(iter(requests.values())), settings)
    members = {
        item: NewMember(one, planning.plan_like(common, first, one))
        for item, one in requests.items()
    }
    return start_group(template, members, settings, spare)


def _execute_plan(call: Request, tasks: Sequence[object], spare: SpareProcess | None) -> GroupView:
    """Different tasks as one group."""
    refuse_recursion()
    settings, members = load_settings(), dict[str, NewMember]()
    for name, member in plans.members_of(call, tasks).items():
        with plans.about(repr(name)):
            planning.refuse_bad_limit(member.max_cost)
            plan = planning.make_plan(member.request, settings)
            plan = plans.with_the_calls_checks(plan, member, call)
            if members and plan.root != (root := next(iter(members.values())).plan.root):
                raise UsageError(f"`workdir` is not in {root}. Make a plan for each repository.")
        members[name] = NewMember(member.request, plan, in_a_plan=True, max_cost=member.max_cost)
    named = call if call.task.strip() else replace(call, task=", ".join(members))
    return start_group(named, members, settings, spare)


def _execute_best_of(request: Request, spare: SpareProcess | None) -> GroupView:
    """Several tries at one task, as one group."""
    refuse_recursion()
    settings = load_settings()
    items = best_of.items(request)
    tries = dict.fromkeys(items, NewMember(request, planning.make_plan(request, settings)))
    return start_group(request, tries, settings, spare)


def start_group(
    template: Request,
    members: Mapping[str, NewMember],
    settings: Settings,
    spare: SpareProcess | None,
) -> GroupView:
    """`members` are by item, each after those that it needs. All of them are stored, or none."""
    common = next(iter(members.values())).plan
    with Store() as store:
        template = _settled(store, template, common)
        own = {name: (m.request, m.max_cost) for name, m in members.items() if m.in_a_plan}
        facts = msgspec.json.encode([template, own or list(members), common.branch])
        digest = hashlib.sha256(facts).hexdigest()
        endings.reap(store, store.unfinished_tasks())
        with store.transaction():
            live = store.live_tasks()
            if same := _live_group(store, live, digest):
                return as_stored(store, same)
            refuse_a_long_queue(store, live, settings)
            group_id, ids, now = new_id(store, PREFIX), dict[str, str](), time.time()
            for place, (item, (request, plan, in_a_plan, max_cost)) in enumerate(members.items()):
                if in_a_plan:
                    with plans.about(repr(item), "after"):
                        after = tuple(ids.get(name, name) for name in request.after)
                        request = _settled(store, replace(request, after=after), plan)
                else:
                    request = replace(request, workdir=template.workdir, after=template.after)
                member = Membership(group_id, item, place, None, in_a_plan, max_cost)
                task = TaskLifecycle.create(store, _new_task(store, request, plan, member)).task
                ids[item] = task.id
                files.private_dir(paths.task_dir(task.id))
            group = Group(
                id=group_id,
                title=template.shown_title,
                root=common.root,
                members=tuple(ids.values()),
                digest=digest,
                created=now,
                run=GroupRun("work", new_mark(group_id)),
                chosen=tuple(ids.values()),
                resumed=now,
            )
            return launch_group(store, group, spare)


def _settled(store: Store, request: Request, plan: Plan) -> Request:
    """With whole ids and paths, so that equal requests look equal."""
    after = tuple((Groups(store).find(prefix) or store.find(prefix)).id for prefix in request.after)
    return replace(request, workdir=os.path.join(plan.root, plan.directory), after=after)


def _new_task(store: Store, request: Request, plan: Plan, member: Membership | None = None) -> Task:
    task_id, now = new_id(store), time.time()
    run = Run(WorkJob(plan.model), new_mark(task_id), now, grouped=bool(member))
    return Task(task_id, request, plan, run, now, member=member)


def _live_group(store: Store, live: Sequence[Task], digest: str) -> Group | None:
    """The group that this very request has started, if it is still at it."""
    firsts = {t.group: t for t in live if t.run.grouped and not t.run.before}
    wanted = (
        Groups(store).get(key) for key, task in firsts.items() if not store.is_cancelled(task)
    )
    return next((group for group in wanted if group and group.digest == digest), None)


def new_id(store: Store, prefix: str = "t-") -> str:
    while True:
        name = f"{prefix}{os.urandom(3).hex()}"
        if not (store.status(name) or Groups(store).get(name) or paths.task_dir(name).exists()):
            return name


def launch(lifecycle: TaskLifecycle, spare: SpareProcess | None) -> TaskView:
    now = time.time()
    pid, is_detached = start_runner(lifecycle.task.id, lifecycle.task.run.mark, spare)
    lifecycle.runner_launched(pid, now, is_detached)
    return TaskView(lifecycle.task)


def launch_group(store: Store, group: Group, spare: SpareProcess | None) -> GroupView:
    pid, _ = start_runner(group.id, group.run.mark, spare)
    run = replace(group.run, pid=pid, launched=time.time())
    return as_stored(store, Groups(store).write(replace(group, run=run)))


def as_stored(store: Store, group: Group) -> GroupView:
    return GroupView(group, tuple(map(TaskView, store.get_all(group.members))))


def start_again(
    store: Store,
    group: Group | None,
    seen: Sequence[Task],
    job: GroupJob,
    ask: Callable[[TaskLifecycle], None],
    spare: SpareProcess | None,
) -> Subject:
    """`ask` for a new run of one ended task, or of some members of a group."""
    if group and not seen:
        return as_stored(store, replace(group, chosen=()))
    with store.transaction():
        now = time.time()
        seconds = as_stored(store, group).elapsed(now) if group else 0.0
        for task in seen:
            ask(lifecycle := unchanged(store, task))
        released = _release(store) if job in ("work", "merge") else {}
        own = released.pop(group.id, None) if group else None
        for other in filter(None, released.values()):
            launch_group(store, other, None)
        if not group:
            return replace(launch(lifecycle, spare), released=tuple(released))
        if job == "work":  # which may cost as much again
            group = replace(group, spent_before=group_spending(store.get_all(group.members)))
        run, chosen = GroupRun(job, new_mark(group.id)), tuple(task.id for task in seen)
        chosen = tuple(dict.fromkeys([*chosen, *(own.chosen if own else ())]))
        renewed = replace(group, run=run, chosen=chosen, resumed=now, seconds=seconds)
        return replace(launch_group(store, renewed, spare), released=tuple(released))


def _release(store: Store) -> dict[str, Group | None]:
    """Let the blocked tasks go on whose dependencies are at work again.

    Returns them by id: a task, which has its runner now, or a group, which is yet to be given one.
    """
    released: dict[str, Group | None] = {}
    for task in store.blocked_tasks():
        if dependencies.update_blocker(store, task):
            continue
        lifecycle = TaskLifecycle(store, task)
        if task.run.grouped and task.group:
            group = released.get(task.group) or _taken_up(store, task.group)
            released[task.group] = replace(group, chosen=(*group.chosen, task.id))
            lifecycle.unblock()
        else:
            lifecycle.unblock()
            released[launch(lifecycle, None).id] = None
    return released


def _taken_up(store: Store, group_id: str) -> Group:
    """With a new run, which takes over whatever the last one is still doing."""
    group = Groups(store).get(group_id)
    assert group
    view, now = as_stored(store, group), time.time()
    busy = {one.id for one in view.members if one.live and one.task.run.grouped}
    run = GroupRun(group.run.job if busy else "work", new_mark(group_id))
    chosen = tuple(filter(busy.__contains__, group.chosen))
    return replace(group, run=run, chosen=chosen, resumed=now, seconds=view.elapsed(now))


def unchanged(store: Store, seen: Task) -> TaskLifecycle:
    """The record of a task that nobody has acted on since it was `seen`."""
    task = store.get(seen.id)
    if task.live or (task.run.mark, task.status) != (seen.run.mark, seen.status):
        raise Refused(f"{task.id} has just become {task.status}. Look at it again.")
    return TaskLifecycle(store, task)


def refuse_a_long_queue(store: Store, live: Sequence[Task], settings: Settings) -> None:
    """A group counts as one task. One that has a worker's slot is starting, and not waiting."""
    starting = Slots(store).admitted_to(WORKERS)
    queued = (t for t in live if t.status is Status.QUEUED and t.id not in starting)
    waiting = len({task.group if task.run.grouped else task.id for task in queued})
    if waiting >= settings.max_waiting:
        raise Refused(
            f"{waiting} tasks are waiting already, which is the limit (`max_waiting`). "
            "Wait for some to end, or cancel some."
        )
