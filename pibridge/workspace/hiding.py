"""Hiding from a trial's task every file that could give away the commit that it must redo."""

import os
import re
import sys
from collections.abc import Collection, Iterable
from pathlib import Path

from pibridge.repo.checkout import Checkout
from pibridge.system import paths
from pibridge.workspace import names, secrets
from pibridge.workspace.sandbox import bubblewrap, filesystem
from pibridge.workspace.sandbox.bubblewrap import Mount

# Where package managers put other people's code, and what an install in place needs to be found.
_DEPENDENCIES = re.compile(
    r"(^|/)(node_modules|bower_components|\.pnp\.[\w.]+|\.yarn(/(cache|unplugged|install-state\.gz))?"
    r"|vendor(/bundle)?|\.bundle|deps|Pods|__pypackages__|\.pixi|[^/]+\.egg-info|_version\.py)$"
)
# Bundlers keep the project's own code in these, and a submodule its history.
_INSIDE_DEPENDENCIES = (".cache", ".vite", ".vite-temp", ".vitest", ".tmp", ".git")


def dependencies(root: Path, ignored: Iterable[str], known: Collection[str]) -> list[str]:
    """The ignored entries that a trial keeps. `known` are environments and submodules.

    Secrets stay too: they are for verify, and are withheld from the worker.
    """

    def is_needed(name: str) -> bool:
        is_secret = secrets.is_named_like_one(name.rpartition("/")[2])
        if is_secret and secrets.holds_secrets(root, name):
            return True
        return bool(_DEPENDENCIES.search(name)) or os.path.isdir(root / name / "conda-meta")

    return names.outermost([*known, *filter(is_needed, ignored)])


def inside_dependencies(root: Path, kept: Iterable[str]) -> list[str]:
    found = (f"{name}/{leaf}" for name in kept for leaf in _INSIDE_DEPENDENCIES)
    return [name for name in found if os.path.lexists(root / name)]


def mounts(checkout: Checkout, environment: Path | None) -> list[Mount]:
    """Empty folders in place of the repository, all its worktrees, and pibridge's state."""
    listed = checkout.git.text("worktree", "list", "--porcelain")
    others = (Path(path).resolve() for path in re.findall(r"(?m)^worktree (.*)", listed))
    folders = {checkout.root, checkout.common_dir, paths.state_dir(), *paths.worktrees_dirs()}
    folders |= {folder for folder in others if not Path.home().resolve().is_relative_to(folder)}
    # One inside the checkout is not among the task's files, and a mount would put it there.
    hidden = [f for f in folders if f.is_dir() and not filesystem.is_inside(f, folders - {f})]
    in_use = {Path(sys.prefix).resolve(), *filter(None, [environment])}
    spared = (f for f in in_use if filesystem.is_inside(f, hidden))
    own = [checkout.root, *filesystem.own_folders()]
    return [
        *map(bubblewrap.emptied, hidden),
        *(
            bubblewrap.read_only(folder)
            for folder in spared
            if not filesystem.is_inside(folder, own)
        ),
    ]
