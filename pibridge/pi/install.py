"""The private runtime, for users with no Pi of their own, and the Pi packages that profiles name.

Only `install_runtime` and `install_packages` download.
"""

import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from pibridge.errors import Refused, UsageError
from pibridge.model.profile import PINNED_PACKAGE
from pibridge.system import files, paths
from pibridge.system.waits import LONG_SECONDS

PI_PACKAGE = "@earendil-works/pi-coding-agent"
PI_VERSION = "1.10.0"
_PROGRAMS = {"nodejs 24.*": None, "ripgrep": "rg", "fd-find": "fd"} | (
    {"bubblewrap": "bwrap"} if sys.platform == "linux" else {}
)

# The packages whose ways pibridge knows.
ADAPTER, SUBAGENTS, WEB = "pi-mcp-adapter", "pi-subagents", "pi-web-access"


def runtime_home() -> Path:
    return paths.data_dir() / "runtime"


def _program_dirs() -> list[Path]:
    prefix = runtime_home() / "programs"
    return [prefix / "bin", prefix, prefix / "Library" / "bin"]  # the last two are Windows'


def tools_dir() -> Path:
    """Holds rg, fd and bwrap alone, so that it can lead PATH without changing anyone's Node."""
    return runtime_home() / "tools"


def _program(name: str) -> str | None:
    return shutil.which(name, path=os.pathsep.join(map(str, _program_dirs())))


def runtime_command() -> tuple[str, ...] | None:
    """How to start the private Pi, if it is installed."""
    node = _program("node") if (runtime_home() / f"ready-{PI_VERSION}").exists() else None
    script = runtime_home() / "pi" / "node_modules" / PI_PACKAGE / "dist" / "bundle" / "cli.js"
    return (node, str(script)) if node else None


def search_path(path: str) -> str:
    """`path`, with the runtime's search tools in front and its Node as a last resort."""
    return os.pathsep.join([str(tools_dir()), with_node(path)]) if tools_dir().is_dir() else path


def with_node(path: str) -> str:
    """`path`, with the runtime's Node as a last resort."""
    last = [str(folder) for folder in _program_dirs() if shutil.which("node", path=folder)]
    return os.pathsep.join([path, *last])


def install_runtime(say: Callable[[str], None]) -> None:
    """Install the runtime unless it is there, telling `say` about each step."""
    from pibridge.system.locks import locked

    with locked(
        files.private_dir(paths.data_dir()) / "runtime.lock", "another download", LONG_SECONDS
    ):
        if runtime_command():
            return
        say(f"Installing a private Pi runtime (about 350 MB) into {runtime_home()}")
        say("  1/2 Node 24, ripgrep, fd and, on Linux, bubblewrap, from conda-forge")
        _install_programs()
        say(f"  2/2 Pi {PI_VERSION}, from npm")
        npm_install(runtime_home() / "pi", [f"{PI_PACKAGE}@{PI_VERSION}"])
        (runtime_home() / f"ready-{PI_VERSION}").touch()


def _install_programs() -> None:
    import asyncio

    try:
        import rattler
    except ImportError:
        raise UsageError(
            "Installing the private runtime needs the `runtime` extra: pip install py-rattler. "
            f"Or install Pi yourself: npm install -g {PI_PACKAGE}."
        ) from None
    downloads = runtime_home() / "downloads"

    async def fetch() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            list(_PROGRAMS),
            gateway=rattler.Gateway(cache_dir=downloads),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records,
            runtime_home() / "programs",
            cache_dir=downloads,
            show_progress=sys.stderr.isatty(),
        )

    try:
        asyncio.run(asyncio.wait_for(fetch(), LONG_SECONDS))
    except Exception as error:  # rattler's errors share no base class
        raise Refused(
            f"Cannot fetch from conda-forge: {str(error) or 'it took too long'}. Check the network."
        ) from None
    files.remove(downloads)
    tools_dir().mkdir(exist_ok=True)
    for program in filter(None, map(_program, filter(None, _PROGRAMS.values()))):
        link = tools_dir() / Path(program).name
        link.unlink(missing_ok=True)
        if sys.platform == "win32":
            shutil.copy2(program, link)
        else:
            link.symlink_to(program)


def npm_install(prefix: Path, packages: Sequence[str], *options: str) -> None:
    """Install npm packages below `prefix`, without running their scripts."""
    from pibridge.system import processes

    path = os.pathsep.join([*map(str, _program_dirs()), os.environ.get("PATH", "")])
    npm = shutil.which("npm", path=path)
    if not npm:
        raise UsageError("npm is not on PATH. Install Node, or run `pibridge runtime install`.")
    quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
    done = processes.run(
        [npm, "install", *quiet, *options, "--prefix", str(prefix), "--", *packages],
        files.private_dir(prefix),
        {**os.environ, "PATH": path, "npm_config_cache": str(prefix / ".cache")},
        LONG_SECONDS,
    )
    files.remove(prefix / ".cache")
    if done.exit_code != 0:
        said = " ".join(done.output.replace("npm error", "").split())[:400] or "it took too long"
        raise Refused(f"npm could not install {', '.join(packages)}: {said}")


def packages_home() -> Path:
    return paths.data_dir() / "packages"


def is_from_npm(package: str) -> bool:
    return package.startswith("npm:")


def package_location(package: str) -> Path:
    """The file or folder for Pi to load, whether or not it is there."""
    if pinned := re.fullmatch(PINNED_PACKAGE, package):
        return _prefix(package) / "node_modules" / pinned[1]
    return Path(os.path.expanduser(package))


def package_name_at(path: Path) -> str | None:
    """The name of the npm package that a folder holds, or that an extension file is part of."""
    path = Path(os.path.realpath(path))
    for folder in [path] if path.is_dir() else path.parents[:2]:
        try:
            return str(json.loads((folder / "package.json").read_bytes())["name"])
        except (OSError, ValueError, LookupError, TypeError):
            continue
    return None


def users_pi_has_adapter() -> bool:
    """It would start the user's MCP servers whatever Pi is told, so must be kept from loading."""
    own = paths.pi_agent_dir()
    if (own / "settings.json").exists() and ADAPTER.encode() in (
        own / "settings.json"
    ).read_bytes():
        return True
    return any(package_name_at(entry) == ADAPTER for entry in own.glob("extensions/*"))


def install_packages(package: str) -> None:
    """Fetch a pinned package, unless another process has just done so."""
    from pibridge.system.locks import locked

    with locked(
        files.private_dir(paths.data_dir()) / "packages.lock", "another download", LONG_SECONDS
    ):
        if package_location(package).exists():
            return
        # Built aside, so that a task never finds half a package.
        draft = packages_home() / ".partial"
        files.remove(draft)
        try:
            # A package's peers are Pi's own modules, which Pi hands to it.
            npm_install(draft, [package.removeprefix("npm:")], "--legacy-peer-deps")
            files.remove(_prefix(package))
            draft.rename(_prefix(package))
        finally:
            files.remove(draft)


def _prefix(package: str) -> Path:
    """Each version has a folder of its own: installing one never disturbs a running task."""
    return packages_home() / package.removeprefix("npm:").replace("/", "+")
