"""Set-ups as contributors have them, in which a correct fix must merge."""

import os
import shutil

import pytest
from harness import BUGGY, FIX, FIXED, TEST, VERIFY, WRONG, missing
from workspace_kit import C_PROJECT, assert_merges, assert_refused, ending, files_below

from pibridge.demo.scripted_model import bash, edit, write

FIX_C, WRONG_C = edit("add.c", "a - b", "a + b"), edit("add.c", "a - b", "a * b")
CMAKE = """cmake_minimum_required(VERSION 3.10)
project(calc C)
add_executable(main main.c add.c other.c)
"""
CONFIGURE = """printf 'TOP = %s\\n' "$PWD" | cat - Makefile.in > Makefile\n"""
MAKEFILE = """check: main
\t$(TOP)/main
main: main.o add.o other.o
\t$(CC) -o $@ $^
%.o: $(TOP)/%.c
\t$(CC) -c $< -o $@
"""


def test_a_cmake_build_folder_that_was_configured_beforehand(each_level):
    world = each_level
    world.require("cmake")
    world.commit(C_PROJECT | {"CMakeLists.txt": CMAKE, ".gitignore": "build/\n"})
    world.must("sh", "-c", "cmake -B build && cmake --build build")
    verify = "cmake --build build && build/main"
    assert_refused(world, WRONG_C, verify=verify)
    output = assert_merges(world, FIX_C, verify=verify)["verify"]["output"]
    assert "add.c.o" in output and "other.c.o" not in output


def test_a_makefile_that_configure_made(each_level):
    world = each_level
    world.require("make")
    ignored = "/Makefile\n*.o\n/main\n"
    world.commit(
        C_PROJECT | {"configure": CONFIGURE, "Makefile.in": MAKEFILE, ".gitignore": ignored}
    )
    world.must("sh", "-c", "sh configure && make main")
    assert_refused(world, WRONG_C, verify="make check")
    output = assert_merges(world, FIX_C, verify="make check")["verify"]["output"]
    assert "add.c" in output and "other.c" not in output


@pytest.mark.real_pi
def test_built_siblings_generated_code_and_vendored_runners_are_there(each_level):
    world = each_level
    world.commit({".gitignore": "dist/\n*_pb2.py\nvendor/\n", "packages/core/index.js": ""})
    runner = (
        f"test -d logs && test -f clone/file && test -f packages/core/dist/index.js && {VERIFY}"
    )
    world.write({"packages/core/dist/index.js": "", "api_pb2.py": "", "vendor/bin/run": runner})
    world.git("init", "-q", "clone")
    world.write({"clone/file": ""})
    (world.repo / "logs").mkdir()
    steps = FIX, write("logs/.keep", "")
    task = assert_merges(world, *steps, verify="python api_pb2.py && sh vendor/bin/run")
    assert [file["path"] for file in task["files"]] == ["calc.py", "logs/.keep"]


def test_a_clean_script_may_remove_an_ignored_folder(each_level):
    world = each_level
    world.commit({".gitignore": "dist/\n"})
    world.write({"dist/stale/file": "old"})
    verify = f"rm -r dist && mkdir dist && test ! -e dist/stale && {VERIFY}"
    task = world.exec(world.script(bash("rm -r dist && echo gone"), FIX), verify=verify)
    assert task["status"] == "merged" and world.tool_results()[0] == "gone\n"
    assert world.read("dist/stale/file") == "old"


def test_a_file_added_where_the_user_has_only_ignored_ones(each_level):
    world = each_level
    world.commit({".gitignore": "*.o\n"})
    world.write({"old/left.o": "", "stale/__pycache__/x.pyc": ""})
    steps = write("old/new.c", ""), write("stale/new.py", ""), bash("rm NOTES.md")
    task = assert_merges(world, *steps, verify="test -e old/left.o && test ! -e NOTES.md")
    assert [file["path"] for file in task["files"]] == ["NOTES.md", "old/new.c", "stale/new.py"]


