"""Processes whose mark cannot be seen, as with macOS's own programs. Simulated on Linux."""

import psutil
import pytest
from harness import FIX, until

from pibridge.system import processes


def is_gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_a_commands_orphan_is_ended_with_its_group(in_process, monkeypatch):
    monkeypatch.setattr(psutil.Process, "environ", lambda process: {})
    command = ["sh", "-c", "sleep 60 >/dev/null 2>&1 & echo $!"]
    done = processes.run(command, in_process.repo, in_process.env, 30)
    until(lambda: is_gone(int(done.output)), 30)


@pytest.mark.thorough
def test_a_dead_runners_check_is_ended_without_its_mark(world):
    world.at_level("none")
    hidden = f"echo $$ > {world.folder}/pid; {world.pause('check')}"
    verify = f"grep -q 'a + b' calc.py && exec env -u PIBRIDGE_TASK sh -c '{hidden}'"
    task_id = world.start(world.script(FIX), verify=verify)
    world.paused("check")
    world.kill_runner(task_id)
    assert world.result(task_id)["status"] == "interrupted"
    until(lambda: is_gone(int((world.folder / "pid").read_text())))
