"""Starting to merge or undo ended tasks, whole or in part. Each function returns at once."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from pibridge import best_of
from pibridge.change import Part, Place
from pibridge.config import Settings, load_settings
from pibridge.errors import GitError, Refused, UsageError
from pibridge.merge import landed, parts
from pibridge.merge.landed import Traces
from pibridge.recovery import endings
from pibridge.repo import scope
from pibridge.repo.checkout import Checkout
from pibridge.repo.git import retried
from pibridge.repo.traces import Trace
from pibridge.request import Check
from pibridge.state.groups import Groups
from pibridge.state.lifecycle import Record
from pibridge.state.store import Store
from pibridge.status import Status
from pibridge.supervisor import choosing, ended, members, planning, starting, templates
from pibridge.supervisor.choosing import Choice
from pibridge.system.launch import Spare
from pibridge.system.text import listing
from pibridge.task import MergeJob, Outcome, Task, refuse_recursion
from pibridge.views import Subject, TaskView

_ALL = Choice()


class Here(NamedTuple):
    """Where the user is. If that is only a guess and in another repository, the task's checkout."""

    folder: str | None
    is_a_guess: bool = False


class _Wanted(NamedTuple):
    task: Task  # with the plan of the place that it is to be merged in
    part: Part | None
    gone: tuple[str, ...]


class _NothingToMerge(Refused):
    """A group skips such a member."""


def merge(
    prefix: str,
    verify: str | None = None,
    edit_tests: bool = False,
    choice: Choice = _ALL,
    here: Here | None = None,
    spare: Spare | None = None,
) -> Subject:
    """Verify what the checkout lacks of a task together with it, and apply that if it passes."""
    refuse_recursion()
    settings = load_settings()
    planning.refuse_unusable_settings(settings)
    if verify := verify if verify and verify.strip() else None:
        planning.refuse_bad_text("verify command", verify, planning.MAX_COMMAND_BYTES)
    applies = functools.partial(members.to_merge, has_new_check=bool(verify), edit_tests=edit_tests)
    with Store() as store:
        place = here and _place(store, prefix, here, settings)
        group, tasks = ended.ready(store, prefix, settings, "Wait for it to end.", applies)
        if group and not tasks:
            best_of.refuse_while_at_work(store.get_all(group.members))
        if group and verify and any(task.item for task in tasks):
            templates.refuse_unquotable(verify, settings.verify_shell)
        wanted = {one.task.id: one for one in _wanted(tasks, place, choice, bool(group))}
        wanted = {key: one for key, one in wanted.items() if not _is_flagged_now(store, one.task)}
        if not wanted and not group:
            return TaskView(store.get(tasks[0].id))

        def ask(record: Record) -> None:
            home, (task, part, gone) = record.task.plan.place, wanted[record.task.id]
            best_of.refuse_a_loser(record.task)
            check = _check(task, verify, bool(group), settings)
            # A task that had no command keeps this one, so that no later merge goes unchecked.
            had_none = task.plan.check in (None, task.verification.check)
            plan = replace(task.plan, check=check) if check and had_none else task.plan
            way = (home, place) if place and place != home else None
            job = MergeJob(edit_tests, part, way)
            record.ask_to_merge(job, plan, check, gone, grouped=bool(group))

        return starting.again(
            store, group, [t for t in tasks if t.id in wanted], "merge", ask, spare
        )


def undo(prefix: str, choice: Choice = _ALL, spare: Spare | None = None) -> Subject:
    """Start taking a merged task back out. If that is refused, the task keeps its status."""
    refuse_recursion()
    with Store() as store:

        def merged_members(tasks: Sequence[Task]) -> list[Task]:
            if any(task.live for task in tasks):
                raise Refused(f"{tasks[0].group} is still at work. Cancel it, or wait for its end.")
            return _newest_first([task for task in tasks if task.merges.count])

        advice = "Cancel it instead."
        group, tasks = ended.ready(store, prefix, load_settings(), advice, merged_members)
        if not group and not (task := tasks[0]).merges.count:
            raise Refused(f"{task.id} is {task.status}, not merged, so there is nothing to undo.")
        chosen = choosing.paths(choice, tasks) if tasks and choice.is_partial else None

        def paths_of(task: Task) -> tuple[str, ...]:
            own = {path for file in choosing.files_of(task) for path in file.paths}
            return tuple(sorted(own.intersection(chosen or ())))

        if chosen is not None and not (tasks := list(filter(paths_of, tasks))):
            raise Refused("That leaves no file to undo.")

        def ask(record: Record) -> None:
            record.ask_to_undo(paths_of(record.task), grouped=bool(group))

        return starting.again(store, group, tasks, "undo", ask, spare)


def in_order(prefixes: Sequence[str], is_undo: bool) -> list[str]:
    """For several requests in a row. An unknown id is refused before any of them is made."""
    with Store() as store:
        named = {prefix: _named(store, prefix) for prefix in prefixes}
        tasks = _newest_first([task for tasks in named.values() for task in tasks])
    places = {task.id: at * is_undo for at, task in enumerate(tasks)}
    return sorted(named, key=lambda name: min((places[t.id] for t in named[name]), default=0))


