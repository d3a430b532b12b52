"""What a follow-up, a merge or an undo makes of a task's rounds and merges. For `lifecycle`."""

from collections.abc import Iterable

from msgspec.structs import replace

from pibridge.change import Change
from pibridge.status import Status
from pibridge.task import MergeJob, MergeRecord, Rounds, Task


def with_new_round(task: Task) -> Task:
    # What a `merge` has failed to bring into the checkout is the worker's to mend.
    has_failed = isinstance(task.run.job, MergeJob) and task.status is not Status.MERGED
    old, unfinished = task.rounds, task.rounds.unfinished
    if old.earlier and old.latest and not old.latest.paths.isdisjoint(task.merges.left_out):
        unfinished += (old.latest,)
    new = replace(
        old,
        latest=task.to_merge if has_failed else None,
        is_merged=False,
        earlier=old.result,
        whole=old.result,
        unfinished=unfinished,
    )
    return replace(task, rounds=new)


def with_merge(task: Task, merge: MergeRecord, commit: str | None) -> Task:
    old, part = task.merges, task.run.merge.part
    rest = set(old.left_out) - (task.to_merge.paths if task.to_merge else set())
    new = replace(
        old,
        count=old.count + 1,
        records=(*old.records, merge),
        left_out=part.rest if part else tuple(sorted(rest)),
        gone=(),
        commit=commit,
        commit_branch=None,
    )
    return replace(task, merges=new, rounds=replace(task.rounds, is_merged=True))


def leaving_out(task: Task, paths: tuple[str, ...]) -> Task:
    old = task.merges
    counts = dict(old.taken_back) | dict.fromkeys(paths, old.count)
    new = replace(
        old,
        taken_back=tuple(counts.items()),
        left_out=tuple(sorted({*old.left_out, *paths})),
        mixed=_mixed_if_merged_again(task, paths),
    )
    return replace(task, merges=new)


def undone(task: Task) -> Task:
    """All its rounds are one change now, for `merge` to bring back."""
    none = replace(task.merges, count=0, records=(), taken_back=(), commit=None)
    return _as_one_round(replace(task, merges=none), task.result)


def discarded(task: Task) -> Task:
    """What it merged earlier stays in the checkout, and is missing from its rounds."""
    return _as_one_round(task, None)


def _as_one_round(task: Task, change: Change | None) -> Task:
    mixed = _mixed_if_merged_again(task, change.paths if change else ())
    return replace(
        task,
        rounds=Rounds(change, missing=task.merges.count, follow_ups=task.rounds.follow_ups),
        merges=replace(task.merges, mixed=mixed, left_out=(), gone=()),
    )


def _mixed_if_merged_again(task: Task, paths: Iterable[str]) -> tuple[str, ...]:
    """These files would come from the task's ref, where some may have others' lines in them."""
    mixed = set(paths).intersection(task.result.mixed if task.result else ())
    return tuple(sorted({*task.merges.mixed, *mixed}))
