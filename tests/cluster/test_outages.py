"""Nothing is paid twice or lost: the model's count of requests shows that."""

import pytest
from cluster_kit import THERE
from harness import BUGGY, FIX, FIXED, Gate, until

from pibridge.demo.scripted_model import write

pytestmark = [pytest.mark.thorough, pytest.mark.not_about_pi]
REQUESTS = 3  # for an edit, for the gate, and for the last words
GIT_WITH_A_FAULT = """#!/bin/sh
case "$*" in *{when}*) {fault} || exit 128;; esac
PATH=${{PATH#*:}} exec git "$@"
"""


@pytest.fixture
def under_way(world, cluster):
    """A task whose worker has made its first edit, with an idle machine to run it again on."""
    cluster.join("a", "b")
    gate = Gate(then=FIX)
    task_id = world.start(world.script(write("first.txt", "1"), gate), *THERE)
    gate.wait()
    return task_id, gate, cluster[world.json("result", task_id)["machine"]]


def finishes_alone(host, gate):
    gate.open()
    until(lambda: list(host.state.glob("tasks/j-*/done")))


def is_waiting(world, task_id):
    return "waiting for" in world.json("result", task_id)["activity"]


def assert_merged_once(world, task):
    assert (task["status"], len(task["attempts"])) == ("merged", 1)
    assert (world.read("first.txt"), world.read("calc.py")) == ("1", FIXED)
    assert len(world.asked) == REQUESTS and task["usage"]["input_tokens"] == 100 * REQUESTS
    assert world.cli("log", task["id"]).stdout.count("edit calc.py") == 1


def test_the_scheduler_is_killed_and_started_again(world, cluster, under_way):
    task_id, gate, host = under_way
    cluster.scheduler.kill()
    until(lambda: is_waiting(world, task_id))
    cluster.scheduler.start()
    until(lambda: cluster.scheduler.has_said("The scheduler is at"))
    until(lambda: sorted(one["busy"] for one in cluster.status()) == [0, 1])

    # The job has lost its reservation, and its slot is not given away.
    other = world.exec(world.script(write("x.txt", "")), *THERE, "--merge=hold", verify="true")
    assert other["status"] == "verified" and other["machine"] != host.name
    del world.asked[-2:]
    gate.open()
    assert_merged_once(world, world.result(task_id))


def test_the_machines_dask_worker_is_killed_and_joins_again(world, cluster, under_way):
    task_id, gate, host = under_way
    host.kill()
    until(lambda: is_waiting(world, task_id))
    finishes_alone(host, gate)
    cluster.join(host.name)
    assert_merged_once(world, world.result(task_id))


def test_the_laptop_sleeps_and_wakes_without_a_network(world, cluster, under_way):
    task_id, gate, host = under_way
    (runner := world.runner(task_id)).suspend()
    cluster.wire.cut()
    finishes_alone(host, gate)
    runner.resume()
    until(lambda: is_waiting(world, task_id))
    world.cli("steer", task_id, "Too late")
    cluster.wire.mend()
    task = world.result(task_id)
    assert_merged_once(world, task)
    assert "A message came after the worker had finished" in task["notes"][0]


def test_the_runner_is_killed_and_the_result_is_collected(world, cluster, under_way):
    task_id, gate, host = under_way
    world.kill_runner(task_id)
    until(lambda: world.status(task_id) == "interrupted")
    assert f"Its attempt is on {host.name}" in world.cli("result", task_id).stdout
    finishes_alone(host, gate)

    cluster.wire.cut()
    for arguments in (["merge", task_id], ["continue", task_id, "Go on"]):
        refused = world.cli(*arguments)
        assert refused.returncode == 1 and "cannot be fetched yet" in refused.stderr
    cluster.wire.mend()

    task = world.json("result", task_id)
    assert (task["status"], len(task["files"]), world.read("calc.py")) == ("interrupted", 2, BUGGY)
    assert f"Finish it with `pibridge merge {task_id}`" in world.cli("result", task_id).stdout
    assert_merged_once(world, world.json("merge", task_id))
    until(lambda: not host.jobs())


