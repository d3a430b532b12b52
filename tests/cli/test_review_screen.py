"""`pibridge review`, driven through Textual's pilot against real tasks."""

import re

import pytest
from harness import FIX
from review_kit import adds, history, hook, line, task
from screen_kit import watching
from terminal import Terminal

from pibridge.cli.review_screen import ReviewApp
from pibridge.demo.scripted_model import edit, write
from pibridge.supervisor import review

pytestmark = [pytest.mark.anyio, pytest.mark.plain_workspace]


def reviewing(world):
    return watching(world.repo, kind=ReviewApp)


async def has_row(screen, task_id, mark):
    await screen.until(lambda: re.search(rf"{task_id} +\w+ +{mark}", screen.text))


@pytest.mark.real_pi
async def test_comments_go_as_one_follow_up_and_what_is_new_is_shown(reviewer, in_process):
    world = in_process
    with world.with_stand_ins():
        task(world, line(5, "five"), line(30, "thirty"))
    async with reviewing(world) as screen:
        await screen.shows("1 unread", " 5 +five", "a Approve", "←→ Task ? Keys q Quit")
        await screen.press("down", "down", "enter")
        await screen.writes("Comment on big.txt:2", "A mistake")
        await screen.shows("Your comment: A mistake")
        await screen.press("enter")
        await screen.writes("Comment on big.txt:2", "[bold]Keep\nthis\x1b[2J")
        await screen.shows("Your comment: [bold]Keep", r"this\x1b[2J")
        await screen.press(*["down"] * 5, "enter")
        await screen.writes("Comment on big.txt:5", "Why did it go?")
        await screen.shows("Why did it go?")
        await screen.press("down", "down", "enter")
        await screen.writes("Comment on big.txt:5", "Capitals")
        await screen.shows("Your comment: Capitals")
        await screen.press("down", "down", "enter")
        await screen.writes("Comment on big.txt:6", "Never mind")
        await screen.shows("4 comments not sent")
        await screen.press("d")
        await screen.shows("3 comments not sent")
        await screen.press("a")
        await screen.shows("has 3 unsent comments")
        await screen.press("enter")

    note = world.script(edit("big.txt", "five", "FIVE"))
    world.write({"big.txt": "the user's\n" + world.read("big.txt")})
    async with reviewing(world) as screen:
        await screen.shows("Your comment: [bold]Keep")
        world.configure(max_waiting="many")
        await screen.press("c")
        await screen.writes("Send 3 comments", note)
        await screen.shows("max_waiting", "Back")
        world.configure(max_waiting=9)
        await screen.press("enter")
        await screen.shows("4 comments not sent")
        await screen.press("c")
        await screen.shows("Send 3 comments", note)
        await screen.press("enter")

        await screen.shows("New since it was last read", "-five", "+FIVE", "1 unread")
        assert not re.search("thirty|the user's|comment", screen.text)
        await screen.press("w")
        await screen.shows("The whole change", "-line 5")
    sent = world.asked[-1].texts("user")[-1]
    assert note in sent and "Never mind" not in sent
    assert sent.endswith(
        "big.txt:2:\n  line 2\nComment: [bold]Keep\nthis\\x1b[2J\n\n"
        "big.txt:5, which you removed:\n  line 5\nComment: Why did it go?\n\n"
        "big.txt:5, which you added:\n  five\nComment: Capitals"
    )


async def test_approved_tasks_are_remembered_and_committed_with_one_key(reviewer, in_process):
    world = in_process
    first, second, held = adds(world, "a"), adds(world, "b"), adds(world, "c", hold=True)
    async with reviewing(world) as screen:
        for shown in "3 unread", "2 unread":
            await screen.shows(shown, "+a" if shown == "3 unread" else "+b")
            await screen.press("a")
        await screen.shows("1 unread · 2 approved", "+c")
        await screen.press("left")
        await screen.shows("a Unapprove", "+b")
        await screen.press("a")
        await has_row(screen, second, "unread")
        await screen.press("right")
        await screen.shows("+c")
        await screen.press("a")
        await screen.shows(f"{held} is merged", "+b")
    assert [one["reviewed"] for one in world.json("status")] == [True, False, True]

    async with reviewing(world) as screen:
        await has_row(screen, first, "✓ approved")
        await screen.shows("+b")
        await screen.press("u")
        await screen.shows("Nothing is unread · 2 approved", "It is undone")
        await screen.press("k")
        await screen.types("Commit 2 approved tasks", "read")
        await screen.shows("2 commits on the new branch read")
        await has_row(screen, held, "✓ committed")
    assert history(world, "main..read") == [("Add a", ["a"]), ("Add c", ["c"])]
    assert review.ReviewList(None).entries() == []


