"""Taking a merged task, or some of its files, back out, as uncommitted edits."""

from collections.abc import Iterator, Sequence

from pibridge.errors import Refused
from pibridge.git import trees
from pibridge.git.checkout import Checkout
from pibridge.git.command import retried
from pibridge.git.snapshot import snapshot
from pibridge.merge import context, merged_changes, write_checkout
from pibridge.merge.context import checkout_locked
from pibridge.merge.merged_changes import MergedStep, Trace
from pibridge.model.results import Outcome
from pibridge.model.run import UndoJob
from pibridge.model.status import Status
from pibridge.model.task import Task
from pibridge.store.run_context import RunContext
from pibridge.system.text import listing

_NOT_VERIFIED = "What stays of it has not been verified on its own. A commit of it will be."


def undo(run_context: RunContext, checkout: Checkout, job: UndoJob) -> Outcome:
    with context.turn_at_checkout(run_context, checkout), checkout_locked(run_context, checkout):
        task = run_context.task  # as it was before any try
        retried(lambda: _take_out(run_context, task, checkout, job.paths))
    return Outcome(Status.UNDONE)


def _take_out(
    run_context: RunContext, task: Task, checkout: Checkout, paths: tuple[str, ...]
) -> None:
    git, now = checkout.git, snapshot(checkout).tree
    steps = merged_changes.steps(git, [task])[task.id]
    merged = {path for step in steps for path in step.paths}
    staying = merged.difference(paths or merged)
    if staying and staying == merged:
        raise Refused(f"It has not merged {listing(paths)}.")
    steps, target = [step.without(staying) for step in steps], now
    for step in reversed([step for step in steps if step.deltas and not step.was_there]):
        reverted = trees.merge(git, step.result(git), target, step.before)
        if reverted.conflicts:  # as they also do where the user has taken all its rounds out
            found = merged_changes.traces_in(git, trees.entries(git, now), {task.id: steps})[
                task.id
            ]
            rest = step.without(merged_changes.paths_with(Trace.GONE, found))
            reverted = trees.merge(git, rest.result(git), target, step.before)
        if reverted.conflicts:
            raise Refused(
                f"Later edits overlap its changes in {listing(reverted.conflicts)}. "
                "Take those back first, or revert it by hand."
            )
        target = reverted.tree
    notes = (*_what_stays(task, checkout, steps, now), *[_NOT_VERIFIED] * bool(staying))
    undone = tuple(sorted(merged - staying)) if staying else ()
    item = write_checkout.ReceiptItem(task.id, task.run.mark, notes=notes, paths=undone)
    write_checkout.write_with_receipt(run_context.store, checkout, (now, target), (item,))


def _what_stays(
    task: Task, checkout: Checkout, steps: Sequence[MergedStep], now: str
) -> Iterator[str]:
    if task.merges.commit and checkout.among([task.merges.commit], "HEAD"):
        yield f"Its commit {task.merges.commit[:12]} stays; the undoing is uncommitted."
    if before := sorted({path for step in steps if step.was_there for path in step.paths}):
        yield f"{listing(before)} had that change before the merge, and so keeps it."
    if added := {delta.path for step in steps for delta in step.deltas if not delta.old}:
        unseen = added - trees.entries(checkout.git, now).keys()
        if ignored := [path for path in sorted(unseen) if (checkout.root / path).is_file()]:
            yield f"Git now ignores {listing(ignored)}, so that was left where it is."
