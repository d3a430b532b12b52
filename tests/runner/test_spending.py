"""What stops a task that would go on spending, when nobody has set a limit."""

import sqlite3
import sys
from contextlib import closing

import pytest
from group_kit import ends, run_group
from harness import FIX, LADDER, VERIFY, WRONG, trail

from pibridge.demo.scripted_model import bash, call, edit, say, write
from pibridge.pi import model_failures

pytestmark = pytest.mark.plain_workspace


def without_end(world, step):
    """The model has a next step for 2,000 turns. Its context never fills."""
    return world.script(*(step(n) for n in range(2000)))


def dear(n):
    """It costs $2 at mock/strong's price."""
    return bash(f"echo {n}", usage=(100_000, 0))


def test_a_task_stops_at_five_dollars_and_may_be_given_as_much_again(world):
    task = world.exec(without_end(world, dear), "--model", "mock/strong")
    assert (task["status"], task["usage"]["cost"]) == ("over_budget", 6)
    assert "$5 (`max_cost`)" in task["reason"]
    task = world.json("continue", task["id"], world.script(dear(0), dear(1), FIX))
    assert task["status"] == "merged" and task["usage"]["cost"] > 10


@pytest.mark.parametrize(
    ("settings", "flags"), [({"max_cost": float("inf")}, []), ({}, ["--max-cost", "9"])]
)
def test_the_request_or_the_settings_can_allow_more(world, settings, flags):
    world.configure(**settings)
    text = world.script(*map(dear, range(4)), FIX)
    assert world.exec(text, "--model", "mock/strong", *flags)["status"] == "merged"


def test_each_member_has_the_default_limit_to_itself(world):
    thrifty = {name: [dear(0), write(name, "", usage=(100_000, 0))] for name in "ab"}
    tasks = run_group(world, "abc", "--model", "mock/strong", c=[*map(dear, range(3))], **thrifty)
    assert ends(tasks) == {"a": "merged", "b": "merged", "c": "over_budget"}


def test_the_day_has_a_limit_that_outlasts_its_tasks(world):
    world.configure(daily_cost=7, max_cost=100)
    first = world.exec(world.script(dear(0), dear(1), say("No.")), "--model", "mock/strong")
    assert "Today, all tasks: $4.00 of $7 (daily_cost)." in world.cli("status").stdout
    world.cli("cancel", first["id"], "--discard")
    assert world.cli("gc", "--older-than", "0s").returncode == 0 and not world.json("status")

    second = world.exec(without_end(world, dear), "--model", "mock/strong")
    assert (second["status"], second["usage"]["cost"]) == ("over_budget", 4)
    asked = len(world.asked)
    assert set(ends(run_group(world, "ab")).values()) == {"over_budget"}
    third = world.exec(world.script(FIX))
    assert (third["status"], third["attempts"]) == ("over_budget", [])
    assert "`daily_cost`" in third["reason"] and len(world.asked) == asked
    assert world.exec(world.script(FIX), "--model", "local-mock/tiny")["status"] == "merged"

    with closing(sqlite3.connect(world.state / "tasks.sqlite")) as store, store:
        store.execute("UPDATE spending SET day = '2020-01-01'")
    assert world.json("continue", third["id"], world.script(write("new", "")))["status"] == "merged"


def test_the_day_is_not_forgotten_with_a_damaged_store(world):
    world.exec(world.script(dear(0), FIX), "--model", "mock/strong")
    with closing(sqlite3.connect(world.state / "tasks.sqlite")) as store, store:
        store.execute("UPDATE tasks SET record = 'torn'")
    assert world.cli("repair").returncode == 0
    assert "Today, all tasks: $2.0" in world.cli("status").stdout


@pytest.mark.real_pi
def test_a_model_without_a_price_is_bounded_by_its_requests(world):
    task = world.exec(without_end(world, lambda n: write(f"{n}.txt", "")), "--model", "mock/free")
    assert task["status"] == "over_budget" and "150 requests (`max_turns`)" in task["reason"]
    assert len(world.asked) == 150


def test_a_last_answer_on_the_last_request_counts(world):
    world.configure(max_turns=2)
    assert world.exec(world.script(FIX))["status"] == "merged"


def guess(n):
    return call("read", {"path": "calc.py"}) if n % 2 else write("calc.py", f"guess = {n}\n")


def tinker(n):
    return bash(VERIFY) if n % 2 else edit("NOTES.md", "notes", f"notes {n}")


def assert_stopped(world, step, reason, most):
    world.asked.clear()
    task = world.exec(without_end(world, step))
    assert task["status"] == "degraded" and reason in task["reason"]
    assert len(world.asked) <= most


def test_a_worker_that_gets_nowhere_is_stopped_early(each_account):
    def read_what_is_not_there(n):
        return call("read", {"path": f"no{n}.py"})

    assert_stopped(each_account, read_what_is_not_there, "15 in a row. The last said: ENOENT", 16)
    assert_stopped(each_account, guess, "it wrote calc.py 20 times", 40)


@pytest.mark.real_pi
def test_so_is_one_whose_test_fails_after_every_edit(world):
    assert_stopped(world, tinker, "30 of the last 60", 61)


def test_failures_among_good_work_stop_nobody():
    calls = model_failures.ToolCallMonitor()
    for n in range(500):
        assert not calls.started("edit", "calc.py", str(n))
        assert not calls.ended("failed" if n % 3 == 0 else None)


def test_rework_is_not_begun_without_money(world):
    world.configure(escalation=LADDER, max_cost=0.00028)
    task = world.exec(world.script(WRONG))
    assert task["status"] == "over_budget" and len(trail(task)) == 1


@pytest.mark.parametrize("written", ["max_cost = 0", 'daily_cost = "$5"', "max_cost = nan"])
def test_a_bad_limit_is_named(world, written):
    world.configure()
    world.config.write_text(written)
    done = world.cli("exec", "Fix it")
    assert done.returncode == 2 and f"`{written.split()[0]}`" in done.stderr
    assert world.cli("status").returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has such a score")
def test_a_tasks_processes_are_the_first_to_go_when_memory_runs_out(each_account):
    world, score = each_account, "cat /proc/self/oom_score_adj"
    world.write({".pibridge.toml": f"setup = 'test $({score}) = 1000'"})
    task = world.exec(world.script(bash(score), FIX), verify=score)
    assert task["verify"]["output"] == world.tool_results()[0] == "1000\n"
