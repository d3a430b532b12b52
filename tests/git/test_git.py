"""How git is run."""

import os
import time

import pytest
from harness import FIX, PIBRIDGE, until

from pibridge.demo.scripted_model import write
from pibridge.errors import GitError, Stalled
from pibridge.git.command import Git
from pibridge.system import waits

SPY = """
import os, sys

def note(event, given):
    if event == "subprocess.Popen" and os.path.basename(given[1][0]) == "git":
        caller = sys._getframe(1)
        while caller.f_globals["__name__"] == "subprocess":
            caller = caller.f_back
        with open(os.environ["CALLERS"], "a") as file:
            print(caller.f_globals["__name__"], file=file)

sys.addaudithook(note)
"""


def test_gitpython_starts_every_git_process(world):
    (world.folder / "sitecustomize.py").write_text(SPY)
    world.env |= {"PYTHONPATH": str(world.folder), "CALLERS": str(world.folder / "callers")}
    world.name_the_user()
    task = world.exec(world.script(FIX), "--merge", "commit")
    for command in (["diff", task["id"]], ["undo", task["id"]], ["gc", "--older-than", "0"]):
        assert world.cli(*command).returncode == 0
    assert set((world.folder / "callers").read_text().split()) == {"git.cmd"}


@pytest.mark.plain_workspace
def test_commands_that_need_no_git_do_not_import_it(world):
    # A report does need git to show a short diff, or to look for a merged change.
    task_id = world.exec(world.script(FIX, write("long", "\n" * 100)), "--merge", "hold")["id"]
    assert world.exec(world.script(FIX))["status"] == "merged"
    for command in (["status"], ["result", task_id], ["log", task_id], ["stats"], ["--help"]):
        done = world.run(PIBRIDGE, *command, env={"PYTHONPROFILEIMPORTTIME": "1"})
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert done.returncode == 0 and "click" in imported and "git" not in imported


@pytest.mark.plain_workspace
@pytest.mark.parametrize("git", [None, "#!/bin/sh\nexit 1\n"], ids=["missing", "broken"])
def test_without_git_the_message_is_ours_and_exploring_works(world, git):
    task_id = world.exec(world.script(FIX))["id"]
    until(lambda: not world.processes())
    (only := world.folder / "only").mkdir()
    for name in ("pi", "node"):
        (only / name).symlink_to(world.programs / name)
    world.env["PATH"] = str(only)
    if git:
        world.add_program("git", git)
    for command in (["exec", "Fix it"], ["diff", task_id], ["gc", "--older-than", "0"]):
        done = world.run(PIBRIDGE, *command)
        assert done.returncode == 2 and done.stderr.endswith("Install git 2.34 or later.\n")
        assert done.stderr.count("\n") == 1 and "GIT_PYTHON" not in done.stderr
    asked = world.run(PIBRIDGE, "exec", world.script(), "--mode", "explore")
    assert " answered " in asked.stdout and world.status(task_id) == "merged"


def test_the_users_setting_for_gitpython_is_for_their_check_alone(world):
    verify = 'test "$GIT_PYTHON_GIT_EXECUTABLE" = /gone/git'
    env = {"GIT_PYTHON_GIT_EXECUTABLE": "/gone/git"}
    world.must(PIBRIDGE, "exec", world.script(FIX), "--verify", verify, env=env)


def test_a_folder_that_is_gone_does_not_mean_the_current_one(in_process):
    with pytest.raises(GitError):
        Git(in_process.folder / "gone").run("rev-parse", "HEAD")


def test_bytes_go_in_and_come_out_unchanged(in_process):
    git, content = Git(in_process.repo), bytes(range(256)) * 4096 + b"\r\n\n"
    blob = git.text("hash-object", "-w", "--stdin", input=content)
    assert git.run("cat-file", "blob", blob).stdout == content


def test_a_timeout_ends_what_git_started(in_process):
    started = time.monotonic()
    with pytest.raises(Stalled, match=r"`git hang`, held by process"), waits.briefly(1):
        Git(in_process.repo).using("alias.hang=!sleep 60").run("hang")
    assert time.monotonic() - started < 30
    assert [one for one in in_process.processes() if one.pid != os.getpid()] == []
