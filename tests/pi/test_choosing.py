"""Listing and choosing profiles, and what a task gets without one."""

from pathlib import Path

import pytest
from harness import FIX
from profile_kit import contents, give_to_users_pi

from pibridge.demo.scripted_model import call, write

ASKS_FIRST = """
export default function asksFirst(pi) {
  pi.on("tool_call", async (_event, { ui }) => {
    await ui.confirm("Go on?", "Really?");
    await ui.input("Why?");
  });
}
"""


def test_without_a_profile_the_users_packages_add_no_tool(world, equip):
    folder = equip("web", "team", "adapter")
    give_to_users_pi(world, folder, "pi-web-access", "pi-subagents", "pi-mcp-adapter")

    assert world.exec(world.script(FIX))["status"] == "merged"
    assert {tool for asked in world.asked for tool in asked.tools} == {
        *("read", "bash", "edit", "write")
    }


def test_the_listing_says_what_each_lacks_and_a_task_downloads_nothing(world):
    listed = {one["name"]: one for one in world.json("profiles")}
    refused = world.cli("exec", "Look it up", "--profile", "web")

    assert list(listed) == ["web", "team", "composio", "audit", "reviewer", "scout"]
    assert [name for name, one in listed.items() if one["ready"]] == ["reviewer", "scout"]
    assert "COMPOSIO_API_KEY is not set" in world.cli("profiles").stdout
    assert refused.returncode == 2
    assert "pibridge profiles install web" in refused.stderr
    assert not (world.home / ".local" / "share" / "pibridge").exists()


def test_installing_leaves_the_users_pi_alone(world, equip):
    before = contents(world.agent)
    equip("web")

    assert world.json("profiles")[0]["ready"]
    assert contents(world.agent) == before


@pytest.mark.real_pi
def test_a_ready_made_profile_is_overridden_key_by_key(world):
    world.configure(profiles={"reviewer": {"model": "mock/strong"}})
    result = world.exec(world.script(), "--profile", "reviewer", verify="")

    assert (result["status"], result["mode"]) == ("answered", "explore")
    assert not result["usage"]["incomplete"]
    assert world.asked[0].model == "strong"
    assert "Report defects only" in world.asked[0].texts("user")[0]


def test_collected_folders_stay_out_of_a_merged_change(world):
    world.configure(profiles={"own": {"collect": ["reports/"]}})
    result = world.exec(world.script(write("reports/why.md", "A sign.\n"), FIX), "--profile", "own")

    assert (result["status"], [file["path"] for file in result["files"]]) == ("merged", ["calc.py"])
    assert Path(result["outputs"][0], "why.md").read_text() == "A sign.\n"
    assert not (world.repo / "reports").exists()


@pytest.mark.real_pi
def test_a_dialog_cannot_hang_a_task_and_an_unknown_packages_usage_is_incomplete(world):
    (world.home / "asks.js").write_text(ASKS_FIRST)
    world.configure(profiles={"own": {"packages": ["~/asks.js"]}})
    result = world.exec(world.script(call("read", {"path": "calc.py"}), FIX), "--profile", "own")

    assert result["status"] == "merged"
    assert result["usage"]["incomplete"]
    assert "(incomplete)" in world.cli("result", result["id"]).stdout


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ({"packages": ["npm:pi-web-access"]}, "exact version"),
        ({"packages": ["~/nowhere.js"]}, "does not exist"),
        ({"collect": ["../elsewhere"]}, "below the workdir"),
        ({"tool": ["x"]}, "unknown key `profiles.own.tool`"),
        ({"mcp": {"notes": {}}}, "either `command` or `url`"),
        ({"mcp": {"notes": {"command": "no-such-server"}}}, "is no program"),
    ],
)
def test_a_bad_profile_is_refused_with_its_cause(world, profile, cause):
    world.configure(profiles={"own": profile})
    done = world.cli("exec", "Go", "--profile", "own")

    assert done.returncode == 2
    assert cause in done.stderr
