"""Is the cheap model worth it? Figures from the stored tasks, and no estimates."""

from collections.abc import Iterable
from statistics import median

from pibridge.stats import ModelStats, Stats
from pibridge.status import Status
from pibridge.task import Task, Usage

# A first attempt that ended like this says something about the model.
_PASSED = {Status.VERIFIED, Status.CONFLICT}
_NOT_JUDGED = {
    *(Status.UNVERIFIED, Status.UNREACHABLE, Status.SETUP_FAILED),
    *(Status.ERROR, Status.CANCELLED, Status.INTERRUPTED, Status.NEEDS_INPUT),
}


def stats(tasks: Iterable[Task]) -> Stats:
    """A task counts for the model that it started on, with all that later models cost."""
    ended = [task for task in tasks if task.attempts and not task.live]
    by_model: dict[str, list[Task]] = {}
    for task in ended:
        by_model.setdefault(task.attempts[0].model, []).append(task)
    models = (_of_model(model, own) for model, own in by_model.items())
    return Stats(
        models=tuple(sorted(models, key=lambda row: -row.tasks)),
        usage=sum((task.usage for task in ended), Usage()),
        reported_tasks=sum(task.reported > 0 for task in ended),
        reported_tokens=sum(task.usage.tokens for task in ended if task.reported),
        reported_characters=sum(task.reported for task in ended),
    )


def _of_model(model: str, tasks: list[Task]) -> ModelStats:
    writing = [t for t in tasks if t.plan.mode == "implement" and not t.plan.throwaway]
    firsts = [task.attempts[0].status for task in writing]
    return ModelStats(
        model=model,
        tasks=len(tasks),
        judged=sum(status not in _NOT_JUDGED for status in firsts),
        passed_first_try=sum(status in _PASSED for status in firsts),
        escalations=sum(_escalated(task) for task in tasks),
        merged=sum(task.times_merged > 0 for task in tasks),
        median_seconds=median(task.seconds for task in tasks),
        usage=sum((task.usage for task in tasks), Usage()),
        writing_usage=sum((task.usage for task in writing), Usage()),
    )


def _escalated(task: Task) -> bool:
    pairs = zip(task.attempts, task.attempts[1:], strict=False)
    return any(one.model != then.model and one.status not in _NOT_JUDGED for one, then in pairs)
