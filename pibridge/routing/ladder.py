"""Which model tries next, if any. Decisions only."""

from pibridge.request import Plan
from pibridge.status import Status
from pibridge.task import Outcome, Rung

# The work fell short: the next model on the ladder tries, and that uses up one rework.
REWORKED = {
    Status.VERIFY_FAILED,
    Status.OUT_OF_SCOPE,
    Status.NO_CHANGES,
    Status.CONFLICT,
    Status.FLAGGED,
}


def first(plan: Plan) -> Rung:
    return Rung(plan.model, plan.rework, _height(plan, plan.model))


def after(plan: Plan, rung: Rung, outcome: Outcome) -> Rung | None:
    if outcome.status in REWORKED:
        if outcome.final or not rung.rework_left:
            return None
        return _higher(plan, rung) or rung._replace(rework_left=rung.rework_left - 1)
    rung = rung._replace(ruled_out=rung.ruled_out | {rung.model})
    match outcome.status:
        case Status.GAVE_UP:  # a weak model says so with nothing in its way
            return _higher(plan, rung)
        case Status.DEGRADED if outcome.context_full:
            return _higher(plan, rung) or _fallback(plan, rung)
        case Status.DEGRADED:
            return _fallback(plan, rung) or _higher(plan, rung)
        case Status.UNREACHABLE:
            return _fallback(plan, rung)
    return None


def has_fallback(plan: Plan, rung: Rung) -> bool:
    return after(plan, rung, Outcome(Status.UNREACHABLE)) is not None


def _higher(plan: Plan, rung: Rung) -> Rung | None:
    if rung.rework_left and rung.height is not None:
        for height, model in enumerate(plan.ladder):
            if height > rung.height and model not in rung.ruled_out:
                return Rung(model, rung.rework_left - 1, height, rung.ruled_out)
    return None


def _fallback(plan: Plan, rung: Rung) -> Rung | None:
    """It uses up no rework."""
    for model in plan.fallback:
        if model not in rung.ruled_out:
            heights = [h for h in (rung.height, _height(plan, model)) if h is not None]
            return rung._replace(model=model, height=max(heights, default=None))
    return None


def _height(plan: Plan, model: str) -> int | None:
    return plan.ladder.index(model) if model in plan.ladder else None
