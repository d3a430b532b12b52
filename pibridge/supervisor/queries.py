"""Looking at tasks. Whoever looks also notices the runners that have died."""

import math
import os
import time
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from pibridge.config import load_settings
from pibridge.errors import StoreError, UsageError
from pibridge.model.group import Group
from pibridge.model.run import Reader
from pibridge.model.status import Status
from pibridge.model.task import Task, TranscriptEntry
from pibridge.model.views import (
    DailySpending,
    GroupView,
    MergePresence,
    Progress,
    Subject,
    TaskView,
    is_wait_over,
    tasks_of,
)
from pibridge.recovery import endings, kept_work
from pibridge.store import transcript
from pibridge.store.history import Spending
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.slots import Slots
from pibridge.store.tasks import Groups, Store
from pibridge.supervisor import waiting
from pibridge.system import paths, waits

MAX_IDS = 250
REFRESH_SECONDS = 0.2


def root_of(workdir: str = ".") -> str:
    """The repository that `workdir` is in; outside one, the directory itself."""
    if workdir == "." and not paths.current_dir():  # the shell is in a folder that was deleted
        return os.environ.get("PWD", os.sep)
    if not os.path.isdir(folder := os.path.expanduser(workdir)):
        raise UsageError(f"The workdir {workdir[:300]} is no directory. Give an existing one.")
    return str(paths.enclosing_checkout(Path(folder)) or Path(folder).resolve())


def status(root: str | None) -> list[TaskView]:
    """The tasks of one repository, or of all, oldest first."""
    with Store() as store:
        unrecorded = endings.reap(store, store.unfinished_tasks())
        return _views(store, (unrecorded.get(task.id, task) for task in store.tasks(root)))


def listing(root: str | None) -> list[Subject]:
    """The same, with the members of each group folded into it."""
    views = status(root)
    if not (group_ids := {view.task.member.group for view in views if view.task.member}):
        return [*views]
    by_id = {view.id: view for view in views}
    with Store() as store:
        groups = filter(None, map(Groups(store).get, group_ids))
        folded = {group.id: _group_view(group, by_id) for group in groups}
    subjects = (folded.get(view.task.group or "", view) for view in views)
    return list({subject.id: subject for subject in subjects}.values())


def ended_since(moment: float, roots: Container[str], known: Container[str]) -> list[Subject]:
    """But for the runs whose marks are `known`. A group ends with the last of its members."""
    with Store() as store:
        tasks = [
            task
            for task in store.ended_since(moment)
            if task.plan.root in roots and task.run.mark not in known and not task.run.is_side_job
        ]
        group_ids = dict.fromkeys(task.group for task in tasks if task.run.grouped)
        groups = (one for one in map(Groups(store).get, group_ids) if one)
        return [
            *(TaskView(task) for task in tasks if not task.run.grouped),
            *(
                GroupView(group, tuple(map(TaskView, store.get_all(group.members))))
                for group in groups
                if not store.live_among(group.members)
            ),
        ]


def spent_today() -> DailySpending:
    limit = None
    with suppress(UsageError):  # a mistake in the settings must not hide the tasks
        limit = load_settings().daily_cost
    with Store() as store:
        return DailySpending(Spending(store).today(), limit)


def kept_aside(views: Iterable[TaskView]) -> list[str]:
    """Sentences on work that is in no ref: that of these tasks, and any that no task has."""
    with Store() as store:
        return [*kept_work.of_tasks(view.task for view in views), *kept_work.unknown_to(store)]


def look(
    prefixes: Sequence[str],
    wait: float = 0,
    reader: Reader | None = None,
    show: Callable[[list[Subject]], None] = lambda subjects: None,
) -> list[Subject]:
    """The tasks and groups as they stand once all have ended, or `wait` seconds have passed.

    A group's question that is new to `reader` also ends the wait. `show` gets the progress.
    """
    deadline = time.monotonic() + wait

    def is_over(subjects: list[Subject]) -> bool:
        has_ended = is_wait_over(subjects, reader) if reader else not any(s.live for s in subjects)
        return has_ended or time.monotonic() >= deadline

    subjects = _look_once(prefixes)
    while not is_over(subjects):
        _sleep(subjects, deadline)
        subjects = _look_once([subject.id for subject in subjects])
        if not is_over(subjects):
            show(subjects)
    return subjects


def _sleep(subjects: Sequence[Subject], deadline: float) -> None:
    waiters = [waiting.AwaitedTasks(subjects)]
    seconds = max(REFRESH_SECONDS, waiting.rest_after(subjects))
    waiting.sleep(lambda: waiters, min(seconds, deadline - time.monotonic()))


def _look_once(prefixes: Sequence[str]) -> list[Subject]:
    refuse_bad_count(prefixes)
    with Store() as store:
        found = (Groups(store).find(prefix) or store.find(prefix) for prefix in prefixes)
        named = list({one.id: one for one in found}.values())
        ids = [
            key for one in named for key in (one.members if isinstance(one, Group) else [one.id])
        ]
        tasks = endings.current_all(store, ids)
        if not any(task.live for task in tasks):  # or this is asked again in a moment
            tasks = with_what_is_away(store, tasks)
        views = {view.id: view for view in _views(store, tasks)}
        return [
            _group_view(one, views) if isinstance(one, Group) else views.get(one.id, TaskView(one))
            for one in named
        ]


