"""Starting to commit ended tasks. The first gets the job, and its runner commits them all."""

from collections.abc import Sequence

from msgspec.structs import replace

from pibridge.commit import series
from pibridge.commit.splitter import private_files
from pibridge.config import Settings, load_settings
from pibridge.errors import Refused, UsageError
from pibridge.git import trees
from pibridge.git.checkout import Checkout
from pibridge.git.snapshot import snapshot
from pibridge.merge import merged_changes
from pibridge.model import best_of
from pibridge.model.change import CommitRequest
from pibridge.model.group import GroupJob, is_group
from pibridge.model.run import MergeJob, refuse_recursion
from pibridge.model.status import Status
from pibridge.model.task import Task
from pibridge.model.views import Subject
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.tasks import Store
from pibridge.supervisor import dispatch, ended_tasks, planning, queries
from pibridge.supervisor.ended_tasks import ALL_FILES, FileChoice
from pibridge.supervisor.merge import tasks_named
from pibridge.system.detach import SpareProcess
from pibridge.system.text import listing, storable
from pibridge.verify import scope

_LONGEST_NAME = 200


def commit(
    prefixes: Sequence[str],
    message: str | None = None,
    branch: str | None = None,
    own: FileChoice = ALL_FILES,
    spare: SpareProcess | None = None,
) -> Subject | None:
    """The task to wait for. None if only groups are named, and it applies to no member.

    `own` names files whose version in the checkout goes into the commits too.
    """
    refuse_recursion()
    queries.refuse_bad_count(prefixes)
    settings = load_settings()
    planning.refuse_unusable_settings(settings)
    if message is not None and not message.strip():
        raise UsageError("The message is empty. Give one, or leave it out for a commit of each.")
    if message:
        planning.refuse_bad_text("message", message)
    with Store() as store:
        takes_held, is_alone = branch is not None, len(prefixes) == 1
        named = (t for one in prefixes for t in _tasks(store, one, settings, takes_held, is_alone))
        if not (tasks := list({task.id: task for task in named}.values())):
            members = (task for one in prefixes for task in tasks_named(store, one))
            if held := [task.id for task in members if _is_merged_by_a_commit(task)]:
                raise Refused(f"Commit each blocked member by its own id: {listing(held)}.")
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
        ids, files = tuple(task.id for task in tasks), _own_files(checkout, own, tasks)
        request = CommitRequest(ids, message, branch, own_files=files, named=tuple(prefixes))
        series.refuse_unready(checkout, request := replace(request, asked_on=checkout.branch()))
        if own.start and checkout.root in own.start.parents:
            request = replace(request, folder=own.start.relative_to(checkout.root).as_posix())
        is_merge = not branch and len(tasks) == 1 and _is_merged_by_a_commit(tasks[0])

        def ask(lifecycle: TaskLifecycle) -> None:
            if is_merge:
                lifecycle.ask_to_merge(MergeJob(commit=request), lifecycle.task.plan)
            else:
                lifecycle.ask_to_commit(request)

        job: GroupJob = "merge" if is_merge else "commit"
        return dispatch.start_again(store, None, tasks[:1], job, ask, spare)


def has_own_report(lead: Subject) -> bool:
    """Whether it has ended, and its job was no merge. If not, the task's report says it all."""
    job = lead.members[0].task.run.job
    return not lead.live and not (isinstance(job, MergeJob) and job.commit)


def _is_merged_by_a_commit(task: Task) -> bool:
    """Whether it is held, since the commit of `merge=commit` could not be made."""
    return task.request.merge == "commit" and task.is_held_and_passed


def _own_files(checkout: Checkout, own: FileChoice, tasks: Sequence[Task]) -> tuple[str, ...]:
    """A folder or a pattern stands for what `git add` would take, but for secrets files."""
    if not own.only:
        return ()
    if len(own.only) > planning.MAX_PATHS:
        raise UsageError(f"That is over {planning.MAX_PATHS:,} paths. Name their folders.")
    git, head = checkout.git, checkout.head_tree()
    changed = [storable(one.path) for one in trees.deltas(git, head, snapshot(checkout).tree)]
    known = {*changed, *map(storable, trees.entries(git, head))}
    known.update(path for task in tasks for file in task.files for path in file.paths)
    private = private_files(git, changed)

    def fitting(written: str) -> list[str]:
        for entry in ended_tasks.readings(written, tasks[0], own.start):
            if entry in known:
                return [entry]
            if found := [p for p in changed if p not in private and scope.admits(entry, p)]:
                return found
        raise UsageError(
            f"No uncommitted file fits {written[:200]!r}. Check the path, and that git does not "
            "ignore it."
        )

    return tuple(dict.fromkeys(path for written in own.only for path in fitting(written)))


def _tasks(
    store: Store, prefix: str, settings: Settings, takes_held: bool, is_alone: bool
) -> list[Task]:
    def applies(tasks: Sequence[Task]) -> list[Task]:
        idle = [task for task in tasks if not task.live and task.status is not Status.UNDONE]
        fit = best_of.only_the_best([task for task in idle if not _problem(task, takes_held)])
        merged = [] if takes_held else fit
        gone = {key for key, one in merged_changes.presences(merged).items() if one.state == "gone"}
        return [task for task in fit if task.id not in gone]

    _, tasks = ended_tasks.ready(store, prefix, settings, "Wait for it to end.", applies)
    if is_group(prefix):
        return tasks
    takes_held |= is_alone and _is_merged_by_a_commit(tasks[0])
    if problem := _problem(tasks[0], takes_held):
        raise Refused(problem)
    return tasks


def _problem(task: Task, takes_held: bool) -> str | None:
    if takes_held and task.is_held_and_passed:
        strays = scope.strays(task.plan, task.change.files if task.change else ())
        return f"{task.id} changed files outside its scope: {listing(strays)}." if strays else None
    if task.merges.count:
        return None
    if task.is_held_and_passed:
        return f"{task.id} is {task.status}, not merged. Merge it first, or give `--branch`."
    return f"{task.id} is {task.status}, and has no change that passed. Merge or continue it first."


def _refuse_bad_name(checkout: Checkout, name: str) -> None:
    if name.strip():
        planning.refuse_bad_text("branch's name", name, _LONGEST_NAME)
    is_ref = not checkout.git.run(
        "check-ref-format", f"refs/heads/{name}", accept=(0, 1)
    ).returncode
    if not is_ref or name.startswith(("-", "refs/")) or name in ("HEAD", "@"):
        raise UsageError(f"{name!r} cannot be the name of a branch. Choose one like fix/dates.")
