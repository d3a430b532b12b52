"""A task's dependencies: installing those that it adds, and finding its Python environment.

What a task adds to a manifest is installed in the workspace alone. Cargo, Go, Maven and their like
fetch what they lack by themselves, and need nothing from here.

A Python environment's editable installs lead back to the checkout, and must be redirected.
"""

import json
import os
import posixpath
import re
import shlex
import sys
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pibridge.git import trees
from pibridge.git.checkout import Checkout
from pibridge.git.worktree import Worktree
from pibridge.model.change import Dependency
from pibridge.model.request import Check
from pibridge.system.shell import path_pattern
from pibridge.workspace import relative_paths

# By lockfile: how a workspace installs, and what the user is told to run.
_NODE = {
    "pnpm-lock.yaml": ("pnpm install --prefer-offline --no-frozen-lockfile", "pnpm install"),
    "yarn.lock": ("yarn install", "yarn install"),
    "bun.lock": ("bun install", "bun install"),
    "package-lock.json": ("npm install --prefer-offline --no-audit --no-fund", "npm install"),
}
_PYTHON = {
    "uv.lock": ("uv sync --inexact", "uv sync"),
    "poetry.lock": ("poetry lock -n && poetry install -n", "poetry install"),
}
_AS_LOCKED = {"uv.lock": "uv sync --frozen --inexact", "poetry.lock": "poetry install -n"}
_REQUIREMENTS = re.compile(r"(^|/)([^/]*requirements[^/]*|requirements/[^/]+)\.txt$")
_NODE_KEYS = ("dependencies", "devDependencies", "optionalDependencies")

SCRIPTS = "Scripts" if sys.platform == "win32" else "bin"
_READ_BY_UV = ("pyproject.toml", "uv.toml", "setup.py", "setup.cfg")
_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "Pipfile")


class InstallCommand(NamedTuple):
    run: Check | None  # None where there is no environment to install into
    by_hand: str  # what the user runs in the checkout
    dependencies: tuple[Dependency, ...]
    is_inherited: bool  # an earlier task added them, and the user has not installed them yet


