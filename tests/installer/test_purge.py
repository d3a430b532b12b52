"""`uninstall --purge` leaves no trace, and never takes work by surprise."""

import pytest
from harness import FIX, FIXED, Gate
from installing import SKILL, given, put, succeed, tree


@pytest.mark.all_real
def test_nothing_is_left_but_the_merged_work(world):
    given(world, "zed", "{ /* mine */ }")
    before = tree(world.home)
    succeed(world, "setup", "--host", "zed", "--host", "claude")
    succeed(world, "setup", "--host", "codex", "--scope", "project")
    task = world.exec(world.script(FIX))
    assert task["status"] == "merged"
    assert f"Would delete task {task['id']}" in succeed(world, "uninstall", "--purge", "--dry-run")
    assert (world.home / SKILL).exists() and world.status(task["id"]) == "merged"

    succeed(world, "uninstall", "--purge")
    after = tree(world.home)
    assert {name: after[name] for name in after if not name.startswith((".pi/", ".cache"))} == {
        name: before[name] for name in before if not name.startswith(".pi/")
    }
    assert list(world.home.rglob("*pibridge*")) == []
    assert world.git("status", "--porcelain") == " M calc.py" and world.read("calc.py") == FIXED
    assert world.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert len(world.git("worktree", "list").splitlines()) == 1


def test_live_and_unmerged_tasks_need_force(world):
    succeed(world, "setup", "--host", "zed")
    edited = put(world.home / SKILL, "my own skill\n")
    gate = Gate()
    task = world.start(world.script(FIX, gate), "--merge", "hold")

    def refuses():
        done = world.cli("uninstall", "--purge")
        return done.returncode == 1 and task in done.stderr and "--force" in done.stderr

    gate.wait()
    assert refuses()
    gate.open()
    assert world.result(task)["status"] == "verified"
    assert refuses() and (world.home / ".config/zed/settings.json").exists()

    succeed(world, "uninstall", "--purge", "--force")
    assert not world.state.exists() and not (world.home / ".config/zed").exists()
    assert edited.read_text() == "my own skill\n"


def test_it_cannot_be_narrowed_to_one_host(world):
    done = world.cli("uninstall", "--purge", "--host", "zed")
    assert done.returncode == 2 and "Leave out --host" in done.stderr
