"""Taking tasks' changes out of all the uncommitted work, as a tree for each commit."""

import functools
import graphlib
import math
import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.errors import Refused
from pibridge.git import trees
from pibridge.git.checkout import Checkout
from pibridge.git.command import Git
from pibridge.git.snapshot import index_flags
from pibridge.git.trees import Blob, MergedTree
from pibridge.merge import hook_edits, merged_changes
from pibridge.merge.batch import BatchMember
from pibridge.merge.merged_changes import MergedStep, Trace
from pibridge.model.change import Needs
from pibridge.model.rounds import MergeRecord
from pibridge.model.run import MergeJob
from pibridge.model.task import Task
from pibridge.store.tasks import Store
from pibridge.system.text import listing, storable
from pibridge.workspace import secrets


class PlannedCommit(NamedTuple):
    """One commit to be: its tasks, and a member for each of their steps that changes anything."""

    tasks: list[Task]
    members: list[BatchMember]
    tree: str  # the last member's, with any files of the user's own
    paths: set[str]  # that its tasks change


class WorkNeeded(Refused):
    def __init__(self, needs: Needs) -> None:
        own = [f"your own in {listing(needs.files)}"] if needs.files else []
        of_tasks = [f"that of {listing(needs.tasks)}"] if needs.tasks else []
        super().__init__(f"It needs uncommitted work: {', and '.join([*own, *of_tasks])}.")
        self.needs = needs


class _Clash(Exception):
    def __init__(self, step: MergedStep, paths: Sequence[str]) -> None:
        self.step, self.paths = step, paths


def _as_of(step: MergedStep, task: Task) -> Task:
    """With the terms of that merge: its check, and the edits to tests that were accepted by it."""
    job = MergeJob(edit_tests=task.may_edit_tests or step.number != math.inf)
    verification = replace(task.verification, check=step.check)
    return replace(task, run=replace(task.run, job=job), verification=verification)