class DependencyInstaller(NamedTuple):
    checkout: Checkout
    environment: Path | None  # the user's Python environment, where they have it
    merged: Sequence[Dependency]  # what earlier tasks added

    def needed(self, base: str, tree: str) -> list[InstallCommand]:
        changed = [d.path for d in trees.deltas(self.checkout.git, base, tree) if d.new]
        added = {
            path: sorted(self._declared(tree, path) - self._declared(base, path))
            for path in changed
            if _is_manifest(path)
        }
        relocked = {path for path in changed if posixpath.basename(path) in _NODE | _PYTHON}
        for lockfile in relocked:
            manifest = "package.json" if posixpath.basename(lockfile) in _NODE else "pyproject.toml"
            added.setdefault(posixpath.join(posixpath.dirname(lockfile), manifest), [])
        found = [self._install(tree, path, new, relocked) for path, new in added.items()]
        for manifest, name in dict.fromkeys((one.manifest, one.name) for one in self.merged):
            if not self._is_installed(manifest, name):
                still = [entry for entry in self._declared(tree, manifest) if entry[0] == name]
                install = self._install(tree, manifest, still, set())
                found.append(install and install._replace(is_inherited=True))
        return [install for install in found if install]

    def _install(
        self, tree: str, manifest: str, entries: list[tuple[str, str]], relocked: set[str]
    ) -> InstallCommand | None:
        dependencies = tuple(Dependency(manifest, name) for name, _ in entries)
        folder, name = posixpath.split(manifest)
        tools = {"package.json": _NODE, "pyproject.toml": _PYTHON}.get(name, {})
        places = [*relative_paths.parents(manifest), ""]
        lockfiles = (
            relative_paths.joined(place, lockfile) for place in places for lockfile in tools
        )
        lockfile = next((p for p in lockfiles if self.checkout.git.resolve(f"{tree}:{p}")), None)
        if not entries and lockfile not in relocked:
            return None
        if name == "package.json" and folder and not self._has_node_packages(places):
            return None  # an example or a fixture, which the user does not install either
        if lockfile or name == "package.json":
            folder, tool = posixpath.split(lockfile) if lockfile else (folder, "package-lock.json")
            command, by_hand = tools[tool]
            if lockfile in relocked:
                command = _AS_LOCKED.get(tool, command)
            where = f"cd {_quoted([folder])} && " if folder else ""
            return InstallCommand(Check(command, folder), where + by_hand, dependencies, False)
        what = (
            ["-r", f"./{manifest}"] if name.endswith(".txt") else ["--", *(s for _, s in entries)]
        )
        by_hand = f"pip install {_quoted(what)}".replace(" -- ", " ").replace(" ./", " ", 1)
        if not self.environment:
            return InstallCommand(None, by_hand, dependencies, False)
        has_pip = any((site / "pip").is_dir() for site in package_folders(self.environment))
        pip = "python -m pip install --no-input" if has_pip else "uv pip install"
        return InstallCommand(Check(f"{pip} {_quoted(what)}"), by_hand, dependencies, False)

    def _has_node_packages(self, places: Iterable[str]) -> bool:
        root = self.checkout.root
        return any((root / p / n).exists() for p in places for n in ("node_modules", ".pnp.cjs"))

    def _is_installed(self, manifest: str, name: str) -> bool:
        """Whether the user's own set-up has this dependency."""
        if manifest.endswith("package.json"):
            places = [
                self.checkout.root / place for place in (*relative_paths.parents(manifest), "")
            ]
            maps = [p / ".pnp.cjs" for p in places if (p / ".pnp.cjs").is_file()]
            return any((place / "node_modules" / name).exists() for place in places) or any(
                json.dumps(name).encode() in path.read_bytes() for path in maps
            )
        if not self.environment:
            return True  # there is no telling, and nowhere to install it
        sites = package_folders(self.environment)
        found = (info.name.partition("-")[0] for site in sites for info in site.glob("*-info"))
        return name in map(_python_name, found)

    def _declared(self, tree: str, manifest: str) -> set[tuple[str, str]]:
        """Each dependency's name, and all that the manifest says about it."""
        text = trees.read(self.checkout.git, f"{tree}:{manifest}") or ""
        with suppress(ValueError, AttributeError, TypeError):  # the check will fail on it too
            if manifest.endswith("package.json"):
                data = json.loads(text)
                return {(n, str(v)) for key in _NODE_KEYS for n, v in data.get(key, {}).items()}
            if manifest.endswith(".toml"):
                lines = list(_of_pyproject(tomllib.loads(text)))
            else:
                lines = [re.split(r"(^|\s)#", line)[0].strip() for line in text.splitlines()]
            named = [line for line in lines if re.match(r"(-e +)?[\w./]", line)]
            return {(_python_name(line), line) for line in named}
        return set()


def _is_manifest(path: str) -> bool:
    is_named = posixpath.basename(path) in ("package.json", "pyproject.toml")
    return is_named or bool(_REQUIREMENTS.search(path))


def _of_pyproject(data: dict[str, Any]) -> Iterator[str]:
    project, poetry = data.get("project", {}), data.get("tool", {}).get("poetry", {})
    groups = {**project.get("optional-dependencies", {}), **data.get("dependency-groups", {})}
    for group in (project.get("dependencies", []), *groups.values()):
        yield from (entry for entry in group if isinstance(entry, str))
    for table in (poetry, *poetry.get("group", {}).values()):
        yield from (name for name in table.get("dependencies", {}) if name != "python")


def _python_name(requirement: str) -> str:
    """Of `Some.Name[extra]>=1`, or of a path such as `./wheels/some_name-1.0.whl`."""
    word = re.split(r"[\s\[<>=!~;@]", requirement.removeprefix("-e").strip())[0].rstrip("/")
    name = re.sub(r"-\d.*\.(whl|tar\.gz|zip)$", "", word.rpartition("/")[2])
    return re.sub(r"[-_.]+", "-", name).lower()


