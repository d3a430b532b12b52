"""The MCP server, through the official client."""

import json
import re
import subprocess
import time
from contextlib import suppress

import anyio
import psutil
import pytest
from harness import BUGGY, FIX, FIXED, PIBRIDGE, VERIFY, WRONG, Gate, until
from mcp_client import host, id_in

from pibridge.demo.scripted_model import bash, say, write

pytestmark = [pytest.mark.anyio, pytest.mark.plain_workspace]


@pytest.mark.parametrize("options", [{}, {"mode": "legacy"}], ids=["default", "legacy"])
@pytest.mark.all_real
@pytest.mark.quick_cases(1)
async def test_a_task_is_merged_with_progress_on_the_way(world, options):
    heard = []

    async def on_progress(progress, total, message):
        heard.append(message)
        if "bash" in message:
            (world.folder / "go").touch()

    task = world.script(FIX, bash(f"until [ -e {world.folder}/go ]; do sleep .1; done"))
    async with host(world, **options) as h:
        arguments = {"task": task, "verify": VERIFY, "scope": "calc.py", "model": None}
        result = await h.client.call_tool("pi_execute", arguments, progress_callback=on_progress)
        report = result.content[0].text
        assert " merged " in report and "+    return a + b" in report
        assert world.read("calc.py") == FIXED
        assert any("running: bash until" in message for message in heard)
        assert "+    return a + b" in await h.call("pi_diff", taskId=id_in(report))
        assert " undone " in await h.call("pi_merge", taskId=id_in(report), undo=True)
        assert world.read("calc.py") == BUGGY


@pytest.mark.parametrize("aliases", [2, 400])
async def test_the_tool_list_is_short_truthful_and_names_the_models(world, aliases):
    models = {f"modèle{n}": "mock/weak" for n in range(aliases)}
    profiles = {f"p{n}": {"description": "Looks things up"} for n in range(aliases)}
    world.configure(models=models, profiles=profiles)
    async with host(world, mode="legacy") as h:
        tools = {tool.name: tool for tool in (await h.client.list_tools()).tools}
        assert (
            "Delegate" in h.client.instructions[:250] and "yourself" in h.client.instructions[:250]
        )
    wire = [tool.model_dump(by_alias=True, exclude_none=True) for tool in tools.values()]
    assert len(json.dumps(wire, separators=(",", ":"))) <= 7000
    assert "modèle0, modèle1" in tools["pi_execute"].description
    if aliases == 2:
        assert "p1 (Looks things up)" in json.dumps(wire)
    reading = {name for name, tool in tools.items() if tool.annotations.read_only_hint}
    assert reading == {"pi_result", "pi_status", "pi_diff"} and len(tools) == 8


async def test_bad_calls_are_refused_before_anything_runs(world):
    async with host(world) as h:
        for arguments, said in [
            ({"task": "x", "verfy": "pytest"}, "unknown argument `verfy`"),
            ({"task": "x", "verfy": None}, "unknown argument `verfy`"),
            ({}, "`task`"),
            ({"task": ""}, "empty"),
            ({"task": "x" * 1_000_001}, "over 1,000,000 bytes"),
            ({"task": "x", "model": "mock/typo"}, "mock/weak"),
            ({"task": "x", "workdir": "/no/such"}, "no directory"),
            ({"task": "x", "workdir": "a\0b"}, "no directory"),
            ({"task": "x", "verify": "a\0b"}, "not UTF-8 text"),
            ({"task": "x", "rework": 9}, "`rework`"),
            ({"task": "x", "timeoutMs": 30}, "`timeoutMs`"),
            ({"task": "x", "mode": "write"}, "`mode`"),
        ]:
            assert said in await h.refusal("pi_execute", **arguments)
        assert "pi_execute" in await h.refusal("pi_spawn")
        assert "no task" in await h.refusal("pi_result", taskId="t-404")
        assert (await h.call("pi_status")).startswith("No tasks here.")
    assert world.asked == []


async def test_a_broken_config_is_reported_by_the_first_call(world):
    world.configure(nonsense=1)
    async with host(world) as h:
        assert len((await h.client.list_tools()).tools) == 8
        assert "unknown key `nonsense`" in await h.refusal("pi_execute", task="x")


async def test_a_client_that_gives_up_and_asks_again_gets_the_same_task(world):
    gate = Gate()
    arguments = {"task": world.script(FIX, gate), "verify": VERIFY}
    async with host(world, max_wait="3s") as h:
        first = await h.call("pi_execute", **arguments)
        assert "goes on" in first
        with anyio.move_on_after(0.5):
            await h.call("pi_execute", **arguments)
        assert await h.start(**arguments, workdir=str(world.repo)) == id_in(first)
        started = time.monotonic()
        assert "goes on" in await h.call("pi_result", taskId=id_in(first), waitMs=600_000)
        assert time.monotonic() - started > 2.9
    gate.open()
    assert world.result(id_in(first))["status"] == "merged"
    assert len(world.json("status")) == 1


