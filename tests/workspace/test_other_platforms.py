"""The ways of macOS and Windows, as far as Linux can show them."""

import os
import shutil
import stat
from pathlib import Path

import psutil
import pytest
from case_insensitive import case_insensitive
from harness import FIX, VERIFY, Gate
from other_platforms import pretend_platform
from platformdirs.macos import MacOS
from workspace_kit import assert_merges, ending, with_ladder

from pibridge.confinement import credentials
from pibridge.demo.scripted_model import bash
from pibridge.system import files
from pibridge.workspace.provision import dependencies, repoint
from pibridge.workspace.sandbox import self_test
from pibridge.workspace.sandbox.in_place import seatbelt
from pibridge.workspace.sandbox.in_place.rules import Access, Rules


@pytest.fixture
def on_a_macs_disk(world):
    world.at_level("none")
    with case_insensitive(world.folder / "disk") as disk:
        world.repo = Path(shutil.move(world.repo, disk))
        world.git("config", "core.ignoreCase", "true")  # as `git init` would have set it there
        yield world
        world.kill_all()


@pytest.mark.thorough
@pytest.mark.not_about_pi
@pytest.mark.parametrize(
    ("move", "listed"),
    [
        # Linux takes two names of one file for two links, and would rename neither.
        ("mv lib/button.js x; mv x lib/Button.js", "lib/Button.js"),
        ("mv lib x; mv x Lib", "Lib/button.js"),
    ],
)
def test_a_rename_in_case_alone_is_merged_whole(on_a_macs_disk, move, listed):
    world = on_a_macs_disk
    world.name_the_user()
    world.commit({"lib/button.js": "1\n", ".gitignore": "*.o\n__pycache__\n"})
    world.write({"lib/built.o": ""})
    is_renamed = f"find . -name '*.js' | grep -x ./{listed}"
    task = assert_merges(world, bash(move), FIX, verify=f"{is_renamed} && {VERIFY}")
    assert (listed, "lib/button.js") in [(one["path"], one["old_path"]) for one in task["files"]]
    assert task["verify"]["passed_before"] is False

    later = assert_merges(world, bash("echo more >> NOTES.md"), verify=is_renamed)
    assert [one["path"] for one in later["files"]] == ["NOTES.md"]
    assert [one["status"] for one in world.json("undo", task["id"], later["id"])] == ["undone"] * 2
    assert world.must("find", ".", "-name", "*.js") == "./lib/button.js"
    assert [world.json("merge", one["id"])["status"] for one in (task, later)] == ["merged"] * 2
    world.json("commit", task["id"])
    assert [name for name in world.git("ls-files").split() if ".js" in name] == [listed]
    assert world.git("status", "--short") == " M NOTES.md"


@pytest.mark.thorough
@pytest.mark.not_about_pi
def test_a_dependencys_folder_changes_its_case_between_two_tasks(on_a_macs_disk):
    world = with_ladder(on_a_macs_disk)
    world.write({"node_modules/pkg/lib/index.js": ""})
    verify = f"ls node_modules/pkg && {VERIFY}"
    assert world.exec(world.script(FIX), "--merge", "hold", verify=verify)["status"] == "verified"
    world.must("sh", "-c", "cd node_modules/pkg; mv lib x; mv x Lib")
    task = world.exec(world.script(FIX), verify=verify)
    assert (ending(task), task["verify"]["output"]) == (("merged", 1), "Lib\n")


@pytest.mark.thorough
def test_psutil_may_raise_a_system_error_for_some_process(world):
    """As it does on macOS, where every process is asked."""
    world.at_level("none")
    (world.folder / "startup").mkdir()
    (world.folder / "startup/sitecustomize.py").write_text(
        "import sys\n"
        "if any('pibridge' in word for word in sys.orig_argv[:3]):\n"
        "    import psutil\n"
        "    from pibridge.system import processes\n"
        "    processes._may_have = lambda pid, entry: True\n"
        "    for name in 'environ', 'cmdline':\n"
        "        def ask(process, real=getattr(psutil.Process, name)):\n"
        "            if process.pid == 1:\n"
        f"                open({str(world.signals / 'raised')!r}, 'w').close()\n"
        "                raise SystemError\n"
        "            return real(process)\n"
        "        setattr(psutil.Process, name, ask)\n"
    )
    assert psutil.pid_exists(1)
    world.env["PYTHONPATH"] = str(world.folder / "startup")
    gate = Gate()
    task_id = world.start(world.script(FIX, gate))
    gate.wait()
    world.kill_runner(task_id)
    assert world.cli("status").returncode == 0 and world.status(task_id) == "interrupted"
    assert world.exec(world.script(FIX))["status"] == "merged"
    assert world.cli("repair").returncode == 0 and (world.signals / "raised").exists()


