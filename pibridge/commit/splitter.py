"""Taking tasks' changes out of all the uncommitted work, as a tree for each commit."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.errors import Refused
from pibridge.git import trees
from pibridge.git.checkout import Checkout
from pibridge.git.snapshot import snapshot
from pibridge.merge import merged_changes
from pibridge.merge.batch import BatchMember
from pibridge.merge.merged_changes import MergedStep, Trace
from pibridge.model.run import MergeJob
from pibridge.model.task import Task
from pibridge.store.tasks import Store
from pibridge.system.text import listing, storable


class PlannedCommit(NamedTuple):
    """One commit to be: its tasks, and a member for each of their steps that changes anything."""

    tasks: list[Task]
    members: list[BatchMember]

    @property
    def tree(self) -> str:
        return self.members[-1].after


class _Clash(Exception):
    def __init__(self, step: MergedStep, paths: Sequence[str]) -> None:
        self.step, self.paths = step, paths


def _as_of(step: MergedStep, task: Task) -> Task:
    """With the terms of that merge: its check, and the edits to tests that were accepted by it."""
    job = MergeJob(edit_tests=task.may_edit_tests or step.number != math.inf)
    verification = replace(task.verification, check=step.check)
    return replace(task, run=replace(task.run, job=job), verification=verification)


class CommitSplitter:
    """Some tasks of one checkout, and the tree of the commit that they are to go on."""

    def __init__(self, store: Store, checkout: Checkout, tasks: Sequence[Task], onto: str) -> None:
        self._store, self._checkout, self._git, self._onto = store, checkout, checkout.git, onto
        self._tasks = {task.id: task for task in tasks}
        self.merged = merged_changes.steps(checkout.git, tasks)
        self._steps, self._held_paths = dict(self.merged), set[str]()

    def add_held(self, task: Task) -> None:
        """Its change that has passed and is not merged, which comes after all that are."""
        held = merged_changes.unmerged_step(self._git, task)
        self._held_paths |= held.paths
        replaced = held.paths.intersection(task.merges.gone)
        self._steps[task.id] = [*(step.without(replaced) for step in self.merged[task.id]), held]

    def refuse_mixed(self) -> None:
        for task in self._tasks.values():
            in_its_ref = task.result.mixed if task.result else ()
            doubtful = set(task.merges.gone).intersection(in_its_ref).union(task.merges.mixed)
            if mixed := sorted({p for step in self._steps[task.id] for p in step.paths & doubtful}):
                raise Refused(
                    f"In {listing(mixed)}, {task.id} was merged again together with lines that "
                    "others wrote between its rounds. Commit that with git."
                )

    def as_one(self) -> list[PlannedCommit]:
        steps = (step for of_task in self._steps.values() for step in of_task)
        try:
            planned = self._plan_commit(self._onto, sorted(steps, key=lambda step: step.number))
        except _Clash as clash:
            raise self._inseparable(clash) from None
        return [planned] if planned else []

    def one_each(self) -> list[PlannedCommit]:
        """In the order of merging. A task waits for a later one that its follow-up builds on."""
        counting = ([step for step in steps if step.deltas] for steps in self._steps.values())
        left, commits = sorted(filter(None, counting), key=lambda steps: steps[0].number), []
        top = self._onto
        while left:
            waiting: list[tuple[list[MergedStep], _Clash]] = []
            for steps in left:
                try:
                    if planned := self._plan_commit(top, steps):
                        commits.append(planned)
                        top = planned.tree
                except _Clash as clash:
                    if len(steps) == 1 and not waiting:
                        raise self._inseparable(clash) from None
                    waiting.append((steps, clash))
            if len(waiting) == len(left):
                raise self._inseparable(waiting[0][1])
            left = [steps for steps, _ in waiting]
        return commits

    def changed_since(self, tree: str) -> list[str]:
        """The merged files whose lines in `tree` are no longer those of the checkout."""
        whole = MergedStep(
            "", 0, self._onto, tree, None, trees.deltas(self._git, self._onto, tree), []
        )
        found = merged_changes.traces_on_disk(self._checkout, {"": [whole]})[""]
        merged = {path for steps in self.merged.values() for step in steps for path in step.paths}
        differing = found.keys() - merged_changes.paths_with(Trace.THERE, found)
        return sorted(differing & (merged - self._held_paths))

    def work_beneath(self, task_id: str, tree: str) -> str:
        """Names the uncommitted work that the task was verified with, and that `tree` lacks."""
        step = self._steps[task_id][-1]
        lacking = trees.deltas(self._git, tree, step.result(self._git))
        return self._named([delta.path for delta in lacking], task_id)

    def _plan_commit(self, bottom: str, steps: Sequence[MergedStep]) -> PlannedCommit | None:
        """None if `bottom` has all of it already."""
        members, top = [], bottom
        for step in steps:
            task = self._tasks[step.task]
            if (after := self._with(top, step)) != top:
                assert task.result
                members.append(BatchMember(_as_of(step, task), task.result, top, top := after))
        tasks = {member.task.id: member.task for member in members}
        return PlannedCommit([*tasks.values()], members) if top != bottom else None

    def _with(self, top: str, step: MergedStep) -> str:
        merged = trees.merge(self._git, step.before, top, step.result(self._git))
        if merged.conflicts and (there := self._committed_already(step, merged.conflicts)):
            merged = trees.merge(self._git, step.before, top, step.without(there).result(self._git))
        if merged.conflicts:
            raise _Clash(step, merged.conflicts)
        return merged.tree

    def _committed_already(self, step: MergedStep, paths: Sequence[str]) -> set[str]:
        """Those files that have this step's change, or what a later round has made of it."""
        steps, files = self._steps[step.task], trees.entries(self._git, self._onto)
        there = set[str]()
        for end in range(steps.index(step), len(steps)):
            found = merged_changes.traces_in(self._git, files, {step.task: steps[: end + 1]})
            there |= merged_changes.paths_with(Trace.THERE, found[step.task])
        return there.intersection(map(storable, paths))

    def _inseparable(self, clash: _Clash) -> Refused:
        task_id = clash.step.task
        if work := self._named(clash.paths, task_id):
            return Refused(f"{task_id} builds on {work}")
        names = listing(map(storable, clash.paths))
        if clash.step.number == math.inf:
            return Refused(
                f"The lines of {task_id} clash with those of the commits before it, in {names}. "
                "Continue it, which has the worker resolve that on the checkout."
            )
        return Refused(
            f"Commits have changed the lines of {task_id} in {names}, and nothing there is "
            "uncommitted. Leave it out, and commit any other files of it with git."
        )

    def _named(self, paths: Sequence[str], but_for: str) -> str:
        """The uncommitted work in these files, with the remedy. Empty if there is none."""
        git, now = self._git, snapshot(self._checkout).tree
        edited = {storable(delta.path) for delta in trees.deltas(git, self._onto, now)}
        if not (names := sorted(edited.intersection(map(storable, paths)))):
            return ""
        if not (others := self._uncommitted_tasks(set(names), but_for)):
            return f"your uncommitted work in {listing(names)}. Commit that first."
        whose = [f"{key} in {listing(sorted(files), 3)}" for key, files in others.items()]
        if own := [name for name in names if not any(name in f for f in others.values())]:
            whose.append(f"your own in {listing(own)}")
        return (
            f"uncommitted work: {listing(whose)}. Commit that first, or name those tasks too and "
            "give a message, for one commit of them all."
        )

    def _uncommitted_tasks(self, paths: set[str], but_for: str) -> Mapping[str, set[str]]:
        stored = self._store.tasks(str(self._checkout.root))
        tasks = [t for t in stored if t.merges.count and t.id != but_for and t.result]
        tasks = [t for t in tasks if t.result and not paths.isdisjoint(t.result.paths)]
        try:
            merged = merged_changes.steps(self._git, tasks)
        except merged_changes.TreesLost:
            return {}
        on_disk = merged_changes.traces_on_disk(self._checkout, merged)
        in_head = merged_changes.traces_in(self._git, trees.entries(self._git, self._onto), merged)
        found = {
            key: (paths & on_disk[key].keys())
            - merged_changes.paths_with(Trace.GONE, on_disk[key])
            - merged_changes.paths_with(Trace.THERE, in_head[key])
            for key in merged
        }
        return {key: files for key, files in found.items() if files}
