"""A repository that keeps its refs in a reftable, where no file shows a cherry-pick."""

import shutil

import pytest
from harness import BUGGY, FIX, FIXED
from programs import use_recent_git

pytestmark = [pytest.mark.thorough, pytest.mark.not_about_pi]


@pytest.fixture
def reftable(world):
    use_recent_git(world)
    shutil.rmtree(world.repo / ".git")
    world.git("init", "-q", "-b", "main", "--ref-format=reftable")
    world.name_the_user()
    world.commit({})
    return world


@pytest.mark.parametrize("merge", ["apply", "commit"])
def test_a_task_is_merged(reftable, merge):
    task = reftable.exec(reftable.script(FIX), "--merge", merge)
    assert task["status"] == "merged"
    assert reftable.read("calc.py") == FIXED
    assert reftable.git("status", "--porcelain") == {"apply": " M calc.py", "commit": ""}[merge]


@pytest.mark.parametrize("operation", ["cherry-pick", "revert"])
def test_an_operation_whose_conflicts_are_resolved_still_blocks_a_merge(reftable, operation):
    world = reftable
    world.commit({"NOTES.md": "second\n"})
    world.commit({"NOTES.md": "third\n"})
    assert "CONFLICT" in world.run("git", operation, "HEAD~").stdout
    world.write({"NOTES.md": "resolved\n"})
    world.git("add", "NOTES.md")

    task = world.exec(world.script(FIX))
    assert task["status"] == "blocked" and f"middle of a {operation}." in task["reason"]
    assert world.read("calc.py") == BUGGY

    world.git("commit", "-q", "--no-edit")
    assert world.json("merge", task["id"])["status"] == "merged"
