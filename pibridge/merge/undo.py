"""Taking a merged task back out, as uncommitted edits."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from pibridge.change import Base
from pibridge.errors import Refused
from pibridge.merge import ledger, line, receipts
from pibridge.merge.merger import checkout_locked
from pibridge.repo import refs, trees
from pibridge.repo.checkout import Checkout
from pibridge.repo.git import retried
from pibridge.repo.snapshot import snapshot
from pibridge.state.live import LiveTask
from pibridge.state.store import MergeRecord
from pibridge.status import Status
from pibridge.system.text import listing
from pibridge.task import Outcome, Task


def undo(live: LiveTask, checkout: Checkout) -> Outcome:
    with line.turn(live, checkout), checkout_locked(live, checkout):
        task = live.task  # as it was before any try
        retried(lambda: _take_out(live, task, checkout))
    return Outcome(Status.UNDONE)


def _take_out(live: LiveTask, task: Task, checkout: Checkout) -> None:
    now = target = snapshot(checkout).tree
    merges = live.store.merges_of(task.id)
    for merge in reversed(merges):
        if not checkout.git.has(merge.before, merge.after):
            raise Refused(
                "The repository no longer has the files as they were around its merge: it is "
                "another clone, or the task's refs were deleted. Revert it by hand."
            )
        reverted = trees.merge(checkout.git, merge.after, target, merge.before)
        if reverted.conflicts:
            raise Refused(
                f"Later edits overlap its changes in {listing(reverted.conflicts)}. "
                "Take those back first, or revert it by hand."
            )
        target = reverted.tree
    if len(merges) > 1 or task.run.before is not Status.MERGED:
        _join_the_follow_ups(live, task, checkout, without=target, with_merged=now)
    notes = tuple(_what_stays(task, checkout, merges, now))
    item = receipts.Item(task.id, task.run.mark, notes=notes)
    receipts.write(live.store, checkout, (now, target), (item,))


def _join_the_follow_ups(
    live: LiveTask, task: Task, checkout: Checkout, without: str, with_merged: str
) -> None:
    """Make one change of what was merged and of any follow-up, for `merge` to bring back."""
    git = checkout.git
    whole = trees.Merged(with_merged)
    if (follow_up := task.change) and task.run.before is not Status.MERGED:
        tree, conflicts = trees.merge(git, follow_up.base.tree, with_merged, follow_up.tree)
        whole = trees.Merged(tree, (*follow_up.conflicted, *conflicts))
    commit = git.whole_commit(without, checkout.head(), "pibridge base")
    origin = task.change.base.first if task.change else None
    base = Base(commit, without, live.store.last_merge(), origin, ledger.last_entry(checkout))
    refs.keep_for_undo(checkout, task.id, base, without, whole.tree)  # no attempt's ref holds these
    change = refs.save(checkout, task.id, None, base, whole.tree, task.title)
    live.record.change_replaced(replace(change, conflicted=whole.conflicts))


def _what_stays(
    task: Task, checkout: Checkout, merges: Sequence[MergeRecord], now: str
) -> Iterator[str]:
    root, git = checkout.root, checkout.git
    if task.commit:
        yield f"Its commit {task.commit[:12]} stays; the undoing is uncommitted."
    added = {
        d.path for one in merges for d in trees.deltas(git, one.before, one.after) if not d.old
    }
    unseen = {d.path for d in trees.deltas(git, merges[-1].after, now) if not d.new}
    if ignored := [path for path in sorted(added & unseen) if (root / path).is_file()]:
        yield f"Git now ignores {listing(ignored)}, so that was left where it is."
