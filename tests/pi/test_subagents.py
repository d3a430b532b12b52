import json
import re

import pytest
from harness import FIX, FIXED, WRONG, until
from profile_kit import add_pi_settings, contents, explore, give_to_users_pi, holding

from pibridge.demo.scripted_model import bash, call, say, write

pytestmark = pytest.mark.real_pi


@pytest.fixture(autouse=True)
def fetched(equip):
    return equip("team")


def delegate(world, *steps, agent="worker", **more):
    return call("subagent", {"agent": agent, "task": world.script(*steps), **more})


def by_children(world):
    return [asked for asked in world.asked if "subagent" not in asked.tools]


@pytest.mark.parametrize("level", ["overlay", "confined", "none"])
def test_a_childs_edit_is_verified_and_merged(world, level):
    world.at_level(level)
    before, secret = contents(world.agent), "hunter2-of-the-child"
    world.configure(worker_variables=["DEPLOY_TOKEN"])
    task = world.script(delegate(world, bash("echo $DEPLOY_TOKEN ${#OTHER_TOKEN}"), FIX))
    env = {"DEPLOY_TOKEN": secret, "OTHER_TOKEN": "other"}
    result = world.exec(task, "--profile", "team", env=env)

    assert result["status"] == "merged"
    assert [file["path"] for file in result["files"]] == ["calc.py"]
    assert world.read("calc.py") == FIXED
    assert len(by_children(world)) == 3
    assert result["usage"]["input_tokens"] == 100 * len(world.asked)
    assert not result["usage"]["incomplete"]
    assert "echo $DEPLOY_TOKEN" in world.cli("log", result["id"]).stdout
    assert by_children(world)[1].texts("tool") == ["[redacted DEPLOY_TOKEN] 0\n"]
    assert holding(world, secret) == []
    assert contents(world.agent) == before


def test_children_of_an_explore_worker_cannot_write(either_world):
    world = either_world
    before = world.checkout_state()
    attempts = (
        write("new.txt", "x"),
        bash("touch new.txt"),
        FIX,
        call("read", {"path": "calc.py"}),
    )
    task = world.script(
        delegate(world, *attempts, output="report.md", acceptance={"verify": ["touch gate"]}),
        delegate(world, say("Found it."), agent="scout"),
    )
    result = explore(world, task, "team")

    assert result["status"] == "answered"
    assert {tool for asked in by_children(world) for tool in asked.tools} <= {
        *("read", "grep", "find", "ls")
    }
    *refusals, read = by_children(world)[4].texts("tool")
    assert [bool(re.search("not found|read-only", text)) for text in refusals] == [True] * 3
    assert "a - b" in read
    assert "Found it." in world.tool_results()[1]
    assert world.checkout_state() == before


def test_a_child_has_the_workers_guard(either_world):
    world, outside = either_world, either_world.folder / "outside.txt"
    before = world.checkout_state()
    steps = (write(outside, "x"), bash("git branch stray"), write(world.repo / "calc.py", "0\n"))
    task = world.script(delegate(world, *steps, cwd=str(world.repo)))
    result = world.exec(task, "--profile", "team")

    wrote_outside, *_ = by_children(world)[-1].texts("tool")
    assert "outside your working copy" in wrote_outside
    assert result["status"] == "verify_failed"
    assert not outside.exists()
    assert world.checkout_state() == before


def test_children_keep_to_the_tasks_model_and_the_foreground(world, fetched):
    give_to_users_pi(world, fetched, "pi-subagents")
    add_pi_settings(world, subagents={"defaultModel": "mock/strong"})
    config = world.agent / "extensions" / "subagent" / "config.json"
    config.parent.mkdir(parents=True)
    config.write_text(json.dumps({"forceTopLevelAsync": True}))
    world.commit({".pi/agents/worker.md": "---\nname: worker\nmodel: mock/strong\n---\nWork.\n"})
    parallel = [
        {"agent": "worker", "task": world.script(bash("sleep 1"), FIX), "model": "mock/strong"},
        {"agent": "delegate", "task": world.script(write("more.txt", "more\n"))},
    ]
    task = world.script(
        delegate(world, WRONG, agent="codex-exec-writer"),
        delegate(world, WRONG, agent="researcher"),
        call("subagent", {"tasks": parallel, "async": True, "model": "mock/strong"}),
    )
    result = world.exec(task, "--profile", "team", "--model", "mock/mid")

    assert "codex-exec-writer" in world.tool_results()[0]
    assert "ceiling" in world.tool_results()[1]
    assert result["status"] == "merged"
    assert [file["path"] for file in result["files"]] == ["calc.py", "more.txt"]
    assert {asked.model for asked in world.asked} == {"mid"}


def test_nothing_of_a_cancelled_child_runs_on_and_its_edit_is_kept(either_world):
    world = either_world
    lingering = bash(f"setsid sleep 600 >/dev/null 2>&1 & {world.pause_worker('child')}")
    world.configure(writable=[str(world.folder)])
    task_id = world.start(world.script(delegate(world, FIX, lingering)), "--profile", "team")
    world.paused("child")
    world.cli("cancel", task_id)
    result = world.result(task_id)

    assert result["status"] == "cancelled"
    assert [file["path"] for file in result["files"]] == ["calc.py"]
    assert result["usage"]["input_tokens"] == 100 * len(world.asked)
    until(lambda: not world.processes())


def test_the_cost_limit_stops_a_child(world):
    costly = bash("sleep 600", usage=(2_000_000, 0))
    task = world.script(delegate(world, costly))
    assert world.exec(task, "--profile", "team", "--max-cost", "1")["status"] == "over_budget"
