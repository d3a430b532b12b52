import gc
import os
import sys
from collections import Counter
from contextlib import nullcontext

import accounts
import plain_workspace
import pytest
from harness import World
from hypothesis import HealthCheck, settings
from preloaded import preloaded
from programs import link_programs, link_quick_programs, provide_pi
from review_kit import LINES

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
ALL_REAL = ("all_real", "hosts")
AT_EACH_LEVEL = {"either_world", "each_level", "each_confinement"}
IS_ALL_THOROUGH = pytest.StashKey[bool]()  # the test has no case in the quick set


def pytest_addoption(parser):
    parser.addoption("--all-real", action="store_true", help="use no stand-in in any test")
    about = "as on macOS or a stock Ubuntu: tasks run at `confined`, and some tests are skipped"
    parser.addoption("--without-namespaces", action="store_true", help=about)


def pytest_configure(config):
    World.has_namespaces = not config.getoption("--without-namespaces")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Tests spend a part of their time waiting."""
    return min((os.cpu_count() or 1) + 1, 8)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = Counter()
    for item in items:
        is_surplus = False
        if (cases := item.get_closest_marker("quick_cases")) and not is_marked(item, "thorough"):
            seen[item.function] += 1
            is_surplus = seen[item.function] > cases.args[0]
        if not World.has_namespaces and not AT_EACH_LEVEL.isdisjoint(item.fixturenames):
            item.add_marker("real_pi")
        if is_surplus or "equip" in item.fixturenames:
            item.add_marker("thorough")
    quick = {item.function for item in items if not is_marked(item, "thorough", *ALL_REAL)}
    for item in items:
        item.stash[IS_ALL_THOROUGH] = item.function not in quick


def pytest_collection_finish():
    gc.freeze()  # or every full collection would search all that the tests import


def is_marked(item, *names):
    return any(map(item.get_closest_marker, names))


def is_plain(item):
    return is_marked(item, "plain_workspace") and not is_marked(item, "real_workspace")


def pytest_sessionstart(session):
    if not hasattr(session.config, "workerinput"):
        provide_pi()


@pytest.fixture(scope="session")
def machines(tmp_path_factory):
    """The arguments of a `World`, by how much of it is the real thing."""
    new, cache = tmp_path_factory.mktemp, tmp_path_factory.mktemp("compile-cache")
    real = link_programs(new("programs"))
    env = {"HOME": str(new("home")), "PATH": str(real), "LANG": "C.UTF-8"}
    with preloaded(env, reuses=True) if sys.platform == "linux" else nullcontext() as run:
        yield {
            "replayed": (link_quick_programs(new("programs"), real_workers=False), cache, run),
            "real_pi": (link_quick_programs(new("programs"), real_workers=True), cache, run),
            "thorough": (real, cache, run),
            "all_real": (real, cache),
        }


@pytest.fixture
def machine(request, machines):
    if request.config.getoption("--all-real") or is_marked(request.node, *ALL_REAL):
        return machines["all_real"]
    if request.node.stash[IS_ALL_THOROUGH] and not is_marked(request.node, "not_about_pi"):
        return machines["thorough"]
    return machines["real_pi" if is_marked(request.node, "real_pi") else "replayed"]


@pytest.fixture
def world(request, tmp_path, machine, machines):
    with World(tmp_path.resolve(), *machine) as world:
        if machine is machines["replayed"] and is_plain(request.node):
            world.env[plain_workspace.VARIABLE] = "1"
        yield world


def levels(first, *others):
    """Without a sandbox, all that confines the tools is the guard inside Pi."""
    marks = {"copy": [pytest.mark.thorough], "none": [pytest.mark.thorough, pytest.mark.real_pi]}
    marks["confined"] = marks["none"]
    return [first, *(pytest.param(level, marks=marks[level]) for level in others)]


def or_else(level, other):
    return other if level == "overlay" and not World.has_namespaces else level


@pytest.fixture(params=levels("overlay", "none"))
def either_world(request, world):
    """The same world twice: with the sandbox, and without."""
    world.at_level(or_else(request.param, "none"))
    return world


@pytest.fixture(params=levels("overlay", "copy", "none"))
def each_level(request, world):
    world.at_level(or_else(request.param, "none"))
    return world


@pytest.fixture(params=levels("overlay", "copy"))
def each_sandbox(request, world):
    world.at_level(request.param)
    return world


@pytest.fixture(params=levels("overlay", "copy", "confined"))
def each_confinement(request, world):
    """For what a worker can reach. Without namespaces, the user's own commands are not confined."""
    world.at_level(or_else(request.param, "confined"))
    return world


ACCOUNTS = ["overlay-login-ordinary", "copy-login-root", "copy-keys-ordinary"]
ACCOUNTS += ["confined-keys-ordinary", "confined-login-root"]
IN_FULL = [pytest.mark.thorough, pytest.mark.all_real]


@pytest.fixture(
    params=[
        pytest.param("overlay-keys-root", marks=pytest.mark.real_pi),
        *(pytest.param(name, marks=IN_FULL) for name in ACCOUNTS),
    ]
)
def each_account(request, world):
    """With real Pi. Each pair of a level, a kind of Pi and a kind of user occurs once."""
    level, pi, user = request.param.split("-")
    world.at_level(or_else(level, "confined"))
    if World.has_namespaces:  # by which it becomes another user
        accounts.become(world, user)
    if pi == "login":
        accounts.log_in(world)
    yield world
    keys = {asked.key for asked in world.asked}
    assert keys == {accounts.ACCESS_TOKEN if pi == "login" else "scripted"}


@pytest.fixture
def in_process(world, monkeypatch):
    """Gives this very process the world's environment, for tests that call pibridge directly."""
    for name in list(os.environ):
        monkeypatch.delenv(name)
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(world.repo)
    with world.preloaded.starting_runners() if world.preloaded else nullcontext():
        yield world


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def reviewer(world):
    """A user who can commit, with a file that has room for several tasks."""
    world.name_the_user()
    world.commit({"big.txt": LINES})
    return world
