"""At the worktree's own path, refusing a check that would reach the checkout's code.

Paths in the command itself are translated. Those in the scripts that it calls are not, and nor are
those in a build folder beside the checkout.
"""

import functools
import os
import re
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path

from pibridge.errors import SetupError
from pibridge.protection.executed import Executed
from pibridge.repo import trees
from pibridge.request import Check
from pibridge.system import shell
from pibridge.workspace import python
from pibridge.workspace.workspace import Workspace

_MOST_FILES, _LARGEST_FILE = 200, 1_000_000  # looked at in a folder outside the checkout


def refuse(workspace: Workspace, tree: str, check: Check) -> None:
    if not workspace.at_own_path:
        return
    plan, git = workspace.plan, workspace.worktree.checkout.git
    roots, root = [plan.root, *plan.spellings], Path(plan.root)
    changed = {delta.path for delta in trees.deltas(git, workspace.base.tree, tree)}

    @functools.cache
    def read(path: str) -> str | None:
        if (text := trees.read(git, f"{tree}:{path}")) is None:
            return None
        # The workspace repoints the files that the task changed.
        return shell.move_paths(text, roots, ".") if path in changed else text

    for word in sorted(Executed(check, roots, read).words):
        moved = shell.move_paths(word, roots, plan.root)
        if re.search(shell.path_pattern(roots), word) and os.path.exists(moved):
            raise SetupError(
                f"A script that verify runs names {word}, so it would test the checkout's "
                "code and not the task's. Give it a relative path."
            )
        place = Path(os.path.normpath(root / check.directory / word))
        if ".." in word and not place.is_relative_to(root) and _names(place, roots):
            raise SetupError(
                f"Verify uses {word}, which lies outside the checkout and names it, so it would "
                "test the checkout's code and not the task's. Move it inside, and ignore it."
            )


def _names(place: Path, roots: Iterable[str]) -> bool:
    """Whether a file, or one at the top of a folder, holds the checkout's path."""
    if any(map(python.is_environment, (place, *place.parents))):
        return False  # its imports are redirected
    if not os.path.exists(place) or any(Path(root).is_relative_to(place) for root in roots):
        return False
    candidates = islice(chain([place], place.glob("*")), _MOST_FILES)
    small = (p for p in candidates if os.path.isfile(p) and p.stat().st_size < _LARGEST_FILE)
    pattern = re.compile(shell.path_pattern(roots))
    return any(os.access(p, os.R_OK) and pattern.search(os.fsdecode(p.read_bytes())) for p in small)
