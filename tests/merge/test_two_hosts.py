"""Tasks from different homes and environments, in one checkout."""

import pytest
from queues import NOT_BOTH, held_back, line_up, queue_runs, queue_stopped

from pibridge.demo.scripted_model import write

pytestmark = [pytest.mark.not_about_pi, pytest.mark.plain_workspace]


@pytest.fixture
def elsewhere(world):
    return {"PIBRIDGE_HOME": str(world.folder / "other")}


@pytest.mark.real_pi
def test_a_task_must_pass_the_checks_of_what_another_home_merged(world, elsewhere):
    second = held_back(world, write("b", ""), verify="true", env=elsewhere)
    first = world.exec(world.script(write("a", "")), verify=NOT_BOTH)
    task = second()
    assert (first["status"], task["status"]) == ("merged", "conflict")
    assert first["id"] in task["reason"] and not (world.repo / "b").exists()


@pytest.mark.thorough
def test_what_another_home_has_undone_no_longer_counts(world, elsewhere):
    second = held_back(world, write("b", ""), verify="true", env=elsewhere)
    first = world.exec(world.script(write("a", "")), verify="test ! -e b")
    assert world.json("undo", first["id"])["status"] == "undone"
    assert second()["status"] == "merged"


@pytest.mark.real_workspace
def test_each_task_is_verified_with_its_own_path(world):
    checks = {"a": "true", "b": "[ ! -e mine ] # in b's own environment, only the merge fails"}
    envs = {}
    for name, script in checks.items():
        (folder := world.folder / f"bin-{name}").mkdir()
        (folder / "check").write_text(f"#!/bin/sh\n{script}\n")
        (folder / "check").chmod(0o755)
        envs[name] = {"PATH": f"{folder}:{world.env['PATH']}", "TOKEN": f"private-{name}"}
    with queue_stopped(world):
        ids = line_up(world, ["a", "b"], "check", envs)
        world.write({"mine": ""})
    assert [task["status"] for task in world.result(*ids)] == ["merged", "blocked"]
    stored = [*world.state.glob("tasks*"), *world.state.glob("tasks/*/*")]
    stored += (world.repo / ".git/pibridge").rglob("*")
    assert not any(b"private-" in path.read_bytes() for path in stored if path.is_file())


@pytest.mark.thorough
def test_tasks_from_two_terminals_still_share_a_batch(world):
    envs = {name: {"SHLVL": name, "OLDPWD": f"/{name}", "TERM_SESSION_ID": name} for name in "12"}
    with queue_stopped(world):
        ids = line_up(world, ["1", "2"], "true", envs)
        world.write({"mine": ""})
    assert [task["status"] for task in world.result(*ids)] == ["merged"] * 2
    assert queue_runs(world, ids) == 1
