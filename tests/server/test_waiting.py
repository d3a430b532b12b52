"""Calls that wait, or are stuck, hold up no other call."""

import sqlite3
import time
from contextlib import closing

import psutil
import pytest
from harness import FIX, VERIFY, Gate, until
from mcp_client import id_in
from wire_client import request, served

AT_ONCE = 2.5  # seconds, on a busy machine


def wait_for(wire, ids):
    for number, task_id in enumerate(ids):
        wire.call(number, "pi_result", taskId=task_id, waitMs=120_000)


def at_once(wire, tool, **arguments):
    began = time.monotonic()
    wire.call(tool, tool, **arguments)
    text = wire.text(tool)
    assert time.monotonic() - began < AT_ONCE, tool
    return text


def held_task(world, *steps):
    gate = Gate()
    task_id = world.start(world.script(*steps, gate))
    gate.wait()
    return task_id, gate


def share_of_a_core(wire, seconds):
    process = psutil.Process(wire.process.pid)
    process.cpu_percent()
    return process.cpu_percent(seconds) / 100


@pytest.mark.parametrize("count", [200, 50])
@pytest.mark.quick_cases(1)
def test_many_waiting_calls_cost_little_and_hold_up_nobody(world, count):
    with served(world) as wire:
        task_id, gate = held_task(world, FIX)
        wire.greet()
        wait_for(wire, [task_id] * count)
        wire.call("last", "pi_result", taskId=task_id)
        assert " running " in wire.text("last")

        assert task_id in at_once(wire, "pi_status")
        task = {"task": world.script(Gate()), "verify": VERIFY, "async": True}
        other = id_in(at_once(wire, "pi_execute", **task))
        assert share_of_a_core(wire, 2) < 0.15  # CPU time is counted in steps of 10 ms
        assert " cancelled " in at_once(wire, "pi_cancel", taskId=other)
        gate.open()
        assert all(" merged " in wire.text(number) for number in range(count))


@pytest.mark.thorough
def test_a_waiting_call_hears_of_the_end_at_once(world):
    with served(world) as wire:
        wire.greet()
        delays = []
        for number in range(5):
            task_id, gate = held_task(world)
            wait_for(wire, [task_id])
            time.sleep(0.2 + number / 10)  # so that no slow round of looks can be on time for all
            gate.open()
            wire.text(0)
            now = time.time()
            delays.append(now - world.stored("SELECT max(ended) FROM tasks")[0][0])
    assert sorted(delays)[-2] < 0.1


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
        at_once(wire, "pi_status")
        time.sleep(0.5)
        for task_id in dead:
            world.runner(task_id).kill()
            world.paused("saving")
            (world.signals / "saving.reached").unlink()
        assert " cancelled " in at_once(wire, "pi_cancel", taskId=live)
        assert " cancelled " in wire.text(0, AT_ONCE)
        world.resume("saving")
        assert all(" interrupted " in text and "calc.py" in text for text in map(wire.text, [1, 2]))


@pytest.mark.thorough
def test_a_dead_runner_is_noticed_while_the_call_waits_for_a_later_task_too(world):
    (dead, _), (live, _) = held_task(world), held_task(world)
    with served(world) as wire:
        wire.greet()
        wait_for(wire, [f"{dead},{live}"])
        at_once(wire, "pi_status")
        time.sleep(0.5)
        world.runner(dead).kill()
        until(lambda: ("interrupted",) in world.stored("SELECT status FROM tasks"), 10)


@pytest.mark.thorough
def test_calls_that_are_stuck_on_a_busy_store_hold_up_no_other(world):
    task_id, _ = held_task(world)
    with served(world) as wire, closing(sqlite3.connect(world.state / "tasks.sqlite")) as store:
        wire.greet()
        store.execute("BEGIN IMMEDIATE")  # others may read, and not write
        for number in range(60):
            wire.call(number, "pi_steer", taskId=task_id, message="Go on.")
        time.sleep(1)
        wire.send(request("ping"))
        assert wire.receive(AT_ONCE)["id"] == "ping"
        assert task_id in at_once(wire, "pi_status")
        store.rollback()
        assert all(task_id in wire.text(number) for number in range(60))


@pytest.mark.thorough
def test_a_task_that_vanishes_fails_only_the_calls_that_wait_for_it(world):
    (gone, _), (live, gate) = held_task(world), held_task(world, FIX)
    with served(world) as wire, closing(sqlite3.connect(world.state / "tasks.sqlite")) as store:
        wire.greet()
        wait_for(wire, [gone, live])
        at_once(wire, "pi_status")
        time.sleep(0.5)
        with store:
            store.execute("DELETE FROM tasks WHERE id = ?", [gone])
        assert f"has lost {gone}" in wire.text(0)
        gate.open()
        assert " merged " in wire.text(1)


@pytest.mark.thorough
def test_a_call_outlasts_a_busy_store_and_still_names_its_task(world):
    gate = Gate()
    with served(world, wait="5s") as wire:
        wire.greet()
        wire.call(0, "pi_execute", task=world.script(FIX, gate), verify=VERIFY)
        gate.wait()
        with closing(sqlite3.connect(world.state / "tasks.sqlite")) as store:
            store.execute("BEGIN EXCLUSIVE")
            assert "store is busy" in (text := wire.text(0))
        gate.open()
        assert world.result(id_in(text))["status"] == "merged"


@pytest.mark.thorough
def test_a_merge_that_a_git_filter_stalls_is_answered_in_time_and_goes_on(world):
    world.commit({".gitattributes": "calc.py filter=slow\n"})
    task_id, _ = held_task(world, FIX)
    world.git("config", "filter.slow.clean", f"{world.pause('filter')}; cat")
    kept = world.json("cancel", task_id)["kept_in"]
    with served(world, wait="1s") as wire:
        wire.greet()
        wire.call(0, "pi_merge", taskId=task_id)
        assert kept in at_once(wire, "pi_status") and "goes on" in wire.text(0)
        world.resume("filter")
        until(lambda: world.status(task_id) == "merged")
