"""Crashes in the middle of a merge, full disks, and cleaning up."""

import os
import sqlite3
import time

import pytest
from harness import BUGGY, FIX, FIXED, WRONG, Gate, until
from msgspec.structs import replace

from pibridge.demo.model import bash, write
from pibridge.state.lifecycle import Record
from pibridge.state.store import Store
from pibridge.system.files import disk_use
from pibridge.task import Status, Unsaved

# Loaded by the runner's Python: the system call that puts a file in place fails, or is its last.
FAULT = """
import errno, os, sys

real, calls = os.replace, 0

def replace(source, target):
    global calls
    calls += ".pibridge-landing-" in str(source)
    if calls == {at}:
        calls += 1
        {fault}
    real(source, target)

os.replace = replace
"""
KILL, NO_SPACE = "os.kill(os.getpid(), 9)", "raise OSError(errno.ENOSPC, 'No space left on device')"
CHANGE = bash(f"printf '{FIXED}' > calc.py; rm NOTES.md; mkdir new; echo x > new/file")


def faulty(world, at, fault):
    (folder := world.folder / "fault").mkdir()
    (folder / "sitecustomize.py").write_text(FAULT.format(at=at, fault=fault))
    return {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize("at", [1, 2, 3, 4], ids=["journal", "first file", "second file", "done"])
@pytest.mark.parametrize("fault", [KILL, NO_SPACE], ids=["killed", "disk full"])
def test_a_merge_that_is_cut_short_is_taken_back(world, at, fault):
    before = world.checkout_state()
    task = world.exec(world.script(CHANGE), env=faulty(world, at, fault))
    assert task["status"] == ("interrupted" if fault == KILL else "blocked")
    assert world.checkout_state() == before and not (world.repo / "new").exists()
    assert not list(world.repo.glob(".git/pibridge/.pibridge-landing-*"))
    assert world.json("merge", task["id"])["status"] == "merged"
    assert (world.read("calc.py"), world.read("new/file")) == (FIXED, "x\n")


@pytest.mark.parametrize(("at", "status"), [(3, "interrupted"), (4, "merged")])
def test_a_commit_counts_once_the_branch_has_moved(world, at, status):
    world.git("config", "user.name", "The User")
    world.git("config", "user.email", "user@example.invalid")
    task = world.exec(world.script(CHANGE), "--merge", "commit", env=faulty(world, at, KILL))
    assert task["status"] == status
    assert (
        world.git("status", "--porcelain") == "" and not (world.repo / ".git/index.lock").exists()
    )
    assert world.read("calc.py") == (FIXED if status == "merged" else BUGGY)


def test_an_edit_made_after_the_crash_is_kept(world):
    world.start(world.script(CHANGE), env=faulty(world, 3, KILL))
    until(lambda: world.read("calc.py") == FIXED and not world.processes())
    world.write({"calc.py": "mine\n"})
    (task,) = world.json("status")
    assert task["status"] == "interrupted" and "calc.py changed afterwards" in task["notes"][0]
    assert (world.read("calc.py"), world.read("NOTES.md")) == ("mine\n", "notes\n")


def test_ignored_files_in_a_folder_that_the_task_replaces_are_kept(world):
    world.commit({".gitignore": "*.log\n", "folder/tracked": ""})
    world.write({"folder/mine.log": "precious"})
    before = world.checkout_state()
    task = world.exec(world.script(bash("rm -r folder; echo file > folder")), verify="true")
    assert task["status"] == "conflict" and world.checkout_state() == before


def test_content_that_a_filter_strips_is_not_lost(world):
    world.git("config", "filter.strip.clean", "grep -v output")
    world.commit({".gitattributes": "*.nb filter=strip\n", "a.nb": "code\noutput\n"})
    task = world.exec(world.script(write("a.nb", "new code\n")), verify="true")
    assert task["status"] == "blocked" and world.read("a.nb") == "code\noutput\n"


def test_an_edit_hidden_by_assume_unchanged_is_seen_and_kept(world):
    world.git("update-index", "--assume-unchanged", "calc.py")
    world.write({"calc.py": "# mine\n" + BUGGY})
    assert world.exec(world.script(FIX))["status"] == "merged"
    assert world.read("calc.py") == "# mine\n" + FIXED


def test_gc_keeps_live_and_unmerged_work_until_told_otherwise(world):
    gate = Gate()
    held = world.exec(world.script(FIX), "--merge", "hold")["id"]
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


def test_the_newest_200_finished_tasks_are_kept_as_tasks_end(in_process):
    world = in_process
    unmerged = world.exec(world.script(WRONG))["id"]
    with Store() as store, store.transaction():
        model = replace(store.get(unmerged), status=Status.NO_CHANGES, change=None)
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
def test_only_folders_that_pibridge_made_are_removed(in_process, place):
    world = in_process
    world.git("worktree", "add", "-q", "--detach", world.folder / "mine")
    (world.folder / "mine").rename(world.folder / "moved")
    task_id = world.exec(
        world.script(bash(f"ln -s {world.folder}/re[p]o link; ln -s ~ home"), WRONG)
    )["id"]
    until(lambda: not world.processes())
    assert next(world.state.glob("worktrees/*/*/w/repo/link")).is_symlink()
    before = world.checkout_state()
    with Store() as store:
        path = str(world.repo) if place == "the checkout" else place
        task = store.get(task_id)
        Record(store, task).worker_starts(Unsaved(path, task.change.base))
    assert world.cli("gc", "--older-than", "0").returncode == 0
    assert not list(world.state.glob("worktrees/*/*/w"))
    assert world.checkout_state() == before and world.agent.exists()
    assert os.listdir(world.repo / ".git/worktrees") == ["mine"]


def test_ignored_output_does_not_pile_up(world):
    world.configure(max_workers=4)
    world.commit({".gitignore": "out/\n"})
    fill = "mkdir -p out; head -c 50000000 /dev/zero > out/big"
    scripts = [world.script(bash(fill), write(f"file{n}", "")) for n in range(20)]
    ids = [world.start(script, verify=fill) for script in scripts]
    assert [task["status"] for task in world.result(*ids)] == ["merged"] * 20
    until(lambda: not world.processes())
    assert disk_use(world.state) < 5e6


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
