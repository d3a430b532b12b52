"""A path in the wrong case, on a simulation of macOS.

REPO is a symlink to repo, which `realpath` is made to overlook. So, as there, both names work,
Python keeps the one that it was given, and git and F_GETPATH give the true one.
"""

import fcntl
import os

import pytest
from other_platforms import pretend_platform

from pibridge.config import Settings
from pibridge.model.request import Request
from pibridge.supervisor import planning, queries
from pibridge.system import paths

F_GETPATH = 50


@pytest.fixture
def shouted(in_process, monkeypatch):
    in_process.commit({"sub/a.txt": "a\n"})
    (in_process.folder / "REPO").symlink_to("repo")
    (in_process.repo / "SUB").symlink_to("sub")
    real_fcntl = fcntl.fcntl

    def with_getpath(descriptor, command, argument=0):
        if command != F_GETPATH:
            return real_fcntl(descriptor, command, argument)
        return os.readlink(b"/proc/self/fd/%d" % descriptor).ljust(len(argument), b"\0")

    monkeypatch.setattr(os.path, "realpath", lambda path, strict=False: os.path.abspath(path))
    monkeypatch.setattr(fcntl, "fcntl", with_getpath)
    monkeypatch.setattr(fcntl, "F_GETPATH", F_GETPATH, raising=False)
    pretend_platform(monkeypatch, "darwin", paths)
    return in_process.folder / "REPO"


@pytest.mark.parametrize("mode", ["implement", "explore"])
def test_a_plan_has_the_true_names_and_knows_the_callers(in_process, shouted, mode):
    request = Request("x", str(shouted / "SUB"), mode=mode, scope=(f"{shouted}/sub/a.txt",))
    plan = planning.make_plan(request, Settings())
    assert (plan.root, plan.directory, plan.scope) == (str(in_process.repo), "sub", ("sub/a.txt",))
    assert str(shouted) in plan.spellings


def test_the_listing_finds_the_root_that_is_stored(in_process, shouted):
    assert queries.root_of(str(shouted / "SUB")) == str(in_process.repo)


def test_an_allowed_root_may_be_in_the_wrong_case(in_process, shouted):
    settings = Settings(allowed_roots=(str(shouted),))
    assert planning.allowed_workdir(str(in_process.repo), settings) == in_process.repo
