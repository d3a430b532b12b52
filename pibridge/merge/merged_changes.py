"""What tasks have merged and not taken back, and whether it is still there.

A task's record says what was written. Since then the user may have committed, stashed or reverted
it, and only the files can tell.

Git's merge cannot tell whether a change is still in a file: it conflicts as soon as the next line
has been edited. So `find_traces` goes by the lines that the change gave the file, or took from it.

A `merge` takes the chosen files, of those that are due. Due are the files of a change that has not
been merged, those that an earlier merge left out, and those that are gone from the checkout since.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from itertools import accumulate, chain
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.errors import PibridgeError, Refused
from pibridge.git import refs, trees
from pibridge.git.checkout import Checkout
from pibridge.git.command import Git
from pibridge.git.snapshot import of_files, snapshot
from pibridge.git.trees import Blob, Delta
from pibridge.model.change import Change, PartialChange
from pibridge.model.request import Check
from pibridge.model.task import Task
from pibridge.model.views import MergePresence
from pibridge.system.text import storable

MOST_BYTES = 200_000_000  # of all versions that are read at once; past it, a file counts as edited

_LAYOUT = b" \t\r\n'\",;()"  # what formatters add and remove
_LARGEST_REFORMATTED, _MOST_PIECES = 1_000_000, 12

History = Sequence[Delta]  # of one file, oldest first


class Trace(Enum):
    THERE = auto()
    EDITED = auto()  # in those very lines, so neither of the others can be said
    GONE = auto()


Traces = dict[str, Trace]  # by path


class TreesLost(Refused):
    def __init__(self) -> None:
        super().__init__(
            "The repository no longer has the files as they were around its merge: it is another "
            "clone, or the task's refs or records were lost. Do it by hand."
        )


class MergedStep(NamedTuple):
    """One merge of a task, or a change of its that is yet to be merged."""

    task: str
    number: float  # in the order of merging
    before: str
    after: str
    check: Check | None
    deltas: list[Delta]  # those that count
    ignored: list[Delta]
    was_there: bool = False  # the checkout had these changes already, so the merge wrote nothing
    commit: str | None = None  # the one that pibridge made of it

    @property
    def paths(self) -> set[str]:
        return {storable(delta.path) for delta in self.deltas}

    def without(self, paths: Collection[str]) -> "MergedStep":
        kept = [delta for delta in self.deltas if storable(delta.path) not in paths]
        dropped = [delta for delta in self.deltas if storable(delta.path) in paths]
        return self._replace(deltas=kept, ignored=[*self.ignored, *dropped])

    def result(self, git: Git) -> str:
        """`before`, with the deltas that count."""
        undone = {delta.path: delta.old for delta in self.ignored}
        return trees.edited(git, self.after, undone)


def steps(git: Git, tasks: Sequence[Task]) -> dict[str, list[MergedStep]]:
    """Each task's, oldest first."""
    if len(_with_their_trees(git, tasks)) < len(tasks):
        raise TreesLost
    pairs = [pair for task in tasks for pair in _pairs(task)]
    deltas = dict(zip(pairs, trees.each_deltas(git, pairs), strict=True))

    def of(task: Task) -> Iterator[MergedStep]:
        for place, one in enumerate(task.merges.records):
            void = {path for path, count in task.merges.taken_back if place < count}
            pair = one.before, one.after
            written = MergedStep(task.id, one.number, *pair, one.check, deltas[pair], [])
            yield written.without(void)._replace(commit=one.commit)
            if source := one.source:
                own = MergedStep(task.id, one.number, *source, one.check, deltas[source], [], True)
                yield own.without(void | written.paths)._replace(commit=one.commit)

    return {task.id: list(of(task)) for task in tasks}


def _pairs(task: Task) -> list[tuple[str, str]]:
    merges = task.merges.records
    return [pair for one in merges for pair in ((one.before, one.after), one.source) if pair]


def _with_their_trees(git: Git, tasks: Sequence[Task]) -> list[Task]:
    """Those of whose merges nothing is lost."""
    named = {task.id: set(chain(*_pairs(task))) for task in tasks}
    wanted = set(chain(*named.values()))
    there = set(git.resolve_all(*wanted)) if wanted else set()
    return [t for t in tasks if len(t.merges.records) >= t.merges.count and named[t.id] <= there]


def unmerged_step(git: Git, task: Task, part: Change | None = None) -> MergedStep:
    """Its latest round, or a `part` of that, as a step that comes after all merges."""
    change = part or task.change
    assert change
    pair = change.base.tree, change.tree
    return MergedStep(task.id, math.inf, *pair, task.check, trees.deltas(git, *pair), [])


