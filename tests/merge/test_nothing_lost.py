"""Crashes and full disks in the middle of a merge, and content that git does not see."""

import os

import pytest
from harness import BUGGY, FIX, FIXED, until
from merge_faults import FAULT, KILL, NO_SPACE

from pibridge.demo.scripted_model import bash, write
from pibridge.git.checkout import Checkout
from pibridge.git.snapshot import snapshot
from pibridge.merge.write_checkout import write_files

CHANGE = bash(f"printf '{FIXED}' > calc.py; rm NOTES.md; mkdir new; echo x > new/file")


def faulty(world, at, fault):
    (folder := world.folder / "fault").mkdir()
    (folder / "sitecustomize.py").write_text(FAULT.format(at=at, fault=fault))
    return {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize("at", [1, 2, 3, 4], ids=["journal", "first file", "second file", "done"])
@pytest.mark.parametrize("fault", [KILL, NO_SPACE], ids=["killed", "disk full"])
@pytest.mark.quick_cases(3)
def test_a_merge_that_is_cut_short_is_taken_back(world, at, fault):
    before = world.checkout_state()
    task = world.exec(world.script(CHANGE), env=faulty(world, at, fault))
    assert task["status"] == ("interrupted" if fault == KILL else "blocked")
    assert world.checkout_state() == before and not (world.repo / "new").exists()
    assert not list(world.repo.glob(".git/pibridge/.pibridge-landing-*"))
    assert world.json("merge", task["id"])["status"] == "merged"
    assert (world.read("calc.py"), world.read("new/file")) == (FIXED, "x\n")


@pytest.mark.parametrize(("at", "status"), [(3, "interrupted"), (4, "merged")])
def test_a_commit_counts_once_the_branch_has_moved(world, at, status):
    world.name_the_user()
    task = world.exec(world.script(CHANGE), "--merge", "commit", env=faulty(world, at, KILL))
    assert task["status"] == status
    assert (
        world.git("status", "--porcelain") == "" and not (world.repo / ".git/index.lock").exists()
    )
    assert world.read("calc.py") == (FIXED if status == "merged" else BUGGY)


@pytest.mark.real_pi
def test_an_edit_made_after_the_crash_is_kept(world):
    task_id = world.start(world.script(CHANGE), env=faulty(world, 3, KILL))
    until(lambda: world.read("calc.py") == FIXED and not world.processes())
    world.write({"calc.py": "mine\n"})
    task = world.result(task_id)
    assert task["status"] == "interrupted" and "calc.py changed afterwards" in task["notes"][0]
    assert (world.read("calc.py"), world.read("NOTES.md")) == ("mine\n", "notes\n")


@pytest.mark.parametrize("git_has_it", [True, False])
def test_a_copy_that_a_power_cut_has_emptied_is_never_put_in_the_files_place(world, git_has_it):
    world.write({"NOTES.md": "unsaved elsewhere\n"})
    change = world.script(write("NOTES.md", "the task's\n"), FIX)
    task_id = world.start(change, env=faulty(world, 3, KILL))
    until(lambda: world.read("NOTES.md") == "the task's\n" and not world.processes())
    (journal,) = world.repo.glob(".git/pibridge/.pibridge-landing-*")
    (journal / "old/NOTES.md").write_bytes(b"")
    if not git_has_it:
        (journal / "journal").write_text((journal / "journal").read_text().replace('"tree"', '"-"'))
    assert world.result(task_id)["status"] == "interrupted"
    assert world.read("NOTES.md") == ("unsaved elsewhere\n" if git_has_it else "the task's\n")


def test_the_users_version_is_on_disk_before_it_is_replaced(in_process, monkeypatch):
    world, synced, replaced = in_process, set(), []
    checkout, real = Checkout.around(world.repo), os.replace
    world.write({"calc.py": FIXED})
    target = snapshot(checkout).tree
    world.write({"calc.py": BUGGY})

    def replace(source, to):
        if to == world.repo / "calc.py":
            copy = source.parent.parent / "old/calc.py"
            replaced.append({path.stat().st_ino for path in (copy, *copy.parents[:3])} <= synced)
        real(source, to)

    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "replace", replace)
    write_files(checkout, snapshot(checkout).tree, target, None)
    assert replaced == [True]


# The store's disk is full just as it is to hear that the worker's edits are in a ref.
FULL_STORE = """
import sys

if sys.orig_argv[1].endswith("pibridge"):
    from pibridge.store.database import Database

    real, failed = Database.query, []

    def query(self, statement, *values):
        has_change = "SELECT 1 FROM tasks WHERE instr(CAST(record AS TEXT), 'modified')"
        if statement == "COMMIT" and not failed and real(self, has_change):
            failed.append(statement)
            raise OSError(28, "No space left on device")
        return real(self, statement, *values)

    Database.query = query
"""


def test_work_is_saved_again_if_the_store_missed_it(world):
    (world.folder / "sitecustomize.py").write_text(FULL_STORE)
    task = world.exec(world.script(FIX), env={"PYTHONPATH": str(world.folder)})
    assert (task["status"], [file["path"] for file in task["files"]]) == ("error", ["calc.py"])


def test_ignored_files_in_a_folder_that_the_task_replaces_are_kept(world):
    world.commit({".gitignore": "*.log\n", "folder/tracked": ""})
    world.write({"folder/mine.log": "precious"})
    before = world.checkout_state()
    task = world.exec(world.script(bash("rm -r folder; echo file > folder")), verify="true")
    assert task["status"] == "conflict" and world.checkout_state() == before


def test_content_that_a_filter_strips_is_not_lost(world):
    world.git("config", "filter.strip.clean", "grep -v output")
    world.commit({".gitattributes": "*.nb filter=strip\n", "a.nb": "code\noutput\n"})
    task = world.exec(world.script(write("a.nb", "new code\n")), verify="true")
    assert task["status"] == "blocked" and world.read("a.nb") == "code\noutput\n"


def test_an_edit_hidden_by_assume_unchanged_is_seen_and_kept(world):
    world.git("update-index", "--assume-unchanged", "calc.py")
    world.write({"calc.py": "# mine\n" + BUGGY})
    assert world.exec(world.script(FIX))["status"] == "merged"
    assert world.read("calc.py") == "# mine\n" + FIXED
