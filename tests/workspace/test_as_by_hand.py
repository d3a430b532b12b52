"""What was verified is what lands, in the setting that the user's own run would have."""

import os
import sys

import pytest
from harness import FIX, FIXED, VERIFY, WRONG
from workspace_kit import (
    BACKEND,
    SOURCE,
    assert_merges,
    assert_refused,
    editable_project,
    ending,
)

from pibridge.demo.scripted_model import bash, edit, write
from pibridge.git.checkout import Checkout
from pibridge.git.snapshot import snapshot
from pibridge.git.trees import renamed_folders
from pibridge.workspace.execution_config import ExecutionConfig, environment


def paused_once(world, name, when):
    """A step of verify that waits for the test, the first time that `when` holds."""
    return f"if {when} && [ ! -e {world.signals}/{name}.reached ]; then {world.pause(name)}; fi"


@pytest.mark.thorough
@pytest.mark.not_about_pi
def test_a_build_that_the_user_makes_during_verify_does_not_pass_for_the_tasks(world):
    world.at_level("overlay")
    world.require("cargo")
    world.env["CARGO_TARGET_DIR"] = str(world.home / "target")
    manifest = '[package]\nname = "calc"\nversion = "0.1.0"\n'
    world.commit({"Cargo.toml": manifest, "src/lib.rs": "", ".gitignore": "Cargo.lock\n"})
    world.must("cargo", "build", "--offline")
    verify = f"{paused_once(world, 'early', 'grep -q oops src/lib.rs')}; cargo build --offline"
    task_id = world.start(world.script(write("src/lib.rs", "oops")), "--rework", "0", verify=verify)
    world.paused("early")
    os.utime(world.repo / "src/lib.rs")
    world.must("cargo", "build", "--offline")
    world.resume("early")
    assert world.result(task_id)["status"] == "verify_failed"


def test_a_pass_on_files_that_never_stop_changing_is_repeated_on_copies(world):
    world.at_level("overlay")
    world.set_constant("pibridge.workspace.check_run._MOST_RUNS", 1)
    world.commit({".gitignore": "built/\n__pycache__/\n"})
    world.write({"built/answer": "none"})
    wait = paused_once(world, "early", "grep -q 'a \\* b' calc.py")
    verify = (
        f"cat built/answer >{world.signals}/first; {wait}; ! cmp {world.signals}/first built/answer"
    )
    task_id = world.start(
        world.script(WRONG), "--rework", "0", verify=f"grep -q 'a - b' calc.py && exit 1; {verify}"
    )
    world.paused("early")
    with (world.repo / "built/answer").open("a") as answer:
        answer.write("more")
    world.resume("early")
    assert world.result(task_id)["status"] == "verify_failed"


@pytest.mark.plain_workspace
@pytest.mark.parametrize("how", ["a pull", "by hand", "a pull after an edit"])
@pytest.mark.quick_cases(1)
def test_what_the_user_changes_during_the_queues_check_is_verified_too(world, how):
    world.commit({"limit.txt": "5"})
    waits = [paused_once(world, name, f"grep -q {name} NOTES.md") for name in ("first", "second")]
    verify = f"{'; '.join(waits)}; grep -q 5 limit.txt && {VERIFY}"
    task_id = world.exec(world.script(FIX), "--merge", "hold", verify=verify)["id"]
    world.write({"NOTES.md": "first"})
    world.cli("merge", task_id, "--async")
    world.paused(name := "first")
    if how == "a pull after an edit":
        world.write({"NOTES.md": "second"})
        world.resume("first")
        world.paused(name := "second")
    (world.write if how == "by hand" else world.commit)({"limit.txt": "4"})
    world.resume(name)
    assert world.result(task_id)["status"] == "blocked"
    assert world.read("calc.py") != FIXED


@pytest.mark.parametrize("is_activated", [False, True])
@pytest.mark.quick_cases(1)
def test_each_check_runs_in_the_environment_of_its_own_folder(either_world, is_activated):
    world = either_world
    world.commit({".gitignore": ".venv\n", "a/x": "", "b/x": "", "shared": "good"})
    for name in "ab":
        world.must(sys.executable, "-m", "venv", "--without-pip", f"{name}/.venv")
        world.write({f"{name}/.venv/bin/tool": f"#!/bin/sh\n[ {name} = $1 ] && grep -q $2 $3"})
        (world.repo / name / ".venv/bin/tool").chmod(0o755)

    def inside(name):
        folder = world.repo / name / ".venv"
        env = {"VIRTUAL_ENV": str(folder), "PATH": f"{folder}/bin:{world.env['PATH']}"}
        return {"cwd": world.repo / name, "env": env if is_activated else {}}

    good, bad = (
        world.exec(world.script(*steps), "--merge", "hold", verify="tool a new x", **inside("a"))
        for steps in ([write("x", "new")], [write("x", "new"), bash("echo bad > ../shared")])
    )
    first = world.exec(world.script(write("x", "1")), verify="tool b good ../shared", **inside("b"))
    assert first["status"] == "merged"
    assert world.json("merge", bad["id"], **inside("a"))["status"] == "conflict"
    merged = world.json("merge", good["id"], **inside("a"))
    assert merged["status"] == "merged" and "not held against" not in str(merged["notes"])


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("SESSION_ENGINE", True),
        ("TERMS_URL", True),
        ("TMUXP_DIR", True),
        ("TERM_SESSION_ID", False),
    ],
)
def test_only_a_terminals_own_variables_make_no_other_environment(monkeypatch, name, counts):
    digests = set()
    for value in "ab":
        monkeypatch.setenv(name, value)
        digests.add(environment(ExecutionConfig(1, {})))
    assert len(digests) == 1 + counts