def test_a_machine_that_stays_away_interrupts_the_task_and_keeps_its_edits(world, cluster):
    world.configure(cluster_patience="2s")
    cluster.join("a", "b")
    gate = Gate()
    task_id = world.start(world.script(FIX, gate), *THERE)
    gate.wait()
    host = cluster[world.json("result", task_id)["machine"]]
    until(lambda: world.json("result", task_id)["usage"]["cost"])
    host.kill(None)

    task = world.result(task_id)
    assert task["status"] == "interrupted" and f"{host.name} is out of reach" in task["reason"]
    assert (task["files"], len(world.asked)) == ([], 2) and task["usage"]["cost"] > 0

    cluster.join(host.name)
    task = world.json("result", task_id)
    assert "died before it was done" in task["reason"] and len(task["files"]) == 1
    assert world.json("merge", task_id)["status"] == "merged"
    assert (world.read("calc.py"), len(world.asked)) == (FIXED, 2)


def test_an_attempt_that_has_lost_its_runner_can_be_cancelled(world, cluster, under_way):
    task_id, _, host = under_way
    world.kill_runner(task_id)
    until(lambda: world.status(task_id) == "interrupted")

    task = world.json("cancel", task_id)

    assert [file["path"] for file in task["files"]] == ["first.txt"]
    until(lambda: host.processes() == host.processes("cluster"))
    task = world.json("continue", task_id, world.script(FIX))
    assert task["status"] == "merged" and world.read("first.txt") == "1"


def test_a_result_that_cannot_be_stored_here_is_kept_there(world, cluster):
    cluster.join("a")
    (full := world.folder / "full").touch()
    world.add_program(
        "git", GIT_WITH_A_FAULT.format(when="unpack-objects", fault=f"[ ! -e {full} ]")
    )

    task = world.exec(world.script(write("first.txt", "1"), FIX), *THERE)

    assert task["status"] == "interrupted" and "Fetching from a failed" in task["reason"]
    assert f"The attempt of {task['id']} is on a" in world.cli("gc", "--older-than", "0").stdout
    assert "cannot be fetched yet" in world.cli("continue", task["id"], "Go on").stderr
    full.unlink()
    assert_merged_once(world, world.json("merge", task["id"]))


def test_only_a_continue_that_starts_gives_up_an_attempt_and_that_is_stopped(
    world, cluster, under_way
):
    task_id, _, host = under_way
    world.kill_runner(task_id)
    for process in host.processes("cluster"):
        process.suspend()
    assert "does not answer" in world.cli("continue", task_id, "Go on").stderr
    host.kill()
    assert world.cli("continue", task_id, "Go on", "--model", "typo").returncode == 2
    assert "Its attempt is on" in world.json("result", task_id)["notes"][0]

    task = world.json("continue", task_id, world.script(FIX))

    assert task["status"] == "merged" and f"without its attempt on {host.name}" in task["notes"][0]
    cluster.join(host.name)
    until(lambda: host.processes() == host.processes("cluster"))


def test_a_cancel_is_delivered_once_the_network_is_back(world, cluster, under_way):
    task_id, _, host = under_way
    cluster.wire.cut()
    assert world.json("cancel", task_id, "--discard")["status"] == "discarded"
    cluster.wire.mend()
    until(lambda: host.processes() == host.processes("cluster"))
    until(lambda: not world.processes())
    assert len(world.asked) == 2


def test_a_slow_snapshot_keeps_its_slot(world, cluster):
    cluster.join("a")
    calls, fault = world.folder / "calls", "echo >> {0}; [ -e {0}.1 ] || sleep 12; touch {0}.1"
    world.add_program("git", GIT_WITH_A_FAULT.format(when="write-tree", fault=fault.format(calls)))
    task = world.exec(world.script(write("x.txt", "")), *THERE, "--merge=hold", verify=None)
    assert (task["status"], task["machine"], calls.read_text()) == ("unverified", "a", "\n")


def test_a_job_that_has_given_up_waiting_for_its_order_is_placed_again(world, cluster):
    cluster.join("a")
    world.add_program("git", GIT_WITH_A_FAULT.format(when="update-ref", fault=world.pause("order")))
    task_id = world.start(world.script(write("first.txt", "1"), FIX), *THERE)
    world.paused("order")
    (job,) = cluster["a"].jobs()
    (job / "cancel").touch()  # which ends it as a minute's silence does
    until((job / "done").exists)
    world.resume("order")
    assert_merged_once(world, world.result(task_id))
