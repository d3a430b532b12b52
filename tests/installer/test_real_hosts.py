"""The real Codex, OpenCode and Claude Code delegate through what `setup` wrote.

Run with `pytest -m hosts`. Both models are scripted, and the hosts come from npm.
"""

import json
import subprocess
import sys

import pytest
from group_kit import ends, template
from harness import FIX, FIXED, PIBRIDGE, VERIFY, network_env
from host_model import HostModel
from installing import given, put

from pibridge.demo.scripted_model import provider, say, write, write_agent_dir

pytestmark = pytest.mark.hosts

PACKAGES = {
    "codex": "@openai/codex@0.177.3",
    "opencode": "opencode-ai@1.19.5",
    "claude": "@anthropic-ai/claude-code@2.1.358",
}


@pytest.fixture(scope="session", params=PACKAGES)
def program(request, tmp_path_factory, machines):
    programs = machines["all_real"][0]
    folder = tmp_path_factory.mktemp(request.param)
    quiet = ["--no-audit", "--no-fund", "--no-update-notifier"]
    done = subprocess.run(
        [programs / "npm", "install", *quiet, "--prefix", folder, PACKAGES[request.param]],
        env={"HOME": str(folder), "PATH": f"{programs}:/usr/bin:/bin", **network_env()},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
    return folder / "node_modules" / ".bin" / request.param


def codex(url):
    settings = [
        *('model="scripted"', 'model_provider="scripted"'),
        f'model_providers.scripted={{name="scripted",base_url="{url}/v1",wire_api="responses"}}',
        *("check_for_update_on_startup=false", "analytics.enabled=false"),
        *("features.plugins=false", "features.apps=false"),
        # Nobody is there to approve a call.
        'mcp_servers.pibridge.default_tools_approval_mode="approve"',
    ]
    return ["exec", *(word for setting in settings for word in ("-c", setting))], {}


def opencode(url):
    scripted = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": "scripted"},
        "models": {"scripted": {}},
    }
    config = {"provider": {"scripted": scripted}, "model": "scripted/scripted", "share": "disabled"}
    off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    env = {f"OPENCODE_DISABLE_{feature}": "1" for feature in off}
    env |= {"OPENCODE_CONFIG_CONTENT": json.dumps(config), "npm_config_offline": "true"}
    return ["run", "--pure"], env


def claude(url):
    return ["--allowedTools", "mcp__pibridge", "-p"], {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "scripted",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
        "MCP_CONNECTION_NONBLOCKING": "0",
        "MCP_CONNECT_TIMEOUT_MS": "60000",
    }


def slow_pibridge(world):
    """A pibridge that `setup` takes for itself, and whose server starts as on a busy machine."""
    delay = 'import sys, time\nif "serve" in sys.argv:\n    time.sleep(3)\n'
    script = f"#!{sys.executable}\n{delay}exec(open({str(PIBRIDGE)!r}).read())\n"
    path = put(world.folder / "slow" / "pibridge", script)
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("scope", ["global", "project"])
def test_the_host_sees_the_skill_and_gets_its_work_merged(world, program, scope):
    """With one scope it hands over a task, and with the other a group."""
    host = program.name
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
        arguments, env = {"codex": codex, "opencode": opencode, "claude": claude}[host](model.url)
        world.must(program, *arguments, "Fix the bug.", env=env, timeout=300)

    first, last = model.requests[0], model.requests[-1]
    assert "pi-delegate" in first
    if host != "claude":  # which loads a tool only when the model asks for it
        assert "pi_execute" in json.dumps(json.loads(first)["tools"])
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
