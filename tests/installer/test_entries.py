"""Where entries go, and what they hold."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from harness import PIBRIDGE
from installing import GLOBAL_FILES, SKILL, entry_of, given, put, succeed, tree
from programs import own_pi

import pibridge
from pibridge.cli.setup import setup_command
from pibridge.config import legacy, parse_duration
from pibridge.installer import host_config
from pibridge.installer.hosts import HOSTS
from pibridge.pi import install

EVERY_HOST = [word for name in HOSTS for word in ("--host", name)]


def test_each_host_gets_its_own_format(world):
    succeed(world, "setup", *EVERY_HOST)
    found = {host: entry_of(host, world.home / path) for host, path in GLOBAL_FILES.items()}
    serve = ["serve", "--max-wait", "3570s"]
    an_hour = {"timeout": 3_600_000}
    assert found["opencode"] == {"type": "local", "command": [PIBRIDGE, *serve], **an_hour}
    assert found["claude"] == {"type": "stdio", "command": PIBRIDGE, "args": serve, **an_hour}
    assert found["codex"].pop("env_vars")
    assert found["codex"] == {
        "command": PIBRIDGE,
        "args": serve,
        "tool_timeout_sec": 3600,
        "omit_tools_from": ["code_mode", "deferred"],
    }
    assert (found["zed"]["timeout"], found["zed"]["args"][-1]) == (600, "570s")
    desktop = entry_of("claude-desktop", next(world.home.rglob("claude_desktop_config.json")))
    for fixed_limit in (desktop, found["cursor"], found["windsurf"]):
        assert parse_duration(fixed_limit["args"][-1]) < 60
        assert fixed_limit["env"]["XDG_STATE_HOME"] == world.env["XDG_STATE_HOME"]
    assert (world.home / SKILL).exists()
    assert (world.home / ".claude/skills/pi-delegate/SKILL.md").exists()


def test_project_scope_writes_at_the_root_and_warns_about_teammates(world):
    (below := world.repo / "src").mkdir()
    home = tree(world.home)
    hosts = ["--host=codex", "--host=zed", "--host=opencode", "--host=claude", "--host=cursor"]
    report = world.json("setup", *hosts, "--scope", "project", cwd=below)
    assert {str(Path(c["path"]).relative_to(world.repo)) for c in report["changes"]} == {
        *(".codex/config.toml", ".zed/settings.json", "opencode.json", ".mcp.json"),
        *(".cursor/mcp.json", SKILL, ".claude/skills/pi-delegate/SKILL.md"),
    }
    assert "teammates" in report["notes"][0] and PIBRIDGE in report["notes"][0]
    assert "trust" in report["next_steps"][0]
    assert tree(world.home) == home


def test_the_hosts_own_variables_are_honoured(world):
    places = ("CODEX_HOME", "CLAUDE_CONFIG_DIR", "XDG_CONFIG_HOME")
    env = {name: str(world.folder / name) for name in places}
    hosts = ["--host=codex", "--host=claude", "--host=opencode"]
    report = world.json("setup", *hosts, env=env)
    assert {str(Path(c["path"]).relative_to(world.folder)) for c in report["changes"]} == {
        *("CODEX_HOME/config.toml", "CLAUDE_CONFIG_DIR/.claude.json", f"home/{SKILL}"),
        *(
            "XDG_CONFIG_HOME/opencode/opencode.json",
            "CLAUDE_CONFIG_DIR/skills/pi-delegate/SKILL.md",
        ),
    }
    succeed(world, "uninstall", "--remove-skill")  # found again without the variables
    assert not any(Path(folder).exists() for folder in env.values())


def test_opencodes_existing_file_is_used(world):
    path = put(world.home / ".config/opencode/opencode.jsonc", "{}")
    succeed(world, "add", "mcp", "--host", "opencode")
    assert entry_of("opencode", path) and list(path.parent.iterdir()) == [path]


def test_without_a_terminal_the_detected_hosts_are_taken(world):
    nothing = world.cli("setup")
    assert nothing.returncode == 2 and "--host" in nothing.stderr
    given(world, "zed", "{}")
    (world.home / ".cursor").mkdir()
    changes = world.json("setup")["changes"]
    assert [change["hosts"] for change in changes] == [["zed"], ["cursor"], ["zed", "cursor"]]
    assert {change["action"] for change in world.json("setup")["changes"]} == {"none"}


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [(["--host", "emacs"], "--print"), (["--host=windsurf", "--scope=project"], "--scope global")],
)
def test_bad_requests(world, arguments, remedy):
    done = world.cli("setup", *arguments)
    assert done.returncode == 2 and remedy in done.stderr


def test_print_gives_a_generic_entry(world):
    before = tree(world.home, ignoring=None)
    entry = json.loads(succeed(world, "setup", "--print"))["mcpServers"]["pibridge"]
    assert entry["command"] == PIBRIDGE and entry["args"] == ["serve", "--max-wait", "25s"]
    assert tree(world.home, ignoring=None) == before


def test_keys_go_by_name_and_never_by_value(world):
    providers = {"a": {"apiKey": "$GATEWAY_KEY"}, "b": {"apiKey": "abc$DEF", "x": "${other_key}"}}
    put(world.agent / "models.json", json.dumps({"providers": providers}))
    world.configure(profiles={"p": {"instructions": "${PIBRIDGE_PORT} $PIBRIDGE_TASK $OWN_TOKEN"}})
    env = dict.fromkeys(["GATEWAY_KEY", "OPENAI_API_KEY", "HTTPS_PROXY"], "hunter2-hunter2")
    succeed(world, "setup", *EVERY_HOST, env=env | {"PIBRIDGE_TASK": "t", "PIBRIDGE_PORT": "1"})
    names = set(entry_of("codex", world.home / GLOBAL_FILES["codex"])["env_vars"])
    assert {*env, "other_key", "OWN_TOKEN", "ANTHROPIC_API_KEY", "XDG_STATE_HOME"} <= names
    assert "DEF" not in names
    for name, content in tree(world.home, ignoring=None).items():
        assert b"hunter2" not in (content or b"")
        if name in GLOBAL_FILES.values():
            assert not re.search(b"PIBRIDGE_(TASK|PORT)|trust|approv", content)


def test_codex_forwards_every_variable_that_pibridge_reads():
    sources = Path(pibridge.__file__).parent.rglob("*.py")
    code = "".join(p.read_text(encoding="utf-8") for p in sources if "installer" not in p.parts)
    read = set(re.findall(r'os\.environ(?:\.get\(|\[)"((?:PI|XDG|VIRTUAL)\w+)"', code))
    assert "PIBRIDGE_HOME" in read
    read |= {*legacy.VARIABLES, "CARGO_TARGET_DIR", "CONDA_PREFIX", "UV_CACHE_DIR"}
    assert read - set(host_config.forwarded_variables()) - set(host_config.OF_ONE_TASK) == set()


def test_codex_forwards_every_variable_that_pis_providers_read():
    package = Path(os.path.realpath((own_pi() or install.runtime_command())[-1])).parents[2]
    places = (package.with_name("pi-ai"), package / "node_modules/@earendil-works/pi-ai")
    folders = [*(place / "dist" for place in places), package / "dist/extensions/llama"]
    code = "".join(p.read_text(encoding="utf-8") for top in folders for p in top.rglob("*.js"))
    name = r"([A-Z][A-Z0-9_]+)"
    ways = (rf'(?:env\(|EnvValue\(|_ENV = )"{name}"', rf"process\.env\.{name}", r'"(\w+_API_KEY)"')
    read = {found for way in ways for found in re.findall(way, code)}
    assert {"OPENAI_API_KEY", "AWS_PROFILE", "LLAMA_BASE_URL"} <= read
    assert read - set(host_config.forwarded_variables()) == set()


def test_the_launcher_is_the_link_that_survives_upgrades(world):
    link = world.folder / "bin" / "pibridge"
    link.parent.mkdir()
    link.symlink_to(PIBRIDGE)
    env = {"PATH": f"{link.parent}:{world.env['PATH']}"}
    for command in ([PIBRIDGE], [sys.executable, "-m", "pibridge"], ["bin/pibridge"]):
        printed = world.must(*command, "setup", "--print", env=env, cwd=world.folder)
        assert json.loads(printed)["mcpServers"]["pibridge"]["command"] == str(link)


def test_a_path_that_the_host_would_expand_is_refused(world):
    (odd := world.folder / "${HOME}").mkdir()
    done = world.cli("setup", "--host", "cursor", env={"PATH": f"{odd}:{world.env['PATH']}"})
    assert done.returncode == 1 and "would misread" in done.stderr


def test_the_help_names_every_host():
    (option,) = (option for option in setup_command.params if option.name == "names")
    assert set(HOSTS) <= set(re.findall(r"[\w-]+", option.help))
