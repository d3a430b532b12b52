"""A task that is continued, merged and undone in any order keeps all of its work."""

import pytest
from harness import BUGGY, FIX, FIXED, VERIFY, WRONG, until

from pibridge.demo.scripted_model import bash, write

pytestmark = pytest.mark.plain_workspace


@pytest.mark.parametrize(
    ("steps", "status"),
    [([], "no_changes"), ([write("broken", "")], "verify_failed"), ([write("a", "")], "merged")],
)
@pytest.mark.quick_cases(1)
def test_undo_then_merge_brings_back_every_part(world, steps, status):
    task_id = world.exec(world.script(FIX), verify=f"{VERIFY} && ! test -e broken")["id"]
    report = world.cli("continue", task_id, world.script(*steps)).stdout
    assert status in report and ("still in the checkout" in report) == (status != "merged")
    assert world.cli("undo", task_id).returncode == 0
    assert world.git("status", "--short") == ""
    task = world.json("merge", task_id, "--verify", VERIFY)
    assert (task["status"], world.read("calc.py")) == ("merged", FIXED)
    assert len(world.git("status", "--short").splitlines()) == 1 + len(steps)


def test_a_follow_up_with_nothing_to_add_leaves_the_task_counted_as_merged(world):
    task_id = world.exec(world.script(FIX))["id"]
    assert world.json("continue", task_id, world.script())["status"] == "no_changes"
    assert world.exec(world.script(write("a", "")), "--after", task_id)["status"] == "merged"
    assert world.json("stats")["models"][0]["merged"] == 2


def test_the_command_given_to_an_unverified_task_stays_with_it(world):
    task_id = world.exec(world.script(WRONG), verify=None)["id"]
    world.git("switch", "-qc", "other")
    assert world.json("merge", task_id, "--verify", VERIFY)["status"] == "blocked"
    world.git("switch", "-q", "main")
    assert world.json("merge", task_id)["status"] == "verify_failed"
    assert world.read("calc.py") == BUGGY


@pytest.mark.real_workspace
def test_the_work_can_be_taken_from_a_repository_that_moved(world):
    task_id = world.exec(world.script(FIX), "--merge", "hold")["id"]
    world.repo = world.repo.rename(world.folder / "moved")
    remedy = world.cli("merge", task_id).stderr.split("`")[1]
    world.must(*remedy.split())
    assert world.read("calc.py") == FIXED


@pytest.mark.real_workspace
def test_a_task_that_was_undone_and_merged_again_survives_gits_pruning(world):
    task_id = world.exec(world.script(FIX))["id"]
    world.json("continue", task_id, world.script(write("a", "")))
    world.write({"NOTES.md": "mine\n"})
    for command in (["undo"], ["merge"], ["continue", world.script(write("b", ""))]):
        assert world.cli(command[0], task_id, *command[1:]).returncode == 0
    world.git("gc", "-q", "--prune=now")
    assert world.cli("undo", task_id).returncode == 0
    assert world.git("status", "--short") == " M NOTES.md"


@pytest.mark.real_workspace
def test_undo_names_a_file_that_it_had_to_leave(world):
    task_id = world.exec(world.script(FIX, write("made.txt", "")))["id"]
    world.write({".gitignore": "made.txt\n"})
    assert "Git now ignores made.txt" in world.cli("undo", task_id).stdout


@pytest.mark.real_pi
def test_a_message_that_the_model_never_got_reaches_the_next_attempt_once(world):
    task_id = world.start(world.script(bash(world.pause_worker("tool"))))
    world.paused("tool")
    world.cli("steer", task_id, "Leave the notes alone")
    until(lambda: "Leave the notes" in world.cli("log", task_id).stdout)
    world.cli("cancel", task_id)
    for _ in range(2):
        world.json("continue", task_id, world.script())
        assert "".join(world.asked[-1].texts("user")).count("Leave the notes alone") == 1


def test_a_task_blocked_by_another_can_be_continued_without_it(world):
    failed = world.exec(world.script(WRONG))["id"]
    task = world.exec(world.script(), "--after", failed)
    assert task["status"] == "blocked"
    assert world.json("continue", task["id"], world.script(FIX))["status"] == "merged"


def test_a_mistyped_merge_command_cancels_nothing_and_is_not_kept(world):
    held = world.exec(world.script(FIX), verify=None)["id"]
    waiting = world.start(world.script(write("a", "")), "--after", held)
    assert world.json("merge", held, "--verify", "pytets")["status"] == "setup_failed"
    assert world.result(waiting)["status"] == "blocked"
    assert "pytets" not in world.cli("merge", held, "--verify", VERIFY).stdout
    assert world.result(waiting)["status"] == "merged"
