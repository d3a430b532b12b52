"""Python environments, and the editable installs by which they lead back to the checkout."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from pibridge.system.shell import path_pattern

SCRIPTS = "Scripts" if sys.platform == "win32" else "bin"
_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "Pipfile")


def is_project(root: Path, directory: str) -> bool:
    return any((f / name).exists() for f in (root, root / directory) for name in _MANIFESTS)


def is_environment(folder: Path) -> bool:
    return os.path.isfile(folder / "pyvenv.cfg")


def activated() -> Path | None:
    named = os.environ.get("VIRTUAL_ENV")
    return Path(named) if named and is_environment(Path(named)) else None


def kept_elsewhere(root: Path) -> Path | None:
    """The environment that Poetry or Pipenv finds by the project's path, with none activated."""
    import base64
    import hashlib

    import platformdirs

    digest = hashlib.sha256(os.fsencode(os.path.normcase(root))).digest()
    cache = os.environ.get("POETRY_CACHE_DIR") or platformdirs.user_cache_dir("pypoetry", False)
    poetry = Path(os.environ.get("POETRY_VIRTUALENVS_PATH") or Path(cache, "virtualenvs"))
    found = list(poetry.glob(f"*-{base64.urlsafe_b64encode(digest).decode()[:8]}-py*"))
    pipenv = Path(os.environ.get("WORKON_HOME") or platformdirs.user_data_dir("virtualenvs", False))
    notes = pipenv.glob("*/.project") if (root / "Pipfile").exists() else ()
    found += [note.parent for note in notes if note.read_bytes().strip() == os.fsencode(root)]
    return max(filter(is_environment, found), key=os.path.getmtime, default=None)


def package_folders(environment: Path) -> list[Path]:
    return [*environment.glob("lib/*py*/site-packages"), *environment.glob("Lib/site-packages")]


def installs(environment: Path, root: Path) -> bool:
    """Whether the environment has an editable install of something in the checkout."""
    sites = package_folders(environment)
    links = (f for site in sites for name in ("*.pth", "_*.py") for f in site.glob(name))
    pattern = path_pattern([str(root)])
    return any(re.search(pattern, os.fsdecode(f.read_bytes())) for f in links if f.is_file())


def redirection(env: Mapping[str, str], checkout: Path, worktree: Path) -> dict[str, str]:
    """The variables that make any Python import the worktree's code in place of the checkout's."""
    search = [str(Path(__file__).with_name("startup")), env.get("PYTHONPATH")]
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, search)),
        "PIBRIDGE_IMPORTS": f"{worktree}\n{checkout}",
    }
