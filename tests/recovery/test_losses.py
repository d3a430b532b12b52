"""Nothing is deleted until it is saved elsewhere, and repair needs nothing that is broken."""

import json
import os
import random
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from harness import FIX, FIXED, PIBRIDGE, VERIFY, WRONG, Gate, is_running, trail, until
from merge_faults import FAULT, KILL
from queues import held_back
from small_disk import small_disks, state_on_small_disk

from pibridge.demo.scripted_model import write

pytestmark = pytest.mark.not_about_pi


def clone_again(world):
    moved = world.repo.rename(world.folder / "moved")
    world.git("clone", "-q", "--no-local", moved, world.repo, cwd=world.folder)
    return moved


def edited_and_killed(world, step=FIX):
    """A task whose runner died while the only copy of its edits was in the worktree."""
    gate = Gate()
    task_id = world.start(world.script(step, gate))
    gate.wait()
    world.kill_runner(task_id)
    world.stored("SELECT 1 FROM tasks")  # takes back a write that the kill cut short
    return task_id


def tidy_up(world):
    world.json("gc")
    assert world.exec(world.script(write("other", "")), verify="true")["status"] == "merged"
    until(lambda: not world.processes())
    return world.json("gc", "--older-than", "0")


@pytest.mark.real_pi
@pytest.mark.parametrize("is_committed", [True, False])
@pytest.mark.quick_cases(1)
def test_the_repository_is_moved_away_and_cloned_again_in_mid_task(world, is_committed):
    if not is_committed:
        world.write({"NOTES.md": "only in the old one\n"})
    finish = held_back(world, FIX)
    moved = clone_again(world)
    task = finish()
    kept = task["kept_in"]
    assert (task["status"], len(task["attempts"])) == ("error", 1)
    assert kept in tidy_up(world)["kept"][0] and Path(kept, "calc.py").read_text() == FIXED
    for command in (("result", task["id"]), ("status",), ("doctor",)):
        assert kept in world.cli(*command).stdout, command
    if not is_committed:
        assert "Move the old one back" in world.cli("merge", task["id"]).stderr
        shutil.rmtree(world.repo)
        moved.rename(world.repo)
    task = world.json("merge", task["id"])
    assert (task["status"], task["kept_in"], world.read("calc.py")) == ("merged", None, FIXED)


@pytest.mark.thorough
def test_a_held_task_outlasts_its_repository(world):
    task_id = world.exec(world.script(FIX, write("b.bin", "\0\1")), "--merge", "hold")["id"]
    shutil.rmtree(clone_again(world))
    world.json("gc")
    patch = world.json("result", task_id)["kept_in"]
    assert "+    return a + b" in Path(patch).read_text()
    assert patch in world.cli("diff", task_id).stderr
    assert world.json("merge", task_id)["status"] == "merged"
    assert (world.read("calc.py"), world.read("b.bin")) == (FIXED, "\0\1")


@pytest.mark.thorough
def test_commands_work_from_a_shell_in_a_deleted_repository(world):
    task_id = held_back(world, FIX).id
    script = """rm -rf "$PWD"
        "$0" status; "$0" cancel "$1"; "$0" gc; "$0" repair; "$0" doctor; "$0" diff "$1" a
        "$0" setup --scope project --host codex"""
    done = world.run("sh", "-c", script, PIBRIDGE, task_id)
    assert "Traceback" not in done.stderr and not world.repo.exists()
    task = world.json("result", task_id, cwd=world.home)
    assert "current directory has been deleted" in done.stderr
    assert task["status"] == "cancelled" and done.stdout.count(task["kept_in"]) >= 3
    assert Path(task["kept_in"], "calc.py").read_text() == FIXED


def test_a_store_that_was_moved_away_costs_no_edits(world):
    task_id = edited_and_killed(world)
    (world.state / "tasks.sqlite").rename(world.folder / "old.sqlite")
    kept = world.json("gc", "--older-than", "0")["kept"]
    assert task_id in kept[0] and "pibridge repair" in kept[0]
    assert "pibridge repair" in world.cli("status").stdout
    assert "pibridge repair" in world.cli("result", task_id).stderr
    assert world.json("repair")["recovered"] == [task_id]
    assert world.json("merge", task_id)["status"] == "merged" and world.read("calc.py") == FIXED