def _quoted(words: Sequence[str]) -> str:
    if sys.platform == "win32":
        return " ".join('"{}"'.format(re.sub(r'["%]', "", word)) for word in words)
    return shlex.join(words)


def is_python_project(root: Path, directory: str) -> bool:
    return any((f / name).exists() for f in (root, root / directory) for name in _MANIFESTS)


def is_python_environment(folder: Path) -> bool:
    return os.path.isfile(folder / "pyvenv.cfg")


def nearest_environment(environments: Iterable[str], directory: str) -> str | None:
    """Of those in the checkout, the one in `directory`, or in the closest folder above it."""
    by_folder = {posixpath.dirname(name): name for name in sorted(environments, reverse=True)}
    folders = (directory, *relative_paths.parents(directory), "")
    return next((by_folder[folder] for folder in folders if folder in by_folder), None)


def is_built_as_it_is(worktree: Worktree, directory: str) -> bool:
    """Whether `uv run` would find nothing to build again, were the task's files the user's.

    With `cache-keys`, any file may count, so uv is left to decide.
    """
    root, folders = worktree.checkout.root, {"", directory, *relative_paths.parents(directory)}
    for folder in folders.copy():
        with suppress(OSError, ValueError, LookupError, TypeError, NotImplementedError):
            text = (root / folder / "pyproject.toml").read_text(encoding="utf-8-sig")
            members = tomllib.loads(text)["tool"]["uv"]["workspace"]["members"]
            found = (place for glob in members for place in (root / folder).glob(glob))
            folders |= {place.relative_to(root).as_posix() for place in found}
    for name in (relative_paths.joined(f, name) for f in folders for name in _READ_BY_UV):
        pair = (top / name for top in (worktree.path, root))
        ours, theirs = (path.read_bytes() if path.is_file() else b"" for path in pair)
        if ours != theirs or b"cache-keys" in ours:
            return False
    return True


def activated_environment() -> Path | None:
    named = os.environ.get("VIRTUAL_ENV")
    return Path(named) if named and is_python_environment(Path(named)) else None


def kept_elsewhere(root: Path) -> Path | None:
    """The environment that Poetry or Pipenv finds by the project's path, with none activated."""
    import base64
    import hashlib

    import platformdirs

    digest = hashlib.sha256(os.fsencode(os.path.normcase(root))).digest()
    cache = os.environ.get("POETRY_CACHE_DIR") or platformdirs.user_cache_dir("pypoetry", False)
    poetry = Path(os.environ.get("POETRY_VIRTUALENVS_PATH") or Path(cache, "virtualenvs"))
    found = list(poetry.glob(f"*-{base64.urlsafe_b64encode(digest).decode()[:8]}-py*"))
    data = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share")  # on macOS too
    usual = "~/.virtualenvs" if sys.platform == "win32" else data / "virtualenvs"
    pipenv = Path(os.path.expandvars(os.environ.get("WORKON_HOME") or usual)).expanduser()
    notes = pipenv.glob("*/.project") if (root / "Pipfile").exists() else ()
    found += [note.parent for note in notes if note.read_bytes().strip() == os.fsencode(root)]
    return max(filter(is_python_environment, found), key=os.path.getmtime, default=None)


def package_folders(environment: Path) -> list[Path]:
    return [*environment.glob("lib/*py*/site-packages"), *environment.glob("Lib/site-packages")]


def editable_installs(environment: Path, root: Path) -> bool:
    """Whether the environment has an editable install of something in the checkout."""
    sites = package_folders(environment)
    links = (f for site in sites for name in ("*.pth", "_*.py") for f in site.glob(name))
    pattern = path_pattern([str(root)])
    return any(re.search(pattern, os.fsdecode(f.read_bytes())) for f in links if f.is_file())


def import_redirection(env: Mapping[str, str], checkout: Path, worktree: Path) -> dict[str, str]:
    """The variables that make any Python import the worktree's code in place of the checkout's."""
    search = [str(Path(__file__).with_name("startup")), env.get("PYTHONPATH")]
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, search)),
        "PIBRIDGE_IMPORTS": f"{worktree}\n{checkout}",
    }