def _newest_first(tasks: Sequence[Task]) -> list[Task]:
    last = {task.id: merge.number for task in tasks for merge in task.merges.records}
    return sorted(tasks, key=lambda task: -last.get(task.id, 0))


def _named(store: Store, prefix: str) -> list[Task]:
    group = Groups(store).find(prefix)
    return store.get_all(group.members) if group else [store.find(prefix)]


def _place(store: Store, prefix: str, here: Here, settings: Settings) -> Place:
    """A task whose own worktree has been removed moves there for good."""
    tasks, checkout = _named(store, prefix), None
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
    place = Place(root, checkout.branch(), spellings)
    for task in tasks:
        if not task.live and not os.path.isdir(task.plan.root):
            Record(store, task).moved_to(place)
    return place


def _wanted(
    at_home: list[Task], place: Place | None, choice: Choice, is_group: bool
) -> Iterator[_Wanted]:
    tasks = [replace(task, plan=task.plan.at(place)) for task in at_home]
    moved = {task.id for task in at_home if place and place != task.plan.place}
    is_chosen = choice.is_partial and any(task.files for task in tasks)
    chosen = choosing.paths(choice, tasks) if is_chosen else None
    for root, together in landed.by_checkout(tasks).items():
        found: dict[str, Traces] = {}
        if merged := [task for task in together if task.merges.count]:
            with suppress(landed.TreesLost):
                checkout = Checkout.at(root)
                found = landed.traces_on_disk(checkout, landed.steps(checkout.git, merged))
        for task in together:
            traces = found.get(task.id, {})
            # In a new place, other lines are not edits to the task's: it has never been there.
            traces = landed.still_gone(traces if task.id in moved else task.merges.gone, traces)
            with suppress(*[_NothingToMerge] * is_group):
                yield retried(functools.partial(_of, task, traces, chosen, is_group))


def _of(task: Task, found: Traces, named: set[str] | None, is_group: bool) -> _Wanted:
    if not (due := _due(task, found, is_group)):
        edited = sorted(landed.paths_with(Trace.EDITED, found))
        since = f" It has been edited since, in {listing(edited)}." * bool(edited)
        said = "merged already" if task.files else f"{task.status}, and has no changes to merge"
        raise _NothingToMerge(f"{task.id} is {said}.{since}")
    if not (chosen := due if named is None else due & named):
        raise _NothingToMerge(
            f"That leaves nothing to merge. {task.id} has {listing(sorted(due))}."
        )
    files = (file for file in choosing.files_of(task) if not chosen.isdisjoint(file.paths))
    if strays := sorted(set(scope.outside(task.plan.scope, files))):
        raise _NothingToMerge(
            f"{task.id} changed files outside its scope: {listing(strays)}. "
            "Leave those out, or continue it and ask for them to be put back."
        )
    is_merged = task.status is Status.MERGED  # and stays so, if it cannot even be tried
    if is_merged and (problem := Checkout.at(task.plan.root).not_ready(task.plan.branch)):
        raise Refused(problem)
    gone = tuple(sorted(landed.paths_with(Trace.GONE, found)))
    return _Wanted(task, parts.make(task, found, chosen, due - chosen), gone)


def _is_flagged_now(store: Store, task: Task) -> bool:
    """A change that never passed has not been inspected. The user can accept only what they saw."""
    change = task.change
    if not change or change.serious or not task.has_open_round or task.status is Status.UNDONE:
        return False
    if task.attempts[-1].status in (Status.VERIFIED, Status.UNVERIFIED):
        return False
    from pibridge.findings import inspection
    from pibridge.pi import session

    checkout, asked = Checkout.at(task.plan.root), session.asked(task.id, task.request)
    found = retried(
        lambda: inspection.inspected(checkout, task.plan, change, task.rounds.earlier, asked)
    )
    if not found.serious:
        return False
    with store.transaction():
        reason = inspection.flagged(found, Outcome(task.status)).reason
        starting.unchanged(store, task).flag(found, reason)
    return True


def _due(task: Task, found: Traces, is_group: bool) -> set[str]:
    if not task.result:
        return set()
    due = parts.due(task, found)
    if not is_group:  # it takes a snapshot and a merge
        due |= parts.partly_reverted(task, found)
    is_back = task.rounds.is_merged and task.status is not Status.MERGED  # by the user's own hand
    return due or (task.result.paths if is_back else set())


def _check(task: Task, command: str | None, is_group: bool, settings: Settings) -> Check | None:
    if command and is_group and task.item:
        command = templates.command_for(command, [task.item], settings.verify_shell)
    elif not command and task.plan.from_ref and not task.plan.check:
        raise Refused(f"{task.id} has lost its verify command, and may have failed. Give one.")
    return Check(command, task.plan.directory) if command else None