@pytest.mark.thorough
@pytest.mark.not_about_pi
def test_uv_builds_again_when_one_of_its_cache_keys_changes(each_sandbox):
    world = each_sandbox
    editable_project(world)
    world.env["PYTHONDONTWRITEBYTECODE"] = "1"  # Python tells a changed file by whole seconds
    link = 'wheel.writestr("calc.pth"'
    backend = BACKEND.replace(link, f'wheel.writestr("built.py", open("{SOURCE}").read()); {link}')
    keys = '[tool.uv]\ncache-keys = [{ file = "src/**/*.py" }]\n'
    backend = backend.replace('"RECORD": ""', '"RECORD": "built.py,,\\ncalc.pth,,\\n"')
    world.commit({"backend.py": backend, "pyproject.toml": world.read("pyproject.toml") + keys})
    verify = "uv run python -c 'import built; assert built.add(2, 3) == 5'"
    world.must("sh", "-c", verify)
    assert_refused(world, edit(SOURCE, "a + b", "a * b"), verify=verify)
    world.commit({SOURCE: "def add(a, b):\n    return a - b\n"})
    assert world.run("sh", "-c", verify).returncode
    assert_merges(world, edit(SOURCE, "a - b", "a + b"), verify=verify)


@pytest.mark.parametrize("size", [10, 6_000_000])
@pytest.mark.quick_cases(1)
def test_a_package_that_is_renamed_keeps_its_ignored_files(each_level, size):
    world = each_level
    world.commit({".gitignore": "node_modules/\n.env\n", "packages/old/index.js": "require('dep')"})
    world.write({"packages/old/node_modules/dep/index.js": "//" + "x" * size})
    world.write({"packages/old/.env": "API_KEY=made-up-0a1b2c3d4e5f\n"})
    before = world.checkout_state()
    verify = "node packages/new/index.js && test -s packages/new/.env && test ! -e packages/old"
    task = assert_merges(world, bash("mv packages/old packages/new"), verify=verify)
    assert [file["path"] for file in task["files"]] == ["packages/new/index.js"]
    assert world.json("undo", task["id"])["status"] == "undone"
    assert world.checkout_state() == before


def test_a_secret_in_a_renamed_folder_stays_withheld_and_ignored(each_sandbox):
    world = each_sandbox
    world.commit({".gitignore": "/old/.env\n", "old/index.js": "1"})
    world.write({"old/.env": "API_KEY=made-up-0a1b2c3d4e5f\n"})
    script = world.script(bash("mv old new"), strong=[bash("base64 new/.env || echo none"), FIX])
    task = world.json("continue", world.exec(script)["id"], "Go on.", "--model", "mock/strong")
    assert ending(task) == ("merged", 2) and "none" in world.tool_results()[-2]
    assert (world.repo / "old/.env").exists() and not (world.repo / "new/.env").exists()


def test_a_folder_with_bytecode_in_it_can_become_a_link(either_world):
    world = either_world
    world.commit({"old/deep/one.py": "", "new/deep/one.py": "", ".gitignore": "__pycache__/\n"})
    world.write({"old/__pycache__/gone.pyc": "", "old/stale/__pycache__/gone.pyc": ""})
    world.must("python", "-c", "import old.deep.one")
    verify = "test -L old && python -c 'import old.deep.one'"
    assert_merges(world, bash("rm -r old && ln -s new old"), verify=verify)


def test_a_script_can_be_made_executable_where_git_ignores_modes(either_world):
    world = either_world
    world.git("config", "core.fileMode", "false")
    world.commit({"tool": "#!/bin/sh\n"})
    task = assert_merges(world, bash("chmod +x tool"), verify="test -x tool")
    later = assert_merges(world, FIX, verify=f"./tool && {VERIFY}")
    assert [one["status"] for one in world.json("undo", task["id"], later["id"])] == ["undone"] * 2
    assert not os.access(world.repo / "tool", os.X_OK)


def test_the_users_data_does_not_follow_a_file_that_is_moved(world):
    world.commit({".gitignore": "*.db\n", "data/README.md": "About the data"})
    world.write({"data/real.db": "rows"})
    assert_merges(
        world, bash("mkdir docs; mv data/README.md docs"), verify="test -e docs/README.md"
    )
    assert world.read("data/real.db") == "rows"


def test_one_shared_file_does_not_make_a_new_folder_a_renamed_one(in_process):
    world, checkout = in_process, Checkout.around(in_process.repo)
    world.commit({"old/LICENSE": "Free", "old/a.py": "a = 1", "old/b.py": "b = 2"})
    world.must("sh", "-c", "mkdir demo; mv old/LICENSE demo; rm -r old")
    assert not renamed_folders(checkout.git, checkout.head_tree(), snapshot(checkout).tree)


def test_setup_builds_a_source_that_only_sounds_generated(world):
    world.require("make")
    settings = {".pibridge.toml": "setup = 'make -s'", ".gitignore": "built\n"}
    world.commit({"Makefile": "built: source\n\tcp source built\n", **settings})
    world.commit({"source": "# Ids are generated by the database\ngood\n"})
    world.must("make")
    assert_refused(world, edit("source", "good", "bad"), verify="grep -q good built")
