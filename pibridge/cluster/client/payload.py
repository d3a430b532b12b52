"""What goes with a task to another machine, and what keeps it from going."""

import hashlib
import os
import posixpath
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from pibridge.cluster.client import connection
from pibridge.cluster.protocol import JobConfig
from pibridge.config import Settings, parse_duration
from pibridge.git import trees
from pibridge.git.checkout import Checkout
from pibridge.model.profile import Profile
from pibridge.model.request import Plan
from pibridge.system.text import listing
from pibridge.workspace import relative_paths

_PIP = "python3 -m venv .venv && .venv/bin/python -m pip install --no-input"
# For each language, the first lock file that a folder has decides.
_AS_LOCKED = (
    {
        "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
        "yarn.lock": "yarn install --frozen-lockfile",
        "bun.lock": "bun install --frozen-lockfile",
        "package-lock.json": "npm ci --no-audit --no-fund",
    },
    {
        "uv.lock": "uv sync --frozen",
        "poetry.lock": "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install -n",
        "Pipfile.lock": "PIPENV_VENV_IN_PROJECT=1 pipenv sync --dev",
        "requirements.txt": f"{_PIP} -r requirements.txt",
    },
    {"composer.lock": "composer install --no-interaction"},
    {"Gemfile.lock": "bundle install"},
)
_MORE_REQUIREMENTS = ("requirements-dev.txt", "requirements-test.txt", "dev-requirements.txt")
_MANIFESTS = ("package.json", "pyproject.toml", "Pipfile", "composer.json", "Gemfile")
_INSTALLED = ("node_modules", ".venv", "venv", "vendor")


def obstacle(checkout: Checkout | None, plan: Plan, profile: Profile) -> str | None:
    """Why the task can only run here, if so."""
    if not checkout:
        return "Only the files of a git repository travel."
    if plan.withholds:
        return "A holdout and hidden files do not travel."
    if profile.mcp or profile.packages or profile.collect or profile.command:
        return "Its profile's packages, servers and outputs do not travel."
    if outside := [name for name in plan.files if os.path.isabs(name)]:
        return f"Files outside the repository do not travel: {listing(outside, 3)}."
    git = checkout.git
    if found := git.ignored(plan.files):
        return f"Ignored files do not travel: {listing(found, 3)}."
    staged = (
        git.fields("ls-files", "-z", "--stage") if (checkout.root / ".gitmodules").exists() else []
    )
    if found := [line.partition("\t")[2] for line in staged if line.startswith(trees.SUBMODULE)]:
        return f"Submodules do not travel: {listing(found, 3)}."
    if found := git.fields("ls-files", "-zco", "--exclude-standard", ":(exclude,attr:!filter)"):
        return f"Files in Git LFS, or behind another filter, do not travel: {listing(found, 3)}."
    return None


def job_config(checkout: Checkout, plan: Plan, tree: str, settings: Settings) -> JobConfig:
    project = hashlib.sha256(os.fsencode(f"{connection.own_machine_id()} {plan.root} {len(tree)}"))
    return JobConfig(
        project=project.hexdigest()[:16],
        algorithm=trees.algorithm(tree),
        ignores=_ignores(checkout),
        plan=_with_setup(checkout, plan, tree)
        if plan.mode == "implement"
        else replace(plan, setup=None),
        verify_timeout=parse_duration(settings.verify_timeout),
        shell=settings.verify_shell,
        needs_sandbox=settings.sandbox == "require",
    )


def variables(settings: Settings) -> dict[str, str]:
    return {name: os.environ[name] for name in settings.cluster_variables if name in os.environ}


def _ignores(checkout: Checkout) -> bytes:
    """So that the same new files count as a worker's change. The later rules win."""
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
    named = checkout.git.text("config", "--type=path", "core.excludesFile", accept=(0, 1))
    places = (checkout.root / named if named else usual, checkout.common_dir / "info" / "exclude")
    return b"\n".join(place.read_bytes() for place in places if place.is_file())


def _with_setup(checkout: Checkout, plan: Plan, tree: str) -> Plan:
    """The user's own `setup` runs over their dependencies, so it comes after those."""
    if plan.cluster_setup is not None:
        return replace(plan, setup=plan.cluster_setup.strip() or None)
    if not (installs := list(_installs(checkout, plan, tree))):
        return plan
    inputs = (*_MANIFESTS, "*requirements*.txt", *(name for kind in _AS_LOCKED for name in kind))
    runs_for_each_tree = plan.setup and not plan.setup_inputs
    return replace(
        plan,
        setup=" && ".join([*installs, *([f"(\n{plan.setup}\n)"] if plan.setup else [])]),
        setup_inputs=() if runs_for_each_tree else (*inputs, *plan.setup_inputs),
    )


def _installs(checkout: Checkout, plan: Plan, tree: str) -> Iterator[str]:
    """Around the task's directory, and wherever else the user has installed something."""
    present = trees.entries(checkout.git, tree).keys()
    around = {"", plan.directory, *relative_paths.parents(plan.directory)}
    lock_files = {name for kind in _AS_LOCKED for name in kind}
    folders = {posixpath.dirname(p) for p in present if posixpath.basename(p) in lock_files}
    for folder in sorted(folders):
        if folder in around or any((checkout.root / folder / n).is_dir() for n in _INSTALLED):
            for kind in _AS_LOCKED:
                found = next(
                    (name for name in kind if relative_paths.joined(folder, name) in present), None
                )
                if found and not _is_done_by(plan.setup, kind[found]):
                    more = (
                        n for n in _MORE_REQUIREMENTS if relative_paths.joined(folder, n) in present
                    )
                    command = kind[found] + "".join(f" -r {n}" for n in more if _PIP in kind[found])
                    yield f"(cd {shlex.quote(f'./{folder}')} && {command})" if folder else command


def _is_done_by(setup: str | None, install: str) -> bool:
    """Whether the user's `setup` installs with the same tool."""
    tool = next(word for word in install.split() if "=" not in word)
    return bool(setup and re.search(rf"\b{tool} +(ci|install|sync|-m venv)\b", setup))