@pytest.mark.parametrize(
    ("platform", "folder"), [("darwin", ".local/share/virtualenvs"), ("win32", ".virtualenvs")]
)
def test_pipenvs_environment_is_found(in_process, monkeypatch, platform, folder):
    world, environment = in_process, in_process.home / folder / "repo-abcd1234"
    world.write({"Pipfile": "", environment / "pyvenv.cfg": ""})
    world.write({environment / ".project": str(world.repo)})
    monkeypatch.delenv("XDG_DATA_HOME")
    monkeypatch.setattr("platformdirs.PlatformDirs", MacOS)
    pretend_platform(monkeypatch, platform, dependencies)
    assert dependencies.kept_elsewhere(world.repo) == environment


def test_read_only_files_are_removed_on_windows(tmp_path, monkeypatch):
    def unlink(path, *, dir_fd=None, real=os.unlink):
        if not os.stat(path, dir_fd=dir_fd).st_mode & stat.S_IWRITE:
            raise PermissionError(path)
        real(path, dir_fd=dir_fd)

    (tmp_path / ".git/objects/ab").mkdir(parents=True)
    for name in (".git/objects/ab/cdef", "loose"):
        (tmp_path / name).touch(0o444)
    monkeypatch.setattr(os, "unlink", unlink)
    monkeypatch.setattr(files, "is_junction", lambda status: False)
    pretend_platform(monkeypatch, "win32", files)
    for name in (".git", "loose"):
        files.remove(tmp_path / name)
    assert not os.listdir(tmp_path)


def test_a_program_that_is_repointed_on_macos_is_signed_again(in_process, monkeypatch):
    world, copy = in_process, in_process.folder / "program"
    world.add_program("codesign", f'#!/bin/sh\necho "$@" > {world.signals}/signed\n')
    monkeypatch.setenv("PATH", world.env["PATH"])
    pretend_platform(monkeypatch, "darwin", repoint)
    copy.write_bytes(b"\xcf\xfa\xed\xfe\0/Users/me/shop/lib\0")
    assert repoint.Repointer({"/Users/me/shop": "/Users/me/.p00"}).repoint(str(copy))
    assert copy.read_bytes().endswith(b"/Users/me/.p00/lib\0")
    assert (world.signals / "signed").read_text() == f"--force --sign - {copy}\n"


def test_on_macos_what_the_system_guards_is_hidden_unsearched(in_process, monkeypatch):
    world, home = in_process, in_process.home
    names = ("Desktop/a", "Documents/code/other/.env", "Documents/a", "Library/Keychains/a")
    world.write({home / name: "x" for name in (*names, "Library/Application Support/x/token")})
    pretend_platform(monkeypatch, "darwin", credentials)
    found = credentials.find(os.environ, [home / "Documents/code"], [], [])
    assert {str(path.relative_to(home)) for path in found if home in path.parents} == {
        *("Desktop", "Documents/code/other/.env", "Library/Keychains"),
        *("Library/Application Support/x/token", ".pi/agent/models.json"),
    }


def test_seatbelts_profile_has_the_deeper_rule_later_and_keeps_a_path_as_text():
    odd = Path('/Users/me/a") (allow default) \\')
    access = {odd / "own": Access.WRITE, odd: Access.NONE}
    lines = list(seatbelt.profile(Rules(access, ports={4873: 4873}), {5432, 4873}))
    quoted = '(subpath "/Users/me/a\\") (allow default) \\\\'
    assert [line for line in lines if "subpath" in line] == [
        *(f'(deny {what} {quoted}"))' for what in ("file-read-data", "file-write*")),
        *(f'(allow {what} {quoted}/own"))' for what in ("file-read-data", "file-write*")),
    ]
    assert lines[-3:] == [
        "(deny network-outbound)",
        '(allow network-outbound (remote ip "localhost:*"))',
        '(deny network-outbound (remote ip "localhost:5432"))',
    ]


@pytest.mark.parametrize(
    ("sandbox_exec", "problem"),
    [('shift 3; exec "$@"', "it allowed too much"), ("echo unbound variable; exit 65", "unbound")],
)
def test_where_seatbelt_does_not_hold_the_level_is_none(
    in_process, monkeypatch, sandbox_exec, problem
):
    in_process.add_program("sandbox-exec", f"#!/bin/sh\n{sandbox_exec}\n")
    monkeypatch.setattr(seatbelt, "SANDBOX_EXEC", str(in_process.folder / "first/sandbox-exec"))
    pretend_platform(monkeypatch, "darwin", self_test, self_test.in_place)
    support = self_test.self_test()
    assert support.level == "none" and problem in support.problem