def traces_in(
    git: Git, files: Mapping[str, Blob], merged: Mapping[str, Sequence[MergedStep]]
) -> dict[str, Traces]:
    """For each task, how its change to each file stands in `files`."""
    histories: dict[tuple[str, str], list[Delta]] = {}
    for step in (step for of_task in merged.values() for step in of_task):
        for delta in step.deltas:
            histories.setdefault((step.task, storable(delta.path)), []).append(delta)
    found: dict[str, Traces] = {task_id: {} for task_id in merged}
    pairs = zip(histories, find_traces(git, [*histories.values()], files), strict=True)
    for (task_id, path), trace in pairs:
        found[task_id][path] = trace
    return found


def traces_on_disk(
    checkout: Checkout, merged: Mapping[str, Sequence[MergedStep]]
) -> dict[str, Traces]:
    return traces_in(checkout.git, _on_disk(checkout, merged), merged)


def _on_disk(checkout: Checkout, merged: Mapping[str, Sequence[MergedStep]]) -> dict[str, Blob]:
    return of_files(checkout, _paths(merged))


def _paths(merged: Mapping[str, Sequence[MergedStep]]) -> set[str]:
    return {d.path for of_task in merged.values() for step in of_task for d in step.deltas}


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


def presences(tasks: Sequence[Task]) -> dict[str, MergePresence]:
    """Of what each has merged, or else of its change. No report fails because git cannot say."""
    found = {task.id: MergePresence("unknown") for task in tasks}
    for root, together in by_checkout(tasks).items():
        with suppress(PibridgeError, OSError):
            found |= _presences(Checkout.at(root), together)
    return found


def _presences(checkout: Checkout, tasks: Sequence[Task]) -> dict[str, MergePresence]:
    git, branch = checkout.git, checkout.branch()
    merged = steps(git, tasks := _with_their_trees(git, tasks))
    merged |= {t.id: [unmerged_step(git, t)] for t in tasks if t.change and not t.merges.count}
    files, committed = (
        _on_disk(checkout, merged),
        trees.entries(git, checkout.head_tree(), _paths(merged)),
    )
    on_disk, in_head = traces_in(git, files, merged), traces_in(git, committed, merged)
    kept = _commits_kept(checkout, tasks)

    def presence(task: Task) -> MergePresence:
        here, in_commits = on_disk[task.id], set(in_head[task.id].values())
        paths = (delta.path for step in merged[task.id] for delta in step.deltas)
        found = MergePresence(
            "edited" if Trace.EDITED in here.values() else "uncommitted",
            gone=tuple(sorted(paths_with(Trace.GONE, here))),
            is_elsewhere=branch != task.plan.branch,
            has_commit=task.merges.commit in kept,
            is_clean=all(files.get(path) == committed.get(path) for path in paths),
        )
        if not here:  # its merge wrote nothing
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


def find_traces(git: Git, histories: Sequence[History], now: Mapping[str, Blob]) -> list[Trace]:
    """`now` has the present version of each file that still exists."""
    pairs = [(history, now.get(history[0].path)) for history in histories]
    doubtful = [(history, blob) for history, blob in pairs if not _by_ids(history, blob)]
    versions = (b for h, blob in doubtful for d in h for b in (d.old, d.new, blob))
    contents = _read(git, (blob.id for blob in versions if blob))
    return [_by_ids(*pair) or _by_lines(git, *pair, contents) for pair in pairs]


def _by_ids(history: History, now: Blob | None) -> Trace | None:
    first, last = history[0].old, history[-1].new
    if now == last:
        return Trace.THERE
    if now == first or not last:
        return Trace.GONE
    if not now:
        return Trace.EDITED
    if first and first.id == last.id:
        return Trace.THERE if now.mode == last.mode else Trace.GONE
    return Trace.THERE if now.id == last.id else None


def _by_lines(git: Git, history: History, now: Blob | None, contents: Mapping[str, bytes]) -> Trace:
    def content(blob: Blob | None) -> bytes:
        return contents[blob.id] if blob else b""

    def lines(blob: Blob | None) -> set[bytes]:
        return set(filter(bytes.strip, content(blob).splitlines()))

    try:
        present, (gained, lost) = lines(now), _net((lines(d.old), lines(d.new)) for d in history)
    except KeyError:
        return Trace.EDITED
    first = history[0]
    if now and first.old and now.id == first.old.id:
        return Trace.GONE
    if (gained or lost) and gained <= present and lost.isdisjoint(present):
        return Trace.THERE
    if _is_reformatted(gained, lost, content(now), content(history[-1].new)):
        return Trace.THERE
    if not (gained or lost) or not lost <= present or not gained.isdisjoint(present):
        return Trace.EDITED
    # Lines that were only added look the same, whether they were taken out or written anew.
    if lost or present <= lines(first.old):
        return Trace.GONE
    base, ours, theirs = (content(b).replace(b"\r\n", b"\n") for b in (first.new, now, first.old))
    return Trace.EDITED if trees.merge_contents(git, base, ours, theirs) is None else Trace.GONE


