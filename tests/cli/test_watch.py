"""`pibridge watch`, driven through Textual's pilot against real tasks."""

import asyncio
import re
import threading
import time

import pytest
from cluster_kit import Cluster
from group_kit import each, run_group, start_group, template
from harness import BUGGY, FIX, FIXED, VERIFY, WRONG, Gate
from msgspec.structs import replace
from review_kit import adds, history
from screen_kit import watching
from terminal import Terminal

from pibridge.cli.watch_alerts import KnownNeeds, needs_a_person
from pibridge.cli.watch_widgets import Detail
from pibridge.demo.scripted_model import bash, edit, say, write
from pibridge.model.status import Status
from pibridge.store.tasks import Store
from pibridge.supervisor import queries

pytestmark = [pytest.mark.anyio, pytest.mark.plain_workspace]


TITLE = re.compile(rb"\x1b\]2;(.*?)\a")


def titles(terminal):
    return [title.decode() for title in TITLE.findall(terminal.raw)]


def until_titled(terminal, title):
    terminal.read_until(lambda: titles(terminal)[-1:] == [title])


def bells(terminal):
    """The same character ends a title, and Textual's choice of a mouse pointer."""
    return re.sub(rb"\x1b\]22?;.*?\a", b"", terminal.raw).count(b"\a")


@pytest.mark.real_pi
async def test_a_running_task_is_followed_and_steered(in_process):
    correction = in_process.script(FIX)
    async with watching(in_process.repo) as screen:
        await screen.shows("No tasks yet", "m Merge", "u Undo", "s Steer", "c Continue", "x Cancel")
        await screen.press("m", "u", "s", "c", "x", "enter", "tab")
        task_id = in_process.start(
            in_process.script(say("[bold]Hm\x1b[2J"), bash("true")) + " [red]"
        )
        await screen.reaches("no_changes")
        await screen.shows(task_id, r"[bold]Hm", "[red]", "$0.0001", "weak")

        await screen.press("c")
        await screen.types(
            "back with a note", in_process.script(bash(in_process.pause_worker("worker")))
        )
        await screen.shows("running", "[bash touch")
        await screen.press("s")
        await screen.types("Correct the worker", correction)
        await screen.shows("will read that")
        in_process.resume("worker")
        await screen.reaches("merged")
    assert in_process.read("calc.py") == FIXED


@pytest.mark.thorough
async def test_a_clusters_machines_are_shown(in_process):
    with Cluster(in_process) as cluster:
        cluster.start().join("gpu-box", slots=2, models=["big"])
        async with watching(in_process.repo, size=(120, 24)) as screen:
            await screen.shows("gpu-box 0/2 (mock/big)")
            gate = Gate(then=FIX)
            in_process.start(in_process.script(gate), "--model", "mock/big")
            await screen.shows("gpu-box 1/2", "[gpu-box: ")
            gate.open()
            await screen.reaches("merged")
            cluster.scheduler.kill()
            await screen.shows("does not answer")


async def test_review_merge_and_undo(in_process):
    in_process.configure(escalation=["mock/weak", "mock/strong"])
    older = in_process.exec(in_process.script(write("new.txt", "new\n")), verify=None)["id"]
    right = [edit("calc.py", "a - b", "a + b"), bash("echo '# more' >> test_calc.py")]
    newest = in_process.exec(in_process.script(WRONG, strong=right), "--merge", "hold")["id"]
    async with watching(in_process.repo, size=(80, 30)) as screen:
        await screen.shows(older, f"{newest}: It is held")
        await screen.press("2")
        await screen.shows("test_calc.py +1 -0  [protected]", "+    return a + b")
        assert "calc.py +1 -1  [protected]" not in screen.text
        await screen.press("3")
        await screen.shows(VERIFY, "It passed")
        await screen.press("4")
        await screen.shows("1. mock/weak verify_failed", "2. mock/strong verified")

        await screen.press("m")
        await screen.reaches("merged")
        assert in_process.read("calc.py") == FIXED
        in_process.write({"calc.py": FIXED.replace("a + b", "b + a")})
        await screen.press("u")
        await screen.shows("Not undone", "Back")
        await screen.press("enter")
        await screen.reaches("merged")
        in_process.write({"calc.py": FIXED})
        await screen.press("u")
        await screen.reaches("undone")
        assert in_process.read("calc.py") == BUGGY

        await screen.press("down", "m")
        await screen.types("has no verify command", "test -f new.txt")
        await screen.reaches("merged")
    assert in_process.json("result", older)["verify"]["command"] == "test -f new.txt"


