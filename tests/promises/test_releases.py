"""What a release stored still opens whole, and what it offered to programs is still there."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from harness import BUGGY, FIXED, until
from releases import HERE, USERS_FILES, interface, restore
from review_kit import added

from pibridge.demo.scripted_model import edit, say

pytestmark = pytest.mark.plain_workspace


@pytest.fixture(params=sorted(path.stem for path in HERE.glob("*.json")))
def release(request):
    return request.param


@pytest.fixture
def tasks(world, release):
    return restore(world, release)


def test_no_flag_key_argument_setting_or_exit_status_is_gone(world, release, tasks):
    promised = set((HERE / f"{release}.txt").read_text().splitlines())
    assert sorted(promised - interface(world, tasks)) == []


def test_every_task_opens_with_its_evidence(world, tasks):
    listed = {task["id"]: task for task in world.json("status")}
    found = {
        name: (listed[id]["status"], [file["path"] for file in listed[id]["files"]])
        for name, id in tasks.items()
    }
    assert found == {
        "failed": ("verify_failed", ["calc.py"]),
        "held": ("verified", ["calc.py"]),
        "answered": ("answered", []),
        "merged": ("merged", ["merged.txt"]),
        "cut short": ("interrupted", ["NOTES.md", "new.txt"]),
    }
    assert "AssertionError" in listed[tasks["failed"]]["verify"]["output"]
    assert listed[tasks["answered"]]["answer"] == "It subtracts."
    assert "+    return a * b" in world.cli("diff", tasks["failed"], "--attempt", "1").stdout
    assert "edit calc.py" in world.cli("log", tasks["held"]).stdout
    (row,) = world.json("stats")["models"]
    assert (row["tasks"], row["merged"], row["usage"]["input_tokens"]) == (5, 1, 900)


@pytest.fixture(params=sorted(path.stem for path in HERE.glob("reviewed/*.json")))
def reviewed(request, world):
    world.name_the_user()
    return restore(world, f"reviewed/{request.param}")


def test_tasks_with_a_past_are_reported_as_their_release_did(world, reviewed):
    def as_far_as(old, new):
        """`new` without the keys that were added since."""
        if isinstance(old, dict):
            return {key: as_far_as(old[key], new[key]) for key in old}
        if isinstance(old, list):
            return [as_far_as(*pair) for pair in zip(old, new, strict=True)]
        return new

    assert as_far_as(reviewed["listing"], world.json("status")) == reviewed["listing"]
    assert "When last asked: Not undone." in world.cli("result", reviewed["refused"]).stdout


def test_their_merges_still_count(world, reviewed):
    world.git("gc", "-q", "--prune=now")
    held = world.json("merge", reviewed["held"])
    assert (held["status"], held["verify"]["command"]) == ("conflict", "test ! -e held")
    assert world.json("merge", reviewed["in part"])["left_out"] == []
    assert world.json("commit", reviewed["followed up"])["presence"] == "committed"
    assert added(world, "show") == ["first", "second"]
    members = world.json("undo", reviewed["group"])
    assert [one["status"] for one in members] == ["undone", "verify_failed", "undone"]
    assert not (world.repo / "a").exists() and world.read("left") == "left\n"


@pytest.mark.parametrize("loss", [b"", b"not a database" * 999], ids=["emptied", "damaged"])
def test_repair_reads_their_copies_and_finds_their_merges(world, reviewed, loss):
    (world.state / "tasks.sqlite").write_bytes(loss)
    assert world.cli("repair").returncode == 0
    assert len(world.json("status")) == len(reviewed["listing"])
    assert world.json("undo", reviewed["followed up"])["status"] == "undone"
    assert not (world.repo / "first").exists()


def test_repair_takes_the_merges_from_a_store_that_cannot_be_migrated(world, tasks):
    with closing(sqlite3.connect(world.state / "tasks.sqlite")) as store, store:
        store.execute("INSERT INTO landings VALUES (99, CAST(x'ff' AS TEXT), 't-000000', '')")
    shutil.rmtree(world.repo / ".git/pibridge/merges", ignore_errors=True)
    assert "pibridge repair" in world.cli("status").stderr
    assert world.json("repair")["set_aside"]
    assert world.json("undo", tasks["merged"])["status"] == "undone"
    assert not (world.repo / "merged.txt").exists()


def test_their_merges_count_though_the_checkout_was_away_for_the_upgrade(world, reviewed):
    shutil.rmtree(world.repo / ".git/pibridge/merges")
    away = world.repo.rename(world.folder / "away")
    assert world.cli("status", cwd=world.folder).returncode == 0
    away.rename(world.repo)
    held = world.json("merge", reviewed["held"])
    assert (held["status"], held["verify"]["command"]) == ("conflict", "test ! -e held")


def test_a_merge_that_was_cut_short_is_taken_back_and_can_be_done_again(world, tasks):
    assert world.read("NOTES.md") == "notes\nmore\n" and not (world.repo / "new.txt").exists()
    assert world.status(tasks["cut short"]) == "interrupted"
    assert world.read("NOTES.md") == "notes\n"
    assert world.json("merge", tasks["cut short"])["status"] == "merged"
    assert (world.read("NOTES.md"), world.read("new.txt")) == ("notes\nmore\n", "new\n")


def test_held_work_is_merged_and_merged_work_undone(world, tasks):
    world.git("gc", "-q", "--prune=now")
    assert world.json("merge", tasks["held"])["status"] == "merged"
    assert world.json("undo", tasks["merged"])["status"] == "undone"
    assert world.git("status", "--porcelain").splitlines() == [" M calc.py", "?? draft.txt"]
    assert world.read("calc.py") == FIXED


@pytest.mark.real_pi
def test_tasks_are_continued_with_their_conversations(world, tasks):
    message = world.script(edit("calc.py", "a * b", "a + b"))
    assert world.json("continue", tasks["failed"], message, "--model", "best")["status"] == "merged"
    assert "a * b" in str(world.asked[0].body) and world.read("calc.py") == FIXED
    asked = world.json("continue", tasks["answered"], world.script(say("It did.")))
    assert asked["answer"] == "It did." and "It subtracts." in world.asked[-1].texts("assistant")


def test_uninstalling_gives_the_users_files_back_byte_for_byte(world, tasks):
    assert all(b"pibridge" in (world.home / name).read_bytes() for name in USERS_FILES)
    assert world.cli("update").returncode == 0
    assert world.cli("uninstall", "--purge").returncode == 1  # there is unmerged work
    assert world.cli("uninstall", "--purge", "--force").returncode == 0
    until(lambda: not world.processes())
    assert {name: (world.home / name).read_bytes().decode() for name in USERS_FILES} == USERS_FILES
    assert not world.state.exists() and not (world.home / ".agents").exists()
    assert "pibridge" not in world.git("for-each-ref")
    assert (world.read("calc.py"), world.read("merged.txt")) == (BUGGY, "x\n")
