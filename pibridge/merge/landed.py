"""What tasks have merged and not taken back, and whether it is still there.

The store knows what was written. Since then the user may have committed, stashed or reverted it,
and only the files can tell.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from pibridge.errors import PibridgeError, Refused
from pibridge.repo import snapshot, traces, trees
from pibridge.repo.checkout import Checkout
from pibridge.repo.git import Git
from pibridge.repo.traces import Trace
from pibridge.repo.trees import Blob, Delta
from pibridge.request import Check
from pibridge.state.store import Store
from pibridge.system.text import storable
from pibridge.task import Task
from pibridge.views import Presence

Traces = dict[str, Trace]  # by path


class TreesLost(Refused):
    def __init__(self) -> None:
        super().__init__(
            "The repository no longer has the files as they were around its merge: it is another "
            "clone, or the task's refs were deleted. Do it by hand."
        )


class Step(NamedTuple):
    """One merge of a task, or a change of its that is yet to be merged."""

    task: str
    number: float  # in the order of merging
    before: str
    after: str
    check: Check | None
    deltas: list[Delta]  # those that count
    ignored: list[Delta]

    @property
    def paths(self) -> set[str]:
        return {storable(delta.path) for delta in self.deltas}

    def without(self, paths: Collection[str]) -> "Step":
        kept = [delta for delta in self.deltas if storable(delta.path) not in paths]
        dropped = [delta for delta in self.deltas if storable(delta.path) in paths]
        return self._replace(deltas=kept, ignored=[*self.ignored, *dropped])

    def result(self, git: Git) -> str:
        """`before`, with the deltas that count."""
        undone = {delta.path: delta.old for delta in self.ignored}
        return trees.edited(git, self.after, undone) if undone else self.after


def steps(store: Store, git: Git, tasks: Sequence[Task]) -> dict[str, list[Step]]:
    """Each task's, oldest first."""
    merges = store.numbered_merges([task.id for task in tasks])
    pairs = [(one.before, one.after) for one in merges.values()]
    if pairs and not git.has(*(tree for pair in pairs for tree in pair)):
        raise TreesLost
    found: dict[str, list[Step]] = {task.id: [] for task in tasks}
    by_id = {task.id: task for task in tasks}
    for (number, one), deltas in zip(merges.items(), trees.each_deltas(git, pairs), strict=True):
        step = Step(one.task, number, one.before, one.after, one.check, deltas, [])
        place, taken_back = len(found[one.task]), by_id[one.task].taken_back
        found[one.task].append(step.without({p for p, count in taken_back if place < count}))
    return found


def traces_in(
    git: Git, files: Mapping[str, Blob], merged: Mapping[str, Sequence[Step]]
) -> dict[str, Traces]:
    """For each task, how its change to each file stands in `files`."""
    histories: dict[tuple[str, str], list[Delta]] = {}
    for step in (step for of_task in merged.values() for step in of_task):
        for delta in step.deltas:
            histories.setdefault((step.task, storable(delta.path)), []).append(delta)
    found: dict[str, Traces] = {task_id: {} for task_id in merged}
    pairs = zip(histories, traces.find(git, [*histories.values()], files), strict=True)
    for (task_id, path), trace in pairs:
        found[task_id][path] = trace
    return found


def traces_on_disk(checkout: Checkout, merged: Mapping[str, Sequence[Step]]) -> dict[str, Traces]:
    paths = {d.path for of_task in merged.values() for step in of_task for d in step.deltas}
    return traces_in(checkout.git, snapshot.of_files(checkout, paths), merged)


def paths_with(trace: Trace, found: Traces) -> set[str]:
    return {path for path in found if found[path] is trace}


def is_gone(found: Traces) -> bool:
    return set(found.values()) == {Trace.GONE}


def by_checkout(tasks: Iterable[Task]) -> dict[str, list[Task]]:
    found: dict[str, list[Task]] = {}
    for task in tasks:
        found.setdefault(task.plan.root, []).append(task)
    return found


def presences(store: Store, tasks: Sequence[Task]) -> dict[str, Presence]:
    """Of tasks that have merged something. No report fails because git cannot say."""
    found = {task.id: Presence("unknown") for task in tasks}
    for root, together in by_checkout(tasks).items():
        with suppress(PibridgeError, OSError):
            found |= _presences(store, Checkout.at(root), together)
    return found


def _presences(store: Store, checkout: Checkout, tasks: Sequence[Task]) -> dict[str, Presence]:
    git, branch = checkout.git, checkout.branch()
    merged = steps(store, git, tasks)
    on_disk = traces_on_disk(checkout, merged)
    in_head = traces_in(git, trees.entries(git, checkout.head_tree()), merged)

    def presence(task: Task) -> Presence:
        here, committed = on_disk[task.id], set(in_head[task.id].values())
        is_elsewhere = branch != task.plan.branch
        if gone := tuple(sorted(paths_with(Trace.GONE, here))):
            return Presence("gone" if is_gone(here) else "partly_gone", gone, is_elsewhere)
        if committed <= {Trace.THERE}:
            return Presence("committed")
        if task.commit and Trace.GONE not in committed and checkout.descends("HEAD", task.commit):
            return Presence("committed")
        return Presence("edited" if Trace.EDITED in here.values() else "uncommitted")

    return {task.id: presence(task) for task in tasks}
