"""Groups and polls, as a host sees them."""

import pytest
from group_kit import HAS_FILE, ends, reaches, template
from harness import FIX, VERIFY, WRONG, Gate
from mcp_client import host

from pibridge.demo.scripted_model import say, write

pytestmark = [pytest.mark.anyio, pytest.mark.plain_workspace]


async def test_a_group_from_its_dispatch_to_its_undo(world):
    before, gate, stray = world.checkout_state(), Gate(write("d", "")), [write("stray", "")]
    text = template(world, a=[say("QUESTION: Which?")], b=stray, c=stray, d=[gate])
    arguments = {"task": text, "verify": f"echo no {{}}; {HAS_FILE}", "title": "Add {}"}
    async with host(world) as h:
        assert "is empty" in await h.refusal("pi_execute", **arguments, each=[])
        asked = await h.call("pi_execute", **arguments, each=list("abcde"))
        group = asked.split()[0]
        assert "Which?" in asked.splitlines()[2]
        assert ends(world.json("result", group))["d"] != "merged"
        ids = reaches(world, group, b="verify_failed", c="verify_failed", e="merging")
        await h.call("pi_result", taskId=group)
        poll = await h.call("pi_result", taskId=group, waitMs=300)
        assert "\n" not in poll and "2 verify_failed" in poll
        _, today = (await h.call("pi_status")).splitlines()
        assert today.startswith("Today, all tasks: $")

        gate.open()
        report = await h.call("pi_result", taskId=group, waitMs=100_000)
        assert f"2 verify_failed: {ids['b']} (b), {ids['c']} (c)" in report
        assert "no b" in report and "no c" not in report and ids["e"] not in report
        assert f"{ids['e']} (e): merged" in await h.call("pi_diff", taskId=group, path=":report")
        assert "+e\n" in await h.call("pi_diff", taskId=group)
        assert "2 undone" in await h.call("pi_merge", taskId=group, undo=True)
    assert world.checkout_state() == before


async def test_a_poll_repeats_nothing(world):
    gate = Gate()
    async with host(world) as h:
        slow = await h.start(world.script(FIX, gate), verify=VERIFY, each=[])
        failed = world.exec(world.script(WRONG))["id"]
        first, second = [await h.call("pi_result", taskId=[slow, failed]) for _ in "12"]
        assert "AssertionError" in first and f"{slow} " in first
        assert "\n" not in second and f"{failed} verify_failed" in second
        gate.open()
        assert "AssertionError" in await h.call("pi_result", taskId=[slow, failed], waitMs=100_000)
