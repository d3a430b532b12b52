"""When a group starts another member, merges those that have passed, or pauses. Decisions only."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pibridge.report import likeness
from pibridge.status import FAILED, SUCCESS, Status
from pibridge.task import Task

SEVERAL = 5  # members that fail alike, with none passed, put the template in doubt
FULL_BATCH = 32
LULL_SECONDS = 30.0
LULL_FOR_REWORK_SECONDS = 10.0

_NOT_THE_TEMPLATE = {Status.CANCELLED, Status.INTERRUPTED, Status.OVER_BUDGET}


class Doubt(NamedTuple):
    """The most common way in which members have failed, as long as none has done well."""

    members: int = 0
    status: Status | None = None


def doubt(ended: Sequence[Task]) -> Doubt | None:
    """None once a member has shown that the template can work."""
    if any(task.status in SUCCESS or task.status is Status.UNVERIFIED for task in ended):
        return None
    failed = (task for task in ended if task.status in FAILED - _NOT_THE_TEMPLATE or task.asks)
    # A reason is in the worker's own words, or names the member's files. A command's output is not.
    ways = Counter(likeness.of(task)._replace(reason="") for task in failed)
    return next((Doubt(count, way.status) for way, count in ways.most_common(1)), Doubt())


def may_start(doubted: Doubt | None, started: int, max_workers: int) -> bool:
    """Until one does well, a member that fails like the others is not replaced by the next."""
    if not doubted:
        return True
    return doubted.members < SEVERAL and doubted.members + started < max(SEVERAL, max_workers)


def keep_clashing(members: Sequence[Task]) -> bool:
    """Whether members get in each other's way so often that they must go one at a time."""
    clashed = list(filter(_has_clashed, members))
    if len(clashed) < 2:
        return False
    # Going one at a time ends the clashes, so what counts is how many members change those files.
    touches = Counter(file.path for task in members for file in task.files)
    most = max((touches[file.path] for task in clashed for file in task.files), default=0)
    return 2 * most > sum(bool(task.files) for task in members)


def _has_clashed(task: Task) -> bool:
    return Status.CONFLICT in (task.status, *(attempt.status for attempt in task.attempts))


def share_a_file(passed: Sequence[Task], members: Sequence[Task]) -> bool:
    """Then waiting would keep those that start next from seeing a change that they clash with."""
    kept = (task for task in members if task.status in (Status.MERGING, Status.MERGED))
    touches = Counter(file.path for task in kept for file in task.files)
    return any(touches[file.path] > 1 for task in passed for file in task.files)


def reason_to_pause(doubted: Doubt | None, started: int) -> str | None:
    """`started` counts the live members that have had a worker: one of them may yet do well."""
    if not doubted or doubted.members < SEVERAL or started:
        return None
    return (
        f"Paused when {doubted.members} had ended as {doubted.status} in the same way and none had "
        "passed: the template is probably wrong."
    )


def is_time_to_merge(
    passed: Sequence[Task], coming: Sequence[Task], lull: float, earlier_checks: int
) -> bool:
    """Members wait for each other, since each batch runs the checks of those before it again.

    `coming` are at work or may start, `lull` is the time since a member last passed, and
    `earlier_checks` is how many a batch would run again now.
    """
    if not coming or len(passed) >= FULL_BATCH or not all(task.run.work for task in passed):
        return True
    if min(map(_round, coming)) > min(map(_round, passed)):  # only rework is left to wait for
        return lull >= LULL_FOR_REWORK_SECONDS
    return lull >= LULL_SECONDS and len(passed) >= earlier_checks


def _round(task: Task) -> int:
    """The number of the attempt that it is making, has just made, or waits to make."""
    return len(task.attempts) + (task.status is Status.QUEUED)
