"""Print what pibridge costs in time, memory and context: `python benchmarks/speed.py [PART...]`.

Each round runs every contender once, after one round to warm up. Times are medians. A ratio is the
median of the rounds' own ratios, since a shared machine's speed drifts from minute to minute.
"""

import asyncio
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import sub, truediv
from statistics import median

from msgspec.structs import replace
from rig import add_files, harness, peak_of, runners, scratch_world, settle, start_afresh

from pibridge.demo.scripted_model import bash, call, say, write

ROUNDS = 15
PEER_REPORT = {
    "criteriaSatisfied": [{"id": "criterion-1", "status": "satisfied", "evidence": "It adds."}],
    "changedFiles": ["calc.py"],
    "testsAddedOrUpdated": [],
    "commandsRun": [{"command": "edit", "result": "passed", "summary": "Edited."}],
    "validationOutput": ["Passes."],
    "residualRisks": ["none"],
    "noStagedFiles": True,
    "diffSummary": "One sign.",
}
EMPTY_SERVER = "from mcp.server.mcpserver import MCPServer; MCPServer('empty').run()"


def row(measure, *facts):
    print(f"| {measure} | {'; '.join(facts)} |", flush=True)


def timed(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def paired(contenders, between=lambda: None, rounds=ROUNDS):
    """Each contender returns its own time."""
    times = [[] for _ in contenders]
    for _ in range(rounds + 1):
        for own, contender in zip(times, contenders, strict=True):
            own.append(contender())
            between()
    return [own[1:] for own in times]


def span(times):
    seconds = median(times)
    return f"{seconds:.2f} s" if seconds >= 0.5 else f"{seconds * 1000:.0f} ms"


def against(ours, theirs, name):
    return f"{median(map(truediv, ours, theirs)):.2f} x {name} ({span(theirs)})"


def bare_pi(world, task, *flags):
    world.must("pi", "-p", "--offline", "--no-session", *flags, task)


def one_task(world, count):
    """The floor, the peer, pibridge and pibridge with a cold pool, beside `count` other files."""
    add_files(world, count)
    world.must(harness.PIBRIDGE, "profiles", "install", "team", env=harness.network_env())
    (package,) = world.home.glob(".local/share/pibridge/data/packages/*/node_modules/pi-subagents")
    task = world.script(harness.FIX)
    report = say(f"Done.\n```acceptance-report\n{json.dumps(PEER_REPORT)}\n```")
    order = {"agent": "worker", "task": world.script(harness.FIX, report), "async": False}
    order |= {"worktree": True, "options": {"gate": f"{harness.VERIFY} && touch {world.folder}/ok"}}
    delegating = world.script(call("subagent", order))

    def floor():
        return timed(lambda: (bare_pi(world, task), world.must("sh", "-c", harness.VERIFY)))

    def peer():
        seconds = timed(lambda: bare_pi(world, delegating, "-e", package))
        (world.folder / "ok").unlink()  # its gate ran, and passed
        return seconds

    def warm():
        seconds = timed(lambda: ended.append(world.exec(task)))
        assert (ended[-1]["status"], ended[-1]["sandboxed"]) == ("merged", True), ended[-1]
        return seconds

    def cold():
        world.cli("gc")
        return warm()

    ended, rounds = [], ROUNDS if count < 100_000 else 3
    reset = partial(start_afresh, world)
    return *paired([floor, peer, warm], reset, rounds), *paired([cold], reset, rounds // 3)


def tasks(counts=(0, 10_000, 100_000)):
    for count in counts:
        with scratch_world() as world:
            floor, peer, warm, cold = one_task(world, count)
        row(
            f"One task, {count:,} files" if count else "One task, tiny repository",
            f"{span(warm)}, {span(map(sub, warm, floor))} of it overhead",
            against(warm, floor, "floor"),
            against(warm, peer, "peer"),
            f"cold pool {span(cold)}",
        )


def parallel():
    with scratch_world() as world, ThreadPoolExecutor(8) as pool:
        eight = [world.script(write(f"new{n}.py", f"N = {n}\n", delay=10)) for n in range(8)]
        world.commit({"calc.py": harness.FIXED})

        def merged(task):
            assert (result := world.exec(task))["status"] == "merged", result

        def side_by_side(run):
            return lambda: timed(lambda: list(pool.map(run, eight)))

        def reset():
            settle(world)
            world.git("clean", "-fdxq")

        contenders = [side_by_side(lambda task: bare_pi(world, task)), side_by_side(merged)]
        bare, ours = paired(contenders, reset, rounds=3)
    row("Eight tasks, 10 s model", span(ours), against(ours, bare, "bare Pi"))


def dispatch():
    from mcp_client import host

    async def replies(world):
        times = []
        async with host(world) as server:
            for _ in range(ROUNDS + 1):
                started = time.perf_counter()
                task_id = await server.start(world.script(harness.WRONG), verify=harness.VERIFY)
                times.append(time.perf_counter() - started)
                await server.call("pi_result", taskId=task_id, waitMs=60_000)
            listed = (await server.client.list_tools()).tools
        tools = [tool.model_dump(by_alias=True, exclude_none=True) for tool in listed]
        return times[1:], len(json.dumps(tools, separators=(",", ":")))

    with scratch_world() as world:
        times, size = asyncio.run(replies(world))
    row("Async `pi_execute` reply", span(times))
    row("All tool schemas", f"{size:,} bytes")


def status():
    import sqlite3

    import msgspec

    from pibridge.model.task import Task

    with scratch_world() as world:
        world.exec(world.script(harness.FIX))
        settle(world)
        task = msgspec.json.decode(world.stored("SELECT record FROM tasks")[0][0], type=Task)
        with sqlite3.connect(world.state / "tasks.sqlite") as store:
            for copy in (replace(task, id=f"t-{n:06x}") for n in range(1999)):
                columns = (copy.id, copy.plan.root, "merged", copy.created, copy.run.ended, None)
                record = msgspec.json.encode(copy)
                store.execute("INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?)", (*columns, record))
        assert len(world.json("status")) == 2000
        commands = [(sys.executable, "-c", "pass"), (harness.PIBRIDGE, "status")]
        contenders = [lambda c=command: timed(lambda: world.must(*c)) for command in commands]
        bare, ours = paired(contenders, rounds=30)
    row("`status`, 2,000 tasks", span(ours), against(ours, bare, "bare Python"))


def serve():
    about = {"protocolVersion": "2025-06-18", "capabilities": {}}
    about["clientInfo"] = {"name": "benchmark", "version": "1"}
    messages = [
        {"id": 1, "method": "initialize", "params": about},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/list"},
    ]

    def until_listed(world, *command):
        started, pipe = time.perf_counter(), subprocess.PIPE
        with subprocess.Popen(command, env=world.env, stdin=pipe, stdout=pipe, text=True) as server:
            for message in messages:
                print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
                reply = json.loads(server.stdout.readline()) if "id" in message else None
            assert "tools" in reply["result"]
            return time.perf_counter() - started

    with scratch_world() as world:
        commands = [(sys.executable, "-c", EMPTY_SERVER), (harness.PIBRIDGE, "serve")]
        empty, ours = paired([lambda c=command: until_listed(world, *c) for command in commands])
    row("`serve` until `tools/list`", span(ours), against(ours, empty, "an empty `MCPServer`"))


def memory():
    def largest(world):
        return max((runner.memory_info().rss / 1e6 for runner in runners(world)), default=0)

    with scratch_world() as world:
        world.configure(max_workers=1)
        gate = harness.Gate()
        first = world.start(world.script(gate))
        gate.wait()
        second = world.start(world.script())
        time.sleep(2)
        waiting = world.runner(second).memory_info().rss / 1e6
        gate.open()
        world.result(first, second)

        peaks, stream, tapped = [], world.folder / "stream", world.folder / "tapped-pi"
        tapped.write_text(f'#!/bin/sh\npi "$@" | tee {stream}\n')
        tapped.chmod(0o755)
        world.configure(pi=str(tapped))
        # Pi repeats a message in several events, so 1 MB of text makes more than 3 MB of stream.
        for count in (0, 70):
            chatter = [bash(f"echo {n}", text="word " * 200_000) for n in range(count)]
            world.write({"calc.py": harness.BUGGY})
            steps = iter([*chatter, harness.FIX])
            world.model.script = lambda asked, steps=steps: (
                next(steps, say("Done.")) if asked.tools else say("A summary.")
            )
            with peak_of(lambda: largest(world), 0.02) as peak:
                assert world.exec("Chatter", timeout=900)["status"] == "merged"
            peaks += peak
        streamed = f"while Pi streams {stream.stat().st_size / 1e6:.0f} MB"
    row("A waiting runner", f"{waiting:.1f} MB")
    row("A working runner", f"{peaks[0]:.1f} MB", f"{peaks[1]:.1f} MB {streamed}")


PARTS = {part.__name__: part for part in (tasks, parallel, dispatch, status, serve, memory)}

if __name__ == "__main__":
    print("| Measure | Result |\n|---|---|")
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
