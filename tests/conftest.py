import os

import pytest
from harness import World
from hypothesis import HealthCheck, settings
from programs import link_programs, provide_pi

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_sessionstart(session):
    if not hasattr(session.config, "workerinput"):
        provide_pi()


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    return link_programs(tmp_path_factory.mktemp("programs"))


@pytest.fixture(scope="session")
def compile_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("compile-cache")


@pytest.fixture
def world(tmp_path, programs, compile_cache):
    with World(tmp_path.resolve(), programs, compile_cache) as world:
        yield world


@pytest.fixture(params=["overlay", "none"], ids=["sandbox", "no-sandbox"])
def either_world(request, world):
    """The same world twice: with the sandbox, and without."""
    world.at_level(request.param)
    return world


@pytest.fixture(params=["overlay", "copy", "none"])
def each_level(request, world):
    world.at_level(request.param)
    return world


@pytest.fixture(params=["overlay", "copy"])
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
