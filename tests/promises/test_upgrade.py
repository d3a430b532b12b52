"""The first release's own code starts tasks, and this one takes them up, worktrees and all."""

import json
import sys

import pytest
from harness import FIX, FIXED, VERIFY, Gate, until
from releases import unpack
from review_kit import added

from pibridge.demo.scripted_model import write

pytestmark = pytest.mark.thorough

FIRST_RELEASE = "f68184d"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    if not unpack(FIRST_RELEASE, folder):
        pytest.skip("this copy of the repository lacks its history")
    return folder


def test_held_merged_running_and_interrupted_tasks_survive(either_world, release):
    world, gate, slow = either_world, Gate(), Gate()
    world.commit({".gitignore": "node_modules/\n", ".pibridge.toml": "setup = 'touch made'"})
    world.write({"node_modules/dep/index.js": ""})

    def dispatch(steps, *flags):
        command = sys.executable, "-m", "pibridge", "exec", world.script(*steps), "--json"
        task = json.loads(world.run(*command, *flags, env={"PYTHONPATH": str(release)}).stdout)
        assert "workspace" not in task
        return task["id"]

    held = dispatch([write("held.txt", "")], "--verify", "true", "--merge", "hold")
    merged = dispatch([write("merged.txt", "")], "--verify", "true")
    killed = dispatch([FIX, gate], "--verify", VERIFY, "--async")
    running = dispatch([write("running.txt", ""), slow], "--verify", "true", "--async")
    gate.wait()
    slow.wait()
    world.kill_runner(killed)
    gate.open()

    world.level = world.level.replace("overlay", "copy")  # the only sandbox of that release
    saved = world.json("result", killed)
    assert (saved["status"], [f["path"] for f in saved["files"]]) == ("interrupted", ["calc.py"])
    assert world.stored("PRAGMA user_version") == [(5,)]
    slow.open()
    assert world.result(running)["status"] == "interrupted"  # its runner cannot read the new store
    statuses = [world.json("merge", one)["status"] for one in (running, killed, held)]
    assert statuses == ["merged"] * 3 and (world.repo / "running.txt").exists()
    assert world.json("undo", merged)["status"] == "undone" and world.read("calc.py") == FIXED
    until(lambda: not world.processes())
    world.cli("gc")
    assert len(world.git("worktree", "list").splitlines()) == 1


def test_follow_ups_that_were_merged_on_their_own_become_part_of_their_task(reviewer, release):
    world = reviewer

    def old(*arguments):
        command = sys.executable, "-m", "pibridge", *arguments, "--json"
        return json.loads(world.run(*command, env={"PYTHONPATH": str(release)}).stdout)

    task_id = old("exec", world.script(FIX), "--verify", VERIFY)["id"]
    assert old("continue", task_id, world.script(write("a", "a\n")))["status"] == "merged"
    world.write({"NOTES.md": "mine\n"})
    assert "several rounds" in world.cli("result", task_id).stdout
    assert world.json("commit", task_id, "--branch", "all")["presence"] == "uncommitted"
    both = ["a", "    return a + b"]
    assert added(world, "show", "all") == added(world, "show", f"pibridge/{task_id}") == both
    world.json("undo", task_id)
    assert world.json("merge", task_id)["status"] == "merged"
    assert world.git("status", "--short") == " M NOTES.md\n M calc.py\n?? a"
