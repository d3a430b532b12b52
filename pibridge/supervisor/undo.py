"""Starting to take merged tasks back out, whole or in part. `undo` returns at once."""

from collections.abc import Sequence

from pibridge.config import load_settings
from pibridge.errors import Refused
from pibridge.model.run import UndoJob, refuse_recursion
from pibridge.model.task import Task
from pibridge.model.views import Subject
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.tasks import Groups, Store
from pibridge.supervisor import dispatch, ended_tasks
from pibridge.supervisor.ended_tasks import ALL_FILES, FileChoice
from pibridge.supervisor.merge import tasks_named
from pibridge.system.detach import SpareProcess


def undo(
    prefix: str,
    choice: FileChoice = ALL_FILES,
    along: Sequence[str] = (),
    spare: SpareProcess | None = None,
) -> Subject:
    """Start taking a merged task back out. If that is refused, the task keeps its status.

    `along` are the whole ids of what is undone next, and so need not pass without it.
    """
    refuse_recursion()
    with Store() as store:

        def merged_members(tasks: Sequence[Task]) -> list[Task]:
            if any(task.live for task in tasks):
                raise Refused(f"{tasks[0].group} is still at work. Cancel it, or wait for its end.")
            return _newest_first([task for task in tasks if task.merges.count])

        advice = "Cancel it instead."
        group, tasks = ended_tasks.ready(store, prefix, load_settings(), advice, merged_members)
        if not group and not (task := tasks[0]).merges.count:
            raise Refused(f"{task.id} is {task.status}, not merged, so there is nothing to undo.")
        chosen = ended_tasks.chosen_paths(choice, tasks) if tasks and choice.is_partial else None

        def paths_of(task: Task) -> tuple[str, ...]:
            own = {path for file in ended_tasks.files_of(task) for path in file.paths}
            return tuple(sorted(own.intersection(chosen or ())))

        if chosen is not None and not (tasks := list(filter(paths_of, tasks))):
            raise Refused("That leaves no file to undo.")

        def ask(lifecycle: TaskLifecycle) -> None:
            job = UndoJob(paths_of(lifecycle.task), () if choice.is_partial else tuple(along))
            lifecycle.ask_to_undo(job, grouped=bool(group))

        return dispatch.start_again(store, group, tasks, "undo", ask, spare)


def in_order(prefixes: Sequence[str], is_undo: bool) -> list[str]:
    """Whole ids, for several requests in a row. An unknown one is refused before any is made."""
    with Store() as store:
        ids = ((Groups(store).find(prefix) or store.find(prefix)).id for prefix in prefixes)
        named = {name: tasks_named(store, name) for name in ids}
        tasks = _newest_first([task for tasks in named.values() for task in tasks])
    places = {task.id: at * is_undo for at, task in enumerate(tasks)}
    return sorted(named, key=lambda name: min((places[t.id] for t in named[name]), default=0))


def _newest_first(tasks: Sequence[Task]) -> list[Task]:
    """One that was undone and merged again keeps its place below those that build on it."""
    last = {task.id: merge.number for task in tasks for merge in task.merges.records}
    return sorted(tasks, key=lambda task: -(task.merges.undone_first or last.get(task.id, 0)))