def test_a_row_with_one_wrong_byte_gives_way_to_the_tasks_copy(world):
    task_id = world.exec(world.script(FIX), "--merge", "hold")["id"]
    until(lambda: not world.processes())
    ((record,),) = world.stored("SELECT record FROM tasks")
    with closing(sqlite3.connect(world.state / "tasks.sqlite")) as store, store:
        store.execute("UPDATE tasks SET record = ?", [record.replace(b'"tree"', b'"trde"')])
    assert world.json("repair")["recovered"] == [task_id]
    assert world.json("merge", task_id)["status"] == "merged" and world.read("calc.py") == FIXED


@pytest.mark.thorough
def test_edits_that_no_record_names_are_kept_and_named(world):
    edited_and_killed(world)
    world.kill_all()
    (world.state / "tasks.sqlite").unlink()
    shutil.rmtree(world.state / "tasks")
    (sentence,) = tidy_up(world)["kept"]
    (edited,) = (p for p in world.state.glob("worktrees/*/*/w/**/calc.py"))
    assert edited.read_text() == FIXED and str(edited.parents[1]) in sentence
    assert "no task has them" in world.cli("uninstall", "--purge").stderr
    assert edited.exists()


@pytest.mark.thorough
def test_a_record_that_is_out_of_date_does_not_take_another_tasks_worktree(world):
    gate = Gate()
    first = world.start(world.script(FIX, gate), "--merge", "hold")
    gate.wait()
    outdated = (record := world.state / "tasks" / first / "record.json").read_bytes()
    gate.open()
    world.result(first)
    until(lambda: not world.processes())
    second = edited_and_killed(world, write("other", ""))  # in the same worktree
    record.write_bytes(outdated)  # as if the disk had had no room for the later copies
    (world.state / "tasks.sqlite").unlink()
    world.json("repair")
    changed = [[file["path"] for file in task["files"]] for task in world.result(first, second)]
    assert changed == [["calc.py"], ["other"]]


@pytest.mark.thorough
def test_gc_does_not_save_old_edits_over_a_follow_up(world):
    world.commit({".gitattributes": "*.one filter=one\n*.two filter=two\n"})
    for name in ("one", "two"):
        world.git("config", f"filter.{name}.clean", f"{world.pause(name)}; cat")
        last = world.start(world.script(write(f"x.{name}", "x")), "--merge", "hold", verify="true")
        world.paused(name)
        assert world.json("cancel", last)["kept_in"]
    world.resume("two")
    (world.signals / "one.reached").unlink()
    with ThreadPoolExecutor() as pool:
        collected = pool.submit(world.json, "gc")
        world.paused("one")
        world.json("continue", last, world.script(write("follow-up", "")))
        world.resume("one")
        collected.result()
    assert [file["path"] for file in world.result(last)["files"]] == ["follow-up", "x.two"]


@pytest.mark.thorough
def test_gc_keeps_a_task_whose_merge_is_half_written_and_out_of_reach(world):
    fault = f"os.rename({str(world.repo)!r}, {str(world.folder / 'away')!r}); {KILL}"
    (world.folder / "sitecustomize.py").write_text(FAULT.format(at=3, fault=fault))
    before = world.checkout_state()
    task_id = world.start(world.script(FIX, write("a", "")), env={"PYTHONPATH": str(world.folder)})
    until(lambda: not world.processes())
    (sentence, *_) = world.json("gc", "--older-than", "0", cwd=world.home)["kept"]
    assert f"{task_id} may be half written" in sentence
    (world.folder / "away").rename(world.repo)
    assert world.checkout_state() != before
    world.json("status")
    assert world.checkout_state() == before


