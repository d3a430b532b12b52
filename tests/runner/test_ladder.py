"""Which model tries next, on generated input."""

from hypothesis import given
from hypothesis import strategies as st

from pibridge.model.request import Plan
from pibridge.model.results import Outcome
from pibridge.model.status import Status
from pibridge.runner import escalation

FALLS_BACK = {Status.UNREACHABLE, Status.DEGRADED}
models = st.sampled_from("abcde")
some_models = st.lists(models, unique=True).map(tuple)
failures = st.one_of(
    st.sampled_from(sorted({*escalation.REWORKED, *FALLS_BACK, Status.GAVE_UP})).map(Outcome),
    st.just(Outcome(Status.DEGRADED, context_full=True)),
)


@given(models, some_models, some_models, st.integers(0, 3), st.data())
def test_the_ladder_ends_and_keeps_to_the_configured_models(model, rungs, fallback, rework, data):
    plan = Plan("/", "implement", model, 1, (), ladder=rungs, fallback=fallback, rework=rework)
    rung, reworks, ruled_out = escalation.first_rung(plan), 0, set()
    while True:
        assert rung.model in {model, *rungs, *fallback} - ruled_out
        outcome = data.draw(failures)
        if not (following := escalation.next_rung(plan, rung, outcome)):
            break
        if outcome.status not in escalation.REWORKED:
            ruled_out.add(rung.model)
        if following.rework_left == rung.rework_left:
            assert outcome.status in FALLS_BACK and following.model in fallback
        else:
            reworks += 1
            assert outcome.status is not Status.UNREACHABLE
            assert following.model == rung.model or rungs.index(following.model) > rung.height
        rung = following
    assert reworks == rework if outcome.status in escalation.REWORKED else reworks <= rework
