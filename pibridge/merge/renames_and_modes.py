"""What a change made by hand would do to the checkout, and git's trees do not say.

None of these steps is in the journal. If one is left undone, nothing is lost.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pibridge.errors import GitError
from pibridge.git import letter_case, snapshot, trees
from pibridge.git.checkout import Checkout
from pibridge.git.trees import EXECUTABLE, Delta
from pibridge.workspace import relative_paths
from pibridge.workspace.provision.find_ignored import goes_with_its_folder, ignored_entries


def complete(checkout: Checkout, before: str, after: str, changes: Sequence[Delta]) -> None:
    """Once the files are written."""
    with suppress(OSError, GitError):
        _follow_cases(checkout, changes)
    with suppress(OSError, GitError):
        _note_modes(checkout, changes)
    with suppress(OSError, GitError):
        emptied = relative_paths.all_parents(one.path for one in changes if not one.new)
        if any(not one.old for one in changes) and any(
            (checkout.root / f).is_dir() for f in emptied
        ):
            _bring_ignored_files(checkout, trees.renamed_folders(checkout.git, before, after))


def _follow_cases(checkout: Checkout, changes: Sequence[Delta]) -> None:
    """A folder that holds ignored files keeps its old name, where case does not count."""
    gone = {one.path.lower(): one.path for one in changes if not one.new}
    added = [one.path for one in changes if not one.old and one.path.lower() in gone]
    if added and letter_case.is_ignored_in(checkout.root):
        snapshot.follow_cases(checkout, [*added, *(gone[name.lower()] for name in added)])
        letter_case.put_right(checkout.root, added)


def _note_modes(checkout: Checkout, changes: Sequence[Delta]) -> None:
    def is_executable(blob: trees.Blob | None) -> bool:
        return bool(blob and blob.mode == EXECUTABLE)

    names = [c.path for c in changes if c.new and is_executable(c.old) != is_executable(c.new)]
    asked = ("config", "--type=bool", "--default=true", "core.fileMode")
    if names and os.name == "posix" and checkout.git.text(*asked) == "false":
        snapshot.follow_modes(checkout, names)


def _bring_ignored_files(checkout: Checkout, folders: dict[str, str]) -> None:
    """A renamed package keeps its `node_modules`. What git would not ignore there stays put."""
    root = checkout.root
    entries = ignored_entries(checkout) if folders else []
    moves = {
        name: trees.after_renames(name, folders) for name in entries if goes_with_its_folder(name)
    }
    moves = {old: new for old, new in moves.items() if not os.path.lexists(root / new)}
    asked = [f"{new}{'/' * (root / old).is_dir()}" for old, new in moves.items()]
    ignored = set(map(Path, checkout.git.ignored(asked)))
    for old, new in moves.items():
        target = root / new
        is_litter = not {target.name, f"{target.name}/"}.isdisjoint(snapshot.LITTER)
        if (is_litter or Path(new) in ignored) and target.parent.resolve() == target.parent:
            target.parent.mkdir(parents=True, exist_ok=True)
            os.rename(root / old, target)
            with suppress(OSError):
                for folder in relative_paths.parents(old):
                    (root / folder).rmdir()
