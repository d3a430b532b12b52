"""Which rungs of the ladder pay in a repository, going by what its past attempts say of each model.

A rung pays if what it saves the rungs above is more than it costs. The trap is that those above see
only the tasks that others have failed, which are harder and dearer than most. So each figure is
taken back to an average task, by the share of tasks that get as far as that attempt did.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import permutations, takewhile
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.model.history import TaskHistory
from pibridge.model.request import MAX_REWORK, LearntLadder, Plan, SkippedModel
from pibridge.model.results import Attempt
from pibridge.model.status import Status

RECENT_TASKS = 500  # older ones are forgotten, since models and repositories change
LEAST_TRIED = 3  # before a rung may be skipped

# These were set by replaying public results, with benchmarks/economy.py.
_DEARER_WHEN_HARD = 0.6  # by how much, for a task that next to no others get as far as
_USUAL_RATE, _USUAL_RATE_WEIGHT = 0.55, 6  # what is assumed of a model, as so many attempts
_CHECKING_SHARE = 0.002  # of all spending, for trying a skipped rung again
_SHORTEST_REST, _LONGEST_REST, _REST_GROWTH = 10, 100, 3  # in tasks
_SUREST = 0.99
_HOPELESS, _HOPELESS_AFTER = 1e-9, 5  # failures with no pass. However cheap, it still takes time

Ladder = tuple[str, ...]

PASSED = frozenset({Status.VERIFIED, Status.CONFLICT})  # a conflict is found only after a pass
_WRONG = frozenset(
    {Status.VERIFY_FAILED, Status.OUT_OF_SCOPE, Status.TESTS_CHANGED, Status.FLAGGED}
)
_BROKEN_OFF = frozenset({Status.NO_CHANGES, Status.GAVE_UP, Status.DEGRADED, Status.TIMEOUT})

_UNPRICED_SHARE = 0.1  # of a second of the top model, for a second of one that has no price
_Z = 1.96  # for 95 %


class Expense(NamedTuple):
    dollars: float | None  # None if it is not known
    seconds: float


class Sample(NamedTuple):
    model: str
    passed: bool
    expense: Expense
    is_whole: bool = True  # it was not broken off, so its expense is that of doing the task


class Tally(NamedTuple):
    """One model's judged attempts."""

    tried: int = 0
    passed: int = 0
    whole: int = 0
    chances: float = 0.0  # the attempts, of which one at a hard task counts for less
    load: float = 0.0  # the attempts, of which one at a hard task counts for more
    priced_load: float = 0.0
    dollars: float = 0.0
    seconds: float = 0.0

    @property
    def rate(self) -> float:
        """Of passing an average task."""
        if not self.passed:  # it may be one that never does, as small local models often are
            return 0.5 / (self.chances + 1) if self.chances < _HOPELESS_AFTER else _HOPELESS
        assumed = _USUAL_RATE * _USUAL_RATE_WEIGHT
        return min((self.passed + assumed) / (self.chances + _USUAL_RATE_WEIGHT), _SUREST)

    @property
    def expense(self) -> Expense:
        """Of an attempt at an average task."""
        dollars = self.dollars / self.priced_load if self.priced_load else None
        return Expense(dollars, self.seconds / self.load)

    @property
    def is_a_yardstick(self) -> bool:
        """A model that mostly breaks off looks cheap, and would push out those that do the work."""
        return 0 < self.tried <= 2 * self.whole

    @property
    def is_known(self) -> bool:
        """Well enough to tell the user what it costs, or that others should give way to it."""
        return self.is_a_yardstick and self.tried >= LEAST_TRIED

    def with_one(self, sample: Sample, failed: Sequence[float]) -> "Tally":
        """`failed` are the pass rates of the models that had failed the task."""
        (dollars, seconds), reach = sample.expense, _reach(failed)
        chance = 1 - _reach([*failed, self.rate]) / reach
        return Tally(
            tried=self.tried + 1,
            passed=self.passed + sample.passed,
            whole=self.whole + sample.is_whole,
            chances=self.chances + chance / self.rate,
            load=self.load + _load(reach),
            priced_load=self.priced_load + _load(reach) * (dollars is not None),
            dollars=self.dollars + (dollars or 0),
            seconds=self.seconds + seconds,
        )


