"""Starting a task's runner: for a new task, or for more work on an ended one."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from pibridge.config import Settings, load_settings
from pibridge.errors import Refused
from pibridge.recovery import endings, stopping
from pibridge.repo import scope
from pibridge.state import slots
from pibridge.state.lifecycle import Record
from pibridge.state.slots import Slots
from pibridge.state.store import Store
from pibridge.status import Status
from pibridge.supervisor import planning
from pibridge.system import files, paths
from pibridge.system.launch import Spare, launch_detached
from pibridge.system.text import listing
from pibridge.task import (
    RUNNER,
    UNKNOWN_MODEL,
    Check,
    Outcome,
    Request,
    Run,
    Task,
    refuse_recursion,
)

_TIED_TO_HOST = "This host ends its child processes, so the task will stop if the host does."


def execute(request: Request, spare: Spare | None = None) -> Task:
    """Start a task and return at once. The same request, while it is live, gives the same task.

    Here and below, a `spare` process becomes the runner. Without one, a new Python is started.
    """
    refuse_recursion()
    settings = load_settings()
    plan = planning.make_plan(request, settings)
    with Store() as store:
        after = tuple(store.find(prefix).id for prefix in request.after)
        request = replace(request, workdir=os.path.join(plan.root, plan.directory), after=after)
        endings.reap(store, store.unfinished_tasks())
        with store.transaction():
            live = store.live_tasks()
            for task in live:
                same = (task.request, task.plan.branch) == (request, plan.branch)
                if same and not task.run.before and not store.is_cancelled(task):
                    return task
            _refuse_a_long_queue(store, live, settings)
            task_id = _new_id(store)
            run = Run("work", _new_mark(task_id), model=plan.model)
            record = Record.create(store, Task(task_id, request, plan, run, time.time()))
            if not after:
                Slots(store).request(task_id, slots.to_work(plan.model, settings))
            return _launch(record, spare)


def resume(prefix: str, message: str, model: str | None = None, spare: Spare | None = None) -> Task:
    """Follow up an ended task, with its conversation and its changes."""
    refuse_recursion()
    planning.refuse_bad_text("message", message)
    settings = load_settings()
    with Store() as store:
        task = _ended(store, prefix, settings, "Steer it, or wait for it to end.")
        last = None if task.model == UNKNOWN_MODEL else task.model
        plan = planning.with_models(task.plan, task.request, settings, model or last)
        run = Run(
            "work",
            _new_mark(task.id),
            message=message,
            model=plan.model,
            before=task.status,
            failure=Outcome(task.status, task.reason, task.verdict),
        )
        with _unchanged(store, task) as record:
            _refuse_a_long_queue(store, store.live_tasks(), settings)
            record.ask_to_continue(run, plan)
            return _launch(record, spare)


def merge(
    prefix: str, verify: str | None = None, edit_tests: bool = False, spare: Spare | None = None
) -> Task:
    """Verify an ended task's change together with the checkout, and apply it if it passes."""
    refuse_recursion()
    settings = load_settings()
    planning.refuse_unusable_settings(settings)
    with Store() as store:
        task = _ended(store, prefix, settings, "Wait for it to end.")
        _refuse_unmergeable(task)
        check = None
        if verify and verify.strip():
            planning.refuse_bad_text("verify command", verify, planning.MAX_COMMAND_BYTES)
            check = Check(verify, task.plan.directory)
        elif task.from_ref and not task.plan.check:
            raise Refused(f"{task.id} has lost its verify command, and may have failed. Give one.")
        mark = _new_mark(task.id)
        run = Run("merge", mark, check=check, edit_tests=edit_tests, before=task.status)
        # A task that had no command keeps this one, so that no later merge goes unchecked.
        had_none = task.plan.check in (None, task.run.check)
        plan = replace(task.plan, check=check) if check and had_none else task.plan
        with _unchanged(store, task) as record:
            record.ask_to_merge(run, plan)
            return _launch(record, spare)


def undo(prefix: str, spare: Spare | None = None) -> Task:
    """Start taking a merged task back out. If that is refused, the task keeps its status."""
    refuse_recursion()
    with Store() as store:
        task = _ended(store, prefix, load_settings(), "Cancel it instead.")
        if not store.merges_of(task.id):
            raise Refused(f"{task.id} is {task.status}, not merged, so there is nothing to undo.")
        with _unchanged(store, task) as record:
            record.ask_to_undo(Run("undo", _new_mark(task.id), before=task.status))
            return _launch(record, spare)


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


def _ended(store: Store, prefix: str, settings: Settings, otherwise: str) -> Task:
    task = endings.current(store, prefix)
    if task.live:
        raise Refused(f"{task.id} is still {task.status}. {otherwise}")
    from pibridge.recovery import saving

    if os.path.isdir(task.plan.root) or not (task.change or task.unsaved):
        planning.allowed_workdir(_nearest_folder(task), settings)
    if stopping.is_stopped(task):  # its run is over, and it would keep the next from starting
        stopping.kill_runner(task)
    saving.make_ready(store, task)
    return store.get(task.id)


def _nearest_folder(task: Task) -> str:
    """A task may well have removed the directory that it ran in."""
    return task.request.workdir if os.path.isdir(task.request.workdir) else task.plan.root


def _refuse_a_long_queue(store: Store, live: list[Task], settings: Settings) -> None:
    places = Slots(store).waiting()
    waiting = sum(task.status is Status.QUEUED and places.get(task.id) != 0 for task in live)
    if waiting >= settings.max_waiting:
        raise Refused(
            f"{waiting} tasks are waiting already, which is the limit (`max_waiting`). "
            "Wait for some to end, or cancel some."
        )


def _new_id(store: Store) -> str:
    while store.status(task_id := f"t-{os.urandom(3).hex()}") or paths.task_dir(task_id).exists():
        pass
    return task_id


def _new_mark(task_id: str) -> str:
    return f"{task_id}-{os.urandom(6).hex()}"


@contextmanager
def _unchanged(store: Store, seen: Task) -> Iterator[Record]:
    """A transaction on a task that nobody has acted on since it was `seen`."""
    with store.transaction():
        task = store.get(seen.id)
        if (task.run.mark, task.status) != (seen.run.mark, seen.status):
            raise Refused(f"{task.id} has just become {task.status}. Look at it again.")
        yield Record(store, task)


def _launch(record: Record, spare: Spare | None) -> Task:
    """Called in a transaction. The runner waits for it, and leaves if it was never committed."""
    task, now = record.task, time.time()
    files.private_dir(paths.task_dir(task.id))
    if spare and spare.send(task.id, task.run.mark):
        pid, detached = spare.pid, True
    else:
        # -P keeps a folder named pibridge in the working directory from shadowing ours.
        command = [sys.executable, "-P", "-m", RUNNER, task.id, task.run.mark]
        env = os.environ | paths.absolute_variables()
        pid, detached = launch_detached(command, env, paths.runner_log(task.id))
    record.runner_launched(pid, now, task.notes if detached else (_TIED_TO_HOST,))
    return record.task
