"""Starting to merge ended tasks, whole or in part. Each function returns at once."""

import functools
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.config import Settings, load_settings
from pibridge.errors import GitError, Refused, UsageError
from pibridge.git.checkout import Checkout
from pibridge.git.command import retried
from pibridge.merge import merged_changes
from pibridge.merge.merged_changes import Trace, Traces
from pibridge.model import best_of
from pibridge.model.change import MergeTarget, PartialChange
from pibridge.model.request import Check
from pibridge.model.results import Outcome
from pibridge.model.run import MergeJob, refuse_recursion
from pibridge.model.status import Status
from pibridge.model.task import Task
from pibridge.model.views import Subject, TaskView
from pibridge.recovery import endings
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.tasks import Groups, Store
from pibridge.supervisor import dispatch, ended_tasks, groups, planning
from pibridge.supervisor.ended_tasks import ALL_FILES, FileChoice
from pibridge.system import templates
from pibridge.system.detach import SpareProcess
from pibridge.system.text import listing
from pibridge.verify import scope


class UserLocation(NamedTuple):
    """Where the user is. If that is only a guess and in another repository, the task's checkout."""

    folder: str | None
    is_a_guess: bool = False


class _Wanted(NamedTuple):
    task: Task  # with the plan of the place that it is to be merged in
    part: PartialChange | None
    gone: tuple[str, ...]


class _NothingToMerge(Refused):
    """A group skips such a member."""


def merge(
    prefix: str,
    verify: str | None = None,
    edit_tests: bool = False,
    choice: FileChoice = ALL_FILES,
    here: UserLocation | None = None,
    suite: str | None = None,
    holdout: str | None = None,
    spare: SpareProcess | None = None,
) -> Subject:
    """Verify what the checkout lacks of a task together with it, and apply that if it passes.

    `suite` and `holdout` replace the task's own for good, as when those could not judge it.
    """
    refuse_recursion()
    settings = load_settings()
    planning.refuse_unusable_settings(settings)
    verify, suite = _command("verify command", verify), _command("suite command", suite)
    holdout = _command("holdout", holdout)
    applies = functools.partial(
        groups.members_to_merge, has_new_check=bool(verify or holdout), edit_tests=edit_tests
    )
    with Store() as store:
        place = here and _place(store, prefix, here, settings)
        group, tasks = ended_tasks.ready(store, prefix, settings, "Wait for it to end.", applies)
        if group and not tasks:
            best_of.refuse_while_at_work(store.get_all(group.members))
        if group and any(task.item for task in tasks):
            templates.refuse_unquotable("verify command", verify or "", settings.verify_shell)
            templates.refuse_unquotable("holdout", holdout or "", settings.verify_shell)
        wanted = {one.task.id: one for one in _wanted(tasks, place, choice, bool(group))}
        wanted = {key: one for key, one in wanted.items() if not _is_flagged_now(store, one.task)}
        if not wanted and not group:
            return TaskView(store.get(tasks[0].id))

        def ask(lifecycle: TaskLifecycle) -> None:
            home, (task, part, gone) = lifecycle.task.plan.place, wanted[lifecycle.task.id]
            best_of.refuse_a_loser(lifecycle.task)
            check = _check(task, verify, bool(group), settings)
            # A task that had no command keeps this one, so that no later merge goes unchecked.
            had_none = task.plan.check in (None, task.verification.check)
            plan = replace(task.plan, check=check) if check and had_none else task.plan
            if suite:
                plan = replace(plan, suite=Check(suite, (plan.suite or plan).directory))
            if holdout:
                command = _for_its_item(holdout, task, bool(group), settings)
                directory = (plan.holdout or plan).directory
                plan = replace(plan, holdout=Check(command, directory, is_holdout=True))
            way = (home, place) if place and place != home else None
            job = MergeJob(edit_tests, part, way)
            lifecycle.ask_to_merge(job, plan, check, gone, grouped=bool(group))

        return dispatch.start_again(
            store, group, [t for t in tasks if t.id in wanted], "merge", ask, spare
        )


def _command(name: str, given: str | None) -> str | None:
    if not given or not given.strip():
        return None
    planning.refuse_bad_command(name, given)
    return given


def tasks_named(store: Store, prefix: str) -> list[Task]:
    group = Groups(store).find(prefix)
    return store.get_all(group.members) if group else [store.find(prefix)]