def test_poetrys_environment_outside_the_project(each_level):
    world = each_level
    world.require("poetry")
    (world.repo / "calc.py").unlink()
    project = '[project]\nname = "calc"\nversion = "1"\nrequires-python = ">=3.11"\n'
    world.commit({"pyproject.toml": project, "src/calc/__init__.py": BUGGY})
    world.env["PYTHON_KEYRING_BACKEND"] = "keyring.backends.null.Keyring"
    world.add_program("python", f'#!/bin/sh\nexec {os.path.realpath(shutil.which("python3"))} "$@"')
    world.must("poetry", "install")
    before = sorted(world.home.glob(".cache/pypoetry/virtualenvs/*"))
    fix = edit("src/calc/__init__.py", "a - b", "a + b")
    assert_merges(world, fix, verify=f"poetry run {VERIFY}")
    assert before and sorted(world.home.glob(".cache/pypoetry/virtualenvs/*")) == before


def test_direnv_trusts_the_task_as_it_does_the_checkout(each_sandbox):
    world = each_sandbox
    world.require("direnv")
    world.commit({".envrc": "export FROM_DIRENV=1\n"})
    world.must("direnv", "allow")
    assert_merges(world, FIX, verify=f"direnv exec . printenv FROM_DIRENV && {VERIFY}")


def test_dependencies_beside_the_checkout_and_further_up(each_level):
    world = each_level
    (world.folder / "projects").mkdir()
    world.repo = shutil.move(world.repo, world.folder / "projects" / "calc")
    world.write({"../store/one": "", "../../cache/two": ""})
    assert_merges(world, FIX, verify=f"cat ../store/one ../../cache/two && {VERIFY}")


def test_a_map_that_finds_packages_by_their_real_relative_path(each_level):
    world = each_level
    check = (
        "import json, os; place = json.load(open('map.json'))\n"
        "assert os.path.relpath(os.path.realpath(place)) + '/' == place and os.listdir(place)"
    )
    world.commit({".gitignore": "map.json\n", "load.py": check})
    world.write({"map.json": '"../home/cache/dep/"', "../home/cache/dep/index.js": ""})
    assert_merges(world, FIX, verify=f"python load.py && {VERIFY}")


def test_a_build_whose_stamps_stand_for_objects_that_name_the_checkout(each_level):
    world = each_level
    rules = (
        "test: add.lo other.lo main.lo\n\tcc -o out/test out/*.o && out/test\n"
        "%.lo: %.c\n\tmkdir -p out && cc -g -c $< -o out/$*.o && touch $@\n"
    )
    world.commit(C_PROJECT | {"Makefile": rules, ".gitignore": "out/\n*.lo\n"})
    assert world.run("make").returncode
    assert_merges(world, edit("add.c", "a - b", "a + b"), verify="make")


def test_an_unlocked_git_crypt_repository(each_level):
    world = each_level
    world.require("git-crypt")
    world.must("git-crypt", "init")
    world.commit({".gitattributes": "*.enc filter=git-crypt diff=git-crypt\n", "a.enc": "plain\n"})
    steps = FIX, bash("echo more >> a.enc && git status --short")
    task = assert_merges(
        world, *steps, verify=f"grep -q plain a.enc && git diff --stat && {VERIFY}"
    )
    assert world.read("a.enc") == "plain\nmore\n" and " M a.enc" in world.tool_results()[1]
    assert "plain" not in world.git("cat-file", "blob", f"{task['ref']}:a.enc")


def test_a_sparse_blobless_clone_whose_remote_is_away(each_level):
    world = each_level
    world.commit({"huge/asset": "never fetched\n"})
    world.git("config", "uploadpack.allowFilter", "true")
    clone = world.folder / "clone"
    world.git("clone", "-q", "--sparse", "--filter=blob:none", f"file://{world.repo}", clone)
    shutil.rmtree(world.repo)
    world.repo = clone
    steps = FIX, write("beyond/new.txt", ""), write("test_calc.py", TEST + "# more\n")
    assert_merges(world, *steps, verify=f"test ! -e huge && test -e beyond/new.txt && {VERIFY}")


