"""Several tries at one task, of which exactly one is merged."""

import itertools
import threading

import pytest
from harness import FIX, FIXED, VERIFY, WRONG, Gate
from mcp_client import host

from pibridge.demo.scripted_model import say, write

pytestmark = pytest.mark.plain_workspace


def in_turn(*steps):
    """Each try gets the next of these as its first step, once all have asked."""
    everyone, left = threading.Barrier(len(steps)), list(steps)

    def step(asked):
        mine = left.pop(0)
        everyone.wait(90)
        return mine(asked) if callable(mine) else mine

    return step


def own_file():
    """Tries that do not clash, so that nothing but the rule keeps a second from merging."""
    numbers = itertools.count()
    return lambda asked: write(f"made-{next(numbers)}", "x")


def statuses(tasks):
    return sorted(task["status"] for task in tasks)


def made(world):
    return [path.name for path in world.repo.glob("made-*")]


@pytest.mark.real_pi
def test_the_first_to_pass_is_merged_and_the_others_are_stopped(world):
    text = world.script(in_turn(Gate(), FIX))
    done = world.cli("exec", text, "--verify", VERIFY, "--best-of", 2)
    assert done.returncode == 0 and "best of 2: 1 merged, 1 cancelled" in done.stdout
    assert "calc.py +1 -1" in done.stdout and world.read("calc.py") == FIXED
    loser, winner = sorted(world.json("status"), key=lambda task: task["status"])
    assert loser["lost_to"] == winner["id"] and f"{winner['id']} passed first" in loser["reason"]
    assert world.cli("result", winner["group"]).returncode == 0
    assert "undo that first" in world.cli("continue", loser["id"], "Go on").stderr


def test_of_tries_that_pass_at_the_same_moment_one_is_merged(world):
    world.configure(max_verify=5)
    blocker = world.start(world.script(FIX), "--suite", world.pause("queue"))
    world.paused("queue")
    text = world.script(in_turn(*[own_file()] * 4))
    group = world.exec(text, "--best-of=4", "--async", verify="true")[0]["group"]
    while statuses(world.json("result", group, "--wait=0.2s")) != ["merging"] * 4:
        assert not made(world)
    world.resume("queue")
    assert statuses(world.result(group)) == ["cancelled"] * 3 + ["merged"]
    assert len(made(world)) == 1 and world.status(blocker) == "merged"


def test_held_tries_all_finish_and_only_one_at_a_time_can_be_taken(world):
    world.name_the_user()
    step = own_file()
    text = world.script(in_turn(step, step, say("No.")))
    tasks = world.exec(text, "--best-of=3", "--merge=hold", verify="ls made-*")
    assert statuses(tasks) == ["no_changes", "verified", "verified"] and not made(world)
    group = tasks[0]["group"]
    shown = world.cli("result", group)
    assert shown.returncode == 0 and "made-0" in shown.stdout and "made-1" in shown.stdout
    both = [task["id"] for task in tasks if task["status"] == "verified"]
    assert "only one of them" in world.cli("commit", *both, "--branch=both").stderr
    world.json("commit", group, "--branch=one")
    assert world.git("rev-list", "--count", "HEAD..one") == "1"

    tasks = world.json("merge", group)
    assert statuses(tasks) == ["merged", "no_changes", "verified"]
    first, other = made(world), next(task for task in tasks if task["status"] == "verified")
    assert world.json("status", "--attention") == []
    assert "undo that first" in world.cli("merge", other["id"]).stderr
    world.json("merge", group)
    assert made(world) == first
    world.json("undo", group)
    assert world.json("merge", other["id"])["status"] == "merged"
    assert len(made(world)) == 1 and made(world) != first


@pytest.mark.parametrize(("step", "then"), [(FIX, "merged"), (WRONG, "blocked")])
def test_after_waits_for_one_try_to_succeed(world, step, then):
    text = world.script(in_turn(gate := Gate(step), WRONG))
    group = world.exec(text, "--best-of=2", "--async")[0]["group"]
    later = world.start(world.script(write("later.txt", "x")), "--after", group)
    while "verify_failed" not in statuses(world.json("result", group, "--wait=0.2s")):
        pass
    assert world.cli("result", group).returncode == 3 and world.status(later) == "queued"
    assert "has passed yet" in world.cli("merge", group).stderr
    gate.open()
    assert world.result(later)["status"] == then
    assert world.cli("result", group).returncode == (then != "merged")


def test_tries_that_have_no_slot_yet_never_start(world):
    world.configure(max_local=1)
    # The slot is free while the first is verified, so the second may start, and then keeps it.
    steps, gate = [FIX], Gate()
    text = world.script(lambda asked: steps.pop() if steps else gate(asked))
    tasks = world.exec(text, "--best-of=5", "--model=local-mock/tiny")
    assert statuses(tasks) == ["cancelled"] * 4 + ["merged"]
    assert tasks[-1]["attempts"] == []


@pytest.mark.anyio
async def test_a_host_can_ask_for_it_and_bad_numbers_are_refused(world):
    for flags in (["--best-of=1"], ["--best-of=6"], ["--best-of=2", "--each=a"]):
        done = world.cli("exec", "Fix {}", *flags)
        assert done.returncode == 2 and "bestOf" in done.stderr
    async with host(world) as client:
        text = world.script(say("Yes.")) + " {}"
        assert "t-" in await client.call("pi_execute", task=text, mode="explore", bestOf=0)
        reply = await client.call("pi_execute", task=world.script(FIX), verify=VERIFY, bestOf=2)
    assert "best of 2: 1 merged" in reply
