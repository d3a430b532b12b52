"""Running commands at the worktree's own path, when it cannot be mounted at the checkout's.

That is so without namespaces, and for commands that call a container engine. The checkout's path is
replaced with the worktree's in variables, links and text files, and put back in the task's change.
"""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pibridge.git import trees
from pibridge.git.command import Git
from pibridge.git.worktree import Worktree
from pibridge.system import shell
from pibridge.workspace.provision import dependencies

_USERS_OWN = r"HOME|USERPROFILE|TMPDIR|OLDPWD|XDG_\w+|PI_\w+|PIBRIDGE_\w+"
_LARGEST_TEXT = 10_000_000


def variables(
    env: Mapping[str, str], moves: Mapping[str, str], worktree: Worktree
) -> dict[str, str]:
    """`env`, with what named the user's folders naming their copies instead."""
    below = re.compile(rf"{shell.path_pattern(moves)}(?:$|[\\/])")
    move = shell.path_mover(moves)

    def moved(entry: str) -> str:
        if not below.match(entry):
            return entry
        # An ignored tool that was not copied is still of use where it is.
        was_not_copied = os.path.exists(entry) and not os.path.exists(move(entry))
        return entry if was_not_copied else move(entry)

    changed = {
        name: os.pathsep.join(map(moved, value.split(os.pathsep)))
        for name, value in env.items()
        if not re.fullmatch(_USERS_OWN, name)
    }
    # A hard link from their caches would take a worker's edit to all the user's environments.
    unlinked = {"UV_LINK_MODE": "clone" if sys.platform == "darwin" else "copy"}
    if Path(worktree.path, "pnpm-lock.yaml").exists():  # npm warns of a setting that is not its own
        names = (f"{tool}_config_package_import_method" for tool in ("npm", "pnpm"))
        unlinked |= dict.fromkeys(names, "clone-or-copy")
    env = {**env, **changed, **unlinked}
    return {**env, **dependencies.import_redirection(env, worktree.checkout.root, worktree.path)}


def repoint_in_tree(git: Git, base: str, tree: str, old: str, new: str) -> str:
    """`tree` with a folder's path replaced, in the links and text files that `base` lacks."""
    changed = {delta.path: delta.new for delta in trees.deltas(git, base, tree) if delta.new}
    sizes = trees.sizes(git, (blob.id for blob in changed.values())) if changed else {}
    small = [name for name, size in sizes.items() if size <= _LARGEST_TEXT]
    contents, moved = trees.contents(git, small), {}
    for path, blob in changed.items():
        if b"\0" not in (data := contents.get(blob.id, b"")) and shell.may_hold_path(data, [old]):
            text = shell.move_paths(data.decode(errors="surrogateescape"), [old], new)
            moved[path] = blob._replace(id=trees.store(git, text))
    return trees.edited(git, tree, moved) if moved else tree


def repoint(top: Path, names: Iterable[str], old: Sequence[str], new: str) -> list[str]:
    """Replace a folder's path in these links and text files. Return the ones that had it.

    A worktree's made-up name is replaced too: npm, for one, writes it into a lockfile.
    """
    is_outward = str(top) in old and top.name.startswith(".p")  # a shorter name could be a number
    found, quoted = [], [f'"{top.name}"'] * is_outward
    for name in names:
        path = top / name
        if path.is_symlink():
            text = os.readlink(path)
        elif path.is_file() and path.stat().st_size <= _LARGEST_TEXT:
            text = os.fsdecode(path.read_bytes())
        else:
            continue
        if "\0" in text or not shell.may_hold_path(os.fsencode(text), [*old, *quoted]):
            continue
        moved = shell.move_paths(text, old, new)
        for made_up in quoted:
            moved = moved.replace(made_up, json.dumps(Path(new).name, ensure_ascii=False))
        if moved != text:
            if not path.parent.resolve().is_relative_to(top.resolve()):
                continue  # git looks through a junction, which may lead to the user's files
            found.append(name)
            if path.is_symlink():
                path.unlink()
                path.symlink_to(moved)
            else:
                path.write_bytes(os.fsencode(moved))
    return found
