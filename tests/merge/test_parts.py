"""Merging part of a task, merging it elsewhere, and bringing back what is gone."""

import pytest
from harness import BUGGY, FIX, FIXED, VERIFY
from review_kit import LINES, added, follow_up, line, presence, refusal, task

from pibridge.demo.scripted_model import bash, edit, write

pytestmark = pytest.mark.plain_workspace


@pytest.mark.real_workspace
def test_a_part_is_verified_anew_and_the_rest_can_follow(world):
    steps = write("impl.py", FIXED), write("calc.py", "from impl import add\n"), write("d/x y", "")
    task_id = task(world, *steps, bash("git mv NOTES.md README"), verify=VERIFY, hold=True)
    ref, waiting = world.git("rev-parse", f"pibridge/{task_id}"), ["--after", task_id]
    waiting = world.start(world.script(write("later", "")), *waiting, verify="test -e later")
    assert "Choose from: NOTES.md" in refusal(world, "merge", task_id, "--only", "typo", status=2)
    assert "leaves nothing" in refusal(world, "merge", task_id, "--except", ".")
    report = refusal(world, "merge", task_id, "--only", "calc.py")
    assert "verify_failed" in report and "No module named 'impl'" in report

    (world.repo / "d").mkdir()
    part = world.json(
        "merge", task_id, "--except", "x y", "--except", "README", cwd=world.repo / "d"
    )
    assert (part["status"], part["left_out"]) == ("merged", ["NOTES.md", "README", "d/x y"])
    assert world.result(waiting)["status"] == "merged"
    assert world.git("status", "--short") == " M calc.py\n?? impl.py\n?? later"
    assert "takes the rest" in world.cli("result", task_id).stdout

    assert world.json("merge", task_id)["left_out"] == []
    assert (world.read("README"), world.git("rev-parse", part["ref"])) == ("notes\n", ref)
    assert "merged already" in refusal(world, "merge", task_id)
    assert world.json("undo", task_id)["status"] == "undone"
    assert world.git("status", "--short") == "?? later"


def test_a_part_keeps_to_the_scope_and_to_the_protection_of_tests(world):
    strays = world.exec(world.script(FIX, write("stray", "")), "--scope", "calc.py")["id"]
    assert "outside its scope: stray" in refusal(world, "merge", strays, "--only", "*")
    assert world.json("merge", strays, "--only", "*.py")["status"] == "merged"
    assert "outside its scope: stray" in refusal(world, "merge", strays)
    world.json("undo", strays)

    honest = task(world, FIX, edit("test_calc.py", "== 5", "in (5, -1)"), verify=VERIFY, hold=True)
    assert "tests_changed" in refusal(world, "merge", honest, "--except", "calc.py")


def test_part_of_a_task_is_undone_and_comes_back(reviewer):
    world = reviewer
    task_id = task(world, line(10, "a"), write("new", "new\n"))
    follow_up(world, task_id, edit("big.txt", "a\n", "b\n"))
    world.write({"big.txt": world.read("big.txt") + "mine\n"})
    undone = world.json("undo", task_id, "big.txt")
    assert (undone["status"], undone["left_out"]) == ("merged", ["big.txt"])
    assert (world.read("big.txt"), undone["presence"]) == (LINES + "mine\n", "uncommitted")
    assert "has not merged big.txt" in refusal(world, "undo", task_id, "big.txt")
    world.git("gc", "-q", "--prune=now")
    assert world.json("merge", task_id)["status"] == "merged"
    assert added(world, "diff") == ["b", "mine"]
    assert world.json("undo", task_id, "big.txt", "new")["status"] == "undone"


def test_a_report_tells_where_the_change_is_now(reviewer):
    world = reviewer
    task_id = task(world, FIX, line(10, "ten"), line(30, "thirty"), verify=VERIFY)

    def says(state, words):
        report = world.cli("result", task_id).stdout
        assert presence(world, task_id) == state and words in report, report
        assert ("It is in the checkout" in report) == (state == "uncommitted")

    def brought_back():
        assert world.json("merge", task_id)["status"] == "merged"
        assert added(world, "diff", "HEAD") == ["ten", "thirty", "    return a + b"]
        says("uncommitted", "pibridge commit")

    world.git("stash", "-q")
    says("gone", "gone from the checkout")
    brought_back()
    world.git("restore", "calc.py")
    says("partly_gone", "calc.py")
    brought_back()
    world.write({"big.txt": LINES.replace("line 10\n", "ten\n")})
    says("edited", "edited since")
    brought_back()
    world.write({"big.txt": world.read("big.txt").replace("line 11\n", "mine\n")})
    says("uncommitted", "pibridge undo")
    world.commit({})
    says("committed", "committed on this branch")
    world.git("switch", "-qc", "old", "HEAD~")
    says("gone", "--here")
    assert "Switch back" in refusal(world, "merge", task_id) and world.status(task_id) == "merged"
    world.repo = world.repo.rename(world.folder / "moved")
    says("unknown", "cannot say")


