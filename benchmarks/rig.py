"""What the benchmarks share: the tests' scratch machine, and a gauge for memory."""

import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import cluster_kit
import harness
import mcp_client
import registry
import small_disk
from preloaded import preloaded
from programs import link_programs, link_quick_programs, provide_pi

__all__ = [
    "add_files",
    "cluster_kit",
    "harness",
    "mcp_client",
    "peak_of",
    "quick_machine",
    "registry",
    "runners",
    "scratch_world",
    "settle",
    "small_disk",
    "start_afresh",
]


@contextmanager
def scratch_world():
    provide_pi()
    with tempfile.TemporaryDirectory(prefix="pibridge-benchmark-") as name:
        folder = Path(name).resolve()
        (folder / "programs").mkdir()
        programs = link_programs(folder / "programs")
        with harness.World(folder, programs, folder / "compile-cache") as world:
            (folder / "compile-cache").mkdir()
            world.configure(sandbox="auto")
            yield world


@contextmanager
def quick_machine(folder, env, *, real_workers):
    """The arguments of a `World` whose commands are forks of one process, started with `env`."""
    provide_pi()
    programs, cache, home = (folder / name for name in ("programs", "compile-cache", "home"))
    for made in (programs, cache, home):
        made.mkdir()
    link_quick_programs(programs, real_workers=real_workers)
    with preloaded({"HOME": str(home), "PATH": str(programs), "LANG": "C.UTF-8"} | env) as run:
        yield programs, cache, run


def settle(world):
    """Runners tidy up after their task has ended."""
    harness.until(lambda: not world.processes(), 300)


def add_files(world, count):
    world.git("config", "gc.auto", "0")
    world.commit({f"d{n // 100}/f{n}.txt": f"file {n}\n" * 40 for n in range(count)})
    world.git("gc", "-q")


def start_afresh(world):
    settle(world)
    world.git("clean", "-fdxq")
    world.git("checkout", "-q", ".")
    world.commit({"NOTES.md": f"{time.time()}\n"})  # a new base, whose verdict is not known
    time.sleep(1.1)  # git looks closely at files as young as its index
    world.git("status")


def runners(world):
    found = []
    for process in world.processes():
        with suppress(psutil.Error):
            if "pibridge.runner" in process.cmdline()[:4]:
                found.append(process)
    return found


@contextmanager
def peak_of(megabytes, every):
    """Yields a list whose one item is the most that `megabytes()` has returned."""
    peak, done = [0.0], threading.Event()

    def sample():
        while not done.wait(every):
            with suppress(psutil.Error):
                peak[0] = max(peak[0], megabytes())

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()
