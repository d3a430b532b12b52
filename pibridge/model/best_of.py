"""Best-of: several tries at one task, as a group of which only one member may be merged.

These are all the decisions that set tries apart from other members. Each function takes any tasks,
and treats those that are no tries in the ordinary way.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from pibridge.errors import Refused, UsageError
from pibridge.model.request import Request
from pibridge.model.status import Status
from pibridge.model.task import Task

MIN_TRIES, MAX_TRIES = 2, 5


def items(request: Request) -> list[str]:
    """The names of the tries that a request asks for, if any."""
    if request.best_of is not None and not MIN_TRIES <= request.best_of <= MAX_TRIES:
        raise UsageError(
            f"`bestOf` is {request.best_of}. Give {MIN_TRIES} to {MAX_TRIES}, or leave it out."
        )
    return [f"try {at + 1}" for at in range(request.best_of or 0)]


def tries(tasks: Iterable[Task]) -> list[Task]:
    return [task for task in tasks if task.request.best_of is not None]


def group_of(task: Task) -> str | None:
    """The group of tries that it belongs to."""
    return task.group if tries([task]) else None


def rivals(task: Task, members_of: Callable[[str], list[Task]]) -> list[Task]:
    """The other tries at the same task."""
    group = group_of(task)
    return [other for other in members_of(group) if other.id != task.id] if group else []


def may_share_a_batch(task: Task) -> bool:
    """A try is merged alone, since a rival may be in the same batch."""
    return not tries([task])


def winner(members: Iterable[Task]) -> Task | None:
    """The try that is merged."""
    return next((task for task in tries(members) if task.merges.count), None)


def only_the_best(members: Sequence[Task]) -> list[Task]:
    """The try that is merged, or else the first that passed with the fewest findings."""
    if not tries(members):
        return list(members)

    def rank(task: Task) -> tuple[bool, int, float]:
        return task.status is not Status.VERIFIED, len(task.findings), task.run.ended or 0

    return sorted((task for task in members if not task.lost_to), key=rank)[:1]


def deciding(members: Sequence[Task], may_succeed: Callable[[Task], bool]) -> list[Task]:
    """Those by which a group succeeds or fails. Of several tries, one that does well is enough."""
    return [task for task in tries(members) if may_succeed(task)] or list(members)


def awaited(not_done: Sequence[Task], is_one_done: bool) -> list[Task]:
    """The members that a task must still wait for, if it is to run after their group."""
    if is_one_done and tries(not_done):
        return []
    return [merged] if (merged := winner(not_done)) else list(not_done)


def reason_for_cancelling(task: Task) -> str:
    return f"{task.lost_to} passed first." if task.lost_to else ""


def refuse_a_loser(task: Task) -> None:
    """Call in the transaction that starts its run: until then, another try may be merged."""
    if task.lost_to:
        raise Refused(
            f"{task.lost_to}, another try at the same task, is merged. To take {task.id} "
            "instead, undo that first."
        )


def refuse_while_at_work(members: Iterable[Task]) -> None:
    """For a merge that has found no member to take."""
    if live := [task for task in tries(members) if task.live]:
        raise Refused(f"No try of {live[0].group} has passed yet. Wait for them to end.")


def refuse_to_commit_rivals(tasks: Iterable[Task]) -> None:
    counts = Counter(task.group for task in tries(tasks))
    if group := next((name for name, count in counts.items() if count > 1), None):
        raise Refused(f"The tries of {group} all do the same task. Commit only one of them.")
