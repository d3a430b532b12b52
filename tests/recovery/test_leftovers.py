"""What a live task needs cannot be pruned, and what nothing needs does not pile up."""

import os
import shutil
import threading

import pytest
from harness import FIX, FIXED, PIBRIDGE, VERIFY, WRONG, until

from pibridge.demo.scripted_model import write

pytestmark = pytest.mark.not_about_pi

# As the task's ref is set, a gc starts that has not seen it, and takes its commit a second later.
SLOW_GC = """#!/bin/sh
case "$*" in *"update-ref --stdin") ;; *) exec {real} "$@";; esac
{real} "$@" || exit
mkdir {folder}/once 2>/dev/null || exit 0
cd {folder}/repo/.git
object=objects/$(sed 's|..|&/|' refs/pibridge/t-*)
sh -c 'sleep 1; rm -f "$0"; touch {folder}/pruned' "$object" --prune=now >/dev/null 2>&1 &
echo "$! host" > gc.pid
"""
WITHOUT_ROOTS_POWERS = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]


def test_git_gc_during_setup_is_harmless(world):
    world.write({"NOTES.md": "uncommitted\n", ".pibridge.toml": f"setup = '{world.pause('up')}'"})
    task_id = world.start(world.script(FIX))
    world.paused("up")
    world.git("gc", "-q", "--prune=now")
    world.resume("up")
    task = world.result(task_id)
    assert (task["status"], len(task["attempts"]), world.read("calc.py")) == ("merged", 1, FIXED)


@pytest.mark.thorough
def test_git_gc_again_and_again_loses_nothing(world):
    world.write({"NOTES.md": "uncommitted\n", "untracked": "mine\n"})
    is_over = threading.Event()

    def prune():
        while not is_over.wait(1.5):
            world.run("git", "gc", "-q", "--prune=now")

    (pruning := threading.Thread(target=prune)).start()
    try:
        ids = [world.start(world.script(write(f"f{n}", f"{n}")), verify="ls f*") for n in range(6)]
        tasks = world.result(*ids)
    finally:
        is_over.set()
        pruning.join()
    # A merge gives up once its candidate has been pruned five times in a row.
    tasks = [world.json("merge", t["id"]) if t["status"] == "blocked" else t for t in tasks]
    assert [(task["status"], task["reason"]) for task in tasks] == [("merged", "")] * 6
    assert [world.read(f"f{n}") for n in range(6)] == list("012345")
    world.git("fsck", "--no-dangling")


@pytest.mark.thorough
def test_a_git_gc_that_looked_before_a_ref_was_set_leaves_no_broken_ref(world):
    world.add_program("git", SLOW_GC.format(folder=world.folder, real=world.programs / "git"))
    task = world.exec(world.script(FIX), "--merge", "hold")
    until(lambda: not world.processes())
    assert (world.folder / "pruned").exists() and task["status"] == "verified"
    world.git("fsck", "--no-dangling")
    assert world.git("show", f"{task['ref']}:calc.py") + "\n" == FIXED


@pytest.mark.all_real
def test_an_unreadable_untracked_file_is_skipped_with_a_note(world):
    world.configure(sandbox="off")
    world.write({"root's.log": "secret", "closed/file": "secret"})
    for name in ("root's.log", "closed"):
        (world.repo / name).chmod(0)
    unprivileged = WITHOUT_ROOTS_POWERS * (os.getuid() == 0)
    command = (*unprivileged, PIBRIDGE, "exec", world.script(FIX), "--verify", VERIFY)
    assert "cannot be read were skipped: root's.log" in world.must(*command)
    (world.repo / "closed").chmod(0o700)
    assert world.read("calc.py") == FIXED and (world.repo / "root's.log").stat().st_size == 6


def test_a_large_untracked_file_is_named(world):
    world.write({"dev.db": os.urandom(10_000_000), "small.txt": "mine"})
    (note,) = world.exec(world.script(FIX))["notes"]
    assert "10 MB" in note and "dev.db" in note and ".gitignore" in note
    world.write({".gitignore": "dev.db\n"})
    assert world.exec(world.script(write("a", "")))["notes"] == []


@pytest.mark.parametrize("gone", ["the state folder", "a linked worktree"])
@pytest.mark.quick_cases(1)
def test_gc_takes_the_refs_and_entries_that_nothing_needs(world, gone):
    linked, elsewhere = world.folder / "linked", {"PIBRIDGE_HOME": str(world.folder / "other")}
    world.git("worktree", "add", "-q", "-b", "side", linked)
    world.git("worktree", "add", "-q", "--detach", world.folder / "unmounted")
    (world.folder / "unmounted").rename(world.folder / "away")
    anothers = world.exec(world.script(WRONG), env=elsewhere)["id"]
    until(lambda: not world.processes())
    before = world.git("for-each-ref"), set(os.listdir(world.repo / ".git/worktrees"))
    task_id = world.exec(world.script(WRONG), cwd=linked)["id"]
    until(lambda: not world.processes())
    if gone == "the state folder":
        shutil.rmtree(world.state)
    else:
        world.git("worktree", "remove", "--force", linked)
        before[1].remove("linked")

    world.json("gc", "--older-than", "1h")
    assert task_id in str(world.json("gc", "--older-than", "0", "--dry-run")["removed"])
    assert task_id in world.git("for-each-ref")
    assert world.json("gc", "--older-than", "0")["kept"] == []
    assert (world.git("for-each-ref"), set(os.listdir(world.repo / ".git/worktrees"))) == before
    assert "a * b" in world.cli("diff", anothers, env=elsewhere).stdout


@pytest.mark.thorough
@pytest.mark.parametrize("why", ["its home was renamed", "an older release made them"])
def test_gc_claims_its_refs_so_that_no_other_home_takes_them(world, why):
    home = world.folder / "other"
    task_id = world.exec(world.script(WRONG), env={"PIBRIDGE_HOME": str(home)})["id"]
    until(lambda: not world.processes())
    if why == "its home was renamed":
        home = home.rename(world.folder / "renamed")
    else:
        shutil.rmtree(world.repo / ".git/pibridge/tasks")
        assert "If another PIBRIDGE_HOME" in world.json("gc", "--older-than", "0")["kept"][0]
        assert world.json("repair")["recovered"] == [task_id]
    world.json("gc", env={"PIBRIDGE_HOME": str(home)})
    assert world.json("gc", "--older-than", "0")["kept"] == []
    assert "a * b" in world.git("show", f"pibridge/{task_id}")


@pytest.mark.thorough
def test_a_purge_takes_the_ledger_of_tasks_that_are_long_gone(world):
    world.exec(world.script(FIX))
    until(lambda: not world.processes())
    world.json("gc", "--older-than", "0")
    assert world.cli("uninstall", "--purge").returncode == 0
    assert not (world.repo / ".git/pibridge").exists()
