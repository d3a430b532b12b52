"""The command line forks its runner."""

import os
import signal
import subprocess
import sys

import pytest
from harness import FIX, FIXED, PIBRIDGE, VERIFY, WRONG, Gate

from pibridge.demo.scripted_model import bash


@pytest.mark.all_real
def test_a_forked_runner_keeps_nothing_of_the_command(world):
    gate, (reader, writer) = Gate(), os.pipe()
    command = [PIBRIDGE, "exec", world.script(FIX, gate), "--verify", VERIFY, "--async"]
    options = {"cwd": world.repo, "env": world.env, "pass_fds": [writer], "timeout": 60}
    printed = subprocess.run(command, capture_output=True, text=True, **options).stdout
    os.close(writer)
    with open(reader) as inherited:
        assert inherited.read() == ""
    gate.wait()
    runner = world.runner(task_id := printed.split()[0])
    assert " ".join(runner.cmdline()).split() == ["pibridge.runner", task_id]
    assert runner.cwd() == str(world.state / "tasks" / task_id)
    assert os.getsid(runner.pid) != os.getsid(0)
    gate.open()
    assert world.result(task_id)["status"] == "merged"


def test_a_command_that_starts_no_task_leaves_no_process(world):
    for command in (["exec", " "], ["merge", "t-0"], ["undo", "t-0"], ["continue", "t-0", "x"]):
        assert world.run(PIBRIDGE, *command).returncode == 2
        assert world.processes() == []


@pytest.mark.all_real
def test_the_tasks_text_does_not_lead_pkill_to_its_runner(world):
    world.at_level("none")
    word = f"server-{os.urandom(8).hex()}"
    gate = Gate(bash(f"grep -la {word[:-1]}[{word[-1]}] /proc/[0-9]*/cmdline; echo none"))
    task_id = world.start(f"Restart {word}. {world.script(gate, FIX)}")
    gate.open()
    assert world.result(task_id)["status"] == "merged"
    assert "cmdline\n" not in world.tool_results()[0]


@pytest.mark.parametrize("how", ["python -m", "a relative PYTHONPATH", "no standard input"])
def test_the_users_directory_and_streams_do_not_reach_the_runner(world, how):
    world.commit(dict.fromkeys(["git.py", "psutil.py", "pathspec.py"], "raise SystemExit(9)"))
    start = {
        "python -m": [sys.executable, "-m", "pibridge"],
        "a relative PYTHONPATH": ["env", "PYTHONPATH=.", PIBRIDGE],
        "no standard input": ["sh", "-c", '"$@" <&-', "sh", PIBRIDGE],
    }[how]
    world.must(*start, "exec", world.script(FIX), "--verify", VERIFY)
    assert world.read("calc.py") == FIXED


def test_a_parent_that_ignores_its_children_cannot_make_a_check_pass(world):
    done = subprocess.run(
        [PIBRIDGE, "exec", world.script(WRONG), "--verify", VERIFY],
        cwd=world.repo,
        env=world.env,
        capture_output=True,
        preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
    )
    assert b" verify_failed " in done.stdout, done.stderr
