"""Without namespaces, a worktree lies beside the checkout, and has all its ignored files."""

import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
from harness import BUGGY, FIX, FIXED, TEST, VERIFY, WRONG, Gate, network_env, until
from hypothesis import given
from hypothesis import strategies as st
from programs import from_conda_forge
from runners import node_packages
from workspace_kit import C_PROJECT, assert_merges, assert_refused, ending, with_ladder

from pibridge.demo.scripted_model import bash, edit, write
from pibridge.workspace import beside
from pibridge.workspace.provision.repoint import Repointer

FIX_C, WRONG_C = edit("add.c", "a - b", "a + b"), edit("add.c", "a - b", "a * b")
DEBUG_BUILD = "test: out/add.o out/main.o\n\tcc -o out/test $^ && out/test\n"
DEBUG_BUILD += "out/%.o: %.c\n\tmkdir -p out && cc -g -c $< -o $@\n"


@pytest.fixture
def world(world):
    with_ladder(world).at_level("none")
    return world


def move_checkout(world, name):
    (world.folder / name).parent.mkdir(parents=True, exist_ok=True)
    world.repo = Path(shutil.move(world.repo, world.folder / name))


def hidden_beside(world):
    until(lambda: not world.processes())
    return sorted(path.name for path in world.repo.parent.glob(".*") if path.name != ".git")


@pytest.mark.parametrize("what", ["a build with -g", ".coverage", "exclude"])
@pytest.mark.quick_cases(1)
def test_a_wrong_first_fix_escalates(world, what):
    world.commit(C_PROJECT | {"Makefile": DEBUG_BUILD, ".gitignore": "out/\ndata/\n"})
    if what == "a build with -g":
        assert world.run("make").returncode
    elif what == ".coverage":
        world.write({".coverage": f"SQLite format 3\0{world.repo}/add.c"})
    else:
        world.write({".pibridge.toml": 'exclude = ["data"]', "data/rows": ""})
    text = world.script(WRONG_C, strong=[edit("add.c", "a - b", "a + b")])
    task = world.exec(text, verify="echo failed to fetch: data not found in /usr/data/; make")
    assert ending(task) == ("merged", 2), task
    assert ("main.c" in task["verify"]["output"]) == (what != "a build with -g")


@pytest.mark.thorough
@pytest.mark.not_about_pi
def test_a_configured_meson_build(world):
    world.require("meson")
    rules = "project('calc', 'c')\ntest('add', executable('main', 'main.c', 'add.c'))\n"
    world.commit(C_PROJECT | {"meson.build": rules, ".gitignore": "build/\n"})
    world.must("sh", "-c", "meson setup build && meson compile -C build")
    assert_refused(world, WRONG_C, verify="meson test -C build")
    assert_merges(world, FIX_C, verify="meson test -C build")


@pytest.mark.thorough
@pytest.mark.not_about_pi
def test_a_conda_environment_in_the_checkout(world):
    """conda writes the environment's path into the program, which looks for its modules there."""
    world.commit({"calc.lua": "return 2 - 3", ".gitignore": "/env\n"})
    from_conda_forge("lua 5.4.*", world.repo / "env")
    (modules := world.repo / "env/share/lua/5.4").mkdir(parents=True, exist_ok=True)
    (modules / "calc.lua").symlink_to(world.repo / "calc.lua")
    verify = "cd env && bin/lua -e 'assert(require(\"calc\") == 5)'"
    assert_refused(world, edit("calc.lua", "-", "*"), verify=verify)
    assert_merges(world, edit("calc.lua", "-", "+"), verify=verify)


@pytest.mark.thorough
@pytest.mark.not_about_pi
def test_yarns_plug_and_play_with_a_peer_dependency(world):
    node_packages(world)
    world.env["YARN_ENABLE_TELEMETRY"] = "0"
    packages = {"host": ({}, "5"), "plugin": ({"host": "*"}, "require('host')")}
    for name, (peers, value) in packages.items():
        manifest = json.dumps({"name": name, "version": "1.0.0", "peerDependencies": peers})
        folder = world.folder / name
        world.write({folder / "package.json": manifest})
        world.write({folder / "index.js": f"module.exports = {value}"})
        with tarfile.open(world.repo / f"{name}.tgz", "w:gz") as archive:
            archive.add(folder, "package")
    manifest = {"dependencies": {name: f"file:./{name}.tgz" for name in packages}}
    check = "require('assert').equal(require('./calc'), require('plugin'))"
    world.write({"package.json": json.dumps(manifest), ".gitignore": ".pnp.*\n.yarn/\n"})
    world.write({"calc.js": "module.exports = 2 - 3", "check.js": check})
    world.must("yarn", "install")
    world.commit({})
    assert "__virtual__" in world.read(".pnp.cjs")
    assert_merges(world, edit("calc.js", "-", "+"), verify="yarn node check.js")


