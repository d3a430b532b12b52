"""Choosing a level, and the overlay level on machines that are not the easiest."""

import json
import os
import shutil
from pathlib import Path

import pytest
from accounts import NOBODY, as_nobody
from harness import FIX, PIBRIDGE, VERIFY, until

from pibridge.demo.scripted_model import bash, write_agent_dir
from pibridge.system.files import disk_use

WRITES = "echo more >> deps/lib && rm -r deps/old && echo more >> ~/tool/state && git add -A"


def with_ignored_files(world):
    world.commit({".gitignore": "deps/\n"})
    world.write({"deps/lib": "lib\n", "deps/old/file": "", "../home/tool/state": "state\n"})


def exec_within(world, wrapper, *steps, verify):
    command = PIBRIDGE, "exec", world.script(*steps), "--verify", verify, "--json"
    done = world.run(world.programs / "bwrap", "--dev-bind", "/", "/", *wrapper, *command)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def assert_untouched(world):
    assert (world.read("deps/lib"), world.read("../home/tool/state")) == ("lib\n", "state\n")
    assert (world.repo / "deps/old/file").exists()


@pytest.mark.parametrize(
    ("level", "finding", "remedy"),
    [
        ("overlay", "ok", ""),
        ("copy", "warning", "bubblewrap 0.11"),
        ("confined", "warning", "user namespaces"),
    ],
)
def test_doctor_names_the_level_and_the_way_to_a_better_one(world, level, finding, remedy):
    world.at_level(level)
    (found,) = (one for one in world.json("doctor")["findings"] if one["subject"] == "sandbox")
    assert found["level"] == finding and f"level is {level}" in found["message"]
    assert remedy in found["fix"]
    assert world.exec(world.script(FIX))["workspace"] == level


@pytest.mark.thorough
def test_an_ordinary_users_pi_has_its_own_files_and_its_tools_do_not(world):
    world.at_level("overlay")
    saving = "!echo key | tee ~/saved"
    write_agent_dir(world.agent, {"mock": world.providers["mock"] | {"apiKey": saving}})
    wrapper = as_nobody(world) if os.getuid() == 0 else []
    strays = "touch ~/stray; ls ~/stray"
    task = exec_within(world, wrapper, bash(strays), FIX, verify=VERIFY)
    assert task["status"] == "merged" and world.tool_results()[0].endswith("/stray\n")
    assert (world.home / "saved").exists() and not (world.home / "stray").exists()


@pytest.mark.all_real
def test_overlays_work_for_an_ordinary_user(world):
    world.at_level("overlay")
    with_ignored_files(world)
    world.commit({".pibridge.toml": "setup = 'rm deps/lib; echo new > deps/lib'"})
    wrapper = as_nobody(world) if os.getuid() == 0 else []
    verify = f"id -u; cat deps/lib; {WRITES} && {VERIFY}"
    task = exec_within(world, wrapper, bash(f"{WRITES} && echo wrote"), FIX, verify=verify)
    assert (task["status"], task["workspace"]) == ("merged", "overlay"), task
    assert task["verify"]["output"].split() == [str(os.getuid() or NOBODY), "new"]
    assert world.tool_results()[0] == "wrote\n"
    assert_untouched(world)


@pytest.mark.parametrize(("place", "level"), [("home", "overlay"), ("repo/deps", "copy")])
@pytest.mark.quick_cases(1)
def test_a_mount_below_a_folder(world, place, level):
    world.require_sandbox()
    with_ignored_files(world)
    (world.home / "link").symlink_to("tool")
    (mounted := world.folder / place / "mounted").mkdir()
    (elsewhere := world.folder / "disk").mkdir()
    (elsewhere / "file").touch()
    writes = WRITES if level == "overlay" else "echo more >> deps/lib"
    verify = f"cat {mounted}/file ~/link/state && touch ~/new && {writes} && {VERIFY}"
    task = exec_within(world, ["--bind", elsewhere, mounted], FIX, verify=verify)
    assert (task["status"], task["workspace"]) == ("merged", level), task
    assert_untouched(world)


def test_a_checkout_in_the_home_folder_and_one_that_holds_the_state(each_sandbox):
    world = each_sandbox
    world.repo = Path(shutil.move(world.repo, world.home / "project"))
    world.commit({".gitignore": "deps/\n"})
    world.write({"deps/lib": ""})
    verify = f"cat deps/lib && {VERIFY}"
    assert world.exec(world.script(FIX), "--merge", "hold", verify=verify)["status"] == "verified"
    world.env["PIBRIDGE_HOME"], world.level = str(world.repo / ".state"), "copy"
    task = world.exec(world.script(FIX), verify=verify)
    assert (task["status"], len(task["files"])) == ("merged", 1), task


def test_overlays_copy_nothing(world):
    world.at_level("overlay")
    world.commit({".gitignore": "deps/\n*.o\n"})
    world.write({f"{name}{n}.o": "x" * 50_000 for name in ("", "deps/") for n in range(200)})
    verify = f"cat *.o deps/* | wc -c && {VERIFY}"
    assert world.exec(world.script(FIX), verify=verify)["verify"]["output"] == "20000000\n"
    until(lambda: not world.processes())
    assert disk_use(world.state / "worktrees") < 1e6
