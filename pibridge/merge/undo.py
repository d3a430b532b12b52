"""Taking a merged task, or some of its files, back out, as uncommitted edits."""

from collections.abc import Iterator, Sequence

from pibridge.errors import Refused
from pibridge.merge import landed, line, receipts
from pibridge.merge.context import checkout_locked
from pibridge.merge.landed import Step
from pibridge.repo import trees
from pibridge.repo.checkout import Checkout
from pibridge.repo.git import retried
from pibridge.repo.snapshot import snapshot
from pibridge.repo.traces import Trace
from pibridge.state.live import LiveTask
from pibridge.status import Status
from pibridge.system.text import listing
from pibridge.task import Outcome, Task, UndoJob

_NOT_VERIFIED = "What stays of it has not been verified on its own. A commit of it will be."


def undo(live: LiveTask, checkout: Checkout, job: UndoJob) -> Outcome:
    with line.turn(live, checkout), checkout_locked(live, checkout):
        task = live.task  # as it was before any try
        retried(lambda: _take_out(live, task, checkout, job.paths))
    return Outcome(Status.UNDONE)


def _take_out(live: LiveTask, task: Task, checkout: Checkout, paths: tuple[str, ...]) -> None:
    git, now = checkout.git, snapshot(checkout).tree
    steps = landed.steps(git, [task])[task.id]
    merged = {path for step in steps for path in step.paths}
    staying = merged.difference(paths or merged)
    if staying and staying == merged:
        raise Refused(f"It has not merged {listing(paths)}.")
    steps, target = [step.without(staying) for step in steps], now
    for step in reversed([step for step in steps if step.deltas and not step.was_there]):
        reverted = trees.merge(git, step.result(git), target, step.before)
        if reverted.conflicts:  # as they also do where the user has taken all its rounds out
            found = landed.traces_in(git, trees.entries(git, now), {task.id: steps})[task.id]
            rest = step.without(landed.paths_with(Trace.GONE, found))
            reverted = trees.merge(git, rest.result(git), target, step.before)
        if reverted.conflicts:
            raise Refused(
                f"Later edits overlap its changes in {listing(reverted.conflicts)}. "
                "Take those back first, or revert it by hand."
            )
        target = reverted.tree
    notes = (*_what_stays(task, checkout, steps, now), *[_NOT_VERIFIED] * bool(staying))
    undone = tuple(sorted(merged - staying)) if staying else ()
    item = receipts.Item(task.id, task.run.mark, notes=notes, paths=undone)
    receipts.write(live.store, checkout, (now, target), (item,))


def _what_stays(task: Task, checkout: Checkout, steps: Sequence[Step], now: str) -> Iterator[str]:
    if task.merges.commit and checkout.among([task.merges.commit], "HEAD"):
        yield f"Its commit {task.merges.commit[:12]} stays; the undoing is uncommitted."
    if before := sorted({path for step in steps if step.was_there for path in step.paths}):
        yield f"{listing(before)} had that change before the merge, and so keeps it."
    if added := {delta.path for step in steps for delta in step.deltas if not delta.old}:
        unseen = added - trees.entries(checkout.git, now).keys()
        if ignored := [path for path in sorted(unseen) if (checkout.root / path).is_file()]:
            yield f"Git now ignores {listing(ignored)}, so that was left where it is."
