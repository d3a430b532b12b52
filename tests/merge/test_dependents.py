"""`undo` of a task that others build on."""

import pytest
from group_kit import counting, ends, run_group
from review_kit import LINES, adds, line, refusal, task

from pibridge.demo.scripted_model import edit, write

pytestmark = pytest.mark.plain_workspace

A_TEST = "import {0}\n\n\ndef test_{0}():\n    assert {0}\n"


def advised(world, *arguments):
    return refusal(world, "undo", *arguments).splitlines()[-1].split()[1:]


@pytest.mark.real_pi
@pytest.mark.real_workspace
def test_a_task_is_undone_only_with_those_that_build_on_it(world):
    def module(name, text):
        check = f"python -c 'import {name}'"
        return task(world, write(f"{name}.py", text), verify=check, flags=["--suite", "true"])

    base, apart = module("base", "X = 1\n"), module("apart", "Y = 1\n")
    users = [module("one", "import base\n"), module("two", "import one\n")]
    command = advised(world, base)
    assert sorted(command) == sorted(["undo", base, *users]) and world.status(base) == "merged"
    done = world.cli(*command)
    assert done.returncode == 0 and "passed" not in done.stdout
    assert (world.git("status", "--short"), world.status(apart)) == ("?? apart.py", "merged")


def test_those_whose_lines_overlap_are_named(reviewer):
    world = reviewer
    first, second = task(world, line(10, "a")), task(world, edit("big.txt", "a\n", "b\n"))
    task(world, line(30, "far"))
    assert (command := advised(world, first)) == ["undo", second, first]
    assert world.cli(*command).returncode == 0
    assert world.read("big.txt") == LINES.replace("line 30\n", "far\n")


def test_one_that_only_the_suite_shows_to_build_on_it_is_found(reviewer):
    world = reviewer
    base = adds(world, "base", flags=["--suite", "test -e base || ! test -e user"])
    _, user, _ = (adds(world, name) for name in ("early", "user", "late"))
    assert advised(world, base) == ["undo", user, base]
    assert world.cli("undo", user).returncode == 0
    world.write({"user": "by hand\n"})
    assert "these fail: `test -e base || " in world.cli("undo", base).stdout


def test_the_tests_that_it_made_pass_may_fail_again_and_no_others(world):
    world.commit({"test_calc.py": "", "test_a.py": A_TEST.format("a")})
    first = task(world, write("a.py", ""), verify="pytest -q")
    world.write({"test_b.py": A_TEST.format("b")})
    second = task(world, write("b.py", "import a\n"), verify="pytest -q")
    assert advised(world, first) == ["undo", second, first]
    world.write({"b.py": ""})
    assert "these fail: `pytest -q`" in world.cli("undo", first).stdout
    assert world.status(first) == "undone" and "passed" not in world.cli("result", second).stdout


def test_a_group_is_checked_once_and_is_refused_whole(world):
    group = run_group(world, "abcd")[0]["group"]
    user = adds(world, "user", verify="test -e b")
    assert advised(world, group) == ["undo", user, group]
    assert world.cli("undo", user).returncode == 0
    check, runs = counting(world, "echo ran")
    adds(world, "apart", verify=check)
    before = len(runs())
    assert set(ends(world.json("undo", group)).values()) == {"undone"}
    assert len(runs()) == before + 1


def test_what_stays_of_a_task_must_pass_too(world):
    task_id = adds(world, "a", "b", verify="test -e a")
    assert "What stays of it would fail `test -e a`" in refusal(world, "undo", task_id, "a")
    assert world.json("undo", task_id, "b")["left_out"] == ["b"]
