"""What an attempt says about its model, and how expenses of different kinds compare."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from pibridge.status import Status
from pibridge.task import Attempt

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


def is_judged(attempt: Attempt) -> bool:
    """Not if the set-up failed, the user stopped it, or its server did not let the model speak."""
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
