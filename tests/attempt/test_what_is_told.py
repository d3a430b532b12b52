"""What a worker reads is true."""

import re

import pytest
from harness import BUGGY, FIX, FIXED, LADDER, WRONG, trail

from pibridge.demo.scripted_model import bash, edit, say, write


@pytest.mark.real_pi
def test_the_first_request(world):
    world.commit(
        {"big.txt": "bulk\n" * 2000, "fence.md": "```\n# Rules\n```\n", ".gitignore": ".env"}
    )
    world.write({".env": "A=ignored-value\n", "keys.env": "API_KEY=made-up-0a1b2c3d4e5f\n"})
    (world.repo / "link").symlink_to(world.repo / ".env")
    names = "calc.py", "big.txt", "fence.md", ".env", "keys.env", "link"
    world.exec(world.script(FIX), "--scope", "calc.py", *(f"--file={name}" for name in names))
    asked = world.asked[0]
    (told,), (system,) = asked.texts("user"), asked.texts("system", "developer")

    assert "Not acceptable: special cases" in told and "contradicts the task" in told
    assert "You may add tests" not in told and "not even a test" in told
    assert f"```\n{BUGGY}```" in told and "````\n```\n# Rules\n```\n````" in told
    assert "API_KEY=[redacted" in told and not re.search("bulk|ignored-value|made-up", told)
    assert "Pi documentation" not in system and len(system) < 1400
    (shell,) = (tool for tool in asked.body["tools"] if tool["function"]["name"] == "bash")
    assert "Default: 300" in str(shell) and "no default timeout" not in str(shell)


def test_a_follow_up_is_told_where_the_original_is(world):
    def as_told(asked):
        return bash(re.search("`(git show [^`]*):path`", asked.texts("user")[-1])[1] + ":calc.py")

    task_id = world.exec(world.script(FIX))["id"]
    world.json("continue", task_id, world.script(as_told))
    assert world.tool_results()[-1] == BUGGY


@pytest.mark.plain_workspace
@pytest.mark.parametrize(
    "words",
    ["QUESTION: The test wants 5, and you want 6. Which?", "GIVE UP: the test contradicts it"],
)
def test_a_stop_over_the_check_is_never_sent_up_the_ladder(world, words):
    world.configure(escalation=LADDER)
    task = world.exec(world.script(say(words)))
    assert trail(task) == ["mock/weak needs_input"] and words.partition(": ")[2] in task["reason"]


@pytest.mark.real_pi
def test_a_stronger_model_starts_clean_with_all_that_the_user_said(world):
    world.configure(escalation=LADDER[:2])
    task_id = world.exec(world.script(write("junk", "x"), say("QUESTION: Sum or product?")))["id"]
    world.write({"since.txt": "the user's\n"})
    answer = world.script(bash("echo chatter"), WRONG, mid=[bash("ls; cat calc.py"), FIX])
    task = world.json("continue", task_id, f"The first. {answer}")

    assert trail(task)[1:] == ["mock/weak verify_failed", "mock/mid verified"]
    (told,) = world.asked[-1].texts("user")
    assert "Sum or product?" in told and told.endswith(answer) and "AssertionError" in told
    assert "edits were dropped" in told and not re.search("chatter|[Yy]our changes", told)
    assert BUGGY in world.tool_results()[0] and "junk" not in world.tool_results()[0]
    assert [file["path"] for file in task["files"]] == ["calc.py"]
    assert "junk" in world.cli("diff", task_id, "--attempt", "2").stdout


@pytest.mark.plain_workspace
def test_it_keeps_what_the_user_had_seen_pass(world):
    world.configure(escalation=LADDER[:2])
    task_id = world.exec(world.script(FIX, write("wanted", "x")), "--merge", "hold")["id"]
    spoil = edit("calc.py", "a + b", "a * b")
    task = world.json("continue", task_id, world.script(spoil, mid=[write("more", "x")]))
    assert trail(task)[1:] == ["mock/weak verify_failed", "mock/mid verified"]
    assert [file["path"] for file in task["files"]] == ["calc.py", "more", "wanted"]
    assert "Earlier work on this task is in place" in world.asked[-1].texts("user")[0]
    assert world.json("merge", task_id)["status"] == "merged" and world.read("calc.py") == FIXED


@pytest.mark.plain_workspace
def test_the_same_model_keeps_its_conversation_and_its_edits(world):
    def step(asked):
        return edit("calc.py", "a * b", "a + b") if asked.texts("user")[1:] else WRONG

    task = world.exec(world.script(step), "--rework", "1")
    assert trail(task) == ["mock/weak verify_failed", "mock/weak verified"]


@pytest.mark.plain_workspace
def test_the_weaker_attempt_comes_back_if_no_stronger_one_writes_anything(world):
    world.configure(escalation=LADDER)
    text = world.script(FIX, mid=[], strong=[say("QUESTION: Is the holdout right?")])
    task = world.exec(text, "--holdout", "false")
    assert task["status"] == "needs_input" and "a + b" in world.git("show", task["ref"])
    assert "those of attempt 1" in world.cli("result", task["id"]).stdout
    assert world.json("merge", task["id"], "--holdout", "true")["status"] == "merged"
    assert world.read("calc.py") == FIXED
