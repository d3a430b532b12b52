"""The Pi packages that profiles name. Only `install` downloads."""

import json
import os
import re
from pathlib import Path

from pibridge.pi import runtime
from pibridge.profile import PINNED_PACKAGE
from pibridge.system import files, paths
from pibridge.system.waits import LONG_SECONDS

# The packages whose ways pibridge knows.
ADAPTER, SUBAGENTS, WEB = "pi-mcp-adapter", "pi-subagents", "pi-web-access"


def home() -> Path:
    return paths.data_dir() / "packages"


def is_from_npm(package: str) -> bool:
    return package.startswith("npm:")


def location(package: str) -> Path:
    """The file or folder for Pi to load, whether or not it is there."""
    if pinned := re.fullmatch(PINNED_PACKAGE, package):
        return _prefix(package) / "node_modules" / pinned[1]
    return Path(os.path.expanduser(package))


def name_at(path: Path) -> str | None:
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
    return any(name_at(entry) == ADAPTER for entry in own.glob("extensions/*"))


def install(package: str) -> None:
    """Fetch a pinned package, unless another process has just done so."""
    from pibridge.system.locks import locked

    with locked(
        files.private_dir(paths.data_dir()) / "packages.lock", "another download", LONG_SECONDS
    ):
        if location(package).exists():
            return
        # Built aside, so that a task never finds half a package.
        draft = home() / ".partial"
        files.remove(draft)
        try:
            # A package's peers are Pi's own modules, which Pi hands to it.
            runtime.npm_install(draft, [package.removeprefix("npm:")], "--legacy-peer-deps")
            files.remove(_prefix(package))
            draft.rename(_prefix(package))
        finally:
            files.remove(draft)


def _prefix(package: str) -> Path:
    """Each version has a folder of its own: installing one never disturbs a running task."""
    return home() / package.removeprefix("npm:").replace("/", "+")
