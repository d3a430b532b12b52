"""The user's command, which runs when a task or a group ends."""

import json

import pytest
from group_kit import member, run_group, run_plan
from harness import FIX, WRONG, Gate, until

from pibridge.demo.scripted_model import say, write
from pibridge.model.run import RUNNER

pytestmark = pytest.mark.plain_workspace


@pytest.fixture
def events(world):
    """Gives all of them so far, once nothing is left that could send another."""
    (log := world.folder / "events").touch()
    world.configure(on_event=f"cat >> {log}")

    def read():
        until(lambda: not world.processes(RUNNER) and not world.processes("pibridge.notification"))
        return [json.loads(line) for line in log.read_text().splitlines()]

    return read


@pytest.mark.real_workspace
@pytest.mark.real_pi
def test_each_ending_is_one_line_of_json_and_never_part_of_the_command(either_world, events):
    world, title = either_world, "$(touch owned) `touch owned` \x1b[2J é"
    task = world.exec(world.script(WRONG), "--title", title)
    (first,) = events()
    world.json("continue", task["id"], world.script(write("calc.py", "add = lambda a, b: a + b\n")))
    world.json("undo", task["id"])
    _, second = events()
    assert (first["event"], first["status"]) == ("needs_attention", "verify_failed")
    assert (first["title"], first["attention"]) == (title, [task["id"]])
    assert (second["event"], second["id"], second["repo"]) == ("ended", task["id"], task["repo"])
    assert "\x1b" not in second["summary"] and not (world.repo / "owned").exists()


def test_a_group_is_one_event(world, events):
    asks = [say("QUESTION: Which?")]
    tasks = run_group(world, "abcd", a=asks, b=asks, c=[write("stray", "")])
    world.result(group := tasks[0]["group"])
    (event,) = events()
    assert (event["id"], event["attention"]) == (group, [task["id"] for task in tasks[:3]])


def test_mending_a_member_is_one_event_for_all_that_follows(world, events):
    tasks = run_plan(world, [member(world, "a", write("x", "")), member(world, "b", after="a")])
    assert len(events()) == 1
    world.json("continue", tasks[0]["id"], world.script(write("a", "")))
    world.result(group := tasks[0]["group"])
    assert [(one["id"], one["event"]) for one in events()][1:] == [(group, "ended")]


@pytest.mark.real_workspace
def test_whoever_finds_a_runner_dead_sends_its_event(world, events):
    task_id = world.start(world.script(gate := Gate()))
    gate.wait()
    world.kill_runner(task_id)
    assert [world.status(task_id) for _ in "12"] == ["interrupted"] * 2
    assert [one["status"] for one in events()] == ["interrupted"]


def test_a_command_that_hangs_or_fails_does_nothing_to_the_task(world):
    world.configure(on_event=f"{world.pause('event')}; exit 7")
    task = world.exec(world.script(FIX))
    world.paused("event")
    assert world.json("undo", task["id"])["status"] == "undone"
    world.resume("event")
    log = world.state / "tasks" / task["id"] / "runner.log"
    until(lambda: "on_event exited 7" in log.read_text())