async def test_part_of_a_task_is_merged_here_and_committed(in_process):
    world = in_process
    world.name_the_user()
    adds(world, "a", "[b]", "c", hold=True)
    async with watching(world.repo) as screen:
        await screen.shows("It is held", "k Commit", "q Quit")
        await screen.press("p")
        await screen.shows("Mark files", "[b]")
        await screen.press("space", "down", "space", "tab", "tab", "enter")
        await screen.shows("It is in the checkout")
        assert world.git("status", "--short") == "?? [b]\n?? a"
        world.git("clean", "-fq")
        world.git("switch", "-qc", "other")
        await screen.shows("gone from the checkout")
        await screen.press("h")
        await screen.shows("It is in the checkout")
        await screen.press("k")
        await screen.types("Name a new branch", "")
        await screen.shows("1 commit on other")
    assert history(world, "main..other") == [("Add a", ["[b]", "a", "c"])]


@pytest.mark.real_workspace
def test_a_task_is_tried_in_a_shell_and_the_screen_comes_back(world):
    adds(world, "tried", hold=True)
    terminal = Terminal(world, "watch", env={"SHELL": "/bin/bash"}, has_jobs=True)
    terminal.answer("It is held", "t")
    terminal.answer("scratch copy", "tr a-z A-Z < tried; exit\n")
    terminal.answer("TRIED")
    terminal.raw = b""
    terminal.answer("It is held")
    until_titled(terminal, "1 needs you - pibridge watch")
    terminal.answer("", "q")
    assert terminal.finish() == 0


async def test_edits_to_tests_are_merged_only_when_accepted(in_process):
    task_id = in_process.exec(in_process.script(edit("test_calc.py", "== 5", "== -1")))["id"]
    async with watching(in_process.repo) as screen:
        await screen.reaches("tests_changed")
        await screen.press("m")
        await screen.shows("Accept them and merge")
        await screen.press("enter")
        await screen.until(lambda: "Accept them" not in screen.text)
        assert in_process.status(task_id) == "tests_changed"
        await screen.press("m")
        await screen.shows("Accept them and merge")
        await screen.press("right", "enter")
        await screen.reaches("merged")


async def test_cancel_and_discard_ask_first(in_process):
    gate = Gate()
    task_id = in_process.start(in_process.script(FIX, gate))
    gate.wait()
    async with watching(in_process.repo) as screen:
        await screen.reaches("running")
        await screen.press("x")
        await screen.shows("Stop, keep its changes", "Discard its changes")
        await screen.press("escape")
        assert in_process.status(task_id) == "running"

        await screen.press("x")
        await screen.shows("Stop, keep")
        await screen.press("right", "enter")
        await screen.reaches("cancelled")
        assert in_process.json("result", task_id)["files"]

        await screen.press("x")
        await screen.shows("Discard its changes")
        await screen.press("right", "enter")
        await screen.reaches("discarded")
    assert in_process.read("calc.py") == BUGGY


async def test_a_refusal_is_shown_and_the_selection_stays_with_its_task(in_process):
    stray = in_process.exec(in_process.script(FIX), "--scope", "docs")["id"]
    elsewhere = in_process.exec(in_process.script(), "--mode", "explore", "--dir", in_process.home)[
        "id"
    ]
    async with watching(in_process.repo) as screen:
        await screen.reaches("out_of_scope")
        await screen.shows(in_process.start(in_process.script()))
        assert screen.app.selected.id == stray and elsewhere not in screen.text
        await screen.press("m")
        await screen.shows("changed files")
    async with watching(None) as screen:
        await screen.shows(stray, elsewhere, "REPO", "home")


async def test_quitting_in_the_middle_of_a_refresh_is_no_crash(in_process, monkeypatch):
    in_process.exec(in_process.script(FIX))
    reading_began, closing, with_presence = (
        threading.Event(),
        threading.Event(),
        queries.with_presence,
    )

    def slowly(subjects):
        reading_began.set()
        closing.wait(60)
        return with_presence(subjects)

    async def once_its_panes_are_gone(detail):
        closing.set()
        await asyncio.sleep(1)

    monkeypatch.setattr(queries, "with_presence", slowly)
    monkeypatch.setattr(Detail, "on_unmount", once_its_panes_are_gone, raising=False)
    async with watching(in_process.repo):
        await asyncio.to_thread(reading_began.wait, 60)
    assert closing.is_set()