@pytest.mark.thorough
@pytest.mark.not_about_pi
def test_hatch_offline_with_its_environment_under_a_hash_of_the_path(world):
    world.require("hatch")
    project = '[project]\nname = "calc"\nversion = "1"\n[tool.hatch.envs.default]\n'
    world.commit({"pyproject.toml": f'{project}skip-install = true\ndependencies = ["six"]\n'})
    world.env |= {"HATCH_PYTHON": os.path.realpath(sys.executable)}
    world.env |= {"VIRTUALENV_NO_PERIODIC_UPDATE": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    world.must("hatch", "run", "python", "-c", "import six", env=network_env())
    world.env |= {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1"}
    task = world.exec(world.script(FIX), verify=f"hatch run {VERIFY}")
    assert ending(task) == ("setup_failed", 1) and "cannot download" in task["reason"]


@pytest.mark.real_pi
def test_a_worktree_keeps_its_path_and_copies_only_what_changed(world):
    move_checkout(world, "my code/shop")
    world.commit({".gitignore": "deps/\n"})
    world.write({"deps/same": f"\0{world.repo}/x", "deps/changed": "1"})
    look, copied = bash(f"cd '{world.repo}' && pwd && cat deps/* | tr -d '\\0'"), []
    for content in "12":
        world.write({"deps/changed": content})
        assert world.exec(world.script(look, FIX), "--merge", "hold")["status"] == "verified"
        path, seen = world.tool_results()[0].split("\n")
        assert seen == f"{content}{path}/x" and Path(path).name in hidden_beside(world)
        copies = world.repo.parent.glob(".p0?/deps/same")
        copied.append({copy: copy.stat().st_ctime_ns for copy in copies})
    assert copied[0] and copied[0].items() <= copied[1].items()


@pytest.mark.parametrize("command", [("gc",), ("uninstall", "--purge")])
@pytest.mark.quick_cases(1)
def test_no_repository_around_sees_them_and_they_are_removed(world, command):
    move_checkout(world, "outer/projects/shop")
    outer, gate = world.folder / "outer", Gate()
    world.git("init", "-q", outer)
    world.write({outer / ".git/info/exclude": "mine\r\n*.tmp", "../.p00/notes": "the user's"})
    before = world.git("status", "-suall", cwd=outer), (outer / ".git/info/exclude").read_bytes()
    task_id = world.start(world.script(FIX, gate))
    gate.wait()
    assert world.git("status", "-suall", cwd=outer) == before[0]
    gate.open()
    assert world.result(task_id)["status"] == "merged" and ".p01" in hidden_beside(world)
    assert world.git("status", "-suall", cwd=outer) == before[0]
    assert world.git("status", "--short", "--", "[!_]*") == " M calc.py"
    assert world.cli(*command).returncode == 0
    assert hidden_beside(world) == [".p00"] and world.read("../.p00/notes") == "the user's"
    assert (outer / ".git/info/exclude").read_bytes() == before[1]


def test_a_folder_that_the_user_has_put_in_a_worktrees_place_is_left_alone(world):
    world.exec(world.script(FIX), "--merge", "hold")
    for name in hidden_beside(world):
        shutil.rmtree(world.folder / name)
        world.write({f"../{name}/notes": "mine"})
    assert world.exec(world.script(FIX))["status"] == "merged"
    until(lambda: not world.processes())
    world.json("gc")
    assert {os.listdir(world.folder / name)[0] for name in hidden_beside(world)} == {"notes"}


def test_gc_removes_an_idle_worktree_whose_state_is_gone(world):
    world.exec(world.script(FIX))
    assert hidden_beside(world)
    shutil.rmtree(world.state)
    assert world.json("gc")["removed"] and not hidden_beside(world)


def test_the_edits_of_a_killed_task_are_saved_though_the_folder_was_away(world):
    move_checkout(world, "code/shop")
    gate, code, away = Gate(), world.repo.parent, world.folder / "away"
    task_id = world.start(world.script(FIX, bash("rm -rf .git; git init"), gate))
    gate.wait()
    world.kill_all()
    shutil.copytree(code.rename(away) / "shop", world.repo)
    assert (
        world.status(task_id) == "interrupted"
        and "Put it back" in world.cli("merge", task_id).stderr
    )
    shutil.rmtree(code)
    away.rename(code)
    assert world.json("merge", task_id)["status"] == "merged" and world.read("calc.py") == FIXED


def test_with_no_place_beside_a_folder_is_carried_whole_or_not_at_all(world):
    move_checkout(world, "s")
    world.commit({".gitignore": "text/\nbuilt/\n"})
    world.write({"text/a": str(world.repo), "built/a.o": f"\0{world.repo}\0", "built/stamp": ""})
    verify = f'test "$(cat text/a)" = "$PWD" && test ! -e built && {VERIFY}'
    text = world.script(WRONG, strong=[write("calc.py", FIXED)])
    assert ending(world.exec(text, verify=verify)) == ("merged", 2) and not hidden_beside(world)


@pytest.mark.parametrize(
    ("needed", "remedy"), [("built/stamp", ".worktreeinclude"), ("../library", "Move the checkout")]
)
@pytest.mark.quick_cases(1)
def test_no_model_is_blamed_for_what_such_a_worktree_lacks(world, needed, remedy):
    move_checkout(world, "s")
    world.commit({".gitignore": "built/\n"})
    world.write({"built/a.o": f"\0{world.repo}\0", "built/stamp": "", "../library": ""})
    task = world.exec(world.script(FIX), verify=f"cat {needed} && {VERIFY}")
    assert ending(task) == ("setup_failed", 1) and remedy in task["reason"]


def test_a_way_back_into_the_checkout_by_its_name_does_not_test_the_users_code(world):
    world.commit({"calc.py": FIXED, ".gitignore": "/link\n"})
    (world.repo / "link").symlink_to("../repo/calc.py")
    assert_refused(world, write("calc.py", BUGGY), verify="grep -q + link")
    task = world.exec(world.script(write("calc.py", BUGGY)), verify="grep -q + ../repo/calc.py")
    assert ending(task) == ("setup_failed", 1)
    world.commit({"check.js": "require('../repo/five.js')", "five.js": ""})
    task = world.exec(world.script(write("five.js", "throw 1")), verify="node check.js")
    assert ending(task) == ("unverified", 1) and "check.js names ../repo" in task["reason"]


def test_the_made_up_name_gets_into_no_change_and_no_import(world):
    world.commit({"package.json": "{}"})
    lock = bash("npm install --no-update-notifier --no-audit --offline")
    assert_merges(world, lock, verify="test -e package-lock.json")
    assert json.loads(world.read("package-lock.json"))["name"] == "repo"
    move_checkout(world, "calculator")
    world.commit({"__init__.py": "", "test_calc.py": TEST.replace("calc", ".calc", 1)})
    assert_merges(world, FIX, verify="python -B -m pytest -q")


def test_what_is_private_in_the_checkout_is_private_beside_it(world):
    world.commit({".gitignore": "dumps/\n*.sql\n", "tracked/keep": ""})
    world.write({"dumps/all": "", "tracked/rows.sql": ""})
    for name in ("dumps", "tracked", ".git"):
        (world.repo / name).chmod(0o700)
    assert_merges(
        world, FIX, verify=f'test -z "$(find dumps tracked .git -prune -perm /077)" && {VERIFY}'
    )


@given(st.text(min_size=2, max_size=40).filter(lambda name: not {*name} & {*"/\0."}))
def test_each_place_is_hidden_and_as_long_as_the_checkouts_name(name):
    names = [place.name for place in beside.places(Path("/code", name))]
    assert len(set(names)) == len(names) >= 36
    assert {(one[0], len(os.fsencode(one))) for one in names} == {(".", len(os.fsencode(name)))}


@given(pieces=st.lists(st.binary(max_size=6) | st.sampled_from(["shop", "shop-2"]), max_size=8))
def test_a_binary_keeps_its_length_and_its_paths_to_the_neighbours(tmp_path, pieces):
    (tmp_path / "shop-2").mkdir(exist_ok=True)

    def binary(shop):
        paths = {"shop": os.fsencode(tmp_path / shop), "shop-2": os.fsencode(tmp_path / "shop-2")}
        return b"\0" + b"".join(paths.get(piece) or piece.replace(b"-", b"") for piece in pieces)

    (copy := tmp_path / "copy").write_bytes(binary("shop"))
    assert Repointer({str(tmp_path / "shop"): str(tmp_path / ".p00")}).repoint(str(copy))
    assert copy.read_bytes() == binary(".p00")


def test_a_short_path_is_not_replaced_inside_another(tmp_path):
    (copy := tmp_path / "copy").write_bytes(b"\0/app/x\0/application\0lib/app\0")
    assert Repointer({"/app": "/.00"}).repoint(str(copy))
    assert copy.read_bytes() == b"\0/.00/x\0/application\0lib/app\0"
