"""The ways in which real models and their servers fail, and what each leads to."""

import json
import time

import pytest
from harness import BUGGY, FIX, FIXED, LADDER, WRONG, Gate, trail, unused_address

from pibridge.demo.scripted_model import Reply, bash, edit, provider, say, write, write_agent_dir

pytestmark = pytest.mark.plain_workspace

MEND = write("calc.py", FIXED)
LOADING = Reply("Loading model", http_status=503)
TOO_LONG = Reply("the request exceeds the available context size", http_status=400)
AS_TEXT = say('{"name": "edit", "arguments": {"path": "calc.py", "edits": [\n\nThis fixes it.')


def in_turn(*replies):
    """One step, which gives the next reply each time that it is asked."""
    left = iter(replies)
    return lambda asked: next(left)


@pytest.mark.real_pi
def test_a_dead_endpoint_is_noticed_at_once_and_pis_settings_stay(world):
    dead = provider(f"{unused_address()}/v1", {"model": 1})
    write_agent_dir(world.agent, world.providers | {"dead": dead})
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
        ([Reply("insufficient_quota", http_status=429)], "unreachable"),
        ([Reply("library/m does not support tools", http_status=400)], "degraded"),
    ],
    ids=["401", "calls as text", "loop", "quota", "no tools"],
)
@pytest.mark.real_pi
@pytest.mark.quick_cases(1)
def test_a_broken_model_gives_way_to_the_fallback_without_spending_rework(world, steps, status):
    assert world.exec(world.script(*steps), "--rework", "2")["status"] == status
    assert len(world.asked) < 20

    world.configure(fallback=["mock/mid"], escalation=LADDER)
    task = world.exec(world.script(*steps, mid=[WRONG], strong=[MEND]), "--rework", "1")
    assert trail(task) == [f"mock/weak {status}", "mock/mid verify_failed", "mock/strong verified"]


@pytest.mark.parametrize(
    "failure", [Reply(hangs_up=True), Reply("slow down", http_status=429)], ids=["reset", "429"]
)
@pytest.mark.real_pi
@pytest.mark.quick_cases(1)
def test_a_first_request_that_fails_is_made_again(world, failure):
    task = world.exec(world.script(in_turn(failure, FIX)))
    assert trail(task) == ["mock/weak verified"]


@pytest.mark.thorough
def test_a_model_that_loads_for_25_seconds_is_waited_for_though_there_is_a_fallback(world):
    world.configure(fallback=["mock/mid"])
    first = []

    def loading(asked):
        first.append(time.monotonic())
        return LOADING if first[-1] - first[0] < 25 else FIX

    task = world.exec(world.script(loading))
    assert trail(task) == ["mock/weak verified"] and len(first) > 4
    assert len(world.asked[-1].texts("user")) == 1


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("failure", "fallback", "limit", "requests"),
    [
        (LOADING, [], "8s", 3),
        (LOADING, ["mock/mid"], "8s", 2),
        (Reply("runner process has terminated: error loading model", http_status=500), [], "5m", 4),
    ],
)
def test_retrying_ends_within_the_time_limit(world, failure, fallback, limit, requests):
    world.configure(fallback=fallback)
    task = world.exec(world.script(failure, mid=[FIX]), "--timeout", limit)
    assert trail(task) == ["mock/weak unreachable", *["mock/mid verified"] * len(fallback)]
    assert [asked.model for asked in world.asked].count("weak") == requests


@pytest.mark.real_pi
def test_a_silent_endpoint_gives_way_to_the_fallback_and_a_slow_command_does_not(world):
    world.configure(fallback=["mock/mid", "mock/strong"])
    gate = Gate()
    task = world.exec(world.script(gate, mid=[bash("sleep 5.5"), FIX]), "--timeout", "10s")
    gate.open()
    assert trail(task) == ["mock/weak unreachable", "mock/mid verified"]
    assert "Do the work" in world.asked[-1].texts("user")[0]


@pytest.mark.thorough
def test_with_no_fallback_silence_is_waited_out_and_named(world):
    settings = world.agent / "settings.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"httpIdleTimeoutMs": 500}))
    gate = Gate()
    task = world.exec(world.script(gate), "--timeout", "4s")
    gate.open()
    assert task["status"] == "timeout" and "said nothing for" in task["reason"]


