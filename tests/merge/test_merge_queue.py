"""Verified changes that also work together."""

import os

import pytest
from harness import BUGGY, FIX, FIXED, VERIFY, Gate
from queues import NOT_BOTH, held_back, line_up, queue_runs, queue_stopped

from pibridge.demo.scripted_model import bash, edit, write

pytestmark = pytest.mark.plain_workspace

LINES = "".join(f"line {n}\n" for n in range(1, 51))


@pytest.mark.parametrize("second_command", [NOT_BOTH, "true"])
@pytest.mark.quick_cases(1)
def test_two_tasks_that_pass_alone_and_fail_together(world, second_command):
    second = held_back(world, write("b", ""), verify=second_command)
    first = world.exec(world.script(write("a", "")), verify=NOT_BOTH)
    before = world.checkout_state()
    task = second()
    assert (first["status"], task["status"]) == ("merged", "conflict")
    assert first["id"] in task["reason"] and "a and b clash" in task["verify"]["output"]
    assert world.checkout_state() == before


def test_an_earlier_check_cannot_be_passed_by_emptying_its_test(world):
    steps = write("test_calc.py", "def test_add(): ..."), write("calc/__init__.py", BUGGY)
    second = held_back(world, *steps, verify="true")
    assert world.exec(world.script(FIX))["status"] == "merged"
    assert second()["status"] == "tests_changed" and not (world.repo / "calc").exists()


def test_an_earlier_check_that_fails_anyway_is_not_held_against_a_task(world):
    second = held_back(world, FIX)
    first = world.exec(world.script(write("a", "")), verify="test -e a")
    (world.repo / "a").unlink()
    task = second()
    assert task["status"] == "merged"
    assert f"the check of {first['id']}, fails without this task too" in task["notes"][0]


@pytest.mark.parametrize("state", ["rebase", "branch", "half-typed", "half-typed after a merge"])
@pytest.mark.quick_cases(2)
def test_the_users_side_is_not_ready(world, state):
    world.configure(rework=2)
    world.commit({"helper.py": ""})
    finish = held_back(world, FIX, verify=f"python helper.py && {VERIFY}")
    if state == "rebase":
        world.git("rebase", "-i", "HEAD~", env={"GIT_SEQUENCE_EDITOR": "sed -i.old s/pick/edit/"})
    elif state == "branch":
        world.git("switch", "-qc", "other")
    else:
        if state == "half-typed after a merge":
            world.exec(world.script(write("a", "")), verify="true")
        world.write({"helper.py": "def ("})
    before = world.checkout_state()
    task = finish()
    assert (task["status"], len(task["attempts"])) == ("blocked", 1)
    assert {"rebase": "a rebase", "branch": "branch other"}.get(state, "edits made") in task[
        "reason"
    ]
    assert world.json("merge", task["id"])["status"] == "blocked"
    assert world.checkout_state() == before

    mend = {"rebase": ["rebase", "--continue"], "branch": ["switch", "-q", "main"]}
    world.git(*mend.get(state, ["restore", "helper.py"]))
    assert world.json("merge", task["id"])["status"] == "merged"
    assert world.read("calc.py") == FIXED


@pytest.mark.parametrize("how", ["rework", "continue"])
def test_a_conflict_goes_back_to_the_worker_with_markers(world, how):
    world.configure(escalation=["mock/weak", "mock/mid"] if how == "rework" else [])
    resolve = [bash("cat NOTES.md"), write("NOTES.md", "user and worker\n")]
    finish = held_back(
        world, write("NOTES.md", "worker\n"), by_model={"mid": resolve}, verify="true"
    )
    world.write({"NOTES.md": "user\n"})
    task = finish()
    if how == "continue":
        assert task["status"] == "conflict"
        idle = world.json("continue", task["id"], world.script())
        assert idle["status"] == "conflict" and "markers are left" in idle["reason"]
        assert world.json("merge", task["id"])["status"] == "conflict"
        assert world.read("NOTES.md") == "user\n"
        task = world.json("continue", task["id"], world.script(*resolve))
    assert task["status"] == "merged" and world.read("NOTES.md") == "user and worker\n"
    assert any(
        "<<<<<<<" in seen and "user\n=======\nworker\n" in seen for seen in world.tool_results()
    )


