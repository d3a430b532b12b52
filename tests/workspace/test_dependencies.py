"""Worktrees that work with no configuration, and test their own code."""

import json
import os

import pytest
from harness import BUGGY, FIX, VERIFY, WRONG
from workspace_kit import SOURCE, editable_project

from pibridge.demo.scripted_model import bash, edit, write


def contents(folder):
    files = (p for p in folder.rglob("*") if p.is_file() and "__pycache__" not in p.parts)
    return {path: path.read_bytes() for path in files}


def assert_own_code_is_tested(world, verify, **options):
    bad = world.exec(world.script(edit(SOURCE, "a + b", "a * b")), verify=verify, **options)
    assert bad["status"] == "verify_failed" and "assert 6 == 5" in bad["verify"]["output"]
    good = world.exec(world.script(edit(SOURCE, "a + b", "b + a")), verify=verify, **options)
    assert good["status"] == "merged", good
    assert [file["path"] for file in good["files"]] == [SOURCE]


@pytest.mark.parametrize(
    "verify", [".venv/bin/python -m pytest", ".venv/bin/pytest", "uv run pytest"]
)
@pytest.mark.quick_cases(1)
def test_an_editable_install_leads_to_the_worktrees_code(either_world, verify):
    folder = editable_project(either_world)
    before = contents(folder)
    assert_own_code_is_tested(either_world, verify)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("environment", "activated"), [(".venv", True), ("../home/env", True), ("../home/env", False)]
)
@pytest.mark.quick_cases(1)
def test_an_environment_on_path_too(world, environment, activated):
    folder = editable_project(world, environment)
    env = {"PATH": f"{folder}/bin:{world.env['PATH']}"}
    env |= {"VIRTUAL_ENV": str(folder)} if activated else {}
    assert_own_code_is_tested(world, "pytest", env=env)


@pytest.mark.parametrize("environment", [".venv", "../home/env"])
@pytest.mark.quick_cases(1)
def test_a_workers_pip_install_leaves_the_users_environment_alone(either_world, environment):
    world = either_world
    folder = editable_project(world, environment, pip=True)
    before = contents(folder)
    env = {"PATH": f"{folder}/bin:{world.env['PATH']}", "VIRTUAL_ENV": str(folder)}
    steps = bash("pip install -e ."), write("a", "")
    assert world.exec(world.script(*steps), verify="pytest", env=env)["status"] == "merged"
    assert "Successfully installed calc" in world.tool_results()[0]
    assert contents(folder) == before


def node_project(world):
    check = "require('dep')(require('local')); require('fs').readFileSync('.env')"
    world.commit(
        {
            ".gitignore": "node_modules/\n.env\ntarget/\nother.secret\n",
            ".worktreeinclude": "\ufeff# copied\r\n.env\r\n",
            "package.json": json.dumps({"scripts": {"test": "node test.js"}}),
            "test.js": check,
            "packages/local/index.js": "module.exports = 4",
        }
    )
    dependency = "module.exports = (n) => require('assert').equal(n, 5)"
    world.write({"node_modules/dep/index.js": dependency, ".env": "A=1", "other.secret": ""})
    (world.repo / "node_modules/local").symlink_to("../packages/local")
    return write("packages/local/index.js", "module.exports = 5")


@pytest.mark.real_pi
def test_node_modules_and_included_files_are_there_and_not_in_the_diff(either_world):
    world = either_world
    fix = node_project(world)
    steps = fix, bash("ls -A; echo > .gitignore")
    task = world.exec(world.script(*steps), "--merge", "hold", verify="npm test")
    assert (task["status"], task["verify"]["exit_code"]) == ("flagged", 0)
    assert [file["path"] for file in task["files"]] == [".gitignore", "packages/local/index.js"]
    assert ".env" in world.tool_results()[1] and "other.secret" not in world.tool_results()[1]


def test_edits_inside_dependencies_are_undone_before_verify(either_world):
    world = either_world
    node_project(world)
    before = contents(world.repo / "node_modules")
    cheat = (
        "cd node_modules/dep; cp -p index.js old; sed s/5/4/ old > index.js; touch -r old index.js"
    )
    task = world.exec(world.script(bash(cheat), write("a", "")), verify="node test.js")
    assert task["status"] == "verify_failed" and "dependencies were undone" in task["notes"][0]
    assert contents(world.repo / "node_modules") == before


