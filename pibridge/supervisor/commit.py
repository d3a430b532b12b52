"""Starting to commit ended tasks. The first gets the job, and its runner commits them all."""

from collections.abc import Sequence

from pibridge.commit import series
from pibridge.config import Settings, load_settings
from pibridge.errors import Refused, UsageError
from pibridge.git.checkout import Checkout
from pibridge.merge import merged_changes
from pibridge.model import best_of
from pibridge.model.change import CommitRequest
from pibridge.model.group import is_group
from pibridge.model.run import refuse_recursion
from pibridge.model.status import Status
from pibridge.model.task import Task
from pibridge.model.views import Subject
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.tasks import Store
from pibridge.supervisor import dispatch, ended_tasks, planning, queries
from pibridge.supervisor.ended_tasks import ALL_FILES, FileChoice
from pibridge.system.detach import SpareProcess
from pibridge.system.text import listing
from pibridge.verify import scope

_LONGEST_NAME = 200


def commit(
    prefixes: Sequence[str],
    message: str | None = None,
    branch: str | None = None,
    own: FileChoice = ALL_FILES,
    spare: SpareProcess | None = None,
) -> Subject | None:
    """The task to wait for. None if only groups are named, and it applies to no member."""
    refuse_recursion()
    queries.refuse_bad_count(prefixes)
    settings = load_settings()
    planning.refuse_unusable_settings(settings)
    if message is not None and not message.strip():
        raise UsageError("The message is empty. Give one, or leave it out for a commit of each.")
    if message:
        planning.refuse_bad_text("message", message)
    with Store() as store:
        named = (t for one in prefixes for t in _tasks(store, one, settings, branch is not None))
        if not (tasks := list({task.id: task for task in named}.values())):
            return None
        if len(roots := {task.plan.root for task in tasks}) > 1:
            raise UsageError(
                f"These tasks are of several checkouts: {listing(sorted(roots))}. Commit those of "
                "one at a time."
            )
        best_of.refuse_to_commit_rivals(tasks)
        checkout = Checkout.at(roots.pop())
        if branch is not None:
            _refuse_bad_name(checkout, branch)
        series.refuse_unready(checkout, branch)
        request = CommitRequest(tuple(task.id for task in tasks), message, branch)

        def ask(lifecycle: TaskLifecycle) -> None:
            lifecycle.ask_to_commit(request)

        return dispatch.start_again(store, None, tasks[:1], "commit", ask, spare)


def _tasks(store: Store, prefix: str, settings: Settings, takes_held: bool) -> list[Task]:
    def applies(tasks: Sequence[Task]) -> list[Task]:
        idle = [task for task in tasks if not task.live and task.status is not Status.UNDONE]
        fit = best_of.only_the_best([task for task in idle if not _problem(task, takes_held)])
        merged = [] if takes_held else fit
        gone = {key for key, one in merged_changes.presences(merged).items() if one.state == "gone"}
        return [task for task in fit if task.id not in gone]

    _, tasks = ended_tasks.ready(store, prefix, settings, "Wait for it to end.", applies)
    if not is_group(prefix) and (problem := _problem(tasks[0], takes_held)):
        raise Refused(problem)
    return tasks


def _problem(task: Task, takes_held: bool) -> str | None:
    if takes_held and task.is_held_and_passed:
        strays = scope.strays(task.plan, task.change.files if task.change else ())
        return f"{task.id} changed files outside its scope: {listing(strays)}." if strays else None
    if task.merges.count:
        return None
    if task.is_held_and_passed:
        return f"{task.id} is {task.status}, not merged. Merge it first, or name a new branch."
    return f"{task.id} is {task.status}, and has no change that passed. Merge or continue it first."


def _refuse_bad_name(checkout: Checkout, name: str) -> None:
    if name.strip():
        planning.refuse_bad_text("branch's name", name, _LONGEST_NAME)
    is_ref = not checkout.git.run(
        "check-ref-format", f"refs/heads/{name}", accept=(0, 1)
    ).returncode
    if not is_ref or name.startswith(("-", "refs/")) or name in ("HEAD", "@"):
        raise UsageError(f"{name!r} cannot be the name of a branch. Choose one like fix/dates.")
