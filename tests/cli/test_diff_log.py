"""`diff`, `log`, `stats`, and how the waiting commands behave in and out of a terminal."""

import json
import re
import signal
import subprocess

import pytest
from harness import BUGGY, FIX, FIXED, PIBRIDGE, VERIFY, WRONG, Gate
from mcp_client import host
from terminal import Terminal

from pibridge.demo.scripted_model import bash, say, write

pytestmark = pytest.mark.plain_workspace

COLOUR = re.compile(rb"\x1b\[[\d;]*?\b3[0-8][;m]")


def test_a_piped_diff_is_a_patch_whatever_the_users_settings(world):
    for setting in ("color.ui=always", "diff.noprefix=true", "diff.external=false"):
        world.git("config", *setting.split("="))
    more = bash(r"printf '\0\1\2' > data.bin; mv NOTES.md 'new notes.md'")
    task = world.exec(world.script(FIX, more), "--merge", "hold")

    world.must("git", "apply", input=world.cli("diff", task["id"]).stdout)
    assert world.read("calc.py") == FIXED and world.read("data.bin") == "\0\1\2"
    assert world.read("new notes.md") == "notes\n"
    assert "3 files changed" in world.cli("diff", task["id"], "--stat").stdout
    only = world.cli("diff", task["id"], "calc.py").stdout
    assert "+    return a + b" in only and "data.bin" not in only


def test_in_a_terminal_the_diff_has_the_users_pager_and_colours(world):
    world.git("config", "core.pager", "sed s/^/paged:/")
    task = world.exec(world.script(FIX))
    coloured = Terminal(world, "diff", task["id"])
    plain = Terminal(world, "diff", task["id"], env={"NO_COLOR": "1"})
    assert coloured.finish() == plain.finish() == 0
    assert "paged:+    return a + b" in coloured.shown and COLOUR.search(coloured.raw)
    assert "paged:+    return a + b" in plain.shown and not COLOUR.search(plain.raw)


def test_several_ids_give_each_diff(world):
    world.git("config", "core.pager", "sed s/^/paged:/")
    one = world.exec(world.script(FIX, write("add", "hex\n")), "--merge", "hold")["id"]
    other = world.exec(world.script(write("b", "new\n")), "--merge", "hold", verify="true")["id"]
    for ids in ([one, other], [one[2:], other[2:]]):
        assert world.cli("diff", *ids).stdout.count("diff --git") == 3
    assert world.cli("diff", one, other, "add").stdout.count("diff --git") == 1
    assert [task["id"] for task in world.json("diff", one, other)] == [one, other]
    for mistyped in ("t-404404", f"{other}0", f"{other[:-1]}z"):
        assert world.cli("diff", one, mistyped).returncode == 2
    assert (terminal := Terminal(world, "diff", one, other, "--last")).finish() == 0
    assert "paged:+hex" in terminal.shown and "paged:+new" in terminal.shown
    world.must("git", "apply", input=world.cli("diff", one, other).stdout)
    assert (world.read("calc.py"), world.read("b")) == (FIXED, "new\n")


@pytest.mark.real_pi
def test_each_attempt_can_be_reviewed_and_the_log_tells_the_story(world):
    world.configure(escalation=["mock/weak", "mock/strong"])
    text = world.script(bash("echo looking"), WRONG, say("Sure of it."), strong=[FIX])
    task_id = world.exec(text)["id"]

    assert "+    return a * b" in world.cli("diff", task_id, "--attempt", "1").stdout
    assert "+    return a + b" in world.cli("diff", task_id, "--attempt", "2").stdout
    none = world.cli("diff", task_id, "--attempt", "3")
    assert none.returncode == 1 and "it made 2" in none.stderr

    story = [
        *("1: mock/weak", "bash echo looking", "edit calc.py", "+ a * b", "Sure of it."),
        *("(exit 1)", "AssertionError", "2: mock/strong", "(exit 0)", "merged"),
    ]
    log = world.cli("log", task_id).stdout
    assert re.search(".*".join(map(re.escape, story)), log, re.DOTALL), log
    assert world.json("log", task_id)[-1]["text"] == "merged"