def test_git_works_in_a_task_and_leaves_the_users_repository_alone(each_level):
    world = each_level
    world.require("git-lfs")
    world.git("lfs", "install", "--local")
    prepare = '{"scripts": {"prepare": "git config core.hooksPath .hooks && touch .git/hooks/x"}}'
    world.commit({".gitattributes": "*.bin filter=lfs -text\n", "a.bin": "1\n", "lib/a": "a\n"})
    world.commit({"package.json": prepare})
    before, head = world.git_state(), world.git("rev-parse", "HEAD")
    verify = (
        "touch a.bin && git status --short && git diff --check HEAD"
        " && rm a.bin && git checkout -q a.bin"
        " && grep -qx 1 a.bin && npm run -s prepare && git branch --show-current && git rev-parse @"
    )
    task = world.exec(world.script(bash("git mv lib src && git add -A")), verify=verify)
    assert task["status"] == "merged", task
    assert task["verify"]["output"].splitlines() == ["R  lib/a -> src/a", "main", head]
    assert world.git_state() == before and not (world.repo / ".git/hooks/x").exists()


def test_git_works_inside_a_submodule(each_level):
    world = each_level
    world.git("clone", "-q", world.repo, library := world.folder / "library")
    world.git("-c", "protocol.file.allow=always", "submodule", "add", library, "sub")
    world.commit({})
    verify = f"git status -s && git -C sub show -s && git -C sub config a.b c && {VERIFY}"
    assert world.exec(world.script(FIX), verify=verify)["status"] == "merged"
    assert world.run("git", "-C", "sub", "config", "a.b").stdout == ""


def test_a_device_that_is_listed_as_writable_opens(each_sandbox):
    world = each_sandbox
    nodes = ("/dev/fuse", "/dev/net/tun", "/dev/kvm", "/dev/loop-control")
    node = next((n for n in nodes if os.access(n, os.R_OK | os.W_OK)), None) or missing("a device")
    world.configure(writable=[node])
    assert_merges(world, FIX, verify=f"test -c {node} && true <> {node} && {VERIFY}")


@pytest.mark.parametrize("name", ["repo", "my project"])
def test_no_space_of_ours_gets_into_the_worktrees_path(world, name):
    world.at_level("none")
    world.require("make")
    world.env["PIBRIDGE_HOME"] = str(own := world.home / "Application Support")
    world.config = own / "config.toml"
    world.configure()
    world.repo = world.repo.rename(world.folder / name)
    world.commit({"Makefile": f"check:\n\tcd $(CURDIR) && {VERIFY}\n"})
    assert ending(world.exec(world.script(FIX), verify="make check")) == ("merged", 1)
    assert world.read("calc.py") == FIXED
    assert world.cli("uninstall", "--purge").returncode == 0
    assert not list(world.home.glob(".pibridge*"))


def test_a_shared_cargo_target_folder_never_gets_a_tasks_code(each_level):
    world = each_level
    world.require("cargo")
    library = "pub fn five() -> i32 { 5 }\n"
    test = "#[test]\nfn five() { assert_eq!(calc::five(), 5); }\n"
    manifest = '[package]\nname = "calc"\nversion = "1.0.0"\nedition = "2021"\n'
    world.commit({"Cargo.toml": manifest, "src/lib.rs": library, "tests/five.rs": test})
    world.env["CARGO_TARGET_DIR"] = str(shared := world.folder / "target")
    world.must(*(verify := "cargo test --offline --test five").split())
    before = files_below(shared)
    assert_refused(world, edit("src/lib.rs", "5", "6"), bash(verify), verify=verify)
    assert files_below(shared) == before
    world.must(*verify.split())


def test_a_failing_model_is_still_blamed_among_all_this(each_level):
    world = each_level
    world.commit({".gitignore": "dist/\n"})
    world.write({"dist/file": ""})
    world.configure(escalation=["mock/weak", "mock/strong"])
    (world.home / ".tool").mkdir()
    noise = "echo 'x: not found; No space left on device'; touch ~/.tool/not-needed"
    text = world.script(WRONG, strong=[write("calc.py", FIXED)])
    assert ending(world.exec(text, verify=f"{noise}; {VERIFY}")) == ("merged", 2)
