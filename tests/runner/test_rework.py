"""Cheap first, strong when needed."""

import pytest
from harness import FIX, LADDER, WRONG, Gate, trail

from pibridge.demo.scripted_model import bash, write

pytestmark = pytest.mark.plain_workspace


@pytest.mark.real_pi
def test_rework_climbs_the_ladder_with_the_real_failure(world):
    world.configure(escalation=LADDER)
    text = world.script(WRONG, mid=[write("x.txt", "x")], strong=[bash("ls; cat calc.py"), FIX])
    task = world.exec(text, "--scope", "calc.py", verify="pytest -q")
    assert task["status"] == "merged"
    assert trail(task) == [
        "mock/weak verify_failed",
        "mock/mid out_of_scope",
        "mock/strong verified",
    ]
    (first,), (second,) = (one.texts("user") for one in world.asked[2:] if not one.step)
    assert "assert 6 == 5" in first and "x.txt" in second and "assert 6" not in second
    assert "a - b" in world.tool_results()[0] and "x.txt" not in world.tool_results()[0]
    assert task["usage"]["input_tokens"] == 700
    assert task["usage"]["cost"] == pytest.approx(140e-6 * (2 * 1 + 2 * 5 + 3 * 20))
    assert " → mock/mid out_of_scope → " in world.cli("result", task["id"]).stdout
    for number, content in [(1, "a * b"), (2, "x.txt"), (3, "a + b")]:
        assert content in world.cli("diff", task["id"], "--attempt", number).stdout

    with world.with_stand_ins():
        again = world.exec(world.script(write("new.txt", "x")))
    assert trail(again) == ["mock/weak verified"]


@pytest.mark.parametrize(
    ("settings", "flags", "models"),
    [
        ({}, [], ["weak"]),
        ({}, ["--rework", "1"], ["weak", "weak"]),
        ({"escalation": LADDER}, ["--rework", "0"], ["weak"]),
        ({"escalation": LADDER, "rework": 1}, ["--no-escalate"], ["weak", "weak"]),
        ({"escalation": LADDER}, ["--model", "mock/mid"], ["mid", "strong"]),
        ({"escalation": LADDER}, ["--model", "mock/free", "--rework", "1"], ["free", "free"]),
    ],
)
@pytest.mark.quick_cases(3)
def test_which_models_are_tried(world, settings, flags, models):
    world.configure(**settings)
    assert world.exec(world.script(), *flags)["status"] == "no_changes"
    assert [asked.model for asked in world.asked] == models
    assert (" changed nothing." in world.asked[-1].texts("user")[-1]) == (len(models) > 1)


def test_the_cost_limit_holds_across_attempts(world):
    world.configure(escalation=LADDER)
    steps = [bash("echo 1"), bash("echo 2"), Gate()]  # these two alone are within the limit
    task = world.exec(world.script(WRONG, mid=steps), "--max-cost", "0.0015")
    assert trail(task) == ["mock/weak verify_failed", "mock/mid over_budget"]
    assert 0.0015 < task["usage"]["cost"] < 0.004