class Experience(NamedTuple):
    tasks: int = 0
    tallies: Mapping[str, Tally] = {}
    last_used: Mapping[str, int] = {}  # by model: how many tasks there had been by then

    def after(self, samples: Sequence[Sample], also_used: Iterable[str] = ()) -> "Experience":
        """With one more task. `also_used` are models that had their turn and taught nothing."""
        tallies, tasks = dict(self.tallies), self.tasks + bool(samples)
        failed: list[float] = []
        for sample in samples:
            before = tallies.get(sample.model, Tally())
            tallies[sample.model] = before.with_one(sample, failed)
            failed += [before.rate] if before.passed else []  # or its failure says nothing
        used = dict.fromkeys([*(sample.model for sample in samples), *also_used], tasks)
        return Experience(tasks, tallies, {**self.last_used, **used})


def experience_of(histories: Iterable[TaskHistory]) -> Experience:
    """Oldest first."""
    known, counted = Experience(), set[str | None]()
    for history in (one for one in histories if one.is_checked and not one.trial):
        # Several tries at one task say little more than one does.
        samples = [] if history.try_of and history.try_of in counted else climb(history.attempts)
        counted.add(history.try_of if samples else None)
        used = [*(attempt.model for attempt in history.attempts), *filter(None, [history.checking])]
        known = known.after(samples, used)
    return known


def applied(plan: Plan, histories: Iterable[TaskHistory]) -> Plan:
    """The plan with the ladder that it is to climb. A skipped rung takes its rework with it."""
    written = plan.ladder[plan.ladder.index(plan.model) :]
    chosen = route(written, experience_of(histories))
    spare = max(plan.rework - (len(written) - 1), 0)
    rework = min(plan.rework, len(chosen.ladder) - 1 + spare)
    plan = replace(plan, model=chosen.ladder[0], ladder=chosen.ladder, rework=rework)
    return replace(plan, learns=False, route=chosen)


def route(written: Ladder, known: Experience) -> LearntLadder:
    """The cheapest order of the rungs, or now and then the cheapest that has a skipped one."""
    if not (costs := _expected_costs(written, known)):
        return LearntLadder(written, written)
    ladder = best = min(costs, key=costs.__getitem__)
    checking = None
    for model in sorted(set(written) - set(best), key=lambda m: (known.last_used[m], m)):
        trying = min((one for one in costs if model in one), key=costs.__getitem__)
        loss = costs[trying] / costs[best] - 1 if costs[best] else 0
        if _is_due(known, model, loss):
            ladder, checking = trying, model
            break
    skipped = (_skip(model, written, known) for model in written if model not in ladder)
    return LearntLadder(written, ladder, tuple(skipped), checking)


def cheapest(written: Ladder, known: Experience) -> Ladder | None:
    """None while too little is known to say."""
    costs = _expected_costs(written, known)
    is_known = any(known.tallies.get(model, Tally()).tried >= LEAST_TRIED for model in written[:-1])
    best = min(costs, key=costs.__getitem__, default=written)
    is_safe = best == written or known.tallies[_measured(written, known)[-1]].is_known
    return best if is_known and is_safe else None


def _is_due(known: Experience, model: str, loss: float) -> bool:
    """The more it is likely to lose, and the longer it has been known, the longer it rests."""
    last = known.last_used[model]
    rest = min(loss / _CHECKING_SHARE, _REST_GROWTH * last, _LONGEST_REST)
    return known.tasks - last >= max(rest, _SHORTEST_REST)


def _measured(written: Ladder, known: Experience) -> Ladder:
    """The rungs from the foot up to a yardstick. Nothing is skipped to get to any above that."""
    seen = list(takewhile(known.tallies.__contains__, written))
    while seen and not known.tallies[seen[-1]].is_a_yardstick:
        seen.pop()
    return tuple(seen)


