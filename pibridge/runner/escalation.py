"""Which model tries next, if any, and giving a task the ladder that `learn` finds.

A group's member gets that ladder when its turn has come.
"""

from pibridge.model.request import Plan
from pibridge.model.results import EscalationState, Outcome
from pibridge.model.status import Status
from pibridge.runner import learning
from pibridge.store.history import History
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.slots import Slots
from pibridge.store.tasks import Store

# The work fell short: the next model on the ladder tries, and that uses up one rework.
REWORKED = {
    Status.VERIFY_FAILED,
    Status.OUT_OF_SCOPE,
    Status.NO_CHANGES,
    Status.CONFLICT,
    Status.FLAGGED,
}


def first_rung(plan: Plan) -> EscalationState:
    return EscalationState(plan.model, plan.rework, _height(plan, plan.model))


def next_rung(plan: Plan, rung: EscalationState, outcome: Outcome) -> EscalationState | None:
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


def has_climbed(before: EscalationState, after: EscalationState) -> bool:
    """A fallback stands in for a model that could not work, and uses up no rework."""
    return after.model != before.model and after.rework_left < before.rework_left


def has_fallback(plan: Plan, rung: EscalationState) -> bool:
    return next_rung(plan, rung, Outcome(Status.UNREACHABLE)) is not None


def _higher(plan: Plan, rung: EscalationState) -> EscalationState | None:
    if rung.rework_left and rung.height is not None:
        for height, model in enumerate(plan.ladder):
            if height > rung.height and model not in rung.ruled_out:
                return EscalationState(model, rung.rework_left - 1, height, rung.ruled_out)
    return None


def _fallback(plan: Plan, rung: EscalationState) -> EscalationState | None:
    """It uses up no rework."""
    for model in plan.fallback:
        if model not in rung.ruled_out:
            heights = [h for h in (rung.height, _height(plan, model)) if h is not None]
            return rung._replace(model=model, height=max(heights, default=None))
    return None


def _height(plan: Plan, model: str) -> int | None:
    return plan.ladder.index(model) if model in plan.ladder else None


def apply_learnt_ladder(store: Store, lifecycle: TaskLifecycle) -> None:
    """In a transaction, so that of several tasks which start at once only one checks a rung."""
    if not lifecycle.task.plan.learns:
        return
    with store.transaction():
        if (task := store.get(lifecycle.task.id)).run == lifecycle.task.run and task.live:
            histories = History(store).to_learn_from(task.plan.root, learning.RECENT_TASKS)
            lifecycle.route_chosen(learning.applied(task.plan, histories))
            if lifecycle.task.model != task.model:  # which may need another kind of slot
                Slots(store).release_all(task.id)
