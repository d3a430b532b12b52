"""The real Codex, OpenCode and Claude Code delegate through what `setup` wrote.

Run with `pytest -m hosts`. Both models are scripted, and the hosts come from npm.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
from group_kit import ends, template
from harness import FIX, FIXED, PIBRIDGE, VERIFY, Gate
from host_model import HostModel, offered_tools
from installing import given, put
from real_hosts import PACKAGES, converse, install

from pibridge.demo.scripted_model import provider, say, write, write_agent_dir

pytestmark = pytest.mark.hosts

CODE_MODE_YIELDS_AFTER = 30  # seconds
# A person takes a moment to type, but `claude -p` would start without a server that is slow.
PATIENT_CLAUDE = {"MCP_CONNECTION_NONBLOCKING": "0", "MCP_CONNECT_TIMEOUT_MS": "60000"}


@pytest.fixture(scope="session")
def installed(tmp_path_factory, machines):
    """From a host's name to its program, which is installed when a test first asks for it."""
    return cache(lambda host: install(host, tmp_path_factory.mktemp(host), machines["all_real"][0]))


def slow_pibridge(world):
    """A pibridge that `setup` takes for itself, and whose server starts as on a busy machine."""
    delay = 'import sys, time\nif "serve" in sys.argv:\n    time.sleep(3)\n'
    script = f"#!{sys.executable}\n{delay}exec(open({str(PIBRIDGE)!r}).read())\n"
    path = put(world.folder / "slow" / "pibridge", script)
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("scope", ["global", "project"])
@pytest.mark.parametrize("host", PACKAGES)
def test_the_host_sees_the_skill_and_gets_its_work_merged(world, installed, host, scope):
    """With one scope it hands over a task, and with the other a group."""
    # The task succeeds only if the key arrives, and is found only if the store is shared.
    keyed = provider(world.model.url, {"weak": 1}) | {"apiKey": "$GATEWAY_KEY"}
    write_agent_dir(world.agent, {"gateway": keyed})
    world.env |= {"GATEWAY_KEY": "scripted", "XDG_STATE_HOME": str(world.folder / "elsewhere")}
    if host == "codex":
        given(world, host, f'[projects."{world.repo}"]\ntrust_level = "trusted"\n')
    pibridge = slow_pibridge(world) if host == "codex" else PIBRIDGE
    assert str(pibridge) in world.must(pibridge, "setup", "--print")
    world.must(pibridge, "setup", "--host", host, "--scope", scope)

    call = {"task": world.script(FIX), "workdir": str(world.repo), "verify": VERIFY}
    if scope == "project":
        text = template(world, a=[FIX], b=[write("b", "")], c=[say("GIVE UP: there is no c.")])
        call |= {"task": text, "each": list("abc"), "verify": "true {}", "suite": "true"}
    with HostModel("pi_execute", call) as model:
        converse(world, installed(host), model, env=PATIENT_CLAUDE if host == "claude" else None)

    first, last = model.requests[0], model.requests[-1]
    assert "pi-delegate" in first
    if host != "claude":  # which loads a tool only when the model asks for it
        assert any(name.endswith("pi_execute") for name in offered_tools(json.loads(first)))
    task, *others = world.json("status")
    assert task["status"] == "merged" and world.read("calc.py") == FIXED
    assert (name := task["group"] or task["id"]) in last and name not in first
    if scope == "project":
        assert ends(others) == {"b": "merged", "c": "gave_up"}
        assert "3 tasks: 2 merged, 1 gave_up" in last and "there is no c." in last

    # The host has been at its own files by now.
    assert world.json("doctor")["ok"]
    removed = world.json("uninstall", "--remove-skill")
    assert [change["action"] != "none" for change in removed["changes"]] == [True, True]


def test_codex_makes_no_request_while_it_waits(world, installed):
    world.must(PIBRIDGE, "setup", "--host", "codex", "--scope", "global")
    program, gate = installed("codex"), Gate(then=FIX)
    call = {"task": world.script(gate), "workdir": str(world.repo), "verify": VERIFY}
    with HostModel("pi_execute", call) as model, ThreadPoolExecutor() as pool:
        conversation = pool.submit(converse, world, program, model)
        gate.wait()
        time.sleep(CODE_MODE_YIELDS_AFTER + 2)  # counted from the call, which came before the gate
        gate.open()
        conversation.result()

    assert len(model.requests) == 2
    (task,) = world.json("status")
    assert f"{task['id']} merged" in model.requests[-1]
