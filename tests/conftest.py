import os
import sys
from collections import Counter
from contextlib import nullcontext

import pytest
from harness import World
from hypothesis import HealthCheck, settings
from preloaded import preloaded
from programs import link_programs, link_quick_programs, provide_pi

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--real-pi", action="store_true", help="use real Pi in every test")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Tests spend a part of their time waiting."""
    return min(2 * (os.cpu_count() or 1), 8)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = Counter()
    for item in items:
        is_surplus = False
        if (cases := item.get_closest_marker("quick_cases")) and not is_marked(item, "thorough"):
            seen[item.function] += 1
            is_surplus = seen[item.function] > cases.args[0]
        if is_surplus or "equip" in item.fixturenames:
            item.add_marker("thorough")


def is_marked(item, *names):
    return any(map(item.get_closest_marker, names))


def pytest_sessionstart(session):
    if not hasattr(session.config, "workerinput"):
        provide_pi()


@pytest.fixture(scope="session")
def real_machine(tmp_path_factory):
    """The arguments of a `World` that has real Pi, and starts the real `pibridge`."""
    programs = link_programs(tmp_path_factory.mktemp("programs"))
    return programs, tmp_path_factory.mktemp("compile-cache")


@pytest.fixture(scope="session")
def quick_machine(tmp_path_factory, real_machine):
    """Those of a `World` that has replay.py for Pi, and a `pibridge` that is loaded already."""
    programs = link_quick_programs(tmp_path_factory.mktemp("programs"))
    env = {"HOME": str(tmp_path_factory.mktemp("home")), "PATH": str(programs), "LANG": "C.UTF-8"}
    with preloaded(env) if sys.platform == "linux" else nullcontext() as run:
        yield programs, real_machine[1], run


@pytest.fixture
def machine(request):
    is_real = is_marked(request.node, "real_pi", "thorough", "hosts")
    is_real = is_real or request.config.getoption("--real-pi")
    return request.getfixturevalue("real_machine" if is_real else "quick_machine")


@pytest.fixture
def world(tmp_path, machine):
    with World(tmp_path.resolve(), *machine) as world:
        yield world


def levels(first, *others):
    return [first, *(pytest.param(level, marks=pytest.mark.thorough) for level in others)]


@pytest.fixture(params=levels("overlay", "none"))
def either_world(request, world):
    """The same world twice: with the sandbox, and without."""
    world.at_level(request.param)
    return world


@pytest.fixture(params=levels("overlay", "copy", "none"))
def each_level(request, world):
    world.at_level(request.param)
    return world


@pytest.fixture(params=levels("overlay", "copy"))
def each_sandbox(request, world):
    world.at_level(request.param)
    return world


@pytest.fixture
def in_process(world, monkeypatch):
    """Gives this very process the world's environment, for tests that call pibridge directly."""
    for name in list(os.environ):
        monkeypatch.delenv(name)
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(world.repo)
    return world


@pytest.fixture
def anyio_backend():
    return "asyncio"
