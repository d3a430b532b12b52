"""When the set-up is at fault, no model is blamed and no second one is paid."""

import json
import shutil
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from harness import FIX, PIBRIDGE, VERIFY, WRONG, until
from workspace_kit import ending, files_below, meanwhile, with_ladder

from pibridge.demo.scripted_model import bash, write
from pibridge.system.locks import locked

UNBLAMED = ("setup_failed", 1)


@pytest.mark.parametrize("passes_by_hand", [True, False])
def test_verify_needs_what_exclude_keeps_from_tasks(each_level, passes_by_hand):
    world = with_ladder(each_level)
    world.commit({".gitignore": "data/\n", ".pibridge.toml": 'exclude = ["data/private/"]'})
    world.write({"data/private/rows": "", "data/public": ""})
    verify = "cat data/public data/private/rows" + ("" if passes_by_hand else f" && {VERIFY}")
    before = world.checkout_state()
    task = world.exec(world.script(bash("ls data"), FIX), verify=f"touch ran; {verify}")
    assert ending(task) == UNBLAMED and "data/private" in task["reason"]
    assert world.tool_results()[0] == "public\n" and world.checkout_state() == before


def test_a_program_that_the_sandbox_hides_is_not_held_against_the_model(each_sandbox):
    world = with_ladder(each_sandbox)
    with TemporaryDirectory(dir="/dev/shm") as hidden:
        Path(hidden, "judge").symlink_to(shutil.which("true"))
        task = world.exec(
            world.script(FIX), verify="judge", env={"PATH": f"{world.env['PATH']}:{hidden}"}
        )
    assert ending(task) == UNBLAMED and "`judge`" in task["reason"]


def test_the_checkout_shows_a_difference_that_nothing_lists(world):
    with_ladder(world).at_level("overlay")
    (world.repo / "NOTES.md").chmod(0o600)
    task = world.exec(world.script(FIX), verify="test $(stat -c %a NOTES.md) = 600")
    assert ending(task) == UNBLAMED and "passes in your checkout" in task["reason"]


def test_with_a_view_of_the_checkout_what_is_left_out_is_no_excuse(world):
    with_ladder(world).at_level("overlay")
    world.commit({".gitignore": "data/\n", ".pibridge.toml": 'exclude = ["data"]'})
    world.write({"data/rows": ""})
    assert ending(world.exec(world.script(WRONG))) == ("verify_failed", 2)


@pytest.mark.parametrize("level", ["copy", "none"])
def test_what_is_too_large_to_copy_is_left_out_and_named(world, level):
    with_ladder(world).at_level(level)
    world.commit({".gitignore": "*.bin\nnode_modules/\n"})
    world.write({"small.bin": "", "node_modules/x": ""})
    with (world.repo / "huge.bin").open("wb") as huge:
        huge.truncate(3_000_000_000)
    needing = world.exec(world.script(FIX), verify=f"test -e huge.bin && {VERIFY}")
    assert ending(needing) == UNBLAMED and "huge.bin" in needing["reason"]
    task = world.exec(world.script(FIX), verify=f"cat small.bin node_modules/x && {VERIFY}")
    assert task["status"] == "merged" and "huge.bin" in " ".join(task["notes"])


def test_a_compiled_file_that_leads_back_to_the_checkout_is_not_tested_through(world):
    with_ladder(world).at_level("none")
    world.commit({".gitignore": "*.bin\n"})
    world.write({"runner.bin": f"\0{world.repo}"})
    task = world.exec(world.script(FIX), verify=f"cd $(tr -d '\\0' < runner.bin)/ && {VERIFY}")
    assert ending(task) == ("merged", 1) and task["verify"]["passed_before"] is False


def test_a_build_folder_beside_the_checkout_is_not_tested_through(world):
    with_ladder(world).at_level("none")
    world.write({"../build/run.sh": f"cd {world.repo} && {VERIFY}"})
    task = world.exec(world.script(FIX), verify="cd ../build && sh run.sh")
    assert ending(task) == UNBLAMED and "../build" in task["reason"]


@pytest.mark.parametrize("when", ["while the worker works", "while it waits to merge"])
def test_the_user_cleans_the_checkout_in_mid_task(each_level, when):
    world = with_ladder(each_level)
    world.commit({".gitignore": "node_modules/\n"})
    world.write({"node_modules/dep/index.js": ""})
    verify = f"{VERIFY} && cat node_modules/dep/index.js"
    if when == "while the worker works":
        task = meanwhile(world, [FIX], lambda: world.git("clean", "-xfd"), verify=verify)
        assert ending(task) == UNBLAMED and "node_modules" in task["reason"]
        return
    (world.repo / ".git/pibridge").mkdir()
    with locked(world.repo / ".git/pibridge/merge.lock", "the queue"):
        task_id = world.start(world.script(FIX), verify=verify)
        until(lambda: world.status(task_id) == "merging")
        world.git("clean", "-xfd")
    assert ending(world.result(task_id)) == ("blocked", 1)


