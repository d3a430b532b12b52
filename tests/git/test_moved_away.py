"""The user moves their repository just as one of our git commands is at work in it."""

import pytest

from pibridge.errors import GitError
from pibridge.git import refs
from pibridge.git.command import Git
from pibridge.system.locks import try_lock

# Git has found the repository by the time that it answers `start`.
MOVING = """#!/bin/sh
[ "$1" = version ] && exec {git} version
mkfifo {folder}/said
{{ echo start; read ok < {folder}/said; mv {folder}/repo {folder}/moved; cat; echo commit; }} |
  {git} "$@" > {folder}/said
"""


@pytest.mark.parametrize("whose", ["the repository's", "a worktree's"])
def test_git_leaves_no_folders_where_the_repository_was(in_process, monkeypatch, whose):
    world, head = in_process, in_process.git("rev-parse", "HEAD")
    world.git("worktree", "add", "-q", "--detach", linked := world.folder / "linked")
    git, ref = refs.of_repository(world.repo / ".git"), "refs/pibridge/t-000000"
    if whose == "a worktree's":
        git, ref = Git(linked, {"GIT_DIR": str(world.repo / ".git/worktrees/linked")}), "HEAD"
    world.add_program("git", MOVING.format(git=world.programs / "git", folder=world.folder))
    monkeypatch.setenv("PATH", world.env["PATH"])
    with pytest.raises(GitError):
        git.set_refs({ref: head})
    assert not world.repo.exists() and (world.folder / "moved/calc.py").exists()


def test_a_lock_has_one_holder_and_makes_no_folder(tmp_path):
    held = try_lock(tmp_path / "lock")
    assert held and not try_lock(tmp_path / "lock")
    held.release()
    try_lock(tmp_path / "lock").release()
    with pytest.raises(FileNotFoundError):
        try_lock(tmp_path / "moved/.git/lock")
    assert not (tmp_path / "moved").exists()


def test_a_command_that_merely_fails_removes_no_empty_folder(in_process):
    (in_process.repo / ".git/refs/empty").mkdir()
    with pytest.raises(GitError):
        Git(in_process.repo).run("cat-file", "-e", "absent")
    assert (in_process.repo / ".git/refs/empty").is_dir()
