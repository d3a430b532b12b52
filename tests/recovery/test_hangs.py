"""Every wait ends, can be cancelled, and says what it is for."""

import re
import sqlite3
import time
from contextlib import closing, contextmanager, suppress

import psutil
import pytest
from harness import FIX, FIXED, VERIFY, until
from queues import held_back, line_up, queue_stopped

from pibridge.demo.scripted_model import write

pytestmark = pytest.mark.not_about_pi


def activity(world, task_id):
    return world.json("result", task_id)["activity"] or ""


def stall_git(world, kind):
    """From now on, git waits in this filter whenever it reads or writes `data.bin`."""
    world.commit({".gitattributes": "*.bin filter=slow\n", "data.bin": "one\n"})
    world.write({"data.bin": "two\n"})
    world.git("config", f"filter.slow.{kind}", f"{world.pause('filter')}; cat")


@contextmanager
def store_locked(world):
    with closing(sqlite3.connect(world.state / "tasks.sqlite", timeout=60)) as store:
        store.execute("BEGIN EXCLUSIVE")
        yield


@pytest.mark.real_pi
@pytest.mark.parametrize("kind", ["clean", "smudge"])
@pytest.mark.quick_cases(1)
def test_cancel_ends_a_stalled_git_filter_and_the_next_task_goes_on(world, kind):
    stall_git(world, kind)
    stalled = world.start(world.script(write("a", "")), verify="true")
    world.paused("filter")
    world.git("config", "--unset", f"filter.slow.{kind}")
    until(lambda: "waiting for `git " in activity(world, stalled))
    assert "held by process" in activity(world, stalled)
    behind = world.start(world.script(FIX))
    if kind == "clean":  # the snapshot has the checkout locked
        until(lambda: f"waiting for the checkout, held by {stalled}" in activity(world, behind))
    assert world.json("cancel", stalled)["status"] == "cancelled"
    assert world.result(behind)["status"] == "merged"
    until(lambda: not world.processes())


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["clean", "smudge"])
def test_the_time_limit_ends_a_stalled_git_filter_and_blames_no_model(world, kind):
    world.configure(escalation=["mock/weak", "mock/mid"])
    stall_git(world, kind)
    task = world.exec(world.script(FIX), "--timeout", "10s")
    assert task["status"] == "setup_failed" and "Mend the git filter" in task["reason"]
    assert task["seconds"] < 30 and not world.asked
    until(lambda: not world.processes())
    world.resume("filter")
    assert world.json("continue", task["id"], world.script(FIX))["status"] == "merged"


@pytest.mark.thorough
def test_a_filter_that_stalls_on_the_workers_edit_loses_nothing(world):
    world.commit({".gitattributes": "*.bin filter=slow\n"})
    world.git("config", "filter.slow.clean", f"{world.pause('filter')}; cat")
    task_id = world.start(world.script(FIX, write("new.bin", "mine\n")))
    world.paused("filter")
    task = world.json("cancel", task_id)
    assert task["status"] == "cancelled" and task["kept_in"]
    world.resume("filter")
    assert world.json("merge", task_id)["status"] == "merged"
    assert (world.read("new.bin"), world.read("calc.py")) == ("mine\n", FIXED)


@pytest.mark.thorough
@pytest.mark.parametrize("during", ["verify", "the worker's turn"])
def test_time_asleep_counts_against_no_limit(world, during):
    world.configure(verify_timeout="5s", timeout="8s")
    if during == "verify":
        mended = f"{VERIFY} && {world.pause('awake')}"
        task_id = world.start(world.script(FIX), verify=mended)
        world.paused("awake")
    else:
        task_id = (finish := held_back(world, FIX)).id
    for process in (sleepers := world.processes()):
        with suppress(psutil.NoSuchProcess):
            process.suspend()
    time.sleep(9)
    for process in sleepers:
        with suppress(psutil.NoSuchProcess):
            process.resume()
    time.sleep(0.5)
    world.resume("awake")
    task = world.result(task_id) if during == "verify" else finish()
    assert (task["status"], len(task["attempts"])) == ("merged", 1)


def stopped_head_and_one_behind(world):
    in_queue = f"[ ! -e mine ] || [ ! -e a ] || {{ {world.pause('head')}; }}"
    with queue_stopped(world):
        (head,) = line_up(world, ["a"], in_queue)
        (behind,) = line_up(world, ["b"], "true")
        world.write({"mine": ""})
    world.paused("head")
    world.runner(head).suspend()
    return head, behind


def test_cancel_ends_a_stopped_head_and_the_queue_moves_on(world):
    head, behind = stopped_head_and_one_behind(world)
    until(lambda: f"held by {head}, which is stopped" in activity(world, behind))
    assert f"`pibridge cancel {head}`" in world.cli("result", head).stdout
    task = world.json("cancel", head)
    assert task["status"] == "cancelled" and world.result(behind)["status"] == "merged"
    until(lambda: not world.processes())
    assert not (world.repo / "a").exists() and world.git("show", f"{task['ref']}:a") == "a"


@pytest.mark.thorough
def test_nobody_waits_for_ever_behind_a_stopped_head(world):
    world.configure(timeout="10s")
    head, behind = stopped_head_and_one_behind(world)
    task = world.result(behind)
    assert task["status"] == "blocked" and f"`pibridge cancel {head}`" in task["reason"]
    world.runner(head).resume()
    world.resume("head")
    assert world.result(head)["status"] == world.json("merge", behind)["status"] == "merged"


@pytest.mark.thorough
def test_a_head_that_is_only_slow_is_waited_for(world):
    world.configure(timeout="10s")
    head, behind = stopped_head_and_one_behind(world)
    world.runner(head).resume()
    time.sleep(13)
    world.resume("head")
    assert [task["status"] for task in world.result(head, behind)] == ["merged"] * 2


@pytest.mark.thorough
def test_a_locked_store_is_busy_and_not_damaged_and_tasks_wait(world):
    finish = held_back(world, FIX)
    with store_locked(world):
        done = world.cli("status")
        assert done.returncode and int(re.search(r"Waited (\d+) s", done.stderr)[1]) < 15
        assert "is busy" in done.stderr and f"process {psutil.Process().pid}" in done.stderr
        findings = world.cli("doctor").stdout
        assert "is busy" in findings and "is busy" in world.cli("repair").stderr
        for said in (done.stderr, findings):
            assert "damaged" not in said and "move" not in said
    task = finish()
    assert (task["status"], len(task["attempts"])) == ("merged", 1)
    assert not list(world.state.glob("damaged-*"))


@pytest.mark.thorough
def test_cancel_ends_a_runner_that_was_stopped_with_the_store_locked(world):
    hook = """
import os, signal, sys
from pibridge.store.lifecycle import TaskLifecycle as Record

def join_merge_queue(*arguments):
    os.kill(os.getpid(), signal.SIGSTOP)

Record.join_merge_queue = join_merge_queue
"""
    (world.folder / "sitecustomize.py").write_text(hook)
    task_id = world.start(world.script(FIX), env={"PYTHONPATH": str(world.folder)})
    runner = until(lambda: world.runner(task_id))
    until(lambda: runner.status() == psutil.STATUS_STOPPED)
    assert f"`pibridge cancel {task_id}`" in world.cli("exec", "Another").stderr
    assert world.json("cancel", task_id)["status"] == "cancelled"
    assert world.json("merge", task_id)["status"] == "merged"
