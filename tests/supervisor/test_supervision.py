"""Slots, steering, stopping, continuing, and surviving."""

import subprocess
from pathlib import Path

import pytest
from harness import BUGGY, FIX, FIXED, WRONG, Gate, until
from queues import queue_stopped

from pibridge.demo.scripted_model import bash, edit, say, write

pytestmark = pytest.mark.plain_workspace

LOCAL = ("--model", "local-mock/tiny")


def test_local_tasks_queue_in_order_and_cloud_tasks_pass_them(world):
    gates = [Gate(), Gate(), Gate()]
    ids = [world.start(world.script(gate), *LOCAL) for gate in gates]
    gates[0].wait()
    assert world.exec(world.script(FIX))["status"] == "merged"
    listed = world.json("status")[:3]
    assert [(t["status"], t["position"]) for t in listed] == [
        ("running", None),
        ("queued", 1),
        ("queued", 2),
    ]
    assert "position 2" in world.cli("status").stdout
    gates[0].open()
    gates[1].wait()
    assert world.status(ids[2]) == "queued"


def test_the_local_slot_is_free_during_verify_and_the_worker_slot_is_not(world):
    world.configure(max_workers=2)
    gate = Gate()
    first = world.start(world.script(FIX), *LOCAL, verify=world.pause("verify"))
    world.start(world.script(gate), *LOCAL)
    gate.wait()
    until(lambda: world.status(first) == "verifying")
    third = world.start(world.script(write("a", "")), verify="true")
    assert [world.status(first), world.status(third)] == ["verifying", "queued"]
    world.resume("verify")
    assert [task["status"] for task in world.result(first, third)] == ["merged", "merged"]


@pytest.mark.real_workspace
def test_verify_commands_take_turns(world):
    world.configure(max_verify=1)
    turn = world.folder / "turn"
    verify = f"test -f new* || exit 1; mkdir {turn} && sleep 1 && rmdir {turn}"
    tasks = [world.script(write(f"new{n}", "")) for n in range(3)]
    ids = [world.start(task, "--merge", "hold", verify=verify) for task in tasks]
    assert [task["status"] for task in world.result(*ids)] == ["verified"] * 3


@pytest.mark.real_workspace
def test_a_long_queue_is_refused(world):
    world.configure(max_workers=1, max_waiting=2)
    world.require_sandbox()
    # The first task has its slot, and is still `queued` while it tests the sandbox.
    world.add_program("bwrap", f"#!/bin/sh\n{world.pause('sandbox')}\n")
    first = world.start(world.script())
    world.paused("sandbox")
    for _ in range(2):
        world.start(world.script())
    assert world.status(first) == "queued"
    done = world.cli("exec", "one too many")
    assert done.returncode == 1 and "2 tasks are waiting" in done.stderr
    world.resume("sandbox")


@pytest.mark.real_pi
def test_steering_reaches_a_running_and_a_queued_worker(world):
    world.configure(max_workers=1)
    running = world.start(world.script(bash(world.pause_worker("tool"))))
    # It gets the slot before the first task has merged, so its check cannot count on that fix.
    queued = world.start(world.script(), verify="test -f b.txt")
    until(lambda: "bash" in world.json("result", running)["activity"])
    assert world.cli("steer", running, "/also " + world.script(FIX)).returncode == 0
    assert world.cli("steer", queued, world.script(write("b.txt", "b"))).returncode == 0
    world.resume("tool")
    assert [task["status"] for task in world.result(running, queued)] == ["merged", "merged"]
    late = world.cli("steer", running, "more")
    assert late.returncode == 1 and "Continue it" in late.stderr


@pytest.mark.real_pi
def test_continue_has_the_conversation_and_the_changes_in_another_worktree(either_world):
    world = either_world
    task = world.exec(world.script(bash("pwd"), WRONG), verify="pytest -q")
    old = world.tool_results()[0].strip()
    until(lambda: not world.processes())
    assert "worktree" in world.cli("gc").stdout
    Path(old).mkdir(exist_ok=True)  # so that the next worktree gets another path
    world.write({"NOTES.md": "edited since\n"})

    message = world.script(bash("cat NOTES.md"), edit("calc.py", "a * b", "a + b"))
    continued = world.json("continue", task["id"], message, "--model", "mock/strong")
    assert (continued["id"], continued["status"]) == (task["id"], "merged")
    assert [attempt["model"] for attempt in continued["attempts"]] == ["mock/weak", "mock/strong"]
    first, second = world.asked[-1].texts("user")
    assert task["task"] in first and "assert 6 == 5" in second
    assert "edited since\n" in world.tool_results()
    assert old == str(world.repo) or old not in str(world.asked[-1].body)
    assert [file["path"] for file in continued["files"]] == ["calc.py"]


def test_a_merged_task_can_be_continued_and_then_undone_whole(world):
    task_id = world.exec(world.script(FIX))["id"]
    more = world.json("continue", task_id, world.script(write("more.txt", "x")))
    assert more["status"] == "merged"
    assert [file["path"] for file in more["files"]] == ["calc.py", "more.txt"]
    world.json("undo", task_id)
    assert world.git("status", "--porcelain") == ""
    assert world.json("merge", task_id)["status"] == "merged"
    assert (world.read("calc.py"), world.read("more.txt")) == (FIXED, "x")


def test_an_explore_task_can_be_asked_more(world):
    task_id = world.exec(world.script(say("One.")), "--mode", "explore", verify=None)["id"]
    assert world.json("continue", task_id, world.script(say("Two.")))["answer"] == "Two."
    assert "One." in world.asked[-1].texts("assistant")


