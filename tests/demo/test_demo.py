"""`pibridge demo`, and the package as users install it."""

import signal
import sys
import zipfile
from pathlib import Path

import pytest
from harness import missing, network_env
from terminal import Terminal

from pibridge.demo import tour
from pibridge.demo.scripted_model import ScriptedModel, provider, write_agent_dir
from pibridge.pi import install

pytestmark = pytest.mark.all_real

SOURCE = Path(__file__).parents[2]


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def temporary(world):
    (world.folder / "tmp").mkdir()
    world.env["TMPDIR"] = str(world.folder / "tmp")
    return world.folder / "tmp"


def test_the_tour_runs_on_a_scripted_model_and_leaves_nothing_behind(world, temporary):
    world.configure(default_model="mock/strong", allowed_roots=[str(world.repo)])
    world.env["PI_WORKER_ALLOWED_ROOTS"] = str(world.repo)
    before = files_in(world.home), world.checkout_state()
    shown = world.cli("demo", timeout=400)

    assert shown.returncode == 0, shown.stdout + shown.stderr
    assert "SCRIPTED" in shown.stdout.splitlines()[0]
    assert shown.stdout.count(" merged · scripted") == 4
    assert " finished · 4 tasks: 4 merged · suite passed · " in shown.stdout
    assert " verify_failed · " in shown.stdout and "AssertionError: True != False" in shown.stdout
    assert " tests_changed · " in shown.stdout
    assert " flagged · " in shown.stdout and "sizes.py:2: It has an input and its" in shown.stdout
    assert "scripted/cheap verify_failed → scripted/strong verified" in shown.stdout
    assert "8 files changed" in shown.stdout and "pibridge exec" in shown.stdout[-300:]
    assert not world.asked and not world.processes() and not list(temporary.glob("pibridge-*"))
    assert (files_in(world.home), world.checkout_state()) == before


@pytest.mark.thorough
def test_the_tour_runs_on_the_private_runtime_alone(world):
    if not install.runtime_command():
        missing("the private runtime")
    (data := world.home / ".local/share/pibridge/data").mkdir(parents=True)
    (data / "runtime").symlink_to(install.runtime_home())
    (only_git := world.folder / "only-git").mkdir()
    (only_git / "git").symlink_to(world.programs / "git")
    shown = world.cli("demo", env={"PATH": f"{only_git}:/bin"}, timeout=400)
    assert shown.returncode == 0, shown.stdout + shown.stderr
    assert shown.stdout.count(" merged · scripted") == 4


@pytest.mark.thorough
def test_a_named_model_does_the_work_and_its_failure_is_not_hidden(world):
    with ScriptedModel(tour.reply) as endpoint:
        write_agent_dir(world.agent, {"own": provider(endpoint.url, {"cheap": 1})})
        world.configure(models={"small": "own/cheap"})
        shown = world.cli("demo", "--model", "small", timeout=400)
    assert "SCRIPTED" not in shown.stdout and shown.stdout.count(" merged · own/cheap") == 3
    assert shown.returncode == 1 and "ended as verify_failed" in shown.stderr
    assert world.cli("demo", "--model", "typo").returncode == 2


def test_ctrl_c_stops_the_demos_tasks(world, temporary):
    terminal = Terminal(world, "demo")
    terminal.answer("running")
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.finish() == 1
    assert not world.processes() and not list(temporary.glob("pibridge-*"))


@pytest.mark.thorough
def test_the_wheel_holds_every_file_of_the_package(world):
    copy = world.folder / "source"
    copy.mkdir()
    top = ["pyproject.toml", "README.md", "LICENSE", "pibridge", "installer", "skills"]
    world.must("cp", "-R", *(SOURCE / name for name in top), copy)
    world.must(sys.executable, "-m", "build", "--outdir", world.folder, copy, env=network_env())

    with zipfile.ZipFile(next(world.folder.glob("*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if name.startswith("pibridge/")}
    assert shipped == {
        "pibridge/" + path.relative_to(SOURCE).as_posix().removeprefix("pibridge/")
        for folder in top[3:]
        for path in (SOURCE / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
