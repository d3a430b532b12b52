"""Real Pi, and the other programs that the tests and the benchmarks run."""

import asyncio
import functools
import os
import re
import shlex
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import plain_workspace

from pibridge.errors import UsageError
from pibridge.pi import install, models
from pibridge.pi.install import install_runtime
from pibridge.system import files, paths
from pibridge.system.locks import locked

NEEDED = ["node", "npm", "rg", "fd", *(["bwrap"] if sys.platform == "linux" else [])]
# A worker lives for a second, which is too short for optimising or collecting garbage to pay.
SHORT_LIVED = ["--no-opt", "--no-maglev", "--no-sparkplug", "--single-threaded-gc"]
SHORT_LIVED += ["--no-wasm-tier-up", "--no-wasm-dynamic-tiering"]
SHORT_LIVED += ["--min-semi-space-size=64", "--max-semi-space-size=64"]


@functools.cache
def own_pi():
    """The command of the Pi on PATH, if it and the programs that go with it will do."""
    if all(map(shutil.which, ["pi", *NEEDED])):
        try:
            return models.find_pi("pi", cached=False).command
        except UsageError:
            pass
    return None


def provide_pi():
    if not own_pi():
        install_runtime(lambda line: print(line, flush=True))


def from_conda_forge(spec, prefix=None):
    """The `bin` folder of a package. With no `prefix`, it is kept beside the private runtime."""
    import rattler

    prefix = files.private_dir(prefix or paths.data_dir() / "for-tests" / re.sub(r"\W+", "-", spec))

    async def fetch(downloads):
        gateway = rattler.Gateway(cache_dir=downloads)
        machine = rattler.VirtualPackage.detect()
        found = await rattler.solve(
            ["conda-forge"], [spec], gateway=gateway, virtual_packages=machine
        )
        await rattler.install(found, prefix, cache_dir=downloads, show_progress=False)

    with locked(prefix / "lock", "another download", 1800):
        if not (prefix / "ready").exists():
            with files.scratch() as downloads:
                asyncio.run(fetch(downloads))
            (prefix / "ready").touch()
    return prefix / "bin"


def use_recent_git(world):
    """Put a git that knows reftables at the front of the world's PATH."""
    git = from_conda_forge("git >=2.45") / "git"
    world.add_program("git", f'#!/bin/sh\nexec {shlex.quote(str(git))} "$@"\n')


def link_programs(folder):
    """Fill the folder that leads a world's PATH, and return it."""
    search = os.environ["PATH"] if own_pi() else install.search_path("")
    for name in NEEDED:
        (folder / name).symlink_to(Path(shutil.which(name, path=search)).resolve())
    (folder / "git").symlink_to(shutil.which("git"))
    write_pi(folder, own_pi() or install.runtime_command())
    write_python(folder, sys.executable)
    return folder


def link_quick_programs(folder, *, real_workers):
    """The same, with replay.py for Pi, and a Python that runs no .pth files as it starts.

    With `real_workers`, replay.py only lists the models.
    """
    link_programs(folder)
    here = str(Path(__file__).parent)
    replay = f"import sys; sys.path[:0] = [{here!r}]; import replay; replay.Worker().serve()"
    if real_workers:
        *node, script = own_pi() or install.runtime_command()
        write_script(folder / "real-pi", [*node, *(SHORT_LIVED if node else ()), script])
    real = f'[ "${plain_workspace.VARIABLE}" ] || exec {folder}/real-pi "$@"'
    first = f'case "$*" in *" --session "*) {real};; esac\n' * real_workers
    write_pi(folder, [os.path.realpath(sys.executable), "-IS", "-c", replay], first)
    venv.create(folder / "venv", symlinks=True)
    (site,) = folder.glob("venv/lib/*/site-packages")
    (site / "tools.pth").write_text(sysconfig.get_path("purelib"))
    write_python(folder, str(folder / "venv/bin/python"))
    return folder


@functools.cache
def pi_version():
    return models.find_pi("pi", cached=False).version if own_pi() else install.PI_VERSION


def write_pi(folder, command, first=""):
    """Every new world asks for the version, which would cost a start of Node each time."""
    version = f'[ "$1" = --version ] && echo {pi_version()} && exit\n'
    write_script(folder / "pi", command, version + first)


def write_python(folder, python):
    for name, arguments in (("python", []), ("python3", []), ("pytest", ["-m", "pytest"])):
        write_script(folder / name, [python, *arguments])


def write_script(path, command, first=""):
    path.write_text(f'#!/bin/sh\n{first}exec {shlex.join(command)} "$@"\n')
    path.chmod(0o755)
