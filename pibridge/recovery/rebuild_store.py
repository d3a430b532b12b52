"""Putting tasks back in a store that has lost them, from whatever still holds them."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from pibridge.config import load_project
from pibridge.errors import GitError, StoreDamaged, UsageError
from pibridge.git import refs, trees
from pibridge.git.checkout import Checkout
from pibridge.model.change import Base, Change
from pibridge.model.group import PREFIX, Group
from pibridge.model.history import TaskHistory
from pibridge.model.request import Check, Plan, Request
from pibridge.model.results import Attempt
from pibridge.model.rounds import MergeRecord, Rounds, by_task
from pibridge.model.run import Run, WorkJob
from pibridge.model.status import Status
from pibridge.model.task import UNKNOWN_MODEL, Task, result_ref
from pibridge.recovery import cleanup
from pibridge.store import backups, database, merge_log, migrations
from pibridge.store.history import History, Spending
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.tasks import Groups, Store, decoded
from pibridge.system import files, lock_holders, paths, processes
from pibridge.workspace import hiding

SET_ASIDE = "damaged-*"
_UNREAD = "unread"  # lies beside a damaged store until its rows are in the new one
_ONLY_A_REF = (
    "It was recovered from its ref alone, and may have failed or been merged. Its verify command "
    "is lost: give one when you merge it."
)


def set_aside() -> Path:
    """Move the store's file into a folder of its own. Its runners could not go on with it."""
    processes.kill([runner.process for runner in lock_holders.runners()])
    name = SET_ASIDE.replace("*", f"{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 1000:03}")
    folder, store = files.private_dir(paths.state_dir() / name), paths.store_file()
    (folder / _UNREAD).touch()
    # The journal first: SQLite would play it into the next store.
    for path in filter(Path.exists, (store.with_name(f"{store.name}-journal"), store)):
        path.rename(folder / path.name)
    return folder / store.name


def recover(store: Store) -> list[Task]:
    """A row that can still be read counts before the task's folder, and that before its ref."""
    found = {task.id: task for task in filter(None, map(backups.read, backups.ids()))}
    groups = {
        group.id: group for group in filter(None, map(backups.read_group, backups.ids(PREFIX)))
    }
    landings: list[MergeRecord] = []
    unread = sorted(paths.state_dir().glob(f"{SET_ASIDE}/{_UNREAD}"))
    for damaged in (mark.with_name(paths.store_file().name) for mark in unread):
        for (record,) in database.readable_rows(damaged, "tasks", "record"):
            if task := backups.of_any_version(record):
                found[task.id] = task
        for (record,) in database.readable_rows(damaged, "groups", "record"):
            with suppress(StoreDamaged):
                group = decoded(record, Group)
                groups[group.id] = group
        rows = database.readable_rows(damaged, "landings", "number, root, record")
        landings += (merge for _, merge in migrations.merges_before_5(rows))
        _copy_history(damaged, store)
    for group_id in groups.keys() - set(Groups(store).ids()):
        Groups(store).write(groups[group_id])
    recovered = _add(store, _with_their_merges(list(found.values()), landings))
    migrations.name_worktrees(recovered)
    for mark in unread:
        mark.unlink()
    for repository in cleanup.known_repositories(store):
        recovered += _add(store, list(_from_refs(store, repository)))
    return recovered


def _with_their_merges(tasks: list[Task], landings: list[MergeRecord]) -> list[Task]:
    """A record from before the store's version 5 only counts them."""
    lacking = [task for task in tasks if len(task.merges.records) < task.merges.count]
    logged: list[MergeRecord] = []
    for root in {task.plan.root for task in lacking}:
        with suppress(GitError):
            logged += merge_log.merges(Checkout.at(root))
    # Either may be incomplete, so take both. The log's numbers are the ones to go by.
    distinct = {replace(merge, number=0): merge for merge in (*landings, *logged)}
    found = by_task(sorted(distinct.values(), key=lambda merge: merge.number))
    whole = {
        task.id: replace(task, merges=replace(task.merges, records=found.get(task.id, ())))
        for task in lacking
    }
    return [whole.get(task.id, task) for task in tasks]


def _copy_history(damaged: Path, store: Store) -> None:
    rows = list(database.readable_rows(damaged, "outcomes", "task, root, record"))
    with store.transaction():
        for task_id, root, record in rows:
            with suppress(StoreDamaged):
                History(store).put(str(task_id), str(root), decoded(record, TaskHistory))
        for day, dollars in database.readable_rows(damaged, "spending", "day, dollars"):
            if isinstance(dollars, float):
                Spending(store).add(dollars, str(day))


def _add(store: Store, tasks: Iterable[Task]) -> list[Task]:
    with store.transaction():
        lost = [task for task in tasks if not store.status(task.id)]
        for task in lost:
            files.private_dir(paths.task_dir(task.id))
            TaskLifecycle.recover(store, task)
    return lost


def _from_refs(store: Store, repository: Path) -> Iterator[Task]:
    here = cleanup.checkout_here()
    with suppress(GitError):  # no checkout is left to merge them into
        is_here = here and here.common_dir == repository
        checkout = here if here and is_here else Checkout.at(str(repository.parent))
        for task_id, times in refs.by_task(repository).items():
            is_anothers = refs.is_anothers(repository, task_id)
            if result_ref(task_id) in times and not is_anothers and not store.status(task_id):
                yield _from_ref(checkout, task_id, times[result_ref(task_id)])
                refs.note_owner(repository, task_id)


def _from_ref(checkout: Checkout, task_id: str, made: float) -> Task:
    git, ref, root = checkout.git, result_ref(task_id), str(checkout.root)
    names = (ref, f"{ref}^{{tree}}", f"{ref}^", f"{ref}^^{{tree}}")
    commit, tree, base_commit, base_tree = git.text("rev-parse", *names).split()
    title = git.text("show", "-s", "--no-show-signature", "--format=%s", commit)
    plan = Plan(root, "implement", UNKNOWN_MODEL, timeout=600, pi=(), branch=checkout.branch())
    plan = _with_what_is_withheld(plan)
    changed = trees.file_changes(git, base_tree, tree)
    return Task(
        id=task_id,
        request=Request(title, root),
        plan=replace(plan, repository=str(checkout.common_dir), from_ref=True),
        run=Run(WorkJob(), f"{task_id}-recovered", ended=made),
        created=made,
        status=Status.UNVERIFIED,
        reason=_ONLY_A_REF,
        attempts=(Attempt(plan.model, Status.UNVERIFIED),),
        rounds=Rounds(Change(Base(base_commit, base_tree), commit, tree, changed)),
    )


def _with_what_is_withheld(plan: Plan) -> Plan:
    """As far as the project's settings say."""
    with suppress(UsageError):
        project = load_project(Path(plan.root))
        holdout = Check(project.holdout, is_holdout=True) if project.holdout else None
        return replace(plan, holdout=holdout, hide=hiding.of_project(project))
    return plan