@pytest.mark.real_pi
def test_cancel_in_any_state(world):
    world.configure(max_workers=2)
    before, gate = world.checkout_state(), Gate()
    running = world.start(world.script(FIX, gate))
    verifying = world.start(world.script(FIX), verify="sleep 600")
    queued = world.start(world.script(FIX))
    gate.wait()
    until(lambda: world.json("result", verifying)["activity"].startswith("verify"))
    for task_id, files in [(queued, 0), (verifying, 1), (running, 1), (running, 1)]:
        task = world.json("cancel", task_id)
        assert (task["status"], len(task["files"])) == ("cancelled", files)
    assert task["usage"]["input_tokens"] == 100
    until(lambda: not world.processes())
    assert world.checkout_state() == before


def test_discard_drops_the_result_live_or_ended(world):
    gate = Gate()
    live, ended = world.start(world.script(FIX, gate)), world.exec(world.script(WRONG))["id"]
    gate.wait()
    for task_id in (live, ended):
        task = world.json("cancel", task_id, "--discard")
        assert (task["status"], task["ref"]) == ("discarded", None)
        assert world.cli("merge", task_id).returncode == 1
    assert world.git("for-each-ref", "refs/pibridge") == ""
    assert world.json("continue", ended, world.script(FIX))["status"] == "merged"


def test_after_waits_through_a_review_without_holding_a_slot(world):
    world.configure(max_workers=1)
    held = world.exec(world.script(FIX), "--merge", "hold")["id"]
    later = world.start(world.script(bash("cp calc.py copy.py")), "--after", held)
    assert world.exec(world.script())["status"] == "no_changes"
    assert world.result(later)["status"] == "blocked"
    world.json("merge", held)
    assert world.result(later)["status"] == "merged" and world.read("copy.py") == FIXED


@pytest.mark.parametrize("ending", ["verify_failed", "discarded"])
def test_after_a_failure_the_task_is_blocked(world, ending):
    gate = Gate()
    first = world.start(world.script(WRONG, gate))
    later = world.start(world.script(FIX), "--after", first)
    if ending == "discarded":
        world.json("cancel", first, "--discard")
    gate.open()
    task = world.result(later)
    assert task["status"] == "blocked" and f"{first}, which is {ending}" in task["reason"]


@pytest.mark.real_pi
def test_a_killed_runner_is_noticed_and_loses_nothing(either_world):
    world = either_world
    world.configure(max_workers=1)
    gate = Gate()
    killed = world.start(world.script(FIX, bash("setsid sleep 999 >/dev/null 2>&1 &"), gate))
    behind = world.start(world.script(write("b.txt", "b")), verify="true")
    gate.wait()
    world.kill_runner(killed)
    assert world.result(behind)["status"] == "merged"
    task = world.json("result", killed)
    assert (task["status"], task["attempts"][0]["status"]) == ("interrupted", "interrupted")
    assert "a + b" in world.git("show", task["ref"]) and world.read("calc.py") == BUGGY
    assert task["usage"]["input_tokens"] == 200
    until(lambda: not world.processes())
    assert world.json("continue", killed, world.script())["status"] == "merged"


@pytest.mark.parametrize("ending", ["merged", "cancelled", "timeout"])
@pytest.mark.quick_cases(1)
def test_no_process_of_an_ended_task_survives_and_no_other_is_touched(either_world, ending):
    world, gate = either_world, Gate()
    strays = (
        "setsid sleep 999 >/dev/null 2>&1 & (env -i HOME=$HOME setsid sleep 999 >/dev/null 2>&1 &)"
    )
    with subprocess.Popen(["sleep", "999"], env={"PATH": world.env["PATH"]}) as bystander:
        try:
            flags = ["--timeout", "8s"] if ending == "timeout" else []
            task_id = world.start(world.script(FIX, bash(strays), gate), *flags, verify=strays)
            gate.wait()
            until(lambda: len(world.processes("999")) >= 2)
            if ending == "cancelled":
                world.json("cancel", task_id)
            if ending == "merged":
                gate.open()
            assert world.result(task_id)["status"] == ending
            assert world.processes("999") == [] and bystander.poll() is None
        finally:
            bystander.kill()


@pytest.mark.real_workspace
def test_what_a_check_leaves_running_is_ended_before_the_task_can_be_merged(world):
    world.at_level("none")
    stray = "(env -i HOME=$HOME setsid sleep 999 >/dev/null 2>&1 &); sleep .2"
    with queue_stopped(world):
        task_id = world.start(world.script(FIX), verify=stray)
        until(lambda: world.status(task_id) == "merging")
        assert world.processes("999") == []


@pytest.mark.real_workspace
def test_each_task_has_its_own_port(world):
    world.require_sandbox()  # or their checks would take turns
    (ports := world.folder / "ports").mkdir()
    serve = (
        "import os, socket, time; port = os.environ['PIBRIDGE_PORT']\n"
        "server = socket.create_server(('127.0.0.1', int(port)))\n"
        f"open('{ports}/' + port, 'w')\n"
        f"while len(os.listdir('{ports}')) < 2: time.sleep(0.05)"
    )
    world.configure(verify_timeout="60s")
    tasks = [world.script(write("serve.py", serve), write(f"{n}.txt", "")) for n in range(2)]
    ids = [world.start(task, "--merge", "hold", verify="python serve.py") for task in tasks]
    assert [task["status"] for task in world.result(*ids)] == ["verified", "verified"]