def test_rework_does_not_excuse_a_task_from_the_check_that_it_broke(world):
    world.configure(escalation=["mock/weak", "mock/mid"])
    second = held_back(world, write("b", ""), by_model={"mid": []}, verify="true")
    assert world.exec(world.script(write("a", "")), verify=NOT_BOTH)["status"] == "merged"
    task = second()
    assert [attempt["status"] for attempt in task["attempts"]] == ["conflict", "verified"]
    assert task["status"] == "conflict" and "a and b clash" in task["verify"]["output"]
    assert world.json("continue", task["id"], world.script())["status"] == "conflict"
    assert world.json("continue", task["id"], world.script(bash("mv b c")))["status"] == "merged"


@pytest.mark.parametrize(
    ("users_edit", "resolve", "said"),
    [
        ("printf 'user\\nmore\\n' > NOTES.md", [write("NOTES.md", "worker\n")], "dropped lines"),
        ("rm NOTES.md", [], "did nothing"),
    ],
)
@pytest.mark.quick_cases(1)
def test_a_resolution_that_loses_the_users_side_is_held(world, users_edit, resolve, said):
    world.configure(escalation=["mock/weak", "mock/mid"])
    step = write("NOTES.md", "worker\n")
    finish = held_back(world, step, by_model={"mid": resolve}, verify="true")
    world.must("sh", "-c", users_edit)
    before, task = world.checkout_state(), finish()
    assert task["status"] == "conflict" and said in task["reason"]
    assert world.checkout_state() == before
    assert world.json("merge", task["id"])["status"] == "merged"


def test_a_task_that_starts_after_a_switch_works_on_its_own_branch(world):
    world.configure(max_workers=1)
    world.write({"draft": "uncommitted\n"})
    finish = held_back(world, flags=["--mode", "explore"])
    task_id = world.start(world.script(FIX), verify=f"{VERIFY} && test -e draft")
    world.git("switch", "-qc", "other")
    world.git("rm", "-q", "test_calc.py")
    world.git("commit", "-qm", "Drop the test")
    finish()
    assert world.result(task_id)["status"] == "blocked"
    world.git("switch", "-q", "main")
    assert world.json("merge", task_id)["status"] == "merged"


def test_eight_waiting_tasks_share_one_verify_run(world):
    count = world.folder / "count"
    with queue_stopped(world):
        ids = line_up(world, [f"file{n}" for n in range(8)], f"echo >> {count}")
        count.write_text("")
    assert [task["status"] for task in world.result(*ids)] == ["merged"] * 8
    assert len(count.read_text()) == 1
    assert world.json("undo", ids[4])["status"] == "undone"
    assert sorted(path.name[-1] for path in world.repo.glob("file?")) == list("0123567")


def test_a_failing_batch_is_bisected_and_only_the_culprit_is_held(world):
    with queue_stopped(world):
        ids = line_up(world, ["x", "a", "y", "b", "z"], NOT_BOTH)
    statuses = [task["status"] for task in world.result(*ids)]
    assert statuses == ["merged", "merged", "merged", "conflict", "merged"]
    assert [name for name in "xaybz" if (world.repo / name).exists()] == list("xayz")
    assert queue_runs(world, ids) <= 7


@pytest.mark.parametrize("event", ["the head dies", "another member is cancelled"])
def test_the_members_of_a_batch_keep_their_places(world, event):
    verify = f"if [ -e b ] && [ -e c ]; then {world.pause('batch')}; fi"
    with queue_stopped(world):
        ids = line_up(world, ["a", "b", "c"], verify)
        world.write({"moved": ""})
    world.paused("batch")
    if event == "the head dies":
        world.kill_runner(ids[0])
        expected = ["interrupted", "merged", "merged"]
    else:
        world.json("cancel", ids[1])
        expected = ["merged", "cancelled", "merged"]
    world.resume("batch")
    assert [task["status"] for task in world.result(*ids)] == expected
    assert [(world.repo / name).exists() for name in "abc"] == [s == "merged" for s in expected]


