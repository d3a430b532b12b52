"""The merge queue, one per checkout.

1. Tasks merge in the order in which they join. Only the first, the head, acts.
2. Only a candidate that passed is written. The candidate is the checkout as it was when the merge
   began, plus the change. If the checkout is still the task's base, with the same ignored files,
   the attempt has just verified that very tree, and it is not verified again.
3. Any other candidate must pass the task's own checks, and those of every task that was merged
   after this one first started. An earlier check that also fails without this task does not count.
   A task's suite is run on every candidate, and must be no worse than without the change.
4. The head takes the waiting tasks with the same environment into its batch, and each distinct
   command is run once for them all. If one fails, the member that makes it fail is searched for
   and left out. Those that were left out keep their places, as do all if the head dies. Only the
   head is ever blamed: the others get their own turn.
5. If the checkout's files change during the verification, the merge starts again. After three
   tries the task is `blocked`. So that a user who is typing does not hold it up for ever, edits by
   hand to other files start it again only once. After that they count as made after the merge.
6. Any ending but `merged` leaves the checkout as it was. A head that passes, and has yet to be
   reviewed, leaves the queue as `verified`.
7. Tasks of other PIBRIDGE_HOMEs take turns with ours, and rule 3 covers their merges too.

`context` does the waiting, `batch` the decisions, `candidates` asks the verifier and explains a
failure, and `write_checkout` writes the files and tells the store and the `merge_log`.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.errors import GitError, Refused, Stalled
from pibridge.git import refs, trees
from pibridge.git.command import retried
from pibridge.git.snapshot import snapshot
from pibridge.merge import batch, candidates, hook_edits, merged_changes, write_checkout
from pibridge.merge.batch import BatchMember
from pibridge.merge.branch import Commit
from pibridge.merge.candidates import CandidateChecks
from pibridge.merge.context import MergeContext, checkout_locked, turn_at_checkout, waiting_tasks
from pibridge.merge.write_checkout import CheckoutChanged, NotWritten, PathCollision, UnsafeWrite
from pibridge.model.results import Outcome
from pibridge.model.rounds import MergeRecord
from pibridge.model.status import Status
from pibridge.model.task import Task
from pibridge.store import merge_log
from pibridge.system.text import listing, storable
from pibridge.verify import holdout
from pibridge.verify.conflicts import markers_left

MOST_TRIES = 3
_MERGED = Outcome(Status.MERGED)


class CommitOfMerge(NamedTuple):
    commit: Commit
    files: str  # the candidate, with what the user's hooks have made of it
    notes: tuple[str, ...]
    restaged: tuple[str, str] | None  # its tree before the hooks changed it, and after


# For `merge=commit`: the head's commit, or None if none is needed. It may refuse.
PrepareCommit = Callable[[MergeContext, BatchMember], CommitOfMerge | None]


class _RidersFailed(Exception):
    """These tasks, by id, kept a batch from being written."""


def merge(context: MergeContext, prepare_commit: PrepareCommit) -> Outcome:
    run_context = context.run_context
    try:
        with turn_at_checkout(run_context, context.checkout, context.environment):
            outcome = (
                _MERGED if run_context.was_merged_in_a_batch() else _lead(context, prepare_commit)
            )
    except (Stalled, OSError) as error:
        outcome = Outcome(Status.BLOCKED, str(error))
    if (
        run_context.was_merged_in_a_batch()
    ):  # perhaps by a head that died, whose write was settled late
        return _MERGED
    outcome = holdout.concealed(outcome)
    run_context.lifecycle.not_merged(outcome, (*batch.remarks(run_context.task), *outcome.notes))
    return outcome


def _lead(context: MergeContext, prepare_commit: PrepareCommit) -> Outcome:
    """The head's turn, with as many tries as it needs."""
    left_out, tries = set[str](), 0

    def try_once() -> Outcome:
        unresolved = markers_left(context.checkout.git, context.change)
        outcome = unresolved or _merge_if_unchanged(context)
        return outcome or _verify_and_merge(context, left_out, prepare_commit, is_first=not tries)

    while True:
        try:
            return retried(try_once)
        except _RidersFailed as failed:
            left_out.update(failed.args)
            if context.task.id in left_out:
                return Outcome(Status.BLOCKED, "It lost its place in the merge queue.")
        except CheckoutChanged as error:
            if (tries := tries + 1) == MOST_TRIES:
                return Outcome(Status.BLOCKED, f"The task's files keep moving. {error}")
        except PathCollision as error:
            return Outcome(Status.CONFLICT, str(error))
        except (UnsafeWrite, Refused, GitError) as error:
            return Outcome(Status.BLOCKED, str(error))
        except OSError as error:
            return Outcome(Status.BLOCKED, f"The change could not be written: {error}.")


def _merge_if_unchanged(context: MergeContext) -> Outcome | None:
    """Rule 2: the short way, for a checkout that is as the task found it."""
    task, change = context.task, context.change
    if task.run.grouped and _riders(context, ()):  # they would have to run this task's check anyway
        return None
    if task.awaits_review:
        return None
    with checkout_locked(context.run_context, context.checkout):
        if context.run_context.was_merged_in_a_batch():  # taking the lock has settled that
            return _MERGED
        now = snapshot(context.checkout).tree
        since = merge_log.merged_since(context.checkout, change.base.first)
        if not batch.has_passed_already(task, now, since):
            return None
        assert task.check
        with context.verifier_for(now, task.plan.branch) as verifier:
            since_start = task.run.started
            if not all(verifier.has_passed(change.tree, one, since_start) for one in task.checks):
                return None
        last = task.verification
        passed = Outcome(Status.VERIFIED, verdict=last.verdict, withheld=last.withheld)
        _write(context, [BatchMember(task, change, now, change.tree)], [passed])
    return _MERGED