@pytest.mark.real_pi
def test_a_full_context_goes_to_the_next_rung_which_starts_clean(world):
    world.configure(escalation=LADDER, fallback=["mock/free"])
    text = world.script(write("new.txt", "x"), bash("echo bulk$((1+1))"), TOO_LONG, mid=[FIX])
    task = world.exec(text)
    assert trail(task) == ["mock/weak degraded", "mock/mid verified"]
    assert [file["path"] for file in task["files"]] == ["calc.py"]
    (opening,) = (asked for asked in world.asked if asked.model == "mid" and not asked.step)
    (told,) = opening.texts("user", "assistant", "tool")
    assert text in told and "context is full" in told and "bulk2" not in told


@pytest.mark.thorough
def test_a_full_context_with_no_rung_left_says_so_and_is_continued_afresh(world):
    task = world.exec(world.script(bash("echo bulk$((1+1))"), WRONG))
    task = world.json("continue", task["id"], f"Keep the name. {world.script(TOO_LONG)}")
    assert task["status"] == "degraded" and "context is full" in task["reason"]
    assert "larger context" in world.cli("result", task["id"]).stdout
    task = world.json("continue", task["id"], world.script(MEND))
    assert task["status"] == "merged"
    (told,) = world.asked[-1].texts("user")
    assert "Keep the name." in told and "# Task" in told
    assert "bulk2" not in str(world.asked[-1].body)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("last", "status"),
    [
        (say("What would you like?", usage=(1600, 9)), "degraded"),
        (say("The", usage=(7900, 1), is_cut_off=True), "degraded"),
        (say("It is all there.", usage=(12_000, 9)), "no_changes"),
        (Reply("Context size has been exceeded.", http_status=500), "degraded"),
    ],
    ids=["prompt cut silently", "no room to answer", "larger than declared", "llama.cpp"],
)
def test_a_small_context_that_fills(world, last, status):
    world.providers["mock"]["models"][0]["contextWindow"] = 8192
    write_agent_dir(world.agent, world.providers)
    task = world.exec(world.script(bash("printf 'word %.0s' $(seq 9000)", usage=(1500, 20)), last))
    assert (task["status"], "8,192" in task["reason"]) == (status, status == "degraded")


@pytest.mark.thorough
def test_a_context_that_is_smaller_than_pi_thinks_is_pointed_out(world):
    steps = bash("printf 'word %.0s' $(seq 9000)", usage=(1500, 20)), say("Hm?", usage=(4096, 9))
    assert "may have cut the prompt" in world.exec(world.script(*steps))["notes"][0]


@pytest.mark.real_pi
def test_an_answer_that_is_cut_off_or_has_no_usage_says_so(world):
    text = world.script(say("The cause is", is_cut_off=True, usage=None))
    task = world.exec(text, "--mode", "explore", verify="")
    assert (task["status"], task["usage"]["cost"]) == ("answered", None)
    report = world.cli("result", task["id"]).stdout
    assert all(part in report for part in ("cut off", "no usage", "cost unknown"))


def test_a_call_written_as_text_is_named_with_advice_and_goes_up_the_ladder(world):
    task = world.exec(world.script(AS_TEXT), "--rework", "2")
    assert trail(task) == ["mock/weak degraded"] and "template" in task["reason"]
    world.configure(escalation=LADDER)
    task = world.exec(world.script(WRONG, mid=[AS_TEXT], strong=[MEND]))
    assert trail(task) == ["mock/weak verify_failed", "mock/mid degraded", "mock/strong verified"]


def test_junk_text_after_a_real_edit_is_a_success(world):
    junk = say('<tool_response>[{"name": "edit", "arguments": {}}]</tool_response>')
    assert world.exec(world.script(FIX, junk))["status"] == "merged"


@pytest.mark.real_pi
def test_the_next_rung_takes_a_task_that_a_weak_model_gave_up(world):
    world.configure(escalation=LADDER)
    task = world.exec(world.script(say("GIVE UP: I cannot see the file"), mid=[FIX]))
    assert trail(task) == ["mock/weak gave_up", "mock/mid verified"]
    assert "It gave up" in world.asked[-1].texts("user")[-1]


@pytest.mark.parametrize(
    ("flags", "models"),
    [(["--rework", "3"], LADDER), (["--rework", "1"], LADDER[:2]), (["--no-escalate"], LADDER[:1])],
)
@pytest.mark.quick_cases(1)
def test_giving_up_ends_the_task_when_no_rung_is_left(world, flags, models):
    world.configure(escalation=LADDER, fallback=["mock/free"])
    task = world.exec(world.script(say("I looked.\n**GIVE UP:** the spec is missing")), *flags)
    assert "GIVE UP:" in world.asked[0].texts("user")[0]
    assert trail(task) == [f"{model} gave_up" for model in models]
    assert "the spec is missing" in task["reason"] and world.read("calc.py") == BUGGY
