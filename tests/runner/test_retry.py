"""Starting a task again, and discarding a weaker model's edits."""

import re

import pytest
from group_kit import ends, run_group
from harness import BUGGY, FIX, FIXED, LADDER, VERIFY, WRONG, Gate, trail
from mcp_client import host

from pibridge.demo.scripted_model import bash, say, write

pytestmark = pytest.mark.plain_workspace


@pytest.mark.real_pi
def test_retry_has_a_clean_tree_and_an_empty_conversation(world):
    text = world.script(WRONG, write("junk.txt", "x"), mid=[bash("ls"), FIX])
    task = world.exec(text)
    world.write({"since.txt": "the user's\n"})
    again = world.json("retry", task["id"], "--model", "mock/mid")
    assert trail(again) == ["mock/weak verify_failed", "mock/mid verified"]
    assert [file["path"] for file in again["files"]] == ["calc.py"]
    first = next(asked for asked in world.asked if asked.model == "mid")
    assert first.texts("user") == world.asked[0].texts("user") and not first.texts("assistant")
    assert "since.txt" in world.tool_results()[0] and "junk" not in world.tool_results()[0]
    assert world.read("calc.py") == FIXED and not (world.repo / "junk.txt").exists()
    assert "junk.txt" in world.cli("diff", task["id"], "--attempt", 1).stdout
    refused = world.cli("retry", task["id"])
    assert refused.returncode == 1 and "Undo it first" in refused.stderr


@pytest.mark.real_pi
@pytest.mark.anyio
async def test_fresh_climbs_the_ladder_anew_and_keeps_what_the_user_added(world):
    world.configure(escalation=LADDER[:2])
    task_id = world.exec(world.script())["id"]
    world.json("continue", task_id, "Keep the signature")
    world.asked.clear()
    async with host(world) as client:
        await client.call("pi_continue", taskId=task_id, fresh=True)
    assert [asked.model for asked in world.asked] == ["weak", "mid"]
    (said,) = world.asked[0].texts("user")
    assert "Keep the signature" in said and "Not accepted" not in said


def test_a_live_task_is_refused_and_a_group_retries_what_failed(world):
    task_id = world.start(world.script(gate := Gate()))
    gate.wait()
    assert "Cancel it first" in world.cli("retry", task_id).stderr
    gate.open()

    def second_time(asked):
        return write("b" if asked.model == "mid" else "junk", "x")

    group = run_group(world, "ab", b=[second_time])[0]["group"]
    tasks = world.json("retry", group, "--model", "mock/mid")
    assert ends(tasks) == {"a": "merged", "b": "merged"} and len(tasks[0]["attempts"]) == 1
    assert not (world.repo / "junk").exists()


@pytest.mark.real_pi
def test_a_model_that_the_user_names_can_discard_the_weaker_ones_edits_as_it_is_told(either_world):
    world = either_world
    world.write({"NOTES.md": "uncommitted\n", "untracked.txt": "mine\n"})

    def as_told(asked):
        return bash(re.search("`(git [^`]*)`", asked.texts("user")[-1])[1] + "; cat calc.py")

    mess = bash("mkdir junk; touch junk/x; rm NOTES.md untracked.txt")
    task = world.exec(world.script(WRONG, mess, mid=[as_told, FIX]), verify=VERIFY)
    task = world.json("continue", task["id"], "Try again.", "--model", "mock/mid")
    assert world.tool_results()[-2] == BUGGY
    assert task["status"] == "merged" and [file["path"] for file in task["files"]] == ["calc.py"]


def test_a_model_is_not_told_to_discard_its_own_edits(world):
    world.exec(world.script(WRONG, say("Done.")), "--rework", "1")
    assert "Not accepted" in (said := world.asked[-1].texts("user")[-1]) and "discard" not in said


def test_an_attempt_that_had_passed_is_not_lost_to_a_retry_that_fails(world):
    task_id = world.exec(world.script(FIX, mid=[]), "--merge=hold")["id"]
    shown = world.cli("retry", task_id, "--model=mock/mid").stdout
    assert "(retry) mock/mid no_changes" in shown and "--attempt 1" in shown
    assert "with unmerged work" in world.cli("gc", "--dry-run", "--older-than=0s").stdout
    world.git("apply", input=world.cli("diff", task_id, "--attempt", 1).stdout)
    assert world.read("calc.py") == FIXED
