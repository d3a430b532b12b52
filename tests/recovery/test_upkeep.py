"""Cleaning up, without losing work or touching what is not ours."""

import os
import sqlite3
import time

import pytest
from harness import FIX, FIXED, WRONG, Gate, until
from msgspec.structs import replace

from pibridge.demo.scripted_model import bash, write
from pibridge.model.change import UnsavedWork
from pibridge.model.rounds import Rounds
from pibridge.model.status import Status
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.tasks import Store
from pibridge.system.files import disk_use


@pytest.mark.real_pi
def test_gc_keeps_live_and_unmerged_work_until_told_otherwise(world):
    gate = Gate()
    held = world.exec(world.script(FIX), "--merge", "hold")["id"]
    with world.with_stand_ins():
        dropped = world.exec(world.script(WRONG))["id"]
    world.json("cancel", dropped, "--discard")
    running = world.start(world.script(write("a", "a"), gate), verify="true")
    gate.wait()
    world.cli("gc")
    world.git("gc", "-q", "--prune=now")
    refs = world.git("for-each-ref")
    assert held in refs and dropped not in refs

    planned = world.json("gc", "--older-than", "0", "--dry-run")["removed"]
    assert f"task {held} (verified, with unmerged work)" in planned
    assert world.git("for-each-ref") == refs
    gate.open()
    assert world.result(running)["status"] == "merged"
    assert world.json("merge", held)["status"] == "merged"

    until(lambda: not world.processes())
    world.cli("gc", "--older-than", "0")
    assert world.json("status") == [] and "pibridge" not in world.git("for-each-ref")
    assert len(world.git("worktree", "list").splitlines()) == 1
    assert world.read("calc.py") == FIXED and not list(world.state.glob("tasks/*"))


@pytest.mark.plain_workspace
def test_the_newest_200_finished_tasks_are_kept_as_tasks_end(in_process):
    world = in_process
    unmerged = world.exec(world.script(WRONG))["id"]
    with Store() as store, store.transaction():
        model = replace(store.get(unmerged), status=Status.NO_CHANGES, rounds=Rounds())
        for number in range(210):
            store.write_task(replace(model, id=f"t-{number:06}", created=time.time()))
    last = world.exec(world.script(FIX))["id"]
    until(lambda: not world.processes())
    ids = [task["id"] for task in world.json("status")]
    assert ids == [unmerged, *(f"t-{number:06}" for number in range(11, 210)), last]

    world.cli("undo", last)
    assert world.json("merge", unmerged, "--verify", "true")["status"] == "merged"
    until(lambda: not world.processes())
    assert world.cli("undo", unmerged).returncode == 0


@pytest.mark.parametrize("place", ["", "/", "the checkout"])
@pytest.mark.quick_cases(1)
def test_only_folders_that_pibridge_made_are_removed(in_process, place):
    world = in_process
    world.git("worktree", "add", "-q", "--detach", world.folder / "mine")
    (world.folder / "mine").rename(world.folder / "moved")
    (world.repo / "link").symlink_to(world.repo)
    (world.repo / "home").symlink_to(world.home)
    task_id = world.exec(world.script(WRONG))["id"]
    until(lambda: not world.processes())
    worktrees = [*world.state.glob("worktrees/*/*/w/repo"), *world.folder.glob(".p*")]
    assert any((worktree / "link").is_symlink() for worktree in worktrees)
    before = world.checkout_state()
    with Store() as store:
        path = str(world.repo) if place == "the checkout" else place
        task = store.get(task_id)
        TaskLifecycle(store, task).worker_starts(UnsavedWork(path, task.change.base))
    assert world.cli("gc", "--older-than", "0").returncode == 0
    assert not list(world.state.glob("worktrees/*/*/w")) and not any(map(os.path.exists, worktrees))
    assert world.checkout_state() == before and world.agent.exists()
    assert os.listdir(world.repo / ".git/worktrees") == ["mine"]


def test_ignored_output_does_not_pile_up(world):
    world.configure(max_workers=4)
    world.commit({".gitignore": "out/\n"})
    fill = "mkdir -p out; head -c 10000000 /dev/zero > out/big"
    scripts = [world.script(bash(fill), write(f"file{n}", "")) for n in range(8)]
    ids = [world.start(script, verify=fill) for script in scripts]
    assert [task["status"] for task in world.result(*ids)] == ["merged"] * 8
    until(lambda: not world.processes())
    assert disk_use(world.state) < 7e6


def test_a_store_from_a_newer_release_is_refused_by_name(world):
    world.json("status")
    with sqlite3.connect(world.state / "tasks.sqlite") as store:
        store.execute("PRAGMA user_version = 99")
    done = world.cli("status")
    assert done.returncode == 2 and "format 99" in done.stderr


def test_a_task_whose_repository_is_gone_can_still_be_read_and_dropped(world):
    task_id = world.exec(world.script(WRONG))["id"]
    until(lambda: not world.processes())
    world.repo.rename(world.folder / "moved")
    world.repo = world.home
    assert world.json("result", task_id)["status"] == "verify_failed"
    assert "no longer exists" in world.cli("diff", task_id).stderr
    assert world.json("cancel", task_id, "--discard")["status"] == "discarded"
    assert any("worktree" in line for line in world.json("gc")["removed"])
