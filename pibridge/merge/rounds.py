"""A follow-up is part of its task: making one change of all the rounds.

A follow-up of a merged task starts from the checkout as it is by then, so its own change has a base
of its own, and is verified and merged as that. The task's ref holds the whole.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.git import refs, trees
from pibridge.git.checkout import Checkout
from pibridge.git.command import Git
from pibridge.git.trees import Delta
from pibridge.merge import merged_changes
from pibridge.model.change import Base, Change
from pibridge.model.task import Task
from pibridge.store import merge_log
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.tasks import Store
from pibridge.system.text import storable


class _Span(NamedTuple):
    before: str
    after: str
    mixed: tuple[str, ...] = ()

    def deltas(self, git: Git) -> list[Delta]:
        return trees.deltas(git, self.before, self.after)


def are_missing(task: Task) -> bool:
    """Whether it has merged rounds that its ref lacks, as after a follow-up was discarded."""
    return task.rounds.missing > 0 and not task.rounds.earlier and not task.live


def rebuild(store: Store, checkout: Checkout, task: Task) -> None:
    """Make any rounds that are missing from the task's merges."""
    if not are_missing(task):
        return
    with suppress(merged_changes.TreesLost):
        steps = merged_changes.steps(checkout.git, [task])[task.id]
        numbers = sorted({step.number for step in steps})[: task.rounds.missing]
        steps = [step for step in steps if step.number in numbers]
        if not (spans := [_Span(step.before, step.result(checkout.git)) for step in steps]):
            return
        span, mixed = spans[0], set[str]()
        for later in spans[1:]:
            span = _joined(checkout.git, span, later, ())
            mixed.update(span.mixed)
        commit = checkout.git.whole_commit(span.before, checkout.head(), "pibridge base")
        now = Base(commit, span.before, merge_log.last_number(checkout))
        earlier = refs.save(checkout, task.id, None, now, span.after, task.title)
        earlier = replace(earlier, mixed=tuple(sorted(mixed)))
        joined = whole(replace(task, rounds=replace(task.rounds, earlier=earlier)), task.change)
        TaskLifecycle(store, task).rounds_rebuilt(earlier, joined)


def whole(task: Task, latest: Change | None) -> Change | None:
    """Put the earlier rounds and `latest` in the task's ref. None if there is only one of them."""
    if not latest or not (earlier := task.rounds.earlier):
        return None
    checkout = Checkout.at(task.plan.root)
    if not (git := checkout.git).has(earlier.commit):
        return None
    spans = _Span(earlier.base.tree, earlier.tree), _Span(latest.base.tree, latest.tree)
    base, span = earlier.base, _joined(git, *spans, {*task.merges.left_out, *task.merges.gone})
    if span.before != base.tree:
        base = refs.base_like(git, latest.base, span.before)
    return replace(
        refs.save(checkout, task.id, None, base, span.after, task.title),
        protected=tuple(dict.fromkeys([*earlier.protected, *latest.protected])),
        dependencies=tuple(dict.fromkeys([*earlier.dependencies, *latest.dependencies])),
        conflicted=latest.conflicted,
        mixed=tuple(dict.fromkeys([*earlier.mixed, *span.mixed])),
    )


def _joined(git: Git, earlier: _Span, later: _Span, missing: Collection[str]) -> _Span:
    """On the first base, unless the later round builds on what others have written since.

    `missing` are files of the earlier round that the later did not start with. Its own version of
    one replaces the earlier.
    """
    changed = {delta.path for delta in later.deltas(git)}
    if not any(storable(path) in missing for path in changed):
        moved = trees.merge(git, later.before, earlier.after, later.after)
        if not moved.conflicts:
            return _Span(earlier.before, moved.tree)
    reverted = trees.merge(git, earlier.after, later.before, earlier.before)
    without, olds = trees.entries(git, reverted.tree), earlier.deltas(git)
    before = {d.path: without.get(d.path) if d.path in changed else d.old for d in olds}
    after = {d.path: d.new for d in olds if d.path not in changed}
    # Others have edited its lines, or the next ones, and there the two cannot be told apart.
    mixed = [d for d in olds if d.path in changed and d.path in reverted.conflicts]
    between = trees.entries(git, later.before)
    before |= {
        d.path: trees.forced(git, d.new, between.get(d.path), d.old, "theirs") for d in mixed
    }
    return _Span(
        trees.edited(git, later.before, before),
        trees.edited(git, later.after, after),
        tuple(storable(delta.path) for delta in mixed),
    )