@pytest.mark.real_workspace
async def test_a_refused_commit_can_be_read_and_made_with_what_it_needs(reviewer, in_process):
    world = in_process
    world.write({"test_mine": "mine\n", "unrelated": "no\n"})
    with world.with_stand_ins():
        needed = adds(world, "a")
        adds(world, "b", verify="test -e a && test -e test_mine")
    hook(world, "pre-commit", "seq -f 'complaint %.0f.' 40; exit 1")
    async with reviewing(world) as screen:
        await screen.shows("+a")
        await screen.press("right")
        await screen.shows("+b")
        await screen.press("a")
        await screen.shows("1 approved")
        await screen.press("k")
        await screen.types("Commit 1 approved task", "")
        await screen.shows(f"Commit again, with your own test_mine and task {needed}?")
        await screen.press("right", "enter")
        await screen.shows("Not committed", "complaint 1.")
        await screen.press("end")
        await screen.shows("complaint 40.")
        hook(world, "pre-commit", "true")
        await screen.press("escape", "k")
        await screen.types("Commit 1 approved task", "")
        await screen.shows("Commit again")
        await screen.press("right", "enter")
        await screen.shows("2 commits on main", "Nothing is unread")
    assert history(world, "HEAD~2..") == [("Add a", ["a"]), ("Add b", ["b", "mine"])]


async def test_findings_are_under_their_lines_and_an_unchecked_task_is_asked_about(in_process):
    world = in_process
    noisy = edit("calc.py", "    return", "    breakpoint()\n    return")
    task_id = world.exec(world.script(FIX, noisy, write("a.tmp", "x\n")), verify=None)["id"]
    async with reviewing(world) as screen:
        await screen.shows("2 findings (f) · 2 files (n)")
        assert re.search(r"a\.tmp \(new\).*\n +Minor finding: This looks like", screen.text)
        await screen.press("f", "f")
        await screen.until(lambda: re.search(r"2 \+    breakpoint.*\n▌ +Minor find", screen.text))
        await screen.press("enter")
        await screen.writes("Comment on calc.py:2", "Remove it")
        await screen.shows("1 comment not sent")
        await screen.press("N")
        await screen.shows("▌calc.py")
        await screen.press("a")
        await screen.shows("Drop them and approve")
        await screen.press("left", "enter")
        await screen.shows("has no verify command")
        await screen.press("escape")
        assert review.draft_of(task_id) and not world.json("result", task_id)["reviewed"]
        await screen.press("a")
        await screen.shows("Drop them and approve")
        await screen.press("left", "enter")
        await screen.types("has no verify command", "")
        await screen.shows(f"{task_id} is merged", "✓ approved")
    assert not review.draft_of(task_id)


def test_review_in_a_terminal_and_elsewhere(world):
    piped = world.cli("review")
    assert piped.returncode == 2 and "`pibridge status --unreviewed`" in piped.stderr
    terminal = Terminal(world, "review", size=(24, 80))
    terminal.answer("Nothing is unread", "acuk\rdwfn \x1b[C\x1b[B\x1b[6~\x1b[F?")
    terminal.answer("Delete that comment", "\r")
    task_id = adds(world, "word")
    terminal.answer("+word", "\x1b[F")
    terminal.answer("▌1 ", "\rundo, quit\nand all\r")  # none of which is a key
    terminal.answer("1 comment not sent", "q")
    assert terminal.finish() == 0
    assert f"kept for the next `pibridge review`: 1 comment on {task_id}." in terminal.shown
    assert "1 needs you - pibridge review" in terminal.shown
    (kept,) = world.state.glob("tasks/*/comments.json")
    assert r"undo, quit\nand all" in kept.read_text()
