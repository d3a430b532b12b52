"""Which model tries next, if any. Decisions only."""

from typing import NamedTuple

from pibridge.task import Outcome, Plan, Status

# The work fell short: the next model on the ladder tries, and that uses up one rework.
REWORKED = {Status.VERIFY_FAILED, Status.OUT_OF_SCOPE, Status.NO_CHANGES, Status.CONFLICT}
# The model could not work at all: the next in `fallback` takes over, which uses up nothing.
FALLS_BACK = {Status.UNREACHABLE, Status.DEGRADED}


class Rung(NamedTuple):
    model: str
    rework_left: int
    height: int | None  # on the ladder; None for a task that is not on it
    broken: frozenset[str] = frozenset()  # models that were unreachable or degraded


def first(plan: Plan) -> Rung:
    return Rung(plan.model, plan.rework, _height(plan, plan.model))


def after(plan: Plan, rung: Rung, outcome: Outcome) -> Rung | None:
    if outcome.status in FALLS_BACK:
        broken = rung.broken | {rung.model}
        for model in plan.fallback:
            if model not in broken:
                heights = [h for h in (rung.height, _height(plan, model)) if h is not None]
                return Rung(model, rung.rework_left, max(heights, default=None), broken)
        return None
    if outcome.status not in REWORKED or outcome.final or not rung.rework_left:
        return None
    rung = rung._replace(rework_left=rung.rework_left - 1)
    for height, model in enumerate(plan.ladder):
        if rung.height is not None and height > rung.height and model not in rung.broken:
            return rung._replace(model=model, height=height)
    return rung


def _height(plan: Plan, model: str) -> int | None:
    return plan.ladder.index(model) if model in plan.ladder else None