def overwrite_a_page(path, seed):
    with closing(sqlite3.connect(path, timeout=60)) as store:
        store.execute("VACUUM")  # a page that is free could be overwritten with no harm
    content, chance = bytearray(path.read_bytes()), random.Random(seed)
    at = chance.randrange(len(content) // 4096) * 4096
    content[at : at + 4096] = chance.randbytes(4096)
    path.write_bytes(content)


DAMAGE = {
    "overwritten": lambda path: path.write_bytes(b"no database" * 1000),
    "cut short": lambda path: os.truncate(path, 6000),
    "a record": lambda path: path.write_bytes(path.read_bytes().replace(b'"plan":{', b'"plan":[')),
    **{f"page {n}": lambda path, n=n: overwrite_a_page(path, n) for n in range(3)},
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.quick_cases(1)
def test_repair_sets_a_damaged_store_aside_and_recovers_its_tasks(world, damage):
    merged = world.exec(world.script(write("a", "")), verify="true")["id"]
    held = world.exec(world.script(write("b", "")), "--merge", "hold", verify="test -e b")["id"]
    unsaved = edited_and_killed(world)
    DAMAGE[damage](store := world.state / "tasks.sqlite")
    damaged = store.read_bytes()
    assert "`pibridge repair`" in world.cli("doctor").stdout

    repaired = world.json("repair")
    assert Path(repaired["set_aside"]).read_bytes() == damaged
    statuses = {task["id"]: task["status"] for task in world.json("status")}
    assert statuses == {merged: "merged", held: "verified", unsaved: "interrupted"}
    assert world.json("merge", held)["verify"]["command"] == "test -e b"
    assert world.json("merge", unsaved)["status"] == "merged"
    assert world.json("undo", merged)["status"] == "undone"
    assert not (world.repo / "a").exists() and world.read("calc.py") == FIXED
    assert world.json("repair") == {"set_aside": None, "recovered": [], "kept": []}


@pytest.mark.thorough
def test_repair_makes_tasks_of_refs_when_the_state_folder_is_gone(world):
    task_id = world.exec(world.script(WRONG))["id"]
    until(lambda: not world.processes())
    shutil.rmtree(world.state)
    assert task_id in world.json("gc")["kept"][0]
    assert world.json("repair")["recovered"] == [task_id]
    assert "a * b" in world.cli("diff", task_id).stdout
    assert "lost its verify command" in world.cli("merge", task_id).stderr
    assert world.json("continue", task_id, world.script())["model"] == "mock/weak"
    assert world.json("merge", task_id, "--verify", VERIFY)["status"] == "verify_failed"
    assert world.json("merge", task_id, "--verify", "true")["status"] == "merged"


@pytest.mark.thorough
@pytest.mark.all_real
def test_no_model_is_blamed_when_pi_has_no_room_for_its_history(world):
    world.configure(fallback=["mock/mid"])
    task_id = world.exec(world.script(WRONG), "--rework", "0")["id"]
    # Only Pi's folder is on the small disk, or else one of our own writes may fail first.
    with small_disks(world.state / "tasks" / task_id / "pi") as (disk,):

        def fill_the_disk(asked):
            disk.fill()
            return write("notes.txt", "word " * 10_000)

        text = world.script(write("calc.py", FIXED), fill_the_disk)
        command = disk.inside(PIBRIDGE, "continue", task_id, text, "--json", cwd=world.repo)
        task = json.loads(world.run(*command).stdout)
    assert trail(task) == ["mock/weak verify_failed", "mock/weak setup_failed"]
    assert "is full" in task["reason"]
    assert world.json("merge", task_id)["status"] == "merged"
    assert world.read("calc.py") == FIXED


@pytest.mark.thorough
@pytest.mark.parametrize("first", ["gc", "status", "cancel", "doctor"])
@pytest.mark.all_real
def test_a_full_state_disk_stops_no_repair(world, first):
    with state_on_small_disk(world) as disk:
        gate = Gate()
        task_id = world.start(world.script(FIX, gate))
        gate.wait()
        disk.fill()
        gate.open()
        until(lambda: not world.runner(task_id))
        for name in dict.fromkeys([first, "status", "cancel", "gc", "doctor"]):
            disk.fill()
            done = world.cli(name, *[task_id] * (name == "cancel"))
            assert "damaged" not in done.stdout + done.stderr
            assert "free" in done.stdout if name == "doctor" else not done.returncode, done
        assert world.status(task_id) in ("error", "interrupted", "setup_failed")
        disk.free()
        assert world.json("merge", task_id)["status"] == "merged"
    assert world.read("calc.py") == FIXED


def test_a_checkout_that_is_moved_as_pi_starts_is_not_made_anew(world):
    world.require_sandbox()
    moved = world.folder / "moved"
    move = f'case "$*" in *" --session "*) mv {world.repo} {moved};; esac'
    world.add_program("bwrap", f'#!/bin/sh\n{move}\nexec {world.programs}/bwrap "$@"\n')
    task = world.exec(world.script(FIX), verify=None)
    assert moved.is_dir() and not world.repo.exists()
    assert task["status"] in ("error", "setup_failed") and len(task["attempts"]) == 1


@pytest.mark.plain_workspace
def test_cancel_stops_a_task_though_the_store_is_damaged(world):
    task_id = world.start(world.script(FIX, gate := Gate()))
    gate.wait()
    (runner := world.runner(task_id)).suspend()  # or it would meet the damage itself, and leave
    (world.state / "tasks.sqlite-journal").unlink(missing_ok=True)
    DAMAGE["overwritten"](world.state / "tasks.sqlite")
    done = world.cli("cancel", task_id)
    assert f"{task_id} has been stopped" in done.stderr and "`pibridge repair`" in done.stderr
    until(lambda: not is_running(runner) and not world.processes())
