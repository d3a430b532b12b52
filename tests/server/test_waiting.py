"""Calls that wait, or are stuck, hold up no other call."""

import sqlite3
import time
from contextlib import closing

import psutil
import pytest
from harness import FIX, VERIFY, Gate, until
from mcp_client import id_in
from wire_client import request, served

pytestmark = [pytest.mark.not_about_pi, pytest.mark.plain_workspace]


def wait_for(wire, ids):
    for number, task_id in enumerate(ids):
        wire.call_that_waits(number, "pi_result", taskId=task_id, waitMs=120_000)


def ask(wire, tool, **arguments):
    """The other calls are held until the test lets them go, so an answer has overtaken them."""
    wire.call(tool, tool, **arguments)
    return wire.text(tool)


def held_task(world, *steps):
    gate = Gate()
    task_id = world.start(world.script(*steps, gate))
    gate.wait()
    return task_id, gate


def reads_in_a_second(wire):
    """Unlike time on the CPU, this does not rise on a slow machine."""
    process, began = psutil.Process(wire.process.pid), time.monotonic()
    before = process.io_counters().read_count
    time.sleep(2)
    return (process.io_counters().read_count - before) / (time.monotonic() - began)


@pytest.mark.parametrize("count", [200, 50])
@pytest.mark.quick_cases(1)
def test_many_waiting_calls_cost_little_and_hold_up_nobody(world, count):
    with served(world) as wire:
        task_id, gate = held_task(world, FIX)
        wire.greet()
        for number in range(count - 1):
            wire.call(number, "pi_result", taskId=task_id, waitMs=120_000)
        wire.call_that_waits(count - 1, "pi_result", taskId=task_id, waitMs=120_000)
        assert " running " in ask(wire, "pi_result", taskId=task_id)

        assert task_id in ask(wire, "pi_status")
        task = {"task": world.script(held := Gate()), "verify": VERIFY, "async": True}
        other = id_in(ask(wire, "pi_execute", **task))
        held.wait()
        until(lambda: reads_in_a_second(wire) < 150)  # a look at the store takes several
        assert " cancelled " in ask(wire, "pi_cancel", taskId=other)
        assert not wire.early
        gate.open()
        assert all(" merged " in wire.text(number) for number in range(count))


@pytest.mark.thorough
def test_a_waiting_call_hears_of_the_end_without_a_round_of_looks(world):
    world.set_constant("pibridge.server.waiting_calls._ROUND_SECONDS", 600)
    task_id, gate = held_task(world, FIX)
    with served(world, wait="600s") as wire:
        wire.greet()
        wire.call_that_waits(0, "pi_result", taskId=task_id, waitMs=600_000)
        gate.open()
        assert " merged " in wire.text(0)


@pytest.mark.real_workspace
@pytest.mark.thorough
def test_saving_dead_runners_work_holds_up_no_other_waiting_call(world):
    live, *dead = (held_task(world, FIX)[0] for _ in range(3))
    # GitPython asks for the version while it is imported, which all threads would wait for.
    pause = f'[ "$1" = version ] || {{ {world.pause("saving")}; }}'
    stuck_git = f'#!/bin/sh\n{pause}\nexec {world.programs}/git "$@"\n'
    world.add_program("git", stuck_git)  # for the server alone
    with served(world) as wire:
        wire.greet()
        wait_for(wire, [live, *dead])
        for task_id in dead:
            world.kill_runner(task_id)
            world.paused("saving")
            (world.signals / "saving.reached").unlink()
        assert " cancelled " in ask(wire, "pi_cancel", taskId=live)
        assert " cancelled " in wire.text(0)
        world.resume("saving")
        assert all(" interrupted " in text and "calc.py" in text for text in map(wire.text, [1, 2]))


@pytest.mark.thorough
def test_a_dead_runner_is_noticed_while_the_call_waits_for_a_later_task_too(world):
    (dead, _), (live, _) = held_task(world), held_task(world)
    with served(world) as wire:
        wire.greet()
        wait_for(wire, [f"{dead},{live}"])
        world.kill_runner(dead)
        until(lambda: ("interrupted",) in world.stored("SELECT status FROM tasks"))


@pytest.mark.thorough
def test_calls_that_are_stuck_on_a_busy_store_hold_up_no_other(world):
    world.set_constant("pibridge.system.waits._LONGEST_STEP", 0)  # so that nobody tires of waiting
    task_id, _ = held_task(world)
    with served(world) as wire, closing(sqlite3.connect(world.state / "tasks.sqlite")) as store:
        wire.greet()
        store.execute("BEGIN IMMEDIATE")  # others may read, and not write
        for number in range(60):
            wire.call(number, "pi_steer", taskId=task_id, message="Go on.")
        until(lambda: psutil.Process(wire.process.pid).num_threads() > 60)
        wire.send(request("ping"))
        assert "result" in wire.reply("ping")
        assert task_id in ask(wire, "pi_status")
        assert not wire.early
        store.rollback()
        assert all("will read" in wire.text(number) for number in range(60))


@pytest.mark.thorough
def test_a_task_that_vanishes_fails_only_the_calls_that_wait_for_it(world):
    (gone, _), (live, gate) = held_task(world), held_task(world, FIX)
    with served(world) as wire, closing(sqlite3.connect(world.state / "tasks.sqlite")) as store:
        wire.greet()
        wait_for(wire, [gone, live])
        with store:
            store.execute("DELETE FROM tasks WHERE id = ?", [gone])
        assert f"has lost {gone}" in wire.text(0)
        gate.open()
        assert " merged " in wire.text(1)


@pytest.mark.thorough
def test_a_call_outlasts_a_busy_store_and_still_names_its_task(world):
    task = {"task": world.script(FIX, gate := Gate()), "verify": VERIFY}
    with served(world, wait="8s") as wire:
        wire.greet()
        ask(wire, "pi_execute", **task, **{"async": True})
        gate.wait()
        wire.call_that_waits(0, "pi_execute", **task)  # for that same task
        with closing(sqlite3.connect(world.state / "tasks.sqlite")) as store:
            store.execute("BEGIN EXCLUSIVE")
            assert "store is busy" in (text := wire.text(0))
        gate.open()
        assert world.result(id_in(text))["status"] == "merged"


@pytest.mark.real_workspace
@pytest.mark.thorough
def test_a_merge_that_a_git_filter_stalls_is_answered_in_time_and_goes_on(world):
    world.commit({".gitattributes": "calc.py filter=slow\n"})
    task_id, _ = held_task(world, FIX)
    world.git("config", "filter.slow.clean", f"{world.pause('filter')}; cat")
    kept = world.json("cancel", task_id)["kept_in"]
    with served(world, wait="1s") as wire:
        wire.greet()
        wire.call(0, "pi_merge", taskId=task_id)
        assert kept in ask(wire, "pi_status") and "goes on" in wire.text(0)
        world.resume("filter")
        until(lambda: world.status(task_id) == "merged")