def _verify_and_merge(
    context: MergeContext,
    left_out: Container[str],
    prepare_commit: PrepareCommit,
    *,
    is_first: bool,
) -> Outcome:
    """Rules 3 to 5."""
    run_context, checkout, change = context.run_context, context.checkout, context.change
    with run_context.verify_slot(context.max_verify):
        with checkout_locked(run_context, checkout):  # the wait for the slot may have been long
            at, now = checkout.head(), snapshot(checkout).tree
        merged = hook_edits.merged_despite_hooks(
            checkout.git,
            (change.base.tree, change.tree),
            now,
            lambda: run_context.store.merges_into(str(checkout.root)),
            hooks_follow=context.task.request.merge == "commit",
        )
        if merged.conflicts:
            clash = f"Its changes clash with the checkout's in {listing(merged.conflicts, 20)}."
            return Outcome(Status.CONFLICT, clash)
        head = BatchMember(context.task, change, now, merged.tree)
        members = _stacked(context, [head], _riders(context, left_out))
        with context.verifier_for(now, context.task.plan.branch) as verifier:
            checks = CandidateChecks(context, verifier, "in the merge queue")
            members, outcomes = batch.sift(members, checks, lambda rest: _restacked(context, rest))
            if outcomes[0].status is not Status.VERIFIED:
                return candidates.blame(checks, head, outcomes[0])
            if head.task.awaits_review:
                return outcomes[0]
        made = prepare_commit(context, head) if head.task.request.merge == "commit" else None
    if made:
        members = [head._replace(after=made.files)]
        outcomes = [replace(outcomes[0], notes=(*outcomes[0].notes, *made.notes))]
    with checkout_locked(run_context, checkout):
        is_checked = bool(batch.requirements([one.task for one in members], ()))
        if is_checked and (is_first or checkout.head() != at) and snapshot(checkout).tree != now:
            raise CheckoutChanged("The checkout changed while it was being verified.")
        _write(context, members, outcomes, made)
    return _MERGED


def _riders(context: MergeContext, left_out: Container[str]) -> list[Task]:
    """The waiting tasks that may go with the head. A commit is made alone."""
    head = context.task
    is_alone = head.request.merge == "commit" or head.awaits_review
    waiting = [] if is_alone else waiting_tasks(context.run_context)
    riders = [task for task in waiting if task.id not in left_out and batch.may_join(head, task)]
    return list(filter(context.shares_verifier, riders))[: batch.LARGEST - 1]


def _stacked(
    context: MergeContext, members: list[BatchMember], more: Iterable[Task]
) -> list[BatchMember]:
    """With more tasks, each merged onto the one before, but for those whose lines clash."""
    for task in more:
        change, top = task.to_merge, members[-1].after
        assert change
        merged = trees.merge(context.checkout.git, change.base.tree, top, change.tree)
        if not merged.conflicts:
            members.append(BatchMember(task, change, top, merged.tree))
    return members


def _restacked(context: MergeContext, members: Sequence[BatchMember]) -> list[BatchMember]:
    """Close the gap that a member has left."""
    gaps = (at for at, one in enumerate(members) if at and one.before != members[at - 1].after)
    gap = next(gaps, len(members))
    return _stacked(context, list(members[:gap]), (member.task for member in members[gap:]))


def _write(
    context: MergeContext,
    members: Sequence[BatchMember],
    passed: Sequence[Outcome],
    made: CommitOfMerge | None = None,
) -> None:
    """Call within `checkout_locked`: a cancelled task leaves the queue only under the same lock."""
    still_waiting = {task.run.mark for task in waiting_tasks(context.run_context)}
    context.run_context.raise_if_cancelled(at_once=True)
    if gone := [one.task.id for one in members if one.task.run.mark not in still_waiting]:
        raise _RidersFailed(*gone)
    items = []
    commit, restaged = (made.commit, made.restaged) if made else (None, None)
    for member, outcome in zip(members, passed, strict=True):
        task, change, before, after = member
        if (before, after) != (change.base.tree, change.tree):
            refs.keep_for_undo(context.checkout, task.id, change.base, before, after)
        if restaged:
            refs.keep_for_undo(context.checkout, task.id, change.base, *restaged)
        items.append(
            write_checkout.ReceiptItem(
                task=task.id,
                mark=task.run.mark,
                merge=replace(_as_merged(context, member), restaged=restaged),
                gone=merged_changes.gone_from(context.checkout.git, task, before),
                verdict=outcome.verdict,
                notes=(*batch.remarks(task), *outcome.notes),
                commit=commit.id if commit else None,
                suite=outcome.suite,
                withheld=outcome.withheld,
            )
        )
    whole = members[0].before, members[-1].after
    try:
        write_checkout.write_with_receipt(
            context.run_context.store, context.checkout, whole, tuple(items), commit
        )
    except NotWritten as error:
        if riders := [one.task.id for one in members[1:] if _writes(context, one, error.paths)]:
            raise _RidersFailed(*riders) from None
        raise


def _as_merged(context: MergeContext, member: BatchMember) -> MergeRecord:
    task, change, before, after = member
    record = MergeRecord(task.id, before, after, task.check, holdout=task.plan.holdout)
    if (source := (change.base.tree, change.tree)) != (before, after):
        written = trees.deltas(context.checkout.git, before, after)
        if not change.paths <= {storable(delta.path) for delta in written}:
            return replace(record, source=source)
    return record


def _writes(context: MergeContext, member: BatchMember, paths: Container[str]) -> bool:
    changes = trees.deltas(context.checkout.git, member.before, member.after)
    return any(change.path in paths for change in changes)