def test_following_the_log_ends_with_the_task(world):
    gate = Gate(FIX)
    task_id = world.start(world.script(bash("echo early"), gate))
    command = [PIBRIDGE, "log", "-f", task_id]
    with subprocess.Popen(command, env=world.env, stdout=subprocess.PIPE, text=True) as log:
        assert any("echo early" in line for line in log.stdout)
        gate.open()
        rest = log.stdout.read()
    assert log.returncode == 0 and "edit calc.py" in rest and rest.endswith("merged\n")


def test_ctrl_c_leaves_the_task_running_and_says_how_to_stop_it(world):
    terminal = Terminal(
        world, "exec", world.script(bash(world.pause_worker("worker")), FIX), "--verify", VERIFY
    )
    terminal.answer("bash touch")
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.finish() == 3 and COLOUR.search(terminal.raw)
    (task,) = world.json("status")
    assert f"{task['id']} goes on. To stop it: pibridge cancel {task['id']}" in terminal.shown

    waiting = Terminal(world, "result", task["id"], "--wait", "2m", env={"NO_COLOR": "1"})
    waiting.answer("bash touch")
    world.resume("worker")
    assert waiting.finish() == 0 and "merged" in waiting.shown and not COLOUR.search(waiting.raw)


def test_piped_progress_is_plain_lines_apart_from_the_report(world):
    (world.home / "wait").write_text(world.pause_worker("worker"))
    command = [PIBRIDGE, "exec", world.script(bash("sh ~/wait"), FIX), "--verify", VERIFY]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=world.repo, env=world.env, **pipes) as running:
        progress = ""
        while not re.search(r"(?m)^t-\w+ running mock/weak bash sh ~/wait$", progress):
            progress += (line := running.stderr.readline())
            assert line, progress
        world.resume("worker")
        report, more = running.communicate()
    assert re.match(r"t-\w+ merged", report) and "\x1b" not in report + progress + more


def test_completion_offers_task_ids(world):
    task_id = world.exec(world.script(FIX))["id"]
    asking = {"_PIBRIDGE_COMPLETE": "bash_complete", "COMP_CWORD": "2"}
    assert task_id in world.cli(env=asking | {"COMP_WORDS": "pibridge diff t-"}).stdout
    assert task_id not in world.cli(env=asking | {"COMP_WORDS": "pibridge diff t-x"}).stdout


@pytest.mark.anyio
async def test_stats_are_the_recorded_figures(world):
    assert "No task" in world.cli("stats").stdout
    world.configure(escalation=["mock/weak", "mock/strong"])
    world.exec(world.script(WRONG, strong=[FIX]))
    world.write({"calc.py": BUGGY})
    world.exec(world.script(FIX), "--model", "mock/free")
    world.write({"calc.py": BUGGY})
    async with host(world) as client:
        report = await client.call("pi_execute", task=world.script(FIX), verify=VERIFY)

    world.exec(world.script(), "--mode", "explore")

    stats = world.json("stats")
    weak, free = stats["models"]
    assert (weak["tasks"], weak["first_try_pass_rate"], weak["escalations"]) == (3, 0.5, 1)
    # Each reply is 100 tokens in and 20 out at twice the price: four by weak, two by strong.
    assert weak["cost_per_merged_task"] == pytest.approx(140e-6 * (4 * 1 + 2 * 20) / 2)
    assert (free["model"], free["cost_per_merged_task"]) == ("mock/free", None)
    assert stats["reported"] == {"tasks": 1, "worker_tokens": 240, "characters": len(report)}
    shown = world.cli("stats").stdout
    assert "█████░░░░░  50%" in shown and re.search(r"mock/free.*unknown", shown)


def test_json_holds_no_raw_terminal_escapes(world):
    task_id = world.exec(world.script(say("\x9b31m\x1b[2J\u202e")), "--mode", "explore")["id"]
    for command in (["result", task_id], ["log", task_id], ["log", "-f", task_id]):
        printed = world.cli(*command, "--json").stdout
        assert printed.isascii() and all(map(json.loads, printed.splitlines()))
