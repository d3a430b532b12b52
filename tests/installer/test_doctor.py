"""`doctor` finds real problems, gives each a fix, and changes nothing."""

import json
import shutil
import socket

import pytest
from harness import PIBRIDGE
from installing import GLOBAL_FILES, change_entry, examine, given, put, said, succeed, tree

from pibridge.demo.scripted_model import provider, write_agent_dir


@pytest.mark.all_real
def test_a_healthy_machine_is_left_untouched(world):
    world.require_sandbox()
    world.configure(default_model="small", models={"small": "local-mock/tiny"})
    succeed(world, "setup", "--host", "codex", "--host", "claude-desktop")
    before = tree(world.folder)
    findings = examine(world)
    assert tree(world.folder) == before and world.asked == []
    assert said(findings, "problem") == ""
    assert {f["subject"] for f in findings if f["level"] == "ok"} >= {
        *("git", "pi", "rg", "fd", "config", "models", "endpoint", "codex", "claude-desktop")
    }
    assert "passed its self-test" in said(findings, "ok", "sandbox")


def test_a_damaged_store(world):
    world.cli("gc")
    assert said(examine(world), "problem") == ""
    (world.state / "tasks.sqlite").write_text("no database" * 100)
    assert "not a database" in said(examine(world), "problem", "store")


def test_missing_programs(world):
    world.without_landlock()
    world.configure(sandbox="require")
    done = world.cli("doctor", env={"PATH": str(world.folder)})
    assert done.returncode == 1
    for line in ("git is not on PATH", "Pi is not installed", "cannot search", "no task can run"):
        assert line in done.stdout
    assert "Fix: Run `pibridge runtime install`" in done.stdout


def test_bad_settings(world):
    put(world.config, "max_wrkers = 3\n")
    world.write({".pibridge.toml": "verify = \n"})
    findings = examine(world)
    assert "max_wrkers" in said(findings, "problem", "config")
    assert "line 1" in said(findings, "problem", "project")


def test_a_missing_model_and_a_dead_endpoint(world):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{reserved.getsockname()[1]}"
        dead = {"local-off": provider(f"http://{place}/v1", {"m": 0})}
        write_agent_dir(world.agent, world.providers | dead)
        world.configure(default_model="local-off/m", models={"a": "mock/typo", "b": "mock/mid"})
        findings = examine(world)
    assert said(findings, "problem").splitlines() == [
        "models: Pi does not offer a = mock/typo",
        f"endpoint: nothing listens at {place}, for local-off/m",
    ]


def test_unused_keys_of_a_pi_bridge_file(world):
    old = {"$comment": "x", "maxConcurrent": 2, "logDir": "/x", "colour": True}
    put(world.home / ".pi-bridge/config.json", json.dumps(old))
    assert said(examine(world), "warning", "config").endswith("does not use: logDir, colour")


def test_broken_entries_are_found_and_update_mends_them(world):
    succeed(world, "setup", "--host", "claude", "--host", "cursor")
    change_entry("claude", world.home / ".claude.json", command="/gone/pibridge", timeout=60_000)
    change_entry("cursor", world.home / GLOBAL_FILES["cursor"], env={"PATH": "/nowhere"})
    given(world, "codex", f'[mcp_servers.pibridge]\ncommand = "{PIBRIDGE}"\nargs = ["serve"]\n')
    findings = examine(world, env={"GROQ_API_KEY": "k"})
    assert "/gone/pibridge, which is not there" in said(findings, "problem", "claude")
    assert "gives up after 60 s" in said(findings, "problem", "claude")
    assert "lacks git, pi, node" in said(findings, "problem", "cursor")
    assert "XDG_STATE_HOME" in said(findings, "problem", "codex")
    assert "GROQ_API_KEY will not arrive" in said(findings, "warning", "codex")
    assert "skill" not in said(findings, "warning")
    succeed(world, "update", "--force")
    findings = examine(world, env={"GROQ_API_KEY": "k"})
    assert said(findings, "problem") == said(findings, "warning", "codex") == ""


def test_files_that_the_host_cannot_use(world):
    given(world, "claude", "{} // mine")
    assert "plain JSON" in succeed(world, "add", "mcp", "--host", "claude")
    given(world, "zed", '{"context_servers": {\n"pibridge": ')
    given(world, "cursor", '{"mcpServers": {"pibridge": {"url": "x"}}}')
    (world.home / ".codex").mkdir()
    findings = examine(world)
    assert "plain JSON" in said(findings, "problem", "claude")
    assert "skill is not installed" in said(findings, "warning", "claude")
    assert "line 2" in said(findings, "problem", "zed")
    assert "does not start pibridge" in said(findings, "problem", "cursor")
    assert "not set up" in said(findings, "warning", "codex")


def test_an_untrusted_project(world):
    succeed(world, "setup", "--host", "codex", "--host", "claude", "--scope", "project")
    assert said(examine(world), "warning").count("does not trust") == 2
    given(world, "codex", f'[projects."{world.repo}"]\ntrust_level = "trusted"\n')
    trusted = {"projects": {str(world.repo): {"hasTrustDialogAccepted": True}}}
    given(world, "claude", json.dumps(trusted))
    assert "does not trust" not in said(examine(world), "warning")


@pytest.mark.all_real
def test_a_desktop_host_finds_the_programs_and_lacks_the_keys(world):
    keyed = provider(world.model.url, {"m": 1}) | {"apiKey": "$GATEWAY_KEY"}
    write_agent_dir(world.agent, world.providers | {"gateway": keyed})
    world.env |= {"GATEWAY_KEY": "hunter2-hunter2", "GROQ_API_KEY": "hunter2-hunter2"}
    succeed(world, "setup", "--host", "claude-desktop", "--host", "codex")
    findings = examine(world, "--probe")
    for host in ("claude-desktop", "codex"):
        assert "offers 8 tools" in said(findings, "ok", host)
        assert "git and Pi answer" in said(findings, "ok", host)
    assert "GROQ_API_KEY, GATEWAY_KEY will not" in said(findings, "warning", "claude-desktop")
    assert said(findings, "problem") == said(findings, "warning", "codex") == ""

    world.configure(default_model="gateway/m")
    succeed(world, "remove", "mcp", "--host", "codex")
    assert said(examine(world, "--probe"), "problem") == (
        "claude-desktop: probe: Pi does not offer gateway/m (default)"
    )
    assert world.asked == []


@pytest.fixture
def broken_launcher(world):
    script = put(world.folder / "x/pibridge", '#!/bin/sh\ntouch "$0.ran"; echo no module >&2\n')
    script.chmod(0o755)
    return script


def test_the_probe_reports_a_server_that_dies(world, broken_launcher):
    succeed(world, "add", "mcp", "--host", "claude")
    change_entry("claude", world.home / ".claude.json", command=str(broken_launcher))
    assert "no MCP handshake: no module" in said(examine(world, "--probe"), "problem")


def test_the_probe_does_not_run_what_came_with_a_repository(world, broken_launcher):
    succeed(world, "add", "mcp", "--host", "claude", "--scope", "project")
    path = world.repo / ".mcp.json"
    change_entry("claude", path, command=str(broken_launcher))
    assert "not probed" in said(examine(world, "--probe"), "warning")
    change_entry("claude", path, command=PIBRIDGE)
    shutil.rmtree(world.state)
    assert "not probed" in said(examine(world, "--probe"), "warning")
    assert not broken_launcher.with_suffix(".ran").exists()