def test_edits_during_the_verification_are_kept(world):
    world.commit({"big.txt": LINES})
    verify = f"if [ -e moved ]; then {world.pause('verify')}; fi"
    gate = Gate()
    task_id = world.start(
        world.script(edit("big.txt", "line 40\n", "worker\n"), gate), verify=verify
    )
    gate.wait()
    world.write({"moved": ""})
    gate.open()
    world.paused("verify")
    world.write({"big.txt": LINES.replace("line 2\n", "user\n"), "NOTES.md": "later\n"})
    world.resume("verify")
    assert world.result(task_id)["status"] == "merged"
    assert world.read("big.txt") == LINES.replace("line 2\n", "user\n").replace(
        "line 40\n", "worker\n"
    )
    assert world.read("NOTES.md") == "later\n" and queue_runs(world, [task_id]) == 2


def test_files_that_keep_moving_block_the_merge(world):
    world.configure(sandbox="off")  # so that the check can play the user
    world.commit({"big.txt": LINES})
    world.write({"keep-typing": f"echo more >> {world.repo}/big.txt"})
    change = edit("big.txt", "line 4\n", "worker\n")
    task = world.exec(world.script(change), verify="grep -q worker big.txt && sh keep-typing")
    assert task["status"] == "blocked" and "keep moving" in task["reason"]
    assert world.read("big.txt") == LINES + "more\n" * 4


@pytest.mark.parametrize(("mine", "status"), [("# mine\n", "merged"), (None, "conflict")])
def test_git_before_merge_tree_merges_the_same_way(world, mine, status):
    (folder := world.folder / "old").mkdir()
    (folder / "git").write_text(
        '#!/bin/sh\ncase "$*" in *--version) echo git version 2.34.1;; *merge-tree*) exit 129;;\n'
        f'*) exec {world.programs}/git "$@";; esac\n'
    )
    (folder / "git").chmod(0o755)
    world.env["PATH"] = f"{folder}:{world.env['PATH']}"
    world.commit({"calc.py": "\n" * 9 + BUGGY})
    task = world.exec(world.script(FIX), "--merge", "hold")
    edited = mine + "\n" * 9 + BUGGY if mine else "\n" * 9 + BUGGY.replace("a - b", "b - a")
    world.write({"calc.py": edited})

    assert world.json("merge", task["id"])["status"] == status
    assert world.read("calc.py") == edited.replace("a - b", "a + b")


def test_a_merge_driver_cannot_drop_the_change(world):
    world.commit({"big.txt": LINES, ".gitattributes": "big.txt merge=ours\n"})
    world.git("config", "merge.ours.driver", "true")
    finish = held_back(world, edit("big.txt", "line 40\n", "worker\n"), verify="true")
    world.write({"big.txt": "user\n" + LINES})
    assert finish()["status"] == "merged"
    assert "user" in world.read("big.txt") and "worker" in world.read("big.txt")


@pytest.mark.real_pi
def test_undo_keeps_later_edits_and_refuses_overlapping_ones(world):
    world.commit({"big.txt": LINES})
    steps = edit("big.txt", "line 40\n", "worker\n"), write("new/file.txt", "x")
    task_id = world.exec(world.script(*steps), verify="true")["id"]
    merged = world.read("big.txt")
    world.write({"big.txt": merged.replace("worker", "worker, improved")})
    before = world.checkout_state()
    refused = world.cli("undo", task_id)
    assert refused.returncode == 1 and "big.txt" in refused.stderr
    assert world.checkout_state() == before and world.status(task_id) == "merged"

    world.write({"big.txt": "later\n" + merged})
    assert world.cli("undo", task_id).returncode == 0
    assert world.read("big.txt") == "later\n" + LINES and "new" not in os.listdir(world.repo)
    assert world.git_state() == before[1]
    assert "nothing to undo" in world.cli("undo", task_id).stderr
