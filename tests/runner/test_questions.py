"""A worker that needs a decision asks for it."""

import pytest
from harness import FIX, FIXED, LADDER, trail

from pibridge.demo.scripted_model import say, write
from pibridge.pi import prompts


@pytest.mark.real_pi
def test_a_question_holds_the_task_until_it_is_answered(world):
    world.configure(escalation=LADDER)
    steps = write("draft", ""), say("I made a start.\n\nQUESTION: Should add() take floats?")
    task = world.exec(world.script(*steps), "--title", "Mend\nadd()")
    assert (trail(task), task["title"]) == (["mock/weak needs_input"], "Mend add()")
    assert "QUESTION:" in world.asked[0].texts("user")[0] and task["files"][0]["path"] == "draft"
    report = world.cli("result", task["id"])
    assert report.returncode == 1 and report.stdout.count("floats") == 1
    assert report.stdout.splitlines()[1] == "The worker asks: Should add() take floats?"
    assert "Mend add()" in world.cli("status", "--attention").stdout

    with world.with_stand_ins():
        later = world.start(world.script(write("later", "")), "--after", task["id"])
    assert world.result(later)["reason"] == f"It waits for {task['id']}, which is needs_input."
    assert world.json("continue", task["id"], world.script(FIX))["status"] == "merged"
    assert world.result(later)["status"] == "merged" and world.read("calc.py") == FIXED
    assert world.git("show", "-s", "--format=%s", task["ref"]) == "Mend add()"


@pytest.mark.parametrize(
    ("answer", "question"),
    [
        ("QUESTION: Which?", "Which?"),
        ("Half done.\r\n\r\n**QUESTION:** Keep `old_name`?\r\n", "Keep `old_name`?"),
        ("`QUESTION: Which?`", "Which?"),
        ("```\nQUESTION: Which?\n```", "Which?"),
        ("QUESTION: Which?\n1. Tabs\n2. Spaces", "Which?\n1. Tabs\n2. Spaces"),
        ("## QUESTION:\nWhich?", "Which?"),
        ("QUESTION: Is it x?\nIt is. I fixed it.", None),
        ("The form has a line QUESTION: name.", None),
        ("Done.\nQUESTION: none", None),
        ("Done.\nQUESTION: <what you need to know>", None),
        ("Done:\n- one\n- two", None),
    ],
)
def test_only_a_question_at_the_end_counts(answer, question):
    assert prompts.question_in(answer) == question
