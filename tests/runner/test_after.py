"""Tasks that are to run `after` one that fails, or is held."""

import pytest
from harness import FIX, FIXED, WRONG, Gate, until

from pibridge.demo.scripted_model import bash, write
from pibridge.model.run import RUNNER

pytestmark = pytest.mark.plain_workspace


def after(world, earlier, name):
    return world.start(world.script(bash(f"cp calc.py {name}")), "--after", earlier)


@pytest.mark.real_workspace
@pytest.mark.real_pi
def test_a_chain_waits_without_a_process_and_goes_on_once_its_head_is_mended(world):
    gate = Gate()
    a = world.start(world.script(WRONG, gate))
    with world.with_stand_ins():
        b = after(world, a, "b")
        c = after(world, b, "c")
    gate.open()
    tasks = world.result(a, b, c)
    assert [task["status"] for task in tasks] == ["verify_failed", "blocked", "blocked"]
    assert tasks[2]["reason"] == f"It waits for {a}, which is verify_failed."
    assert [task["id"] for task in world.json("status", "--attention")] == [a, b, c]
    until(lambda: not world.processes(RUNNER))

    world.json("steer", c, "Mind the name")
    world.json("continue", a, world.script(write("calc.py", FIXED)), "--async")
    assert [task["status"] for task in world.result(a, b, c)] == ["merged"] * 3
    assert world.read("c") == FIXED and "Mind the name" in world.asked[-1].texts("user")[0]


def test_a_dependency_that_fails_again_blocks_again_and_costs_nothing(world):
    a = world.exec(world.script(WRONG))["id"]
    b = after(world, a, "b")
    assert f"once {a} is mended" in world.cli("result", b, "--wait", "60s").stdout
    world.json("continue", a, world.script())
    assert (world.result(b)["status"], world.result(b)["attempts"]) == ("blocked", [])
    world.json("merge", a, "--verify", "true")
    assert world.result(b)["status"] == "verify_failed"  # so it has had its turn


def test_a_cancelled_task_does_not_come_back(world):
    a = world.exec(world.script(FIX), "--merge", "hold")["id"]
    b = world.result(after(world, a, "b"))["id"]
    assert world.json("cancel", b)["status"] == "cancelled"
    world.json("merge", a)
    assert world.result(b)["status"] == "cancelled"


def test_a_message_does_not_start_a_task_whose_dependency_is_only_held(world):
    a = world.exec(world.script(FIX), "--merge", "hold")["id"]
    b = world.result(after(world, a, "b"))["id"]
    assert world.json("continue", b, world.script(write("told", "")))["status"] == "blocked"
    world.json("merge", a)
    assert world.result(b)["files"][0]["path"] == "told"


def test_upkeep_keeps_a_blocked_task_and_what_it_waits_for(world):
    world.set_constant("pibridge.recovery.cleanup.KEPT_TASKS", 0)
    a = world.exec(world.script(), "--async")["id"]
    b = world.result(after(world, a, "b"))["id"]
    until(lambda: not world.processes(RUNNER))
    world.cli("gc")
    assert [task["status"] for task in world.result(a, b)] == ["no_changes", "blocked"]
