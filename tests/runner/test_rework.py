"""Cheap first, strong when needed."""

import socket

import pytest
from harness import BUGGY, FIX, FIXED, WRONG

from pibridge.demo.model import Reply, bash, edit, provider, say, write, write_agent_dir

LADDER = ["mock/weak", "mock/mid", "mock/strong"]
MEND = write("calc.py", FIXED)


def trail(task):
    return [f"{attempt['model']} {attempt['status']}" for attempt in task["attempts"]]


def with_dead_endpoint(world):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
    write_agent_dir(world.agent, world.providers | {"dead": provider(url, {"model": 1})})


@pytest.mark.real_pi
def test_rework_climbs_the_ladder_with_the_real_failure(world):
    world.configure(escalation=LADDER)
    text = world.script(
        WRONG, mid=[write("x.txt", "x")], strong=[edit("calc.py", "*", "+"), bash("rm x.txt")]
    )
    task = world.exec(text, "--scope", "calc.py", verify="pytest -q")
    assert task["status"] == "merged"
    assert trail(task) == [
        "mock/weak verify_failed",
        "mock/mid out_of_scope",
        "mock/strong verified",
    ]
    _, first, second = world.asked[-1].texts("user")
    assert "assert 6 == 5" in first and "x.txt" in second
    assert task["usage"]["input_tokens"] == 700
    assert task["usage"]["cost"] == pytest.approx(140e-6 * (2 * 1 + 2 * 5 + 3 * 20))
    assert " → mock/mid out_of_scope → " in world.cli("result", task["id"]).stdout
    for number, content in [(1, "a * b"), (2, "x.txt"), (3, "a + b")]:
        assert content in world.cli("diff", task["id"], "--attempt", number).stdout

    again = world.exec(world.script(write("new.txt", "x")))
    assert trail(again) == ["mock/weak verified"]


@pytest.mark.parametrize(
    ("settings", "flags", "models"),
    [
        ({}, [], ["weak"]),
        ({}, ["--rework", "1"], ["weak", "weak"]),
        ({"escalation": LADDER}, ["--rework", "0"], ["weak"]),
        ({"escalation": LADDER, "rework": 1}, ["--no-escalate"], ["weak", "weak"]),
        ({"escalation": LADDER}, ["--model", "mock/mid"], ["mid", "strong"]),
        ({"escalation": LADDER}, ["--model", "mock/free", "--rework", "1"], ["free", "free"]),
    ],
)
@pytest.mark.quick_cases(3)
def test_which_models_are_tried(world, settings, flags, models):
    world.configure(**settings)
    assert world.exec(world.script(), *flags)["status"] == "no_changes"
    assert [asked.model for asked in world.asked] == models
    assert ("You changed nothing" in world.asked[-1].texts("user")[-1]) == (len(models) > 1)


@pytest.mark.real_pi
def test_a_dead_endpoint_is_noticed_at_once_and_pis_settings_stay(world):
    with_dead_endpoint(world)
    world.configure(escalation=["dead/model", "mock/strong"])
    settings = (world.agent / "settings.json").read_bytes()
    task = world.exec(world.script(FIX), "--model", "dead/model")
    assert trail(task) == ["dead/model unreachable"] and world.asked == []
    entries = world.json("log", task["id"])
    assert [entry["kind"] for entry in entries].count("error") == 1
    assert entries[-1]["at"] - entries[1]["at"] < 10  # Pi's own retries take 14 s
    assert (world.agent / "settings.json").read_bytes() == settings


@pytest.mark.parametrize(
    ("steps", "status"),
    [
        ([Reply("bad key", http_status=401)], "unreachable"),
        ([say('<edit>\n[{"oldText": "a - b", "newText": "a + b"}]\n</edit>')], "degraded"),
        ([edit("/invented/calc.py", "a", "b")] * 200, "degraded"),
    ],
    ids=["401", "calls as text", "loop"],
)
@pytest.mark.real_pi
@pytest.mark.quick_cases(1)
def test_a_broken_model_gives_way_to_the_fallback_without_spending_rework(world, steps, status):
    assert world.exec(world.script(*steps), "--rework", "2")["status"] == status
    assert len(world.asked) < 20

    world.configure(fallback=["mock/mid"], escalation=LADDER)
    task = world.exec(world.script(*steps, mid=[WRONG], strong=[MEND]), "--rework", "1")
    assert trail(task) == [f"mock/weak {status}", "mock/mid verify_failed", "mock/strong verified"]


def test_junk_text_after_a_real_edit_is_a_success(world):
    junk = say('<tool_response>[{"name": "edit", "arguments": {}}]</tool_response>')
    assert world.exec(world.script(FIX, junk))["status"] == "merged"


@pytest.mark.real_pi
def test_a_passing_429_is_ridden_out(world):
    replies = iter([Reply("slow down", http_status=429), FIX])
    assert trail(world.exec(world.script(lambda asked: next(replies)))) == ["mock/weak verified"]


def test_a_worker_may_give_up(world):
    world.configure(escalation=LADDER)
    task = world.exec(world.script(FIX, say("I looked.\n**GIVE UP:** the spec is missing")))
    assert "GIVE UP:" in world.asked[0].texts("user")[0]
    assert trail(task) == ["mock/weak gave_up"] and "the spec is missing" in task["reason"]
    assert world.read("calc.py") == BUGGY


def test_the_cost_limit_holds_across_attempts(world):
    world.configure(escalation=LADDER)
    steps = [bash(f"echo {n}", delay=0.3) for n in range(50)]
    task = world.exec(world.script(WRONG, mid=steps), "--max-cost", "0.0015")
    assert trail(task) == ["mock/weak verify_failed", "mock/mid over_budget"]
    assert 0.0015 < task["usage"]["cost"] < 0.004
