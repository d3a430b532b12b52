"""The figures that `stats` works out and reports."""

from pibridge.task import Usage
from pibridge.value import Value


class ModelStats(Value):
    """The ended tasks that started on one model."""

    model: str
    tasks: int
    judged: int  # those whose first attempt says something about the model
    passed_first_try: int
    escalations: int
    merged: int
    median_seconds: float
    usage: Usage
    writing_usage: Usage  # without the tasks that only answer

    @property
    def first_try_rate(self) -> float | None:
        return self.passed_first_try / self.judged if self.judged else None

    @property
    def cost_per_merged(self) -> float | None:
        """Failed tasks are part of the price. It is unknown if any of the work had no price."""
        spent = self.writing_usage
        return spent.cost / self.merged if self.merged and not spent.unpriced else None


class Stats(Value):
    models: tuple[ModelStats, ...]
    usage: Usage
    reported_tasks: int  # those that a host heard about, and the next two are of these alone
    reported_tokens: int
    reported_characters: int
