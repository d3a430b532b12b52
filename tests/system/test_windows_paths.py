"""The ways to write a Windows path. Only the text is Windows': all of this runs on Linux."""

import json
import ntpath
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from pibridge import pi
from pibridge.system.shell import move_paths
from pibridge.workspace.provision.directory_sync import DirectorySync, SyncPass
from pibridge.workspace.sandbox import own_path

CHECKOUT, WORKTREE = r"C:\Users\me\repo", r"D:\pool\1\repo"
MOVED = {
    r"python C:\Users\me\repo\a.py": r"python D:\pool\1\repo\a.py",
    "python C:/Users/me/repo/a.py": "python D:/pool/1/repo/a.py",
    r"cd c:\users\ME\repo": r"cd D:\pool\1\repo",
    r"cd C:\Users\me/repo/src": "cd D:/pool/1/repo/src",
    r'{"at": "C:\\Users\\me\\repo\\a"}': r'{"at": "D:\\pool\\1\\repo\\a"}',
    "open file:///c:/Users/me/repo/a": "open file:///D:/pool/1/repo/a",
    "cd /c/Users/me/repo/src": "cd /d/pool/1/repo/src",
    **{
        text: text
        for text in (
            "cd C:/Users/me/repo2",
            "cd E:/Users/me/repo",
            "cd /mnt/c/Users/me/repo",
            r"cd D:\pool\1\repo",
        )
    },
}


def test_a_path_is_moved_in_the_spelling_that_it_had():
    assert {text: move_paths(text, [CHECKOUT], WORKTREE) for text in MOVED} == MOVED


def test_a_share_is_moved_too():
    assert move_paths("cd //HOST/all/repo/a", [r"\\host\all\repo"], WORKTREE) == (
        "cd D:/pool/1/repo/a"
    )


def test_other_platforms_paths_have_one_spelling():
    assert move_paths(r"/A/b \a\b /a/b", ["/a/b"], "/new") == r"/A/b \a\b /new"


def test_files_are_repointed_whatever_the_spelling(tmp_path):
    mirror = DirectorySync({CHECKOUT: WORKTREE}, SyncPass(), lambda: None)
    for text, moved in MOVED.items():
        (tmp_path / "file").write_text(text)
        mirror.copy(tmp_path / "file", tmp_path / "copy")
        own_path.repoint(tmp_path, ["file"], [CHECKOUT], WORKTREE)
        assert (tmp_path / "copy").read_text() == (tmp_path / "file").read_text() == moved


def test_variables_are_repointed_whatever_the_spelling(monkeypatch):
    monkeypatch.setattr(own_path, "os", SimpleNamespace(path=ntpath, sep="\\", pathsep=";"))
    worktree = SimpleNamespace(path=WORKTREE, checkout=SimpleNamespace(root=CHECKOUT))
    given = {"NODE_PATH": r"c:/Users/me/repo/lib;C:\Users\me\repo;C:\Users\me\repo 2"}
    moved = own_path.variables(given, {CHECKOUT: WORKTREE}, worktree)
    assert moved["NODE_PATH"] == r"D:/pool/1/repo/lib;D:\pool\1\repo;C:\Users\me\repo 2"


GUARDED = """
const { default: guard } = await import(process.argv[1]);
const hooks = {};
guard({ on: (event, hook) => (hooks[event] = hook) });
console.log(JSON.stringify(JSON.parse(process.argv[2]).map((command) => {
  const input = { command };
  return hooks.tool_call({ toolName: "bash", input }, { cwd: "." }) ? "refused" : input.command;
})));
"""


@pytest.mark.parametrize("root", [WORKTREE, r"D:\my pool\repo"])
def test_the_guard_moves_the_same_spellings_or_refuses_them(machine, tmp_path, root):
    guard = Path(pi.__file__).with_name("guard.js")
    told = {"folder": ".", "root": root, "checkouts": [CHECKOUT], "variables": {"PATH": ""}}
    command = ["node", "--input-type=module", "-e", GUARDED, guard, json.dumps([*MOVED])]
    env = {"PATH": str(machine[0]), "HOME": str(tmp_path), "PIBRIDGE_GUARD": json.dumps(told)}
    found = json.loads(subprocess.check_output(command, env=env))
    assert found == [
        moved if root == WORKTREE or moved == text else "refused" for text, moved in MOVED.items()
    ]
