"""Which model tries next, on generated input."""

from hypothesis import given
from hypothesis import strategies as st

from pibridge.routing import ladder
from pibridge.task import (
    Outcome,
    Plan,
)

models = st.sampled_from("abcde")
some_models = st.lists(models, unique=True).map(tuple)
failures = st.sampled_from(sorted(ladder.REWORKED | ladder.FALLS_BACK))


@given(models, some_models, some_models, st.integers(0, 3), st.data())
def test_the_ladder_ends_and_keeps_to_the_configured_models(model, rungs, fallback, rework, data):
    plan = Plan("/", "implement", model, 1, (), ladder=rungs, fallback=fallback, rework=rework)
    rung, reworks, broken = ladder.first(plan), 0, set()
    while True:
        assert rung.model in {model, *rungs, *fallback} - broken
        status = data.draw(failures)
        if not (following := ladder.after(plan, rung, Outcome(status))):
            break
        if status in ladder.FALLS_BACK:
            broken.add(rung.model)
        else:
            reworks += 1
            if following.model != rung.model:
                assert rungs.index(following.model) > rung.height
        rung = following
    assert reworks == rework if status in ladder.REWORKED else reworks <= rework