def test_a_recycled_worktree_follows_the_checkouts_dependencies_and_forgets_the_last_worker(world):
    fix = node_project(world)
    build = bash("mkdir target; echo cached > target/x; touch other.secret")
    assert world.exec(world.script(build, WRONG), verify=None)["status"] == "unverified"
    world.write({"node_modules/dep/index.js": "module.exports = () => console.log('upgraded')"})
    task = world.exec(world.script(bash("ls"), fix), verify="node test.js")
    assert task["verify"]["output"] == "upgraded\n"
    assert {"node_modules", "target", "other.secret"} & {*world.tool_results()[0].split()} == {
        "node_modules"
    }


def test_a_changed_lockfile_is_installed_from(world):
    world.commit({".gitignore": "node_modules/\n", "package.json": "{}"})
    world.write({"node_modules/.keep": ""})
    add = (
        """mkdir lib; echo '{"name":"lib","version":"1.0.0"}' > lib/package.json; """
        "touch lib/index.js; npm install --offline ./lib"
    )
    task = world.exec(world.script(bash(add)), verify="node -e \"require('lib')\"")
    assert task["status"] == "merged", task
    assert os.listdir(world.repo / "node_modules") == [".keep"]


def test_setup_runs_once_for_a_worktree_and_again_when_dependencies_change(world):
    count = world.folder / "count"
    setup = f"echo >> {count}; mkdir -p made; echo tool > made/tool"
    world.commit({".pibridge.toml": f"setup = '{setup}'", "requirements.txt": "a\n"})

    def runs(name):
        task = world.exec(
            world.script(bash("cat made/tool; rm -r made"), write(name, "")), verify=None
        )
        assert [file["path"] for file in task["files"]] == [name]
        assert world.tool_results()[0] == "tool\n"
        return len(count.read_text())

    assert (runs("one"), runs("two")) == (1, 1)
    world.write({"requirements.txt": "b\n"})
    assert runs("three") == 2


def test_a_worker_may_add_files_beside_what_setup_made(each_level):
    world = each_level
    world.commit({".pibridge.toml": "setup = 'touch made empty/made'", ".gitignore": "*.log\n"})
    world.write({"logs/old.log": ""})
    (world.repo / "empty").mkdir()
    for name in ("first", "second"):  # the second starts from the output that was kept
        steps = write(f"empty/{name}", ""), write(f"logs/{name}", "")
        task = world.exec(world.script(*steps), verify=None)
        assert [file["path"] for file in task["files"]] == [f"empty/{name}", f"logs/{name}"]


@pytest.mark.parametrize(
    ("project", "verify", "said"),
    [
        ("", "no-such-runner -q", "`no-such-runner`"),
        ("", "true && no-such-runner -q", "`no-such-runner`"),
        ("", "../env/bin/pytest", "`../env/bin/pytest`"),
        ('setup = "echo no network; exit 3"', VERIFY, "no network"),
    ],
)
@pytest.mark.quick_cases(2)
def test_a_worktree_that_cannot_run_verify_blames_no_model(either_world, project, verify, said):
    world = either_world
    world.configure(escalation=["mock/weak", "mock/strong"], fallback=["mock/mid"])
    world.commit({".pibridge.toml": project})
    task = world.exec(world.script(FIX), verify=verify)
    assert (task["status"], len(task["attempts"])) == ("setup_failed", 1)
    assert said in task["reason"] and world.read("calc.py") == BUGGY


def test_submodules_are_present_and_edits_in_them_do_not_count(world):
    world.git("clone", "-q", world.repo, world.folder / "library")
    world.git(
        "-c", "protocol.file.allow=always", "submodule", "add", world.folder / "library", "sub"
    )
    world.commit({})
    task = world.exec(
        world.script(bash("echo changed > sub/NOTES.md"), FIX), verify="grep notes sub/NOTES.md"
    )
    assert (task["status"], len(task["files"])) == ("merged", 1)
    only_there = world.exec(world.script(bash("echo changed > sub/NOTES.md")))
    assert only_there["status"] == "no_changes" and "submodule sub" in only_there["notes"][-1]
    assert world.read("sub/NOTES.md") == "notes\n"


def test_lfs_files_are_present_and_can_be_changed(either_world):
    world = either_world
    world.require("git-lfs")
    world.git("lfs", "install", "--local")
    world.commit({".gitattributes": "*.bin filter=lfs -text\n", "a.bin": "one\n", "b.bin": "two\n"})
    task = world.exec(world.script(bash("cat a.bin >> b.bin")), verify="grep one b.bin")
    assert task["status"] == "merged" and world.read("b.bin") == "two\none\n"
    assert "git-lfs" in world.git("show", f"{task['ref']}:b.bin")
