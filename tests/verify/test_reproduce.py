"""Whether the worker's own tests fail on the old code."""

import pytest
from harness import FIX, FIXED, LADDER, TEST, trail

from pibridge.demo.scripted_model import bash, edit, write

PYTEST = "python -m pytest -q"
IDLE = TEST.replace("add(2, 3) == 5", "add(2, 0) == 2")


@pytest.fixture
def untested(world):
    world.commit({"test_calc.py": IDLE})
    return world


@pytest.mark.real_pi
def test_the_worker_must_add_a_test_that_shows_the_bug(untested):
    untested.configure(escalation=LADDER)
    text = untested.script(
        FIX, mid=[FIX, write("test_new.py", IDLE)], strong=[FIX, write("test_new.py", TEST)]
    )
    task = untested.exec(text, "--reproduce", "--scope", "calc.py", verify=PYTEST)
    assert [one["status"] for one in task["attempts"]] == [*["verify_failed"] * 2, "verified"]
    first, second, third = (one.texts("user")[0] for one in untested.asked if not one.step)
    assert "First add a test" in first and "It adds no test" in second
    assert "none of them fails" in third
    assert task["status"] == "merged" and task["verify"]["new_tests_failed_before"] is True
    tidy = edit("calc.py", "a + b", "b + a")
    assert trail(untested.json("continue", task["id"], untested.script(tidy)))[3:] == [
        "mock/strong verified"
    ]


def test_merge_does_not_get_round_it_unasked(untested):
    task_id = untested.exec(untested.script(FIX), "--reproduce", verify=PYTEST)["id"]
    assert "It adds no test" in untested.json("merge", task_id)["reason"]
    assert f"merge {task_id} --edit-tests" in untested.cli("result", task_id).stdout
    assert untested.json("merge", task_id, "--edit-tests")["status"] == "merged"


def test_outside_the_scope_tests_may_only_be_added(untested):
    steps = FIX, write("test_new.py", TEST), write("test_calc.py", "")
    task = untested.exec(untested.script(*steps), "--reproduce", "--scope=calc.py", verify=PYTEST)
    assert task["status"] == "out_of_scope" and task["reason"].endswith(": test_calc.py.")


def test_an_old_failure_does_not_count_as_the_workers(world):
    task = world.exec(world.script(FIX, write("test_new.py", IDLE)), "--reproduce", verify=PYTEST)
    assert trail(task) == ["mock/weak verify_failed"] and "none of them fails" in task["reason"]


@pytest.mark.parametrize(
    ("test", "failed", "said"),
    [(TEST, True, "new tests fail on the old code"), (IDLE, False, "as do the worker's tests")],
)
def test_without_it_the_report_says_so_all_the_same(untested, test, failed, said):
    more = test.replace("test_add", "test_more")
    task = untested.exec(untested.script(FIX, write("test_calc.py", IDLE + more)), verify=PYTEST)
    assert (task["status"], untested.read("calc.py")) == ("merged", FIXED)
    assert task["verify"]["new_tests_failed_before"] is failed
    assert said in untested.cli("result", task["id"]).stdout


@pytest.mark.thorough
def test_a_test_in_the_source_file_counts(world):
    world.require("rustc")
    source = "pub fn add(a: i32, b: i32) -> i32 {\n    a - b\n}\n"
    tests = "\n#[cfg(test)]\nmod tests {\n#[test] fn t() { assert_eq!(super::add(2, 3), 5) }\n}"
    world.commit({"lib.rs": source, ".gitignore": "/lib\n"})
    steps = edit("lib.rs", "a - b", "a + b"), bash(f"echo '{tests}' >> lib.rs")
    task = world.exec(world.script(*steps), "--reproduce", verify="rustc --test lib.rs && ./lib")
    assert task["status"] == "merged" and task["verify"]["new_tests_failed_before"]