def _place(store: Store, prefix: str, here: UserLocation, settings: Settings) -> MergeTarget:
    """A task whose own worktree has been removed moves there for good."""
    tasks, checkout = tasks_named(store, prefix), None
    with suppress(GitError):
        checkout = Checkout.around(os.path.abspath(here.folder)) if here.folder else None
    if not checkout or checkout.common_dir != endings.repository_of(tasks[0]):
        if not here.is_a_guess:
            raise UsageError(
                f"This is not the task's repository. Go to {tasks[0].plan.root}, or to another "
                "worktree of it."
            )
        checkout = Checkout.at(tasks[0].plan.root)
    root = str(planning.allowed_workdir(str(checkout.root), settings))
    spellings = tasks[0].plan.spellings if root == tasks[0].plan.root else ()
    place = MergeTarget(root, checkout.branch(), spellings)
    for task in tasks:
        if not task.live and not os.path.isdir(task.plan.root):
            TaskLifecycle(store, task).moved_to(place)
    return place


def _wanted(
    at_home: list[Task], place: MergeTarget | None, choice: FileChoice, is_group: bool
) -> Iterator[_Wanted]:
    tasks = [replace(task, plan=task.plan.at(place)) for task in at_home]
    moved = {task.id for task in at_home if place and place != task.plan.place}
    is_chosen = choice.is_partial and any(task.files for task in tasks)
    chosen = ended_tasks.chosen_paths(choice, tasks) if is_chosen else None
    for root, together in merged_changes.by_checkout(tasks).items():
        found: dict[str, Traces] = {}
        if merged := [task for task in together if task.merges.count]:
            with suppress(merged_changes.TreesLost):
                checkout = Checkout.at(root)
                found = merged_changes.traces_on_disk(
                    checkout, merged_changes.steps(checkout.git, merged)
                )
        for task in together:
            traces = found.get(task.id, {})
            # In a new place, other lines are not edits to the task's: it has never been there.
            traces = merged_changes.still_gone(
                traces if task.id in moved else task.merges.gone, traces
            )
            with suppress(*[_NothingToMerge] * is_group):
                yield retried(functools.partial(_of, task, traces, chosen, is_group))


def _of(task: Task, found: Traces, named: set[str] | None, is_group: bool) -> _Wanted:
    if not (due := _due(task, found, is_group)):
        edited = sorted(merged_changes.paths_with(Trace.EDITED, found))
        since = f" It has been edited since, in {listing(edited)}." * bool(edited)
        said = "merged already" if task.files else f"{task.status}, and has no changes to merge"
        raise _NothingToMerge(f"{task.id} is {said}.{since}")
    if not (chosen := due if named is None else due & named):
        raise _NothingToMerge(
            f"That leaves nothing to merge. {task.id} has {listing(sorted(due))}."
        )
    files = (file for file in ended_tasks.files_of(task) if not chosen.isdisjoint(file.paths))
    if strays := sorted(set(scope.strays(task.plan, files))):
        raise _NothingToMerge(
            f"{task.id} changed files outside its scope: {listing(strays)}. "
            "Leave those out, or continue it and ask for them to be put back."
        )
    is_merged = task.status is Status.MERGED  # and stays so, if it cannot even be tried
    if is_merged and (problem := Checkout.at(task.plan.root).not_ready(task.plan.branch)):
        raise Refused(problem)
    gone = tuple(sorted(merged_changes.paths_with(Trace.GONE, found)))
    return _Wanted(task, merged_changes.partial_change(task, found, chosen, due - chosen), gone)


def _is_flagged_now(store: Store, task: Task) -> bool:
    """A change that never passed has not been inspected. The user can accept only what they saw."""
    change = task.change
    if not change or change.serious or not task.has_open_round or task.status is Status.UNDONE:
        return False
    if task.attempts[-1].status in (Status.VERIFIED, Status.UNVERIFIED):
        return False
    from pibridge.pi import session
    from pibridge.verify.findings import inspection

    checkout, asked = Checkout.at(task.plan.root), session.asked(task.id, task.request)
    found = retried(
        lambda: inspection.inspected(checkout, task.plan, change, task.rounds.earlier, asked)
    )
    if not found.serious:
        return False
    with store.transaction():
        reason = inspection.flagged(found, Outcome(task.status)).reason
        dispatch.unchanged(store, task).flag(found, reason)
    return True


def _due(task: Task, found: Traces, is_group: bool) -> set[str]:
    if not task.result:
        return set()
    due = merged_changes.due_paths(task, found)
    if not is_group:  # it takes a snapshot and a merge
        due |= merged_changes.partly_reverted(task, found)
    is_back = task.rounds.is_merged and task.status is not Status.MERGED  # by the user's own hand
    return due or (task.result.paths if is_back else set())


def _check(task: Task, command: str | None, is_group: bool, settings: Settings) -> Check | None:
    plan = task.plan
    if command:
        return plan.check_of(_for_its_item(command, task, is_group, settings))
    if plan.from_ref and not plan.check:
        raise Refused(f"{task.id} has lost its verify command, and may have failed. Give one.")
    return None


def _for_its_item(command: str, task: Task, is_group: bool, settings: Settings) -> str:
    return (
        groups.command_for_its_item(command, task, settings.verify_shell) if is_group else command
    )
