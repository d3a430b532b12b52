"""Arguments are taken as clients send them, and declared so that every provider reads them."""

import json
from typing import Annotated

import jsonschema
import msgspec
import pytest
from harness import FIX, VERIFY
from mcp_client import host, id_in

from pibridge.config import Settings
from pibridge.demo.scripted_model import say
from pibridge.errors import UsageError
from pibridge.server import tools
from pibridge.server.tools import parse_arguments, task_ids

SCHEMAS = {tool["name"]: tool["inputSchema"] for tool in tools.definitions(Settings())}
EMPTY = [None, "", [], [""], [None, ""]]


def required(tool):
    return dict.fromkeys(SCHEMAS[tool].get("required", ()), "x")


def execute(**arguments):
    return parse_arguments("pi_execute", {"task": "x", **arguments})


@pytest.mark.parametrize("tool", SCHEMAS)
def test_an_empty_value_is_an_argument_left_out(tool):
    for empty in EMPTY:
        everything = dict.fromkeys(SCHEMAS[tool]["properties"], empty)
        if isinstance(empty, list):  # what an empty list of items means depends on the task
            everything.pop("each", None)
        assert parse_arguments(tool, everything | required(tool)) == parse_arguments(
            tool, required(tool)
        )
        for name in required(tool):
            with pytest.raises(UsageError, match=f"`{name}` is empty"):
                parse_arguments(tool, required(tool) | {name: empty})


@pytest.mark.parametrize("zero", [0, 0.0, "0"])
def test_zero_is_left_out_only_below_the_declared_minimum(monkeypatch, zero):
    class Counted(tools.Arguments):
        copies: Annotated[int, msgspec.Meta(ge=1)] = 2

    monkeypatch.setitem(tools.TOOLS, "counted", tools.Tool("", Counted, {}))
    assert parse_arguments("counted", {"copies": zero}).copies == 2
    assert execute(timeoutMs=zero) == execute()
    assert (execute(rework=zero).rework, execute(maxCost=zero).max_cost) == (0, 0)


def test_values_in_another_shape_keep_their_meaning():
    sent = execute(timeoutMs="5000", maxCost="0.5", escalate="false", includeContext=False)
    assert sent == execute(timeoutMs=5000, maxCost=0.5, escalate=False, includeContext="false")
    assert (sent.timeout_ms, sent.escalate, sent.include_context) == (5000, False, False)
    assert execute(files="a, b.py").files == ["a, b.py"]
    assert execute(files="[id].tsx").files == ["[id].tsx"]
    assert execute(scope='["a", "", "b"]').scope == execute(scope=["a", "", "b"]).scope == [*"ab"]
    assert execute(after='[""]') == execute()
    assert parse_arguments("pi_diff", {"taskId": ["t-1"]}).task_id == "t-1"


@pytest.mark.parametrize(
    "ids", [["t-1", "t-2"], '["t-1", "t-2"]', "t-1, t-2", "t-1,t-2", "t-1 t-2"]
)
def test_several_ids(ids):
    assert task_ids(parse_arguments("pi_result", {"taskId": ids}).task_id) == ["t-1", "t-2"]


@pytest.mark.parametrize(
    ("name", "value"),
    [("timeoutMs", -1), ("timeoutMs", "soon"), ("verify", ["a", "b"]), ("scope", [1]), ("no", "")],
)
def test_a_wrong_value_is_not_taken_for_an_empty_one(name, value):
    with pytest.raises(UsageError, match=f"`{name}"):
        execute(**{name: value})


@pytest.mark.parametrize("tool", SCHEMAS)
def test_every_argument_has_one_type(tool):
    specs = dict(SCHEMAS[tool]["properties"])
    members = specs.pop("tasks")["items"]["properties"] if "tasks" in specs else {}
    for spec in [*specs.values(), *members.values()]:
        assert spec["type"] in ("string", "integer", "number", "boolean", "array")
        assert spec["type"] != "array" or spec["items"] == {"type": "string"}
    assert not any(word in json.dumps(SCHEMAS[tool]) for word in ("anyOf", "oneOf", "$ref"))


def test_a_host_that_validates_lets_the_usual_calls_through():
    jsonschema.validate({"task": "x", "scope": ["a"], "timeoutMs": 0}, SCHEMAS["pi_execute"])
    jsonschema.validate({"taskId": "t-1"}, SCHEMAS["pi_result"])


@pytest.mark.anyio
async def test_a_call_with_every_argument_filled_in(world):
    filled = dict.fromkeys(SCHEMAS["pi_execute"]["properties"], "")
    filled |= {"scope": [""], "after": [""], "timeoutMs": 0, "rework": 0, "verify": VERIFY}
    async with host(world) as h:
        fix = id_in(await h.call("pi_execute", **filled | {"task": world.script(FIX)}))
        question = await h.start(world.script(say("Yes.")), mode="explore")
        both = await h.call("pi_result", taskId=f"{fix}, {question}", waitMs="60000")
    assert f"{fix} merged " in both and f"{question} answered " in both


@pytest.mark.anyio
async def test_a_cost_limit_of_zero_is_refused_with_its_remedy(world):
    async with host(world) as h:
        refusal = await h.refusal("pi_execute", task="x", maxCost=0)
    assert "leave it out for `max_cost`" in refusal
    done = world.cli("exec", "x", "--max-cost", "0")
    assert done.returncode == 2 and refusal in done.stderr
    assert world.asked == [] and world.json("status") == []
