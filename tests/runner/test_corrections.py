"""`continue` with another check or another scope."""

import pytest
from group_kit import ends, run_group
from harness import FIX, FIXED, LADDER, VERIFY, WRONG, trail

from pibridge.demo.scripted_model import say, write

pytestmark = pytest.mark.plain_workspace
WEAK = "python -c 'from calc import add; assert add(2, 2) == 4'"


def until_told(words, then, before):
    """A step that changes once the worker has been told something."""
    return lambda asked: then if words in asked.texts("user")[-1] else before


@pytest.mark.real_workspace
@pytest.mark.real_pi
def test_a_check_that_was_too_weak_is_run_first_and_its_failure_goes_to_the_worker(world):
    step = until_told("has been corrected", write("calc.py", FIXED), WRONG)
    task = world.exec(world.script(step), verify=WEAK)
    assert task["status"] == "merged"
    task = world.json("continue", task["id"], "--verify", VERIFY)
    assert (task["status"], task["verify"]["command"]) == ("merged", VERIFY)
    told = world.asked[-1].texts("user")[-1]
    assert VERIFY in told and "AssertionError" in told and world.read("calc.py") == FIXED


def test_work_that_passes_the_corrected_check_is_merged_and_no_model_is_paid_or_blamed(world):
    world.configure(escalation=LADDER)
    task = world.exec(world.script(FIX), verify="grep -q 'a ++ b' calc.py")
    assert len(task["attempts"]) == 3 and world.json("stats")["rungs"][2]["tried"] == 1
    asked = len(world.asked)
    task = world.json("continue", task["id"], "--verify", VERIFY)
    assert (task["status"], len(world.asked), world.read("calc.py")) == ("merged", asked, FIXED)
    assert [rung["tried"] for rung in world.json("stats")["rungs"]] == [0, 0, 0]


def test_merging_with_another_check_excuses_the_attempts_too(world):
    task = world.exec(world.script(FIX), verify="false")
    world.json("merge", task["id"], "--verify", "exit 2")
    assert world.json("stats")["rungs"][0]["tried"] == 1
    world.json("merge", task["id"], "--verify", VERIFY)
    assert not world.json("stats")["rungs"]


def test_a_merged_task_that_passes_its_new_check_stays_as_it_is(world):
    before = world.checkout_state()
    task = world.exec(world.script(FIX), verify=WEAK)
    again = world.json("continue", task["id"], "--verify", VERIFY)
    assert (again["status"], again["verify"]["command"]) == ("merged", VERIFY)
    assert (again["files"], again["attempts"][1:]) == (task["files"], [])
    assert "+    return a + b" in world.cli("diff", task["id"], "--last").stdout
    world.json("undo", task["id"])
    assert world.checkout_state() == before


def test_the_new_check_sees_a_test_that_the_user_has_written_since(world):
    task = world.exec(world.script(FIX), "--merge", "hold", verify=WEAK)
    world.write({"mine.py": "from calc import add\nassert add(1, 5) == 6\n"})
    task = world.json("continue", task["id"], "--verify", "python mine.py")
    assert trail(task) == ["mock/weak verified"] and task["status"] == "verified"
    assert world.json("merge", task["id"])["status"] == "merged"


@pytest.mark.parametrize(
    ("steps", "status"),
    [
        ([WRONG, write("test_calc.py", "def test_add():\n    pass\n")], "tests_changed"),
        (
            [write("calc.py", "def add(a, b):\n    return 5 if (a, b) == (2, 3) else 0\n")],
            "flagged",
        ),
    ],
)
def test_a_new_check_lets_nothing_past_the_other_gates(world, steps, status):
    task = world.exec(world.script(*steps), verify="false")
    assert world.json("continue", task["id"], "--verify", VERIFY)["status"] == status
    assert world.git("status", "--short") == ""


def test_a_mistyped_correction_pays_no_model(world):
    task = world.exec(world.script(FIX), verify="false")
    asked = len(world.asked)
    assert world.json("continue", task["id"], "--verify", "pytets")["status"] == "setup_failed"
    assert world.json("continue", task["id"], "--verify", VERIFY)["status"] == "merged"
    assert len(world.asked) == asked


def test_a_wider_scope_takes_the_work_that_is_there(world):
    task = world.exec(world.script(FIX, write("more", "")), "--scope", "calc.py")
    assert task["status"] == "out_of_scope"
    assert "give a verify or scope" in world.cli("continue", task["id"]).stderr
    assert "outside" in world.cli("continue", task["id"], "--scope", "../x").stderr
    task = world.json("continue", task["id"], "--scope", "calc.py", "--scope", "more")
    assert (task["status"], len(task["attempts"])) == ("merged", 1)


def test_a_message_goes_to_the_worker_with_the_new_check(world):
    task = world.exec(world.script(WRONG), verify="false")
    message = world.script(write("calc.py", FIXED))
    task = world.json("continue", task["id"], message, "--verify", VERIFY, "--scope", "calc.py")
    told = world.asked[-1].texts("user")[-1]
    assert task["status"] == "merged" and VERIFY in told and "these paths: calc.py" in told


def test_a_paused_group_gets_a_check_for_each_item(world):
    world.configure(max_workers=2)
    tasks = run_group(world, "abcdefg", verify="test -e {}.txt")
    assert list(ends(tasks).values()) == ["verify_failed"] * 5 + ["blocked"] * 2
    tasks = world.json("continue", tasks[0]["group"], "--verify", "test -e {}", "--scope", "{}")
    assert {(task["status"], len(task["attempts"])) for task in tasks} == {("merged", 1)}
    assert tasks[6]["verify"]["command"] == "test -e g"


def test_a_merged_task_outlives_a_mistyped_correction_and_is_committed_under_the_last(world):
    world.name_the_user()
    task_id = world.exec(world.script(FIX), verify=WEAK)["id"]
    asked = len(world.asked)
    assert world.json("continue", task_id, "--verify", "pytets")["status"] == "setup_failed"
    world.write({"mine": ""})
    assert world.json("continue", task_id, "--verify", "test -e mine")["status"] == "merged"
    assert len(world.asked) == asked
    assert f"commit {task_id} --with mine" in world.cli("commit", task_id).stderr


def test_a_new_scope_alone_does_not_merge_unfinished_work(world):
    question = until_told("Change nothing", write("b", ""), say("QUESTION: may I edit b too?"))
    task = world.exec(world.script(write("a", ""), question), "--scope", "a", verify="test -e a")
    assert task["status"] == "needs_input"
    task = world.json("continue", task["id"], "--scope", "a", "--scope", "b")
    assert [file["path"] for file in task["files"]] == ["a", "b"]


def test_the_reviewer_reads_a_weaker_models_work_that_passes_only_the_new_check(world):
    world.configure(escalation=["mock/weak", "mock/strong"])
    text = world.script(FIX, strong=[say("I cannot see what is wrong.")])
    task = world.exec(text, "--reviewer", "mock/strong", verify="false")
    assert trail(task) == ["mock/weak verify_failed", "mock/strong no_changes"]
    task = world.json("continue", task["id"], "--verify", VERIFY)
    assert (task["status"], task["review"]["model"]) == ("flagged", "mock/strong")
