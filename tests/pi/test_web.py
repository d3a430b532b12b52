import json

import pytest
from notes_server import serving
from profile_kit import contents, explore, give_to_users_pi

from pibridge.demo.scripted_model import call

pytestmark = pytest.mark.real_pi

# pi-web-access refuses loopback unless told otherwise, and would fall back on public readers.
LOOPBACK_ONLY = {"ssrf": {"allowRanges": ["127.0.0.1/32"]}, "fetchRouting": {"providers": ["http"]}}


def test_a_page_is_fetched_and_goes_to_the_tasks_model_alone(either_world, equip):
    world = either_world
    give_to_users_pi(world, equip("web"), "pi-web-access")
    (world.agent / "web-search.json").write_text(json.dumps(LOOPBACK_ONLY))
    before = contents(world.agent), world.checkout_state()

    with serving() as address:
        elsewhere = {"mode": "answer", "prompt": "When?", "answerModel": "mock/strong"}
        task = world.script(
            call("fetch_content", {"url": f"{address}/tides"}),
            call("fetch_content", {"url": f"{address}/tides", **elsewhere}),
            call("fetch_content", {"urls": [str(world.repo / "calc.py")]}),
        )
        result = explore(world, task, "web")

    page, again, local = world.tool_results()
    assert result["status"] == "answered"
    assert "a quarter past six" in page
    assert "a quarter past six" in again
    assert "is no http or https address" in local
    assert {asked.model for asked in world.asked} == {"weak"}
    assert set(world.asked[0].tools) == {
        *("read", "grep", "find", "ls", "web_search", "fetch_content", "get_search_content")
    }
    assert "Give the address of each page" in world.asked[0].texts("user")[0]
    assert (contents(world.agent), world.checkout_state()) == before
