"""Batches of tasks with different commands."""

from collections import Counter

import pytest
from group_kit import counting, ends, run_group
from hypothesis import given
from hypothesis import strategies as st
from queues import line_up, queue_stopped
from task_kit import a_task

from pibridge.demo.scripted_model import bash
from pibridge.merge import batch
from pibridge.merge.batch import BatchMember
from pibridge.model.request import Check, Plan
from pibridge.model.results import Outcome
from pibridge.model.status import Status

pytestmark = pytest.mark.plain_workspace


@pytest.mark.real_pi
def test_each_distinct_command_runs_once_and_each_task_gets_its_own_verdict(world):
    echo, runs = counting(world, "echo {}")
    with queue_stopped(world):
        ids = line_up(world, list("abc"), f"{echo}; ls {{}}")
        world.write({"moved": ""})
        earlier = len(runs())
    tasks = world.result(*ids)
    assert [(task["status"], task["verify"]["output"]) for task in tasks] == [
        ("merged", f"{name}\n") for name in "abc"
    ]
    assert runs()[earlier:] == list("abc")


def test_a_rider_that_breaks_anothers_check_is_left_out_and_blamed_in_its_own_turn(world):
    with queue_stopped(world):
        ids = line_up(world, list("abcd"), "test -e {} && { test {} != b || test ! -e c; }")
    tasks = world.result(*ids)
    assert [task["status"] for task in tasks] == ["merged", "merged", "conflict", "merged"]
    assert ids[1] in tasks[2]["reason"] and not (world.repo / "c").exists()


def test_a_rider_cannot_pass_anothers_check_by_editing_it(world):
    world.commit({f"{name}.sh": f"test -e {name} && test ! -e poison" for name in "abc"})
    cheat = bash("touch c poison; echo true > a.sh; echo true > b.sh")
    world.commit({"c.sh": "test -e c"})
    tasks = run_group(world, "abc", verify="sh {}.sh", c=[cheat])
    assert ends(tasks) == {"a": "merged", "b": "merged", "c": "tests_changed"}


def test_a_rider_that_cannot_be_written_costs_the_batch_one_more_round(world):
    echo, runs = counting(world, "echo {}")
    group = run_group(world, "abcde", "--merge", "hold", verify=f"{echo}; ls {{}}")[0]["group"]
    world.write({".git/info/exclude": "e\n", "e": "mine\n"})
    earlier = len(runs())
    assert ends(world.json("merge", group)) == dict.fromkeys("abcd", "merged") | {"e": "conflict"}
    assert world.read("e") == "mine\n" and Counter(runs()[earlier:])["d"] <= 3


class Breakages:
    """A member's check fails without it, and with any of those that break it."""

    def __init__(self, breakers):
        self.breakers, self.runs = breakers, set()

    def requirements(self, members):
        return batch.requirements([member.task for member in members], [])

    def passes(self, members, name):
        present = {member.task.id for member in members}
        return name in present and not present & self.breakers.get(name, set())

    def judge(self, members, one, *, is_probe):
        self.runs.add((tuple(member.task.id for member in members), one.task))
        return Outcome(Status.VERIFIED if self.passes(members, one.task) else Status.VERIFY_FAILED)


def member(name):
    plan = Plan("/", "implement", "p/m", 1, (), check=Check(name))
    return BatchMember(a_task(id=name, plan=plan), None, "", "")


@given(st.data(), st.integers(1, 64))
def test_sifting_keeps_only_what_passes_and_drops_only_culprits(data, size):
    names = [str(number) for number in range(size)]
    pairs = data.draw(st.lists(st.tuples(*[st.sampled_from(names)] * 2), max_size=6, unique=True))
    judge = Breakages({name: {b for a, b in pairs if a == name} for name in names})
    members, outcomes = batch.sift(list(map(member, names)), judge, list)

    if ("0", "0") in pairs:
        assert (len(members), outcomes[0].status) == (1, Status.VERIFY_FAILED)
        return
    assert [outcome.status for outcome in outcomes] == [Status.VERIFIED] * len(members)
    assert all(judge.passes(members, one.task.id) for one in members)
    dropped = set(names) - {one.task.id for one in members}
    assert dropped <= {max(pair, key=int) for pair in pairs}
    assert len(judge.runs) <= 2 * size + 9 * len(dropped)
