"""A head that dies once its journal says `done`, and before the store has heard."""

import pytest
from harness import FIX, FIXED, until
from queues import line_up, queue_stopped

pytestmark = pytest.mark.not_about_pi

HOOK = """
import errno, os, pathlib

def is_first(name):
    try:
        os.mkdir(os.path.join(os.path.dirname(__file__), name))
    except FileExistsError:
        return False
    return True

def replace(source, target, real=os.replace):
    real(source, target)
    if os.path.basename(target) == "done" and is_first("death"):
        os.kill(os.getpid(), 9)

def read_bytes(path, real=pathlib.Path.read_bytes):
    if {is_unreadable_once} and path.name == "done" and is_first("failure"):
        raise OSError(errno.EIO, "Input/output error")
    return real(path)

os.replace, pathlib.Path.read_bytes = replace, read_bytes
"""


def hooked(world, is_unreadable_once=False):
    (folder := world.folder / "hook").mkdir()
    (folder / "sitecustomize.py").write_text(HOOK.format(is_unreadable_once=is_unreadable_once))
    return {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize("merge", ["apply", "commit"])
@pytest.mark.quick_cases(1)
def test_the_write_counts_and_can_be_undone(world, merge):
    world.name_the_user()
    task_id = world.start(world.script(FIX), "--merge", merge, env=hooked(world))
    until(lambda: (world.folder / "hook/death").exists() and not world.processes())
    assert world.stored("SELECT status FROM tasks") == [("merging",)]
    assert (world.result(task_id)["status"], world.read("calc.py")) == ("merged", FIXED)
    assert world.json("undo", task_id)["status"] == "undone"


@pytest.mark.thorough
@pytest.mark.parametrize("is_unreadable_once", [False, True])
def test_a_rider_learns_that_it_was_merged_even_if_the_first_recovery_fails(
    world, is_unreadable_once
):
    envs = dict.fromkeys("ab", hooked(world, is_unreadable_once))
    with queue_stopped(world):
        ids = line_up(world, ["a", "b"], "true", envs)
        world.write({"mine": ""})
    until(lambda: not world.processes(), 30)
    assert (world.folder / "hook/failure").exists() == is_unreadable_once
    assert [task["status"] for task in world.result(*ids)] == ["merged"] * 2
    assert len(list(world.repo.glob(".git/pibridge/merges/*"))) == 2
    assert world.exec(world.script(FIX))["status"] == "merged"
