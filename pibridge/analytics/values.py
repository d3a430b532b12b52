"""The values of `trial`, which measures models, and the figures that `stats` works out."""

from pibridge.model import Value
from pibridge.model.request import Check, Plan
from pibridge.model.results import Attempt, Review, Usage

USUAL_COMMITS, MOST_COMMITS, MOST_MODELS = 30, 100, 12
ENOUGH_COMMITS = 20  # with fewer, a pass rate is uncertain by more than 20 points either way
ENOUGH_TASKS = 10  # judged ones, before `stats` compares or advises
REUSED_DAYS = 7
FAILS_ITS_CHECK = "fails its own check"


class Problem(Value):
    """A commit whose tests fail on its parent, and pass with it."""

    commit: str
    message: str
    tests: tuple[str, ...]
    check: Check

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


class UnusableCommit(Value):
    commit: str
    reason: str
    detail: str = ""


class Trial(Value):
    """What is to be measured."""

    plan: Plan  # that each attempt's is made from
    verify: str  # as it was given
    models: tuple[str, ...]
    problems: tuple[Problem, ...]
    unusable: tuple[UnusableCommit, ...]
    is_sandboxed: bool


class SuggestedLadder(Value):
    ladder: tuple[str, ...]
    best: str  # the model to match
    passed: int  # of the problems, had the ladder been climbed
    best_passed: int
    share: float  # of what the best model took
    by_time: bool  # and not by money, for want of a price
    paid_share: float | None  # by money, of the rungs that have a price
    saved_each: float | None  # dollars, for each task


class Cost(Value):
    usage: Usage = Usage()
    seconds: float = 0.0


class Score(Value):
    """One model's judged attempts."""

    model: str
    tried: int
    passed: int
    likely: tuple[float, float]  # the range of its true pass rate
    spent: Cost
    wasted: Cost  # on those that failed

    @property
    def rate(self) -> float | None:
        return self.passed / self.tried if self.tried else None


class TrialResults(Value):
    """How far a trial has come."""

    scores: tuple[Score, ...]  # the best first
    compared: int  # problems that every model with a result has tried
    choice: SuggestedLadder | None
    spent: Usage  # also on attempts that did not count
    missing: tuple[tuple[Problem, str], ...]  # with the model that has yet to try it
    troubles: tuple[tuple[str, int, str], ...]  # a model, its attempts that did not count, and why
    estimate: dict[str, float | None]  # by model: dollars for its missing attempts


class MergeStats(Value):
    """Some write tasks. The failed ones are part of the price of the others."""

    merged: int
    spent: Cost

    @property
    def cost_each(self) -> float | None:
        """It is unknown if any of the work had no price."""
        usage = self.spent.usage
        return usage.cost / self.merged if self.merged and not usage.unpriced else None

    @property
    def seconds_each(self) -> float | None:
        return self.spent.seconds / self.merged if self.merged else None


class ModelStats(Value):
    """The ended tasks that started on one model."""

    model: str
    tasks: int
    judged: int  # those whose first attempt says something about the model
    passed_first_try: int
    escalations: int
    median_seconds: float
    usage: Usage
    merges: MergeStats

    @property
    def first_try_rate(self) -> float | None:
        return self.passed_first_try / self.judged if self.judged else None


class TopModelEstimate(Value):
    """An estimate of what the same tasks would have taken with only the top model."""

    model: str
    tasks: int
    dollars: float | None
    seconds: float | None
    attempts: int  # of the top model, that it rests on. With none, it rests on prices
    actual: Cost


class Stats(Value):
    models: tuple[ModelStats, ...]
    usage: Usage
    reviews: tuple[Review, ...]  # whose usage is part of that
    follow_ups: tuple[Attempt, ...]  # and so is theirs
    judged_tasks: int
    reported_tasks: int  # those that a host heard about, and the next two are of these alone
    reported_tokens: int
    reported_characters: int
    merges: MergeStats
    rungs: tuple[Score, ...]
    wasted: Cost
    ladder: tuple[str, ...]  # as configured, from the default model up
    suggested: tuple[str, ...] | None
    top_alone: TopModelEstimate | None
