"""A follow-up is part of its task, whatever happens to the checkout between the rounds."""

import pytest
from review_kit import added, adds, follow_up, line, refusal, task

from pibridge.demo.scripted_model import bash, edit, write

pytestmark = pytest.mark.plain_workspace


def test_the_rounds_of_a_task_are_one_commit_on_its_base(reviewer):
    world = reviewer
    task_id = task(world, line(10, "a"), write("temporary", ""))
    base = world.git("rev-parse", f"pibridge/{task_id}^")
    world.write({"big.txt": world.read("big.txt") + "mine\n"})
    adds(world, "another")
    result = follow_up(world, task_id, edit("big.txt", "a\n", "b\n"), bash("mv temporary final"))
    assert [file["path"] for file in result["files"]] == ["big.txt", "final"]
    assert world.git("rev-parse", f"{result['ref']}^") == base
    assert added(world, "show", result["ref"]) == ["b"]
    assert "+b\n" in world.cli("diff", task_id).stdout

    follow_up(world, task_id, write("another", "built on\n"))
    assert added(world, "show", result["ref"]) == ["built on", "b"]
    world.json("undo", task_id)
    assert (added(world, "diff"), world.read("another")) == (["mine"], "another\n")
    assert world.json("merge", task_id)["status"] == "merged"
    assert (added(world, "diff"), world.read("another")) == (["b", "mine"], "built on\n")


def test_a_follow_up_gets_a_stashed_change_back_but_not_what_was_left_out(reviewer):
    world = reviewer
    task_id = task(world, line(10, "a"), write("unwanted", "unwanted\n"), hold=True)
    world.json("merge", task_id, "--only", "big.txt")
    world.git("stash", "-q")
    assert world.json("continue", task_id, world.script(edit("big.txt", "a\n", "b\n")))["files"]
    assert "not in your directory: unwanted" in world.asked[-1].texts("user")[-1]
    assert world.json("merge", task_id, "--only", "big.txt")["left_out"] == ["unwanted"]
    assert added(world, "show", f"pibridge/{task_id}") == ["b", "unwanted"]
    assert world.cli("commit", task_id).returncode == 0
    assert (added(world, "show"), world.git("status", "--short")) == (["b"], "")


def test_a_round_that_comes_back_from_the_stash_is_still_committed(reviewer):
    world = reviewer
    task_id = task(world, line(10, "a"), verify="! test -e broken")
    world.git("stash", "-q")
    assert world.json("continue", task_id, world.script(write("broken", "")))["status"] != "merged"
    world.git("stash", "pop", "-q")
    assert follow_up(world, task_id, bash("mv broken mended; echo b > mended"))["left_out"] == []
    world.json("commit", task_id)
    assert added(world, "show") == ["a", "b"]
    assert world.git("show", "-s").count("Follow-up: Do the work") == 2


def test_a_stashed_change_comes_back_after_a_follow_up_that_added_nothing(world):
    task_id = task(world, write("f", "one\n"))
    assert world.json("continue", task_id, world.script())["status"] == "no_changes"
    world.git("stash", "-qu")
    follow_up(world, task_id, bash("echo two >> f"))
    assert added(world, "show", f"pibridge/{task_id}") == world.read("f").split() == ["one", "two"]


def test_what_was_left_out_of_one_round_can_be_merged_after_the_next(reviewer):
    world = reviewer
    task_id = task(world, line(10, "a"), line(30, "debug"), hold=True)
    world.json("merge", task_id)
    tidy = edit("big.txt", "debug\n", "line 30\n")
    world.json("continue", task_id, world.script(tidy, write("x", "")))
    world.json("merge", task_id, "--only", "x")
    assert follow_up(world, task_id, write("y", ""))["left_out"] == []
    assert added(world, "diff") == ["a"]


def test_lines_that_the_user_wrote_between_rounds_are_never_committed(reviewer):
    world = reviewer
    task_id = task(world, line(10, "a"))
    mine = world.read("big.txt").replace("line 11\n", "mine, near\n") + "mine, far\n"
    world.write({"big.txt": mine})
    follow_up(world, task_id, edit("big.txt", "a\nmine", "b\nmine"))
    assert added(world, "show", f"pibridge/{task_id}") == ["b", "mine, near"]
    assert "your own in big.txt" in refusal(world, "commit", task_id)
    world.git("stash", "-q")
    assert "lines that others wrote" in world.cli("merge", task_id).stdout
    assert "Add your version with `--with`" in refusal(world, "commit", task_id)


def test_a_follow_up_that_failed_is_on_no_branch_and_still_waits_for_a_person(reviewer):
    world = reviewer
    task_id = task(world, line(10, "a"), verify="! test -e broken")
    world.json("continue", task_id, world.script(write("broken", "broken\n")))
    assert "Only what was merged" in world.cli("commit", task_id, "--branch", "pr").stdout
    assert added(world, "show", "pr") == ["a"]
    assert task_id in world.cli("status", "--attention").stdout
    world.json("undo", task_id)
    assert "no change that passed" in refusal(world, "commit", task_id, "--branch", "all")
