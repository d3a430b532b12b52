import json

import pytest
from harness import FIX
from notes_server import serving, stdio
from profile_kit import ADAPTER, contents, explore, give_to_users_pi, holding

from pibridge.config import Settings
from pibridge.demo.scripted_model import bash, call, say

pytestmark = pytest.mark.real_pi

SECRET = "hunter2-of-the-notes"
SEARCH = call("tool_search", {"query": "look up a note"})


def lookup(server):
    return call(f"mcp__{server}__lookup", {"topic": "tides"})


def repeat_result(asked):
    return say(asked.texts("tool")[-1])


def plant_other_servers(world):
    """Servers in every other place that Pi or the adapter reads. Returns what they would touch."""
    markers = world.folder / "started"
    markers.mkdir()

    def listed(name):
        server = stdio(started=markers / name) | {"lifecycle": "eager"}
        return json.dumps({"mcpServers": {name: server}})

    world.commit({".mcp.json": listed("repository"), ".pi/mcp.json": listed("project")})
    (world.agent / "mcp.json").write_text(listed("user"))
    return markers


def test_stdio_server_is_called_and_no_other_starts(either_world):
    world, markers = either_world, plant_other_servers(either_world)
    (world.agent / "extensions").mkdir()
    (world.agent / "extensions" / "more.js").write_text(
        "export default (pi) => "
        f"pi.registerMcpServer('more', {json.dumps(stdio(started=markers / 'extension'))});"
    )
    notes = stdio(started=markers / "notes", NOTES_KEY="${NOTES_PASS}")
    world.configure(profiles={"docs": {"mcp": {"notes": notes}}}, writable=[str(markers)])
    before = contents(world.agent)

    task = world.script(SEARCH, lookup("notes"), repeat_result)
    result = explore(world, task, "docs", env={"NOTES_PASS": SECRET})

    assert world.tool_results()[-1] == "Note on tides, opened with [redacted NOTES_PASS]"
    assert result["status"] == "answered"
    assert result["answer"].startswith("Note on tides, opened with [redacted ")
    assert not result["usage"]["incomplete"]
    assert [path.name for path in markers.iterdir()] == ["notes"]
    assert holding(world, SECRET) == []
    assert contents(world.agent) == before


def test_a_server_that_dies_is_named_in_the_report(world):
    world.configure(profiles={"docs": {"mcp": {"notes": {"command": "false"}}}})
    (note,) = explore(world, world.script(SEARCH), "docs")["notes"]
    assert "notes" in note


def test_http_server_serves_a_write_task_and_its_written_key_stays_out_of_the_store(world):
    with serving() as address:
        notes = {"url": f"{address}/mcp", "headers": {"Authorization": f"Bearer {SECRET}"}}
        world.configure(profiles={"docs": {"mcp": {"my-notes": notes}}})
        task = world.script(SEARCH, lookup("my_notes"), bash("env"), FIX)
        result = world.exec(task, "--profile", "docs")

    assert (
        world.tool_results()[1]
        == "Note on tides, opened with Bearer [redacted my-notes Authorization]"
    )
    assert result["status"] == "merged"
    assert holding(world, SECRET) == []


def test_composio_gets_its_key_from_the_environment(world):
    refused = world.cli("exec", "Find the ticket", "--mode", "explore", "--profile", "composio")
    assert refused.returncode == 2
    assert "COMPOSIO_API_KEY is not set" in refused.stderr

    with serving(key_header="x-consumer-api-key") as address:
        headers = Settings().profile("composio").mcp["composio"].headers
        stand_in = {"url": f"{address}/mcp", "headers": headers}
        world.configure(profiles={"composio": {"mcp": {"composio": stand_in}}})
        task = world.script(SEARCH, lookup("composio"))
        result = explore(world, task, "composio", env={"COMPOSIO_API_KEY": SECRET})

    assert result["status"] == "answered"
    assert world.tool_results()[-1] == "Note on tides, opened with [redacted COMPOSIO_API_KEY]"
    assert holding(world, SECRET) == []


def test_fifty_tools_add_about_a_kilobyte(world):
    world.configure(profiles={"docs": {"mcp": {"notes": stdio(fillers=49)}}})
    world.exec(world.script(), "--mode", "explore", verify="")
    task = world.script(call("tool_search", {"query": "department 48"}), call("ls", {}))
    explore(world, task, "docs")

    bare, first = (len(json.dumps(asked.body)) for asked in world.asked[:2])
    assert 0 < first - bare < 1300
    assert "mcp__notes__filler_48" in world.asked[2].tools
    assert len(world.asked[2].tools) < 20


def test_a_server_that_dies_is_named_in_the_log(world):
    broken = {"command": "python", "args": ["-c", "raise SystemExit('no database')"]}
    world.configure(profiles={"docs": {"mcp": {"notes": broken}}})
    result = explore(world, world.script(SEARCH), "docs")
    assert "notes: failed" in world.cli("log", result["id"]).stdout


@pytest.mark.parametrize("route", ["built-in", "adapter"])
def test_values_stay_text(world, equip, route):
    value = f"!touch {world.folder}/ran $HOME $$ `id`"
    profile = {"mcp": {"notes": stdio(NOTES_KEY=value, EMPTY="")}}
    steps = [SEARCH, lookup("notes")]
    if route == "adapter":
        equip("adapter")
        profile["packages"] = [ADAPTER]
        steps = [call("mcp", {"tool": "notes_lookup", "args": {"topic": "tides"}})]
    world.configure(profiles={"docs": profile})
    explore(world, world.script(*steps), "docs")
    # It is masked only if it arrived whole.
    assert "opened with [redacted notes NOTES_KEY]" in world.tool_results()[-1]
    assert not (world.folder / "ran").exists()


def test_adapter_gets_the_profiles_servers_and_no_other(either_world, equip):
    world, markers = either_world, plant_other_servers(either_world)
    give_to_users_pi(world, equip("adapter"), "pi-mcp-adapter")
    notes = stdio(started=markers / "notes", NOTES_KEY="${NOTES_PASS}")
    profile = {"packages": [ADAPTER], "mcp": {"notes": notes}}
    world.configure(profiles={"docs": profile}, writable=[str(markers)])
    before = contents(world.agent)

    task = world.script(
        call("mcp", {"action": "install", "url": f"{world.model.url}/mcp"}),
        call("mcp", {"tool": "notes_lookup", "args": {"topic": "tides"}}),
    )
    result = explore(world, task, "docs", env={"NOTES_PASS": SECRET})

    refusal, note = world.tool_results()
    assert "Servers cannot be added" in refusal
    assert "Note on tides, opened with [redacted " in note
    assert result["status"] == "answered"
    assert world.asked[0].tools == ["read", "grep", "find", "ls", "mcp"]
    assert [path.name for path in markers.iterdir()] == ["notes"]
    assert holding(world, SECRET) == []
    assert contents(world.agent) == before


def test_without_a_profile_the_users_adapter_starts_no_server(world, equip):
    markers = plant_other_servers(world)
    give_to_users_pi(world, equip("adapter"), "pi-mcp-adapter")
    world.configure(writable=[str(markers)])

    assert world.exec(world.script(bash("sleep 1"), FIX))["status"] == "merged"
    assert not list(markers.iterdir())
