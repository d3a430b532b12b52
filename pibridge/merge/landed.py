"""What tasks have merged and not taken back, and whether it is still there.

A task's record says what was written. Since then the user may have committed, stashed or reverted
it, and only the files can tell.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.errors import PibridgeError, Refused
from pibridge.repo import snapshot, traces, trees
from pibridge.repo.checkout import Checkout
from pibridge.repo.git import Git
from pibridge.repo.traces import Trace
from pibridge.repo.trees import Blob, Delta
from pibridge.request import Check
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
    was_there: bool = False  # the checkout had these changes already, so the merge wrote nothing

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


def steps(git: Git, tasks: Sequence[Task]) -> dict[str, list[Step]]:
    """Each task's, oldest first."""
    merges = (merge for task in tasks for merge in task.merges.records)
    pairs = [pair for one in merges for pair in ((one.before, one.after), one.source) if pair]
    if pairs and not git.has(*(tree for pair in pairs for tree in pair)):
        raise TreesLost
    deltas = dict(zip(pairs, trees.each_deltas(git, pairs), strict=True))

    def of(task: Task) -> Iterator[Step]:
        for place, one in enumerate(task.merges.records):
            void = {path for path, count in task.merges.taken_back if place < count}
            pair = one.before, one.after
            written = Step(task.id, one.number, *pair, one.check, deltas[pair], [])
            yield written.without(void)
            if source := one.source:
                own = Step(task.id, one.number, *source, one.check, deltas[source], [], True)
                yield own.without(void | written.paths)

    return {task.id: list(of(task)) for task in tasks}


def unmerged_step(git: Git, task: Task) -> Step:
    """Its latest round, as a step that comes after all merges."""
    assert task.change
    pair = task.change.base.tree, task.change.tree
    return Step(task.id, math.inf, *pair, task.check, trees.deltas(git, *pair), [])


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
    return traces_in(checkout.git, _on_disk(checkout, merged), merged)


def _on_disk(checkout: Checkout, merged: Mapping[str, Sequence[Step]]) -> dict[str, Blob]:
    paths = {d.path for of_task in merged.values() for step in of_task for d in step.deltas}
    return snapshot.of_files(checkout, paths)


def traces_of(git: Git, task: Task, tree: str) -> Traces:
    found = traces_in(git, trees.entries(git, tree), steps(git, [task]))
    return still_gone(task.merges.gone, found[task.id])


def still_gone(paths: Iterable[str], found: Traces) -> Traces:
    """What is known to have been gone has not come back by being edited."""
    return found | {path: Trace.GONE for path in paths if found.get(path) is Trace.EDITED}


def gone_from(git: Git, task: Task, tree: str) -> tuple[str, ...]:
    """The files of its earlier merges whose changes `tree` lacks."""
    with suppress(TreesLost):
        if task.merges.count:
            return tuple(sorted(paths_with(Trace.GONE, traces_of(git, task, tree))))
    return ()


def paths_with(trace: Trace, found: Traces) -> set[str]:
    return {path for path in found if found[path] is trace}


def is_gone(found: Traces) -> bool:
    return set(found.values()) == {Trace.GONE}


def by_checkout(tasks: Iterable[Task]) -> dict[str, list[Task]]:
    found: dict[str, list[Task]] = {}
    for task in tasks:
        found.setdefault(task.plan.root, []).append(task)
    return found


def presences(tasks: Sequence[Task]) -> dict[str, Presence]:
    """Of what each has merged, or else of its change. No report fails because git cannot say."""
    found = {task.id: Presence("unknown") for task in tasks}
    for root, together in by_checkout(tasks).items():
        with suppress(PibridgeError, OSError):
            found |= _presences(Checkout.at(root), together)
    return found


def _presences(checkout: Checkout, tasks: Sequence[Task]) -> dict[str, Presence]:
    git, branch = checkout.git, checkout.branch()
    merged = steps(git, tasks)
    merged |= {t.id: [unmerged_step(git, t)] for t in tasks if t.change and not t.merges.count}
    files, committed = _on_disk(checkout, merged), trees.entries(git, checkout.head_tree())
    on_disk, in_head = traces_in(git, files, merged), traces_in(git, committed, merged)
    kept = _commits_kept(checkout, tasks)

    def presence(task: Task) -> Presence:
        here, in_commits = on_disk[task.id], set(in_head[task.id].values())
        paths = (delta.path for step in merged[task.id] for delta in step.deltas)
        found = Presence(
            "edited" if Trace.EDITED in here.values() else "uncommitted",
            gone=tuple(sorted(paths_with(Trace.GONE, here))),
            is_elsewhere=branch != task.plan.branch,
            has_commit=task.merges.commit in kept,
            is_clean=all(files.get(path) == committed.get(path) for path in paths),
        )
        if not here:  # its merge wrote nothing, or the record of it is lost
            return replace(found, state="unknown")
        if found.gone:
            return replace(found, state="gone" if is_gone(here) else "partly_gone")
        is_built_on = (
            found.has_commit and not task.merges.commit_branch and Trace.GONE not in in_commits
        )
        is_committed = is_built_on or in_commits == {Trace.THERE}
        return replace(found, state="committed") if is_committed else found

    return {task.id: presence(task) for task in tasks}


def _commits_kept(checkout: Checkout, tasks: Sequence[Task]) -> set[str]:
    """Those of their commits that are still on the branches where they were made."""
    by_tip: dict[str, set[str]] = {}
    for task in tasks:
        tip = f"refs/heads/{task.merges.commit_branch}" if task.merges.commit_branch else "HEAD"
        by_tip.setdefault(tip, set()).update(filter(None, [task.merges.commit]))
    return {one for tip, commits in by_tip.items() for one in checkout.among(commits, tip)}