def test_what_is_gone_comes_back_only_verified_and_a_worker_can_mend_it(world):
    task_id = task(world, FIX, verify=VERIFY)
    world.git("stash", "-q")
    world.write({"test_calc.py": "def test_add():\n    assert False\n"})
    assert "blocked" in refusal(world, "merge", task_id)
    world.git("restore", ".")
    world.write({"calc.py": BUGGY.replace("a - b", "b - a")})
    assert "conflict" in refusal(world, "merge", task_id)
    follow_up(world, task_id, bash("grep -c '^<<<<<<<' calc.py"), write("calc.py", FIXED))
    assert world.tool_results()[-2].strip() == "1"
    assert world.json("undo", task_id)["status"] == "undone" and "b - a" in world.read("calc.py")


def test_a_task_is_merged_on_the_branch_that_the_user_is_on_and_verified_there(world):
    task_id = task(world, FIX, verify=f"{VERIFY} && ! test -e broken", hold=True)
    world.git("switch", "-qc", "bad")
    world.commit({"broken": ""})
    assert "--here" in refusal(world, "merge", task_id)
    assert "blocked" in refusal(world, "merge", task_id, "--here")
    assert world.json("result", task_id)["branch"] == "main"
    world.git("switch", "-qc", "good", "main")
    merged = world.json("merge", task_id, "--here")
    assert (merged["status"], merged["branch"], world.read("calc.py")) == ("merged", "good", FIXED)
    world.git("switch", "-qc", "taken-along")
    assert follow_up(world, task_id, write("more", ""))["branch"] == "taken-along"


@pytest.mark.real_pi
def test_a_task_moves_to_a_linked_worktree_and_outlives_it(reviewer):
    world, linked = reviewer, reviewer.folder / "linked"
    world.write({"NOTES.md": "mine\n"})
    task_id = task(world, FIX, verify=VERIFY, hold=True)
    assert "not the task's" in refusal(world, "merge", task_id, "--here", cwd=world.home, status=2)
    world.git("worktree", "add", "-q", linked)
    before = world.checkout_state()
    assert world.json("merge", task_id, "--here", cwd=linked)["repo"] == str(linked)
    follow_up(world, task_id, write("more", ""))
    assert world.git("status", "--short", cwd=linked) == " M calc.py\n?? more"
    assert world.checkout_state() == before
    world.git("worktree", "remove", "--force", linked)
    assert world.json("merge", task_id, "--here")["status"] == "merged"
    assert world.git("status", "--short") == " M NOTES.md\n M calc.py\n?? more"


def test_a_folder_and_the_file_that_takes_its_place_go_together(world):
    world.commit({"d/one": "", "d/two": ""})
    task_id = task(world, bash("rm -r d; echo file > d; echo other > other"), hold=True)
    assert world.json("merge", task_id, "--only", "d")["left_out"] == ["other"]
    assert world.read("d") == "file\n"
    assert world.json("undo", task_id, "d/one")["status"] == "undone"
    assert world.git("status", "--short") == ""


def test_other_lines_on_another_branch_are_not_taken_for_edits_to_the_tasks(reviewer):
    world = reviewer
    world.git("switch", "-qc", "release")
    world.commit({"big.txt": LINES.replace("line 10\n", "release\n")})
    world.git("switch", "-q", "main")
    task_id = task(world, line(10, "ten"), write("new", ""))
    world.commit({})
    world.git("switch", "-q", "release")
    assert "Switch back" in refusal(world, "merge", task_id)
    assert "clash with the checkout's in big.txt" in refusal(world, "merge", task_id, "--here")


def test_a_change_that_the_checkout_had_already_can_be_committed_and_is_not_undone(reviewer):
    world = reviewer
    task_id = task(world, line(10, "ten"), write("new", "new\n"), hold=True)
    world.write({"new": "new\n"})
    world.json("merge", task_id)
    world.json("commit", task_id, "--branch", "both")
    assert added(world, "show", "both") == ["ten", "new"]
    assert "new had that change before" in world.cli("undo", task_id).stdout
    assert world.git("status", "--short") == "?? new"