async def test_a_task_outlives_a_host_that_is_killed_with_all_its_children(world):
    gate = Gate()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([PIBRIDGE, "serve"], cwd=world.repo, env=world.env, **pipes) as server:
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
        arguments = {"task": world.script(FIX, gate), "verify": VERIFY}
        for message in [
            {
                "id": 1,
                "method": "initialize",
                "params": hello | {"clientInfo": {"name": "t", "version": "1"}},
            },
            {"method": "notifications/initialized"},
            {
                "id": 2,
                "method": "tools/call",
                "params": {"name": "pi_execute", "arguments": arguments},
            },
        ]:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
            if message.get("id") == 1:
                server.stdout.readline()
        gate.wait()
        parent = psutil.Process(server.pid)
        for process in [*parent.children(recursive=True), parent]:
            with suppress(psutil.Error):
                process.kill()
    gate.open()
    until(lambda: world.read("calc.py") == FIXED)
    async with host(world) as h:
        assert re.match(r"t-\w+ merged ", await h.call("pi_status"))


@pytest.mark.real_workspace
async def test_ten_tasks_start_at_once_from_two_servers_and_the_cli(world):
    ids = []

    def task(number):
        return world.script(write(f"file{number}.txt", "x"))

    async def from_host(h, number):
        ids.append(await h.start(task(number), verify="true"))

    async def from_cli(number):
        text = task(number)
        ids.append(await anyio.to_thread.run_sync(lambda: world.start(text, verify="true")))

    async with host(world) as one, host(world, mode="legacy") as two:
        async with anyio.create_task_group() as group:
            for number in range(4):
                group.start_soon(from_host, one, number)
                group.start_soon(from_host, two, number + 4)
            group.start_soon(from_cli, 8)
            group.start_soon(from_cli, 9)
        reply = await one.call("pi_result", taskId=ids, waitMs=120_000)
    assert re.findall(r"(?m)^(t-\w+) merged ", reply) == ids
    assert len(list(world.repo.glob("file?.txt"))) == 10


async def test_steer_cancel_continue_and_merge(world):
    gate = Gate(bash("true"))
    async with host(world) as h:
        task_id = await h.start(world.script(gate), verify=VERIFY, merge="hold")
        gate.wait()
        await h.call("pi_steer", taskId=task_id, message=world.script(WRONG, stuck := Gate()))
        until(lambda: world.stored("SELECT 1 FROM inbox WHERE kind = 'sent'"))
        gate.open()
        stuck.wait()
        assert " cancelled " in await h.call("pi_cancel", taskId=task_id)
        mend = world.script(write("calc.py", FIXED))
        report = await h.call("pi_continue", taskId=task_id, message=mend, model="mock/mid")
        assert " verified · mock/mid" in report
        assert " merged " in await h.call("pi_merge", taskId=task_id)
        assert "Undo it first" in await h.refusal("pi_cancel", taskId=task_id, discard=True)


async def test_replies_stay_short_and_lead_to_the_rest(world):
    many = bash("for n in $(seq 300); do seq 50 > a-rather-long-file-name-$n.txt; done")
    steps = many, say("words " * 5000 + "THE END")
    async with host(world) as h:
        failure = await h.call("pi_execute", task=world.script(*steps), verify="seq 99999; false")
        success = await h.call("pi_execute", task=world.script(*steps), verify="seq 99999")
        answer = await h.call("pi_execute", task=world.script(steps[1]), mode="explore")
        assert " merged " in success and len(success) <= 800
        assert "99999\n" in failure and len(failure) <= 3000
        assert len(answer) > 9000
        assert all('pi_diff with path ":report"' in text for text in (success, failure, answer))

        async def paged(task_id, **arguments):
            text, offset = "", 0
            while True:
                page = await h.call("pi_diff", taskId=task_id, offset=offset, **arguments)
                if not (more := re.search(r"\n\[.* with offset (\d+)\]$", page)):
                    return text + page
                text, offset = text + page[: more.start()], int(more[1])

        assert steps[1].text in await paged(id_in(answer), path=":report")
        assert await paged(id_in(success)) == world.cli("diff", id_in(success)).stdout
        one = await paged(id_in(success), path="a-rather-long-file-name-7.txt")
        assert one.count("diff --git") == 1
    assert world.json("stats")["reported"]["characters"] > 40_000


async def test_arguments_as_models_really_write_them(world):
    world.commit({"sub/a.txt": "a\n"})
    async with host(world) as client:
        place = {"workdir": str(world.repo / "sub"), "scope": '["a.txt"]', "verify": "true"}
        task_id = await client.start(world.script(write("a.txt", "b\n")), **place)
        assert " merged " in await client.call("pi_result", taskId=task_id, waitMs=10**18)
        assert "+b" in await client.call("pi_diff", taskId=task_id, path="a.txt")
        assert "implement, explore" in await client.refusal("pi_execute", task="x", mode="read")
