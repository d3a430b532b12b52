"""Steering, stopping and dropping tasks."""

from contextlib import suppress

from pibridge.errors import Refused, StoreError
from pibridge.model.change import CommitRequest
from pibridge.model.group import is_group
from pibridge.model.results import Outcome
from pibridge.model.run import CommitJob
from pibridge.model.status import STEERABLE, Status
from pibridge.model.task import Task
from pibridge.model.views import GroupView, Subject
from pibridge.recovery import endings
from pibridge.store import backups, dependencies
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.tasks import Groups, Store, id_prefix
from pibridge.supervisor import planning, queries
from pibridge.system import waits
from pibridge.system.text import listing

MAX_WAITING_MESSAGES = 100
_MOST_REASONS = 5
_STOPPING_SECONDS = waits.BRIEF_SECONDS + 4  # for a runner to save its edits, or give that up


def steer(prefix: str, message: str) -> Task:
    """Have the worker read `message` once its current tool has ended."""
    planning.refuse_bad_text("message", message)
    with Store() as store:
        task_id = endings.current(store, prefix).id
        with store.transaction():  # the runner stops listening in a transaction too
            task = store.get(task_id)
            if task.status not in STEERABLE and not task.blocked_by:
                wait = "Wait for the end, then continue" if task.live else "Continue"
                raise Refused(
                    f"{task.id} is {task.status}, so no worker is listening. "
                    f"{wait} it with your message."
                )
            if len(store.messages(task.id)) >= MAX_WAITING_MESSAGES:
                raise Refused(f"{task.id} has {MAX_WAITING_MESSAGES} unread messages. Wait.")
            store.send(task.id, "steer", message)
        return task


def cancel(prefix: str, discard: bool = False) -> Subject:
    """Stop a live task; its changes so far are kept. `discard` drops them, live or not.

    The runner is asked first. One that is stopped or stuck, or that cannot be asked, is killed.
    Of a group, every member is stopped, and all but the merged ones are discarded.
    """
    backups.release_reserve_if_full()
    try:
        name = _ask_to_stop(prefix, discard)
    except StoreError as error:
        name = _stop_without_the_store(prefix, discard, error)
    (subject,) = queries.look([name])
    if heeding := [view.id for view in subject.members if view.live and not view.is_stopped]:
        queries.look(heeding[: queries.MAX_IDS], _STOPPING_SECONDS)
        (subject,) = queries.look([name])
    for task in (view.task for view in subject.members):
        if task.run.pid and (task.live or endings.is_stopped(task)):
            endings.kill_runner(task)
    if isinstance(subject, GroupView) and endings.is_stopped(subject.group):
        endings.kill_runner(subject.group)
    return queries.look([name], _STOPPING_SECONDS)[0]


def _ask_to_stop(prefix: str, discard: bool) -> str:
    """Returns the whole id."""
    with Store() as store:
        group = Groups(store).find(prefix)
        seen = (
            endings.current_all(store, group.members) if group else [endings.current(store, prefix)]
        )
        queries.with_what_is_away(store, seen, stop=True)
        if ids := [task.id for task in seen if task.live or task.blocked_by or discard]:
            with store.transaction():
                tasks = store.get_all(ids)
                for task in tasks:
                    _tell(store, task, discard, is_named=not group)
                dependencies.update_reasons(store)
            endings.end_parked(store, [t for t in tasks if t.is_parked], Outcome(Status.CANCELLED))
        return (group or seen[0]).id


def _tell(store: Store, task: Task, discard: bool, is_named: bool) -> None:
    if discard and (task.status is Status.MERGED or (task.live and task.run.is_side_job)):
        if is_named:
            if task.live and isinstance(task.run.job, CommitJob):
                raise Refused(f"{task.id} is being committed. Wait for that, or cancel it.")
            raise Refused(f"{task.id} is merged, so it cannot be discarded. Undo it first.")
        discard = False
    if task.live:
        store.send(task.id, "discard" if discard else "cancel")
    elif discard:
        endings.discard(store, task)
    elif task.blocked_by:
        TaskLifecycle(store, task).stop_waiting()


def _stop_without_the_store(prefix: str, discard: bool, trouble: StoreError) -> str:
    """The runner itself may be what keeps the store busy, or what fills its disk."""
    ids = backups.ids(id_prefix(prefix)) if prefix.isascii() else []
    if len(ids) != 1:
        raise trouble
    group = backups.read_group(ids[0]) if is_group(ids[0]) else None
    if not (tasks := list(filter(None, map(backups.read, group.members if group else ids)))):
        raise trouble
    live = [task for task in tasks if task.live]
    for task in live:
        with suppress(OSError):  # then it will count as interrupted
            backups.cancellation(task).touch(0o600)
    if group:
        endings.kill_runner(group)
    for task in live if group else tasks:
        if not task.is_parked:
            endings.kill_runner(task)
    try:
        return _ask_to_stop(ids[0], discard)
    except StoreError as error:
        raise type(error)(f"{ids[0]} has been stopped. {error}" if live else error) from None


def require_undone(subject: Subject) -> Subject:
    tasks = [view.task for view in subject.members if view.id in subject.chosen and not view.live]
    refused = [task for task in tasks if task.run.refusal]
    if refused and not subject.live:
        whose: dict[str, list[str]] = {}
        for task in refused:
            whose.setdefault(task.run.refusal, []).append(task.id)
        reasons = [f"{listing(ids, 3)}: {why}" for why, ids in whose.items()][:_MOST_REASONS]
        if len(tasks) > 1:
            reasons.insert(0, f"{len(refused)} of {len(tasks)} members are still in the checkout.")
        raise Refused("\n".join(reasons))
    return subject


def commits_made(lead: Subject | None) -> CommitRequest:
    """Once the run that `supervisor.commit` started has ended."""
    if not lead:
        return CommitRequest((), notes=("No member has anything to commit.",))
    if (task := lead.members[0].task).run.refusal:
        raise Refused(task.run.refusal)
    if not isinstance(task.run.job, CommitJob):
        raise Refused(f"{task.id} has just become {task.status}. Look at it again.")
    return task.run.job.commits