def with_what_is_away(store: Store, tasks: Sequence[Task], *, stop: bool = False) -> list[Task]:
    """After fetching, if it can be done, what ended tasks have left on other machines."""
    if not (left := [task for task in tasks if task.away and not task.live]):
        return list(tasks)
    from pibridge.recovery import remote_results

    remote_results.try_to_fetch(store, left, stop=stop)
    fetched = {task.id: task for task in store.get_all([task.id for task in left])}
    return [fetched.get(task.id, task) for task in tasks]


def refuse_bad_count(prefixes: Sequence[str]) -> None:
    if not 0 < len(prefixes) <= MAX_IDS:
        raise UsageError(f"Give between 1 and {MAX_IDS} task ids.")


def with_presence(subjects: Sequence[Subject], *, just_merged: bool = False) -> list[Subject]:
    """For a report: with what has become of the changes that they merged.

    That takes git, so a caller that has waited for the merge is spared the look.
    """
    ended = (view.task for view in tasks_of(subjects) if not view.live)
    # A lone task's report says where an undone change is. A group's only counts those.
    lone = {subject.id for subject in subjects}
    tasks = [
        task
        for task in ended
        if task.merges.count
        or task.merges.commit_branch
        or (task.status is Status.UNDONE and task.id in lone)
    ]
    chosen = {key for subject in subjects for key in subject.chosen if just_merged}
    found = {
        task.id: MergePresence("committed", has_commit=True)
        if task.merges.commit
        else MergePresence("uncommitted")
        for task in tasks
        if task.id in chosen and task.status is Status.MERGED and task.merges.count == 1
    }
    if unknown := [task for task in tasks if task.id not in found]:
        from pibridge.merge import merged_changes

        with waits.briefly():
            found |= merged_changes.presences(unknown)

    def of(subject: Subject) -> Subject:
        views = tuple(replace(view, presence=found.get(view.id)) for view in subject.members)
        return replace(subject, members=views) if isinstance(subject, GroupView) else views[0]

    return list(map(of, subjects))


def result(prefixes: Sequence[str], wait: float = 0) -> list[TaskView]:
    """The same, with its members in place of a group."""
    return tasks_of(look(prefixes, wait))


def still_stored(ids: Sequence[str]) -> list[TaskView]:
    """For a reader that keeps ids for long: those that `gc` has dropped are left out."""
    with Store() as store:
        return _views(store, endings.current_all(store, ids))


def one(prefix: str) -> TaskView:
    """A group is refused."""
    with Store() as store:
        task_id = store.find(prefix).id
    return result([task_id])[0]


def log(task_id: str, offset: int = 0) -> tuple[list[TranscriptEntry], int]:
    """A task's transcript from `offset` on, and the offset to go on from."""
    return transcript.read(task_id, offset)


def known_ids(prefix: str) -> dict[str, str]:
    """For shell completion: ids, each with what it is."""
    with Store() as store:
        groups = filter(None, map(Groups(store).get, Groups(store).ids(prefix)))
        tasks = store.get_all(store.ids(prefix)[:MAX_IDS])
        of_groups = {group.id: f"{len(group.members)} tasks: {group.title}" for group in groups}
        return of_groups | {task.id: f"{task.status}: {task.title}" for task in tasks}


def note_reported(
    subjects: Sequence[Subject], reader: Reader | None, characters: Mapping[str, int] | None = None
) -> None:
    """Note the endings that a reader now knows, and how much a host was sent about each subject.

    No reply fails or waits long for that.
    """
    may_poll, notes = any(subject.live for subject in subjects), []
    for subject in subjects:
        size, is_group = (characters or {}).get(subject.id, 0), isinstance(subject, GroupView)
        # A poll of a large group is put down to one member, which saves writing them all.
        sharers = {view.id for view in subject.members[: 1 if subject.live else None]}
        for view in subject.members:
            matters = view.needs_attention if is_group else may_poll
            is_news = reader and matters and not view.live and reader not in view.task.run.told
            share = math.ceil(size / len(sharers)) if view.id in sharers else 0
            notes += [(view.task, share, reader if is_news else None)] * bool(share or is_news)
    if notes:
        impatient = waits.on_behalf_of(waits.WaitPolicy(store_patience=1))
        with suppress(StoreError, UsageError), impatient, Store() as store, store.transaction():
            for task, share, told in notes:
                TaskLifecycle(store, task).note_reported(share, told, task.run.mark)


def _group_view(group: Group, views: Mapping[str, TaskView]) -> GroupView:
    members = tuple(views[task_id] for task_id in group.members if task_id in views)
    if not any(view.task.is_parked for view in members):
        return GroupView(group, members)
    activity = transcript.get_progress(group.id).activity
    return GroupView(group, members, activity, endings.is_stopped(group))


def _views(store: Store, tasks: Iterable[Task]) -> list[TaskView]:
    places = Slots(store).waiting()

    def view(task: Task) -> TaskView:
        if not task.live:
            return TaskView(task, kept_in=kept_work.place_of(task))
        if task.is_parked:
            turn = "its turn" if task.status is Status.QUEUED else "the others"
            place = places.get(task.id) or None
            return TaskView(task, Progress(f"waiting for {turn} in {task.group}", position=place))
        told = transcript.get_progress(task.id)
        if endings.is_stopped(task):
            return TaskView(task, Progress("its runner is stopped", told.usage), is_stopped=True)
        return TaskView(task, Progress(told.activity, told.usage, places.get(task.id) or None))

    return list(map(view, tasks))