async def test_200_tasks_and_a_5_mb_diff_can_be_browsed(in_process):
    big = bash("seq -f 'line %040.0f' 110000 > big.txt; head -c 300000 /dev/zero | tr '\\0' x >a")
    task_id = in_process.exec(in_process.script(big), verify=None)["id"]
    with Store() as store, store.transaction():
        task = store.get(task_id)
        for number in range(199):
            store.write_task(replace(task, id=f"t-{number:06x}", created=task.created - 1 - number))
    async with watching(in_process.repo) as screen:
        await screen.shows(task_id)
        await screen.press("2")
        await screen.shows("big.txt (new) +110000 -0")
        await screen.press("enter", "end")
        await screen.shows(f"▌110000 +line {110000:040}")
        await screen.press("tab", "1", "ctrl+end")
        await screen.shows(f"t-{198:06x}: ")


def test_watch_starts_and_quits_in_a_terminal_and_is_refused_elsewhere(world):
    terminal = Terminal(world, "watch", size=(24, 80))
    terminal.answer("No tasks yet", "q")
    assert terminal.finish() == 0
    piped = world.cli("watch")
    assert piped.returncode == 2 and "needs a terminal" in piped.stderr


def test_the_bell_and_the_title_say_what_needs_a_person(world):
    hostile = "\a\x1b]2;mine\a"
    old = world.exec(world.script(write("old", "")), verify=None)["id"]
    terminal = Terminal(world, "watch")
    until_titled(terminal, "1 needs you - pibridge watch")
    assert bells(terminal) == 0

    world.exec(world.script(FIX))  # which is merged, and needs nobody
    world.exec(world.script(say(f"GIVE UP: {hostile}")) + hostile)
    until_titled(terminal, "2 need you - pibridge watch")
    assert bells(terminal) == 1

    gate = Gate(write("stray", ""))
    start_group(world, "ab", a=[write("stray", "")], b=[gate])
    terminal.answer("[1 verify_failed, 1 running]")
    world.cli("cancel", old, "--discard")
    until_titled(terminal, "1 needs you - pibridge watch")
    assert bells(terminal) == 1
    gate.open()
    until_titled(terminal, "2 need you - pibridge watch")

    terminal.answer("", "q")
    assert terminal.finish() == 0 and bells(terminal) == 2
    assert [title[:1] for title in titles(terminal)] == ["1", "2", "1", "2", ""]
    before, *_, after = TITLE.split(terminal.raw)
    assert b"\x1b[22;2t" in before and after.startswith(b"\x1b[23;2t")


def test_only_a_new_need_rings(in_process):
    run_group(in_process, "ab", "--merge", "hold")
    (ended,) = queries.listing(None)
    first, second = ended.members

    def with_first(**changes):
        return replace(ended, members=(replace(first, task=replace(first.task, **changes)), second))

    at_work = with_first(run=replace(first.task.run, ended=None))
    ended_again = with_first(run=replace(first.task.run, ended=time.time()))
    steps = [  # what is listed, whether that rings, and whether it counts in the title
        (at_work, False, False),
        (ended, True, True),
        (ended, False, True),
        (ended_again, True, True),  # between two looks
        (at_work, False, False),
        (replace(at_work, is_stopped=True), True, True),
        (at_work, False, False),
        (with_first(status=Status.MERGED), False, True),
    ]
    needs = KnownNeeds()
    assert [(one, needs.update([one]), needs_a_person(one)) for one, *_ in steps] == steps


async def test_a_group_is_one_row_that_opens_and_takes_the_keys(in_process):
    tasks = run_group(in_process, "abc", "--merge", "hold", b=[write("stray", "")])
    group, ids = tasks[0]["group"], [task["id"] for task in tasks]
    async with watching(in_process.repo, size=(120, 30)) as screen:
        await screen.shows(f"▸ {group}", "[2 verified, 1 verify_failed]", "3/3")
        assert f"{ids[0]}  verified" not in screen.text
        await screen.press("2")
        await screen.shows(f"{ids[2]} verified: Item <c>", "c (new) +1 -0")
        await screen.press("m")
        await screen.shows("[2 merged, 1 verify_failed]")
        await screen.press("enter", "down", "down")
        await screen.reaches("verify_failed")
        await screen.shows(f"▾ {group}", f"  {ids[0]}  merged")
        await screen.press("space", "u")
        await screen.shows(f"▸ {group}", "[1 verify_failed, 2 undone]")
    assert not list(in_process.repo.glob("?"))


def test_a_terminal_shows_a_groups_progress_as_a_bar(world):
    gate = Gate(write("b", ""))
    text = template(world, a=[write("stray", "")], b=[gate])
    terminal = Terminal(world, "exec", text, *each("ab"), "--verify", "test -e {}")
    terminal.answer(f"{'█' * 10}{'░' * 10} 1/2")
    gate.open()
    assert terminal.finish() == 1 and "2 tasks: 1 merged, 1 verify_failed" in terminal.shown
