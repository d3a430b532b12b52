"""How a task went, without its texts. It is kept after the task is gone."""

from msgspec.structs import replace

from pibridge.model import Value, best_of
from pibridge.model.request import Check
from pibridge.model.results import Attempt, Usage
from pibridge.model.task import Task


class TaskHistory(Value):
    created: float
    ended: float | None  # None while it is live
    attempts: tuple[Attempt, ...] = ()
    seconds: float = 0.0
    writes: bool = False
    merged: bool = False
    reported: int = 0
    is_checked: bool = False  # without a check, only its failures would be known
    try_of: str | None = None  # the group of several tries at one task
    checking: str | None = None  # a skipped model that this live task is about to try again
    trial: tuple[str, str, Check] | None = None  # the commit, the model and the check
    reason: str = ""  # for its ending, in a trial

    @property
    def usage(self) -> Usage:
        return sum((attempt.usage_with_review for attempt in self.attempts), Usage())


def history_of(task: Task) -> TaskHistory:
    plan = task.plan
    attempts = tuple(replace(attempt, reason="") for attempt in task.attempts)
    return TaskHistory(
        created=task.created,
        ended=task.run.ended,
        attempts=attempts,
        seconds=task.seconds,
        writes=plan.mode == "implement" and not plan.throwaway,
        merged=task.merges.count > 0,
        reported=task.reported,
        is_checked=bool(plan.check),
        try_of=best_of.group_of(task),
        reason=task.reason[:300] if plan.trial else "",
        checking=plan.route.checking if plan.route and task.live else None,
        trial=(plan.trial, plan.model, plan.check) if plan.trial and plan.check else None,
    )