def _is_reformatted(gained: set[bytes], lost: set[bytes], now: bytes, written: bytes) -> bool:
    """Whether the lines are there but for their layout, each perhaps broken into several."""

    def bare(text: bytes) -> bytes:
        return text.translate(None, _LAYOUT)

    new, old = set(map(bare, gained)) - {b""}, set(map(bare, lost)) - {b""}
    if new == old or len(now) > _LARGEST_REFORMATTED:
        return False
    lines = [*filter(None, map(bare, now.splitlines()))]
    if b"".join(lines) == bare(written):
        return True
    pieces = (lines[at : at + _MOST_PIECES] for at in range(len(lines)))
    found = {joined for some in pieces for joined in accumulate(some) if joined in new}
    return found == new and (old - new).isdisjoint(lines)


def _net(versions: Iterable[tuple[set[bytes], set[bytes]]]) -> tuple[set[bytes], set[bytes]]:
    """The lines that the file has gained and lost by these steps, taken together."""
    gained, lost = set[bytes](), set[bytes]()
    for old, new in versions:
        added, removed = new - old, old - new
        gained, lost = (gained - removed) | (added - lost), (lost - added) | (removed - gained)
    return gained, lost


def _read(git: Git, ids: Iterable[str]) -> dict[str, bytes]:
    """Those that the repository has, the smallest first, as far as the limit allows."""
    if not (distinct := set(ids)):
        return {}
    by_size = sorted((size, name) for name, size in trees.sizes(git, distinct).items())
    room = MOST_BYTES
    return trees.contents(git, [name for size, name in by_size if (room := room - size) >= 0])


def due_paths(task: Task, found: Traces) -> set[str]:
    """`found` is how the task's earlier merges stand in the checkout."""
    unmerged = task.change.paths if task.change and task.has_open_round else ()
    return {*unmerged, *task.merges.left_out, *paths_with(Trace.GONE, found)}


def partly_reverted(task: Task, found: Traces) -> set[str]:
    """The files that have lost some of the task's lines, and can get them back without a clash."""
    if task.has_open_round or not (edited := paths_with(Trace.EDITED, found)):
        return set()
    checkout = Checkout.at(task.plan.root)
    git, now = checkout.git, snapshot(checkout).tree
    base, tree = change_around(git, task, found, edited, ())
    merged = trees.merge(git, base, now, tree)
    revived = {delta.path for delta in trees.deltas(git, now, merged.tree)}
    return edited.intersection(map(storable, revived - set(merged.conflicts)))


def partial_change(
    task: Task, found: Traces, chosen: set[str], rest: set[str]
) -> PartialChange | None:
    """None if it is the task's own change, as it stands."""
    latest = task.change or task.result
    assert latest
    if latest == task.change == task.result and chosen == latest.paths:
        return None
    git = (checkout := Checkout.at(task.plan.root)).git
    before, after = change_around(git, task, found, chosen, rest)
    base = refs.base_like(git, latest.base, before)
    change = refs.save_aside(checkout, task.id, base, after, task.title)
    conflicted = tuple(path for path in latest.conflicted if storable(path) in chosen)
    return PartialChange(replace(change, conflicted=conflicted), tuple(sorted(rest)))


def change_around(
    git: Git, task: Task, found: Traces, chosen: Collection[str], rest: Collection[str]
) -> tuple[str, str]:
    """The task's tree without its changes to `rest`: before those to `chosen`, and after them."""
    latest = task.change or task.result
    assert latest and task.result
    # Where the checkout has the earlier rounds, the last alone is merged: it may rewrite them.
    there = found.keys() - paths_with(Trace.GONE, found)
    deltas = _by_path(git, task.result)
    for older in task.rounds.unfinished:
        deltas |= {p: one for p, one in _by_path(git, older).items() if p in there}
    deltas |= {p: one for p, one in _by_path(git, latest).items() if p in there or p not in deltas}
    wanted, unwanted = ([deltas[p] for p in paths if p in deltas] for paths in (chosen, rest))
    after = {d.path: d.old for d in unwanted} | {d.path: d.new for d in wanted}
    tree = trees.edited(git, latest.tree, after)
    return trees.edited(git, tree, {delta.path: delta.old for delta in wanted}), tree


def _by_path(git: Git, change: Change) -> dict[str, Delta]:
    return {storable(one.path): one for one in trees.deltas(git, change.base.tree, change.tree)}
