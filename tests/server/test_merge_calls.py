"""`pi_merge` for parts, other branches, several tasks and commits."""

import pytest
from mcp_client import host
from review_kit import adds, history, task

from pibridge.demo.scripted_model import write

pytestmark = [pytest.mark.anyio, pytest.mark.plain_workspace]


async def test_several_tasks_from_held_to_committed(reviewer):
    world = reviewer
    both, other = adds(world, "a", "b", hold=True), adds(world, "c", hold=True)
    world.git("switch", "-qc", "other")
    async with host(world) as h:
        part = await h.call("pi_merge", taskId=both, here=True, **{"except": "b"})
        assert "merged" in part and "Left out, and kept in its ref: b" in part
        several = await h.call("pi_merge", taskId=[both, other], here=True, only=["c"])
        assert f"{both}: No changed file fits" in several and f"{other} merged" in several
        later = task(world, write("c", "later\n"))
        assert (await h.call("pi_merge", taskId=f"{other},{later}", undo=True)).count("undone") == 2

        assert "only `taskId`" in await h.refusal("pi_merge", taskId=both, commit=True, only="a")
        assert "Merge it first" in await h.refusal("pi_merge", taskId=other, commit=True)
        made = await h.call("pi_merge", taskId=[other, both], branch="pr", message="Both")
        assert "1 commit on the new branch pr" in made
        (world.repo / "a").unlink()
        assert "gone from the checkout" in await h.call("pi_result", taskId=both)
        await h.call("pi_merge", taskId=both, only=[], branch="", commit=False)
        await h.call("pi_merge", taskId=both, undo=True, only="a")
        assert "1 commit on other" in await h.call("pi_merge", taskId=both, commit=True)
    assert history(world, "main..pr") == [("Both", ["a", "c"])]
    assert history(world, "main..other") == [("Add a", ["b"])]