def test_a_service_that_stops_in_mid_task(either_world):
    world = with_ladder(either_world)
    (service := world.folder / "service").touch()

    def stop_it():
        until(lambda: world.stored("SELECT 1 FROM verdicts"))
        service.unlink()

    task = meanwhile(world, [FIX], stop_it, verify=f"cat {service}")
    assert ending(task) == UNBLAMED and "stopped working" in task["reason"]


def test_a_disk_that_fills_during_verify(each_level):
    world = with_ladder(each_level)
    world.require_sandbox()
    world.state.mkdir(parents=True)
    small_disk = ("--dev-bind", "/", "/", "--size", 30_000_000, "--tmpfs", world.state)
    if world.level == "none":  # the worktree lies beside the checkout
        (world.folder / "code").mkdir()
        world.repo = world.repo.rename(world.folder / "code/repo")
        small_disk = (*small_disk[:-1], world.repo.parent, "--bind", world.repo, world.repo)
    verify = f"{VERIFY} && head -c 60000000 /dev/zero > big.pyc"
    command = PIBRIDGE, "exec", world.script(FIX), "--verify", verify, "--json"
    task = json.loads(world.run(world.programs / "bwrap", *small_disk, *command).stdout)
    assert ending(task) == UNBLAMED and "is full" in task["reason"]
    assert task["workspace"] == world.level


@pytest.mark.parametrize(
    "verify",
    [
        f"touch ~/.tool/state && {VERIFY}",
        f"""{VERIFY} && node -e 'fs.writeFileSync(os.homedir() + "/.tool/state", "")'""",
    ],
)
@pytest.mark.quick_cases(1)
def test_a_write_that_the_sandbox_refuses_gets_the_remedy(world, verify):
    with_ladder(world).at_level("copy")
    (world.home / ".tool").mkdir()
    task = world.exec(world.script(FIX), verify=verify)
    assert ending(task) == UNBLAMED and "add the path to `writable`" in task["reason"]
    world.configure(writable=["~/.tool"])
    assert world.json("merge", task["id"])["status"] == "merged"


def npm_project(world):
    manifest = {"name": "calc", "version": "1.0.0"}
    world.commit({".gitignore": "node_modules/\n", "package.json": json.dumps(manifest)})
    world.write({"node_modules/.keep": "", "../lib/package.json": '{"name": "lib"}'})
    world.write({"../lib/index.js": ""})
    world.env["npm_config_offline"] = "true"
    added = manifest | {"dependencies": {"lib": f"file:{world.folder}/lib"}}
    return write("package.json", json.dumps(added)), "node_modules", "node -e \"require('lib')\""


def pip_project(world):
    (wheels := world.folder / "lib").mkdir()
    with zipfile.ZipFile(wheels / "lib-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("lib.py", "")
        wheel.writestr("lib-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: lib\nVersion: 1\n")
        wheel.writestr("lib-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("lib-1.dist-info/RECORD", "")
    world.commit({".gitignore": ".venv\n", "requirements.txt": "# none yet\r\n"})
    world.require("uv")
    world.must(sys.executable, "-m", "venv", "--without-pip", ".venv")
    world.env |= {"UV_OFFLINE": "1", "UV_FIND_LINKS": str(wheels)}
    return write("requirements.txt", "Lib>=1  # new\n"), ".venv", ".venv/bin/python -c 'import lib'"


@pytest.mark.parametrize("project", [npm_project, pip_project])
@pytest.mark.quick_cases(1)
def test_a_new_dependency_is_installed_for_the_task_and_for_the_next(each_level, project):
    world = with_ladder(each_level)
    add, installed, verify = project(world)
    before = files_below(world.repo / installed)
    task = world.exec(world.script(add), verify=verify)
    assert ending(task) == ("merged", 1), task
    assert "It adds lib: install that in the checkout" in task["notes"][0]
    following = world.exec(world.script(FIX), verify=f"{verify} && {VERIFY}")
    assert ending(following) == ("merged", 1) and "earlier task added lib" in following["notes"][0]
    assert files_below(world.repo / installed) == before


def test_a_dependency_that_cannot_be_installed_is_explained(world):
    add, _, verify = pip_project(with_ladder(world))
    assert world.exec(world.script(add), verify=verify)["status"] == "merged"
    shutil.rmtree(world.folder / "lib")
    following = world.exec(world.script(FIX), verify=verify)
    assert (
        ending(following) == UNBLAMED and "pip install -r requirements.txt" in following["reason"]
    )

    world.write({"requirements.txt": ""})
    task = world.exec(world.script(write("requirements.txt", "absent\n")), verify="false")
    assert "could not be installed" in task["reason"]
    assert "could not be installed" in world.asked[-1].texts("user")[-1]
