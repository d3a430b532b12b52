"""Which files a worker's tools may read and write, where nothing can be laid over the user's.

Package managers fail on a cache that is read-only, so the real ones can be written. But a worker
that edited a cached package would change what verify runs. A package manager finds its cache by
itself, and a worker must name it: so a command that names a cache can only read them.
"""

import re
import sys
from collections.abc import Collection
from pathlib import Path

from pibridge.confinement.base import ToolNeeds
from pibridge.confinement.off_limits import OffLimits
from pibridge.workspace.sandbox import user_setup
from pibridge.workspace.sandbox.base import WorkerView
from pibridge.workspace.sandbox.bubblewrap import is_inside
from pibridge.workspace.sandbox.container_engines import DAEMON_REGISTRIES
from pibridge.workspace.sandbox.in_place.rules import Access

_ON_LINUX = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm")
_DEVICES = [Path("/dev", name) for name in _ON_LINUX] if sys.platform == "linux" else [Path("/dev")]
_CARGO_LOCKS = (".package-cache", ".package-cache-mutate")
_OTHER_WAYS_TO_A_CACHE = (
    r"\$\{?\w*(CACHE|GOPATH|GRADLE_USER_HOME)|CARGO_HOME\W+(registry|git)",
    r"[(`](go (env|list)|\w+ (cache dir|store path|config get))",
    r"cache (clean|purge|prune|clear|remove)|store prune|go clean [^;&|]*cache",
)


def caches(view: WorkerView) -> set[Path]:
    found = {cache.resolve() for cache in user_setup.tool_caches() if cache.is_dir()}
    home = Path.home().resolve()
    return {
        one for one in found if not is_inside(one, view.access) and one not in (home, *home.parents)
    }


def naming_pattern(folders: Collection[Path], stand_in_home: Path) -> str:
    """Matches a command that names one of these caches, or the whole folder around it."""
    home = Path.home().resolve()
    homes = "|".join(re.escape(str(one)) for one in {home, Path.home(), stand_in_home})

    def spelt(paths: Collection[Path], start: str) -> str:
        below = [re.escape(str(p.relative_to(home))) for p in paths if home in p.parents]
        others = [re.escape(str(p)) for p in paths if home not in p.parents]
        return "|".join([*[f"({start})({'|'.join(below)})"] * bool(below), *others]) or "(?!)"

    at_home, after_cd = rf"(~|HOME\W?\W?|{homes})/", r"""[\s"']"""
    around = {folder.parent for folder in folders if home in folder.parent.parents}
    itself = rf"({spelt(folders, f'{at_home}|{after_cd}')})(?![\w.-])"  # ~/.cargo/registry/src/…
    all_around = rf"({spelt(around, at_home)})/?(?![\w./-])"  # ~/.cargo/*, but not ~/.cargo/bin
    return "|".join([itself, all_around, *_OTHER_WAYS_TO_A_CACHE])


def access(
    view: WorkerView,
    needs: ToolNeeds,
    kept: OffLimits,
    hidden: Collection[Path],
    written: Collection[Path],
) -> dict[Path, Access]:
    """`hidden` is closed besides the secrets, and `written` are the caches."""
    home, readable = Path.home().resolve(), needs.reach.readable_paths
    cargo = Path(needs.env.get("CARGO_HOME") or home / ".cargo").resolve()
    environments = (cache / "virtualenvs" for cache in written if cache.name == "pypoetry")
    usual = {
        **dict.fromkeys(kept.private, Access.NONE),
        **dict.fromkeys([home, *kept.needed], Access.READ),
        **dict.fromkeys([*written, *(cargo / name for name in _CARGO_LOCKS)], Access.WRITE),
        **dict.fromkeys(_DEVICES, Access.WRITE),
        **dict.fromkeys(environments, Access.READ),
    }
    gradles = Path(needs.env.get("GRADLE_USER_HOME") or home / ".gradle", "daemon").resolve()
    daemons = filter(Path.is_dir, (gradles, *(home / name for name in DAEMON_REGISTRIES)))
    closed = {*hidden, *kept.secrets, *daemons}
    closed = {path for path in closed if not path.is_socket() and not is_inside(path, readable)}
    overruled = closed.union(path for path, may in view.access.items() if may == Access.WRITE)
    found = {
        path: may for path, may in usual.items() if overruled.isdisjoint([path, *path.parents])
    }
    found |= {**view.access, **dict.fromkeys(closed, Access.NONE)}
    for path in map(Path.resolve, (*kept.programs, *readable, *needs.readable)):
        nearest = next((folder for folder in path.parents if folder in found), None)
        if nearest and not found[nearest]:
            found.setdefault(path, Access.READ)
    return found
