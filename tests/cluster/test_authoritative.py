"""A cluster whose word the user takes."""

import pytest
from cluster_kit import THERE
from harness import FIX, LADDER, VERIFY, Gate, trail, until

from pibridge.demo.scripted_model import write

pytestmark = [pytest.mark.thorough, pytest.mark.not_about_pi]
HOLD = ("--merge", "hold")


@pytest.fixture(autouse=True)
def authoritative(world):
    world.configure(cluster_authoritative=True)


def test_an_authoritative_cluster_runs_the_merge_queues_checks_and_the_suite(world, cluster):
    cluster.join("a", "b")
    world.commit({"test_notes.py": "def test_notes():\n    assert open('NOTES.md').read()\n"})
    ran_in = world.folder / "ran in"
    verify, suite = (f"echo $HOME >> '{ran_in}'; {one}" for one in (VERIFY, "pytest -q"))

    task = world.exec(
        world.script(FIX, write("NOTES.md", "")), *THERE, "--suite", suite, verify=verify
    )
    assert task["status"] == "verify_failed" and "test_notes" in task["suite"]["new_failures"][0]
    task = world.exec(world.script(FIX), *THERE, "--suite", suite, "--merge", "hold", verify=verify)
    assert (task["status"], task["verify"]["machine"]) == ("verified", task["machine"])
    task = world.json("merge", task["id"])
    assert task["status"] == "merged" and task["verify"]["machine"] in ("a", "b")
    # Here, only the check on the base, to see that the machines are set up.
    assert ran_in.read_text().splitlines().count(str(world.home)) == 1

    cluster.wire.cut()
    task = world.exec(world.script(write("x.txt", "")), "--suite", suite, verify=verify)
    assert (task["status"], task["verify"]["machine"]) == ("merged", None)


def test_what_fails_there_without_the_change_too_is_judged_here(world, cluster):
    reads_both = "open('data.txt')\n\ndef test_notes():\n    assert open('NOTES.md').read()\n"
    world.commit({".gitignore": "data.txt\n", "test_notes.py": reads_both})
    world.write({"data.txt": "ignored"})
    cluster.join("a")
    breaks = world.script(FIX, write("NOTES.md", ""))

    task = world.exec(breaks, *THERE, "--suite", "pytest -q")
    assert task["status"] == "verify_failed" and "test_notes" in task["suite"]["new_failures"][0]

    held = world.exec(breaks, *THERE, *HOLD)["id"]
    earlier = world.exec(world.script(write("x.txt", "")), verify="pytest -q test_notes.py")
    assert earlier["status"] == "merged"
    assert world.json("merge", held)["status"] == "conflict" and world.read("NOTES.md")


def test_a_check_that_needs_a_machine_waits_for_one_and_blames_no_model(world, cluster):
    world.configure(cluster_patience="1s", escalation=LADDER, max_verify=1)
    cluster.prepare("a").add_program("gputool", "#!/bin/sh\n")
    cluster.join("a")
    world.add_program("gputool", "#!/bin/sh\necho 'device not found'; exit 1\n")
    first, second = Gate(then=FIX), Gate(then=write("x.txt", ""))
    task_id = world.start(world.script(first), *THERE, verify=f"gputool && {VERIFY}")
    first.wait()
    other = world.start(world.script(second), *THERE, verify="test -f x.txt && gputool")
    until(lambda: "waiting for a machine" in world.json("result", other)["activity"])
    first.open()
    second.wait()
    until(lambda: "to verify on" in world.json("result", task_id)["activity"])
    second.open()
    for task in world.result(task_id, other):
        assert (task["status"], trail(task)) == ("merged", ["mock/weak verified"])

    # The machine leaves between the attempt and the merge queue.
    slow = f"test ! -f wait || {{ {world.pause('queue')}; }}"
    held = world.exec(world.script(write("wait", "")), *HOLD, "--where=local", verify=None)["id"]
    world.cli("merge", held, "--verify", slow, "--async")
    world.paused("queue")
    task_id = world.start(world.script(write("y.txt", "")), *THERE, verify="gputool")
    until(lambda: world.status(task_id) == "merging")
    cluster["a"].kill()
    world.resume("queue")
    task = world.result(task_id)
    assert (task["status"], trail(task)) == ("blocked", ["mock/weak verified"])


def test_a_local_task_does_not_ride_to_a_machine(world, cluster):
    cluster.join("a")
    slow = f"test ! -f now || {{ {world.pause('queue')}; }}"
    orders = [("local", slow), ("cluster", "true"), ("local", "test -f 2")]
    ids = [
        world.exec(world.script(write(str(at), "")), *HOLD, "--where", where, verify=verify)["id"]
        for at, (where, verify) in enumerate(orders)
    ]
    world.write({"now": ""})
    for task_id in ids:
        world.cli("merge", task_id, "--async")
        world.paused("queue")
    until(lambda: len(world.stored("SELECT * FROM tickets WHERE pool LIKE 'merge%'")) == 3)
    world.resume("queue")
    assert [task["verify"]["machine"] for task in world.result(*ids)] == [None, "a", None]
