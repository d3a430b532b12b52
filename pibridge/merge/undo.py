"""Taking a merged task, or some of its files, back out, as uncommitted edits.

What stays must still pass, which `dependents` sees to first.
"""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from pibridge.errors import Refused
from pibridge.git import trees
from pibridge.git.checkout import Checkout
from pibridge.git.command import retried
from pibridge.git.snapshot import snapshot
from pibridge.merge import merged_changes, write_checkout
from pibridge.merge.context import MergeContext, checkout_locked, turn_at_checkout
from pibridge.merge.dependents import require_unharmed, without_steps
from pibridge.merge.merged_changes import MergedStep
from pibridge.model.results import Outcome
from pibridge.model.run import UndoJob
from pibridge.model.status import Status
from pibridge.model.task import Task
from pibridge.store.run_context import RunContext
from pibridge.system.text import listing


def undo(
    run_context: RunContext, checkout: Checkout, job: UndoJob, context: Callable[[], MergeContext]
) -> Outcome:
    """`context` takes a while, and is called only if there is a check to run."""
    with turn_at_checkout(run_context, checkout):
        task = run_context.task  # as it was before any try
        steps = merged_changes.steps(checkout.git, [task])[task.id]
        merged = {path for step in steps for path in step.paths}
        staying = merged.difference(job.paths or merged)
        if staying and staying == merged:
            raise Refused(f"It has not merged {listing(job.paths)}.")
        steps = [step.without(staying) for step in steps]
        job = replace(job, paths=tuple(sorted(merged - staying)) if staying else ())
        checked = retried(lambda: require_unharmed(run_context, checkout, job, steps, context))
        item = write_checkout.ReceiptItem(task.id, task.run.mark, notes=checked, paths=job.paths)
        with checkout_locked(run_context, checkout):
            retried(lambda: _take_out(run_context, task, checkout, steps, item))
    return Outcome(Status.UNDONE)


def _take_out(
    run_context: RunContext,
    task: Task,
    checkout: Checkout,
    steps: Sequence[MergedStep],
    item: write_checkout.ReceiptItem,
) -> None:
    now = snapshot(checkout).tree
    target = without_steps(run_context.store, checkout, now, steps)
    item = replace(item, notes=(*_what_stays(task, checkout, steps, now), *item.notes))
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
