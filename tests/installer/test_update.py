"""An entry is recognised by meaning, and what the user added to it is theirs."""

import shutil

import pytest
from harness import PIBRIDGE
from installing import change_entry, entry_of, given, meaning, put, set_up, succeed, take_down

from pibridge.installer import records

OLD = '"/gone/bin/pibridge"'
SPELLINGS = {
    "tables": (
        f'a = 1\n\n[mcp_servers."pibridge"]\nargs = [\n  "serve",\n]\ncommand = {OLD} # why\n'
        'env_vars = ["MINE"]\n\n# about b\n[b]\n\n[mcp_servers.pibridge.tools.x]\nmode = "ask"\n',
        "a = 1\n\n# about b\n[b]\n",
    ),
    "dotted": (
        f"mcp_servers.pibridge.command = {OLD} # why\na = 1\n"
        'mcp_servers.pibridge.args = ["serve"]\n'
        'mcp_servers.pibridge.env_vars = ["MINE"]\n'
        'mcp_servers.pibridge.tools.x.mode = "ask"\n[b]\n',
        "a = 1\n[b]\n",
    ),
    "inline": (
        f'[mcp_servers]\npibridge = {{ command = {OLD}, args = ["serve"], env_vars = ["MINE"], '
        'tools.x = { mode = "ask" } } # why\nother = { command = "x" }\n',
        '[mcp_servers]\nother = { command = "x" }\n',
    ),
}


@pytest.mark.parametrize(("text", "left"), SPELLINGS.values(), ids=SPELLINGS)
def test_a_reformatted_toml_entry_with_a_sub_table(in_process, text, left):
    path = given(in_process, "codex", text)
    succeed(in_process, "update")
    entry = entry_of("codex", path)
    assert entry["command"] == PIBRIDGE and entry["tool_timeout_sec"] == 3600
    assert entry["tools"] == {"x": {"mode": "ask"}}
    assert {"MINE", "PIBRIDGE_HOME"} <= set(entry["env_vars"]) and "# why" in path.read_text()
    take_down()
    assert path.read_text() == left


def test_update_refreshes_ours_and_keeps_theirs(world):
    path = given(world, "zed", '{"theme": "x"}')
    succeed(world, "setup", "--host", "zed", env={"PI_EXE": "/old/pi"})
    env = entry_of("zed", path)["env"] | {"MY_KEY": "mine"}
    change_entry("zed", path, env=env, enabled=False, timeout=120)
    (newer := world.folder / "newer").mkdir()
    changed = {"PATH": f"{newer}:{world.env['PATH']}"}

    succeed(world, "update", env=changed)
    entry = entry_of("zed", path)
    assert entry["env"]["PATH"].startswith(str(newer)) and "PI_EXE" not in entry["env"]
    assert (entry["env"]["MY_KEY"], entry["enabled"], entry["timeout"]) == ("mine", False, 120)
    assert entry["args"] == ["serve", "--max-wait", "100s"]
    assert world.json("update", env=changed)["changes"][0]["action"] == "none"

    succeed(world, "update", "--force")
    entry = entry_of("zed", path)
    assert (entry["timeout"], entry["args"][-1], entry["env"]["MY_KEY"]) == (600, "570s", "mine")
    succeed(world, "uninstall")
    assert meaning("zed", path) == {"theme": "x"}


def test_a_command_that_the_user_chose_stays(in_process):
    path = given(in_process, "claude", "{}")
    set_up("claude")
    args = ["A=1", PIBRIDGE, "serve", "--max-wait=1m"]
    change_entry("claude", path, command="env", args=args)
    before = path.read_text()
    succeed(in_process, "update")
    assert path.read_text() == before
    take_down()
    assert meaning("claude", path) == {}


def test_a_teammates_project_entry_gets_this_machines_launcher(world):
    entry = f'{{"mcpServers": {{"pibridge": {{"command": {OLD}, "args": ["serve"]}}}}}}'
    path = put(world.repo / ".mcp.json", entry)
    succeed(world, "update")
    assert entry_of("claude", path)["command"] == PIBRIDGE


def test_update_does_not_bring_back_what_the_user_removed(in_process):
    succeed(in_process, "setup", "--host", "claude", "--scope", "project")
    shutil.rmtree(in_process.repo / ".claude")
    (in_process.repo / ".mcp.json").write_text("{}")
    succeed(in_process, "update")
    assert (in_process.repo / ".mcp.json").read_text() == "{}"
    assert not (in_process.repo / ".claude").exists() and records.load().files == {}


def test_uninstall_can_be_narrowed_and_reaches_other_projects(world):
    succeed(world, "add", "mcp", "--host", "zed", "--host", "claude")
    succeed(world, "add", "mcp", "--host", "claude", "--scope", "project")
    files = [world.home / ".claude.json", world.repo / ".mcp.json", world.home / ".config/zed"]
    succeed(world, "remove", "mcp", "--host", "claude", "--scope", "global")
    assert [path.exists() for path in files] == [False, True, True]
    succeed(world, "uninstall", cwd=world.home)
    assert not any(path.exists() for path in files)


def test_uninstall_needs_no_record(in_process):
    path = given(in_process, "codex", "a = 1\n")
    set_up("codex")
    shutil.rmtree(records.folder())
    take_down()
    assert path.read_text() == "a = 1\n"