class CommitSplitter:
    """Some tasks of one checkout, and the commit that they are to go on."""

    def __init__(self, store: Store, checkout: Checkout, now: str, own: Iterable[str]) -> None:
        """`now` is all the uncommitted work. The `own` files go in as it has them."""
        self._store, self._checkout, self.git = store, checkout, checkout.git
        self.parent, self.now, self.own_files = checkout.head(), now, set(own)
        self.onto = checkout.tree_of(self.parent)
        self._tasks: dict[str, Task] = {}
        self._steps: dict[str, list[MergedStep]] = {}
        self._has_held_steps = False
        self._after: dict[str, set[str]] = {}  # for a task, those that must be committed first

    def add(self, task: Task, steps: list[MergedStep]) -> None:
        self._tasks[task.id], self._steps[task.id] = task, steps

    def add_held(self, task: Task) -> None:
        """Its change that has passed and is not merged, which comes after all that are."""
        held = merged_changes.unmerged_step(self.git, task)
        replaced = held.paths.intersection(task.merges.gone)
        self._steps[task.id] = [*(step.without(replaced) for step in self._steps[task.id]), held]
        self._has_held_steps = True
        self.now = trees.carried(self.git, (held.before, held.after), self.now, in_part=True)

    def refuse_mixed(self) -> None:
        for task in self._tasks.values():
            in_its_ref = task.result.mixed if task.result else ()
            doubtful = set(task.merges.gone).intersection(in_its_ref).union(task.merges.mixed)
            if mixed := _paths(self._steps[task.id]) & doubtful - self.own_files:
                raise Refused(
                    f"In {listing(sorted(mixed))}, {task.id} was merged again together with lines "
                    "that others wrote between its rounds. Add your version with `--with`."
                )

    # The commits

    def as_one(self) -> list[PlannedCommit]:
        steps = (step for of_task in self._due.values() for step in of_task)
        try:
            planned = self._plan_commit(self.onto, sorted(steps, key=lambda step: step.number))
        except _Clash as clash:
            raise self._inseparable(clash, ()) from None
        return self._with_own_lines([planned] if planned else [])

    def one_each(self) -> list[PlannedCommit]:
        """In the order in which they first merged. One waits for another that it builds on."""
        left = sorted(self._due, key=lambda key: self._tasks[key].merges.first or math.inf)
        commits: list[PlannedCommit] = []
        while left:
            clashes = []
            for task_id in (key for key in left if self._after.get(key, set()).isdisjoint(left)):
                try:
                    top = commits[-1].tree if commits else self.onto
                    commits += filter(None, [self._plan_commit(top, self._due[task_id])])
                except _Clash as clash:
                    clashes.append(clash)
                else:
                    left.remove(task_id)
                    break
            else:
                raise self._inseparable(clashes[0], left)
        return self._with_own_lines(commits)

    def put_after(self, task_id: str, others: Collection[str]) -> bool:
        """False if those must come after it."""
        order = self._after | {task_id: {*self._after.get(task_id, ()), *others}}
        try:
            graphlib.TopologicalSorter(order).prepare()
        except graphlib.CycleError:
            return False
        self._after = order
        return True

    @functools.cached_property
    def _due(self) -> dict[str, list[MergedStep]]:
        """A hook or `--with` may have changed the lines of a step that is committed."""
        made = {step.commit for steps in self._steps.values() for step in steps if step.commit}
        there = self._checkout.among(made, self.parent) if self.parent else set()
        return {
            key: [step for step in steps if step.deltas and step.commit not in there]
            for key, steps in self._steps.items()
        }

    def _plan_commit(self, bottom: str, steps: Sequence[MergedStep]) -> PlannedCommit | None:
        """None if `bottom` has all of it already."""
        members, top = [], bottom
        for step in steps:
            task = self._tasks[step.task]
            if (after := self._with(top, step)) != top:
                assert task.result
                members.append(BatchMember(_as_of(step, task), task.result, top, top := after))
        tasks = {member.task.id: member.task for member in members}
        planned = PlannedCommit([*tasks.values()], members, top, _paths(steps))
        return planned if top != bottom else None

    def _with(self, top: str, step: MergedStep) -> str:
        def applied(step: MergedStep, tree: str) -> MergedTree:
            change = step.before, step.result(self.git)
            return hook_edits.merged_despite_hooks(
                self.git, change, tree, merges, hooks_follow=True
            )

        def merges() -> Iterator[MergeRecord]:
            return (merge for task in self._merged_tasks for merge in task.merges.records)

        merged = trees.merge(self.git, step.before, top, step.result(self.git))
        if merged.conflicts:
            step = step.without(self._committed_already(step, merged.conflicts))
            merged = applied(step, top)
        if own := self.own_files.intersection(map(storable, merged.conflicts)):
            as_merged = {one.path: one.new for one in step.deltas if storable(one.path) in own}
            merged = applied(step.without(own), trees.edited(self.git, top, as_merged))
        if merged.conflicts:
            raise _Clash(step, merged.conflicts)
        return merged.tree

    def _committed_already(self, step: MergedStep, paths: Sequence[str]) -> set[str]:
        """Those files that have this step's change, or what a later round has made of it."""
        steps, files = self._steps[step.task], trees.entries(self.git, self.onto)
        there = set[str]()
        for end in range(steps.index(step), len(steps)):
            found = merged_changes.traces_in(self.git, files, {step.task: steps[: end + 1]})
            there |= merged_changes.paths_with(Trace.THERE, found[step.task])
        return there.intersection(map(storable, paths))

    # The user's own files

    def _with_own_lines(self, series: list[PlannedCommit]) -> list[PlannedCommit]:
        """A commit has the user's version of its files, less the lines of the commits after it."""
        if not self.own_files:
            return series
        git, theirs, done = self.git, trees.entries(self.git, self.now), list[PlannedCommit]()
        versions: dict[str, Blob | None] = {}
        for planned in reversed(series):
            changed = (one.path for one in trees.deltas(git, self.onto, planned.tree))
            own = (path for path in changed if storable(path) in self.own_files)
            files = {path: versions.get(path, theirs.get(path)) for path in own}
            done.insert(0, planned._replace(tree=trees.edited(git, planned.tree, files)))
            for path, old, new in trees.deltas(git, planned.members[0].before, planned.tree):
                if path in files:
                    versions[path] = trees.forced(git, new, files[path], old, "theirs")
        return done

    def own_files_beyond(self, tree: str) -> dict[str, Blob | None]:
        deltas = trees.deltas(self.git, tree, self.now) if self.own_files else ()
        return {one.path: one.new for one in deltas if storable(one.path) in self.own_files}

    def changed_since(self, tree: str, now: str) -> set[str]:
        """The merged files whose lines in `tree` are no longer those of the checkout, `now`."""
        whole = MergedStep(
            "", 0, self.onto, tree, None, trees.deltas(self.git, self.onto, tree), []
        )
        files = trees.entries(self.git, now, [one.path for one in whole.deltas])
        found = merged_changes.traces_in(self.git, files, {"": [whole]})[""]
        steps = [step for of_task in self._steps.values() for step in of_task]
        merged = _paths(steps) - _paths(step for step in steps if step.number == math.inf)
        return merged & found.keys() - merged_changes.paths_with(Trace.THERE, found)

    def working_trees(self, parent_tree: str, tree: str) -> Iterator[str]:
        """What hooks find on disk: the checkout, with the commit's files as the commit has them.

        Other files may not go with those. So the next leaves out what other tasks wrote, and the
        last is the checkout itself, as for plain git, if that has every line of the commit.
        """
        git, differing = self.git, trees.deltas(self.git, self.now, tree)
        pairs = trees.each_deltas(git, [(self.onto, tree), (parent_tree, tree)])
        committed = {delta.path for deltas in pairs for delta in deltas}
        first = {one.path: one.new for one in differing if one.path in committed}
        yield trees.edited(git, self.now, first)
        tasks = (*self._merged_tasks, *self._tasks.values())
        of_tasks = self.own_files.union(*(task.result.paths for task in tasks if task.result))
        second = first | {one.path: one.new for one in differing if storable(one.path) in of_tasks}
        if second != first:
            yield trees.edited(git, self.now, second)
        if first and not self._has_held_steps and not self.changed_since(tree, self.now):
            yield self.now

    # What else is uncommitted

    def needs_in(self, paths: set[str]) -> Needs:
        """Whose the uncommitted work in these files is."""
        others = self._uncommitted_tasks(paths)
        own = sorted(paths.difference(*others.values()))
        if private := private_files(self.git, own):
            raise Refused(
                f"It needs your own lines in {listing(sorted(private))}, which may be secret. "
                "Take any secret out of that, and then name it with `--with`."
            )
        return Needs(tuple(own), tuple(others))

    def others_in(self, paths: set[str]) -> list[Task]:
        """The other tasks that have uncommitted lines in these files."""
        found = self._uncommitted_tasks(paths) if paths else {}
        return [task for task in self._merged_tasks if task.id in found] if found else []

    def _inseparable(self, clash: _Clash, left: Iterable[str]) -> Refused:
        """`left` are the tasks that could not be committed before it."""
        task_id, paths = clash.step.task, set(map(storable, clash.paths))
        names = listing(sorted(paths))
        earlier = (s for key in left for s in self._due[key] if s.number < clash.step.number)
        if rivals := {step.task for step in earlier if paths & step.paths} - {task_id}:
            return Refused(
                f"{task_id} and {listing(sorted(rivals))} need each other, in {names}. Give "
                "`-m MESSAGE`, for one commit."
            )
        # Taking all uncommitted lines out clashes with taking out the task's only where they touch.
        touching = trees.merge(self.git, self.now, self.onto, clash.step.before).conflicts
        if needs := self.needs_in(paths.intersection(map(storable, touching)) - self.own_files):
            return WorkNeeded(needs)
        if clash.step.number == math.inf:
            return Refused(
                f"The lines of {task_id} clash with those of the commits before it, in {names}. "
                "Continue it, which has the worker resolve that on the checkout."
            )
        return Refused(
            f"Later commits have changed the lines of {task_id} in {names}. If that task is "
            "committed already, leave its id out. Otherwise name those files with `--with`."
        )

    @functools.cached_property
    def _merged_tasks(self) -> list[Task]:
        return [task for task in self._store.tasks(str(self._checkout.root)) if task.merges.count]

    def _uncommitted_tasks(self, paths: set[str]) -> Mapping[str, set[str]]:
        """Those that are not among ours, each with its files among `paths`."""
        others = (task for task in self._merged_tasks if task.id not in self._tasks)
        tasks = [task for task in others if task.result and paths & task.result.paths]
        made = {task.merges.commit for task in tasks if task.merges.commit}
        there = self._checkout.among(made, "HEAD")
        try:
            merged = merged_changes.steps(
                self.git, [t for t in tasks if t.merges.commit not in there]
            )
        except merged_changes.TreesLost:
            return {}
        on_disk = merged_changes.traces_on_disk(self._checkout, merged)
        in_head = merged_changes.traces_in(self.git, trees.entries(self.git, self.onto), merged)
        found = {
            key: (paths & on_disk[key].keys())
            - merged_changes.paths_with(Trace.GONE, on_disk[key])
            - merged_changes.paths_with(Trace.THERE, in_head[key])
            for key in merged
        }
        return {key: files for key, files in found.items() if files}


def private_files(git: Git, paths: Iterable[str]) -> set[str]:
    """Those that are committed only if named exactly: secrets files, and those hidden from git."""
    flagged = {storable(name) for names in index_flags(git).values() for name in names}
    return {p for p in paths if p in flagged or secrets.is_secrets_file(posixpath.basename(p))}


def _paths(steps: Iterable[MergedStep]) -> set[str]:
    return {path for step in steps for path in step.paths}