def _expected_costs(written: Ladder, known: Experience) -> dict[Ladder, float]:
    """Of each ladder that may be climbed instead, the one as written first."""
    if len(measured := _measured(written, known)) < 2:
        return {}
    tallies, top = known.tallies, known.tallies[measured[-1]].expense
    weights = {model: weight(tallies[model].expense, top) for model in measured}

    rates = {model: tallies[model].rate for model in measured}

    def cost(ladder: Ladder) -> float:
        reaches = (_reach([rates[model] for model in ladder[:at]]) for at in range(len(ladder)))
        pairs = zip(ladder, reaches, strict=True)
        return sum(reach * _load(reach) * weights[model] for model, reach in pairs)

    untested = {model for model in measured[:-1] if tallies[model].tried < LEAST_TRIED}
    lower = (order for order in _orders(measured[:-1]) if untested.issubset(order))
    above = written[len(measured) :]
    return {(*order, measured[-1], *above): cost((*order, measured[-1])) for order in lower}


def _orders(rungs: Ladder) -> Iterator[Ladder]:
    yield rungs
    for length in range(min(len(rungs), MAX_REWORK), -1, -1):
        yield from permutations(rungs, length)


def _reach(rates: Iterable[float]) -> float:
    """The share of tasks that models with these pass rates all fail, in whichever order they try.

    They mostly fail the same tasks, so each weaker one takes less of what is left.
    """
    reach = 1.0
    for rate in sorted(rates, reverse=True):
        reach *= 1 - rate * reach
    return reach


def _load(reach: float) -> float:
    return 1 + _DEARER_WHEN_HARD * (1 - reach)


def _skip(model: str, written: Ladder, known: Experience) -> SkippedModel:
    tally, top = known.tallies[model], _measured(written, known)[-1]
    return SkippedModel(
        model, tally.tried, tally.passed, top, *share(tally.expense, known.tallies[top].expense)
    )


def is_judged(attempt: Attempt) -> bool:
    """Not if the set-up failed, the user stopped it, or its server did not let the model speak."""
    if attempt.is_excused:
        return False
    has_spoken = bool(attempt.usage.tokens or attempt.usage.incomplete) and not attempt.stalled
    return attempt.status in PASSED | _WRONG or (attempt.status in _BROKEN_OFF and has_spoken)


def sample_of(attempt: Attempt) -> Sample:
    usage, status = attempt.usage, attempt.status
    expense = Expense(usage.cost if usage.cost and not usage.unpriced else None, attempt.seconds)
    return Sample(attempt.model, status in PASSED, expense, status not in _BROKEN_OFF)


def climb(attempts: Iterable[Attempt]) -> list[Sample]:
    """Each model's first judged attempt, up to the first that passed. Later ones had help."""
    samples: dict[str, Sample] = {}
    for one in filter(is_judged, attempts):
        samples.setdefault(one.model, sample_of(one))
        if one.status in PASSED:
            break
    return list(samples.values())


def weight(expense: Expense, top: Expense) -> float:
    """One number to compare by. What has no price counts by its time, and so never as nothing."""
    if top.dollars is None:
        return expense.seconds
    if expense.dollars is not None:
        return expense.dollars
    return _UNPRICED_SHARE * top.dollars * (expense.seconds / top.seconds if top.seconds else 1)


def share(expense: Expense, top: Expense) -> tuple[float, bool]:
    """As a multiple of `top`, to be shown; and whether that is by time, for want of a price."""
    if expense.dollars is None or not top.dollars:
        return expense.seconds / top.seconds if top.seconds else 1, True
    return expense.dollars / top.dollars, False


def likely_range(passed: int, tried: int) -> tuple[float, float]:
    """Wilson's interval for a pass rate. It stays wide after a few passes in a row."""
    if not tried:
        return 0.0, 1.0
    centre = passed + _Z**2 / 2
    spread = _Z * math.sqrt(passed * (tried - passed) / tried + _Z**2 / 4)
    return max((centre - spread) / (tried + _Z**2), 0), min((centre + spread) / (tried + _Z**2), 1)
