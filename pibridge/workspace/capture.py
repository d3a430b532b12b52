"""Recording what a worker left as a tree. Bulk and secrets are taken out before git sees them."""

import os
import stat
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from pibridge.repo import bulk, snapshot, trees
from pibridge.repo.bulk import Bulk
from pibridge.repo.worktree import Worktree
from pibridge.request import Plan
from pibridge.system import files, secret_values
from pibridge.system.text import Redactor
from pibridge.workspace import copied_keys, own_path, secrets
from pibridge.workspace.copied_keys import ToolCalls
from pibridge.workspace.provision import Provisioner
from pibridge.workspace.vocabulary import Vocabulary


class Captured(NamedTuple):
    tree: str
    bulk: Bulk


def capture(
    worktree: Worktree, base: str, plan: Plan, asked: Callable[[], str], calls: ToolCalls
) -> Captured:
    """`asked` gives the user's own words, whose secrets are meant to be used.

    The tree has the checkout's path where the worker wrote the worktree's.
    """
    provisioner, top, root = Provisioner(worktree), worktree.path, worktree.checkout.root
    deleted, modified, added = provisioner.touched(plan.collect)
    left_out = Bulk()
    if "bulk" not in plan.allow:
        gone = _sizes_before(worktree, deleted)
        growth = _growth(worktree, modified)
        left_out = bulk.find(added, growth, gone, lambda folder: (root / folder).is_dir())
    deleted = {name: blob for name, blob in deleted.items() if name not in left_out.names}
    written = [name for name in (*modified, *added) if name not in left_out.names]
    snapshot.make_readable(top, written)
    if "secret" not in plan.allow:
        known = [*secrets.sure_values(root, provisioner.secrets_files())]
        vocabulary = Vocabulary(plan, base)
        known += copied_keys.find(worktree, written, vocabulary, calls)
        redactor = Redactor(
            from_files=[*secret_values.in_variables(os.environ), *known],
            is_ordinary=lambda v: secret_values.is_a_word(v) or vocabulary.has(v) or v in asked(),
            env={},
        )
        _mask(worktree, written, modified, redactor)
    tree = worktree.capture(base, deleted, written)
    changed = [d.path for d in trees.deltas(worktree.checkout.git, base, tree) if d.new]
    if moved := own_path.repoint(top, changed, [str(top)], str(root)):
        tree = worktree.capture(base, deleted, {*written, *moved} - left_out.names)
    return Captured(tree, left_out)


def _growth(worktree: Worktree, modified: Mapping[str, trees.Blob]) -> dict[str, int]:
    """Of the files that are large enough for it to matter."""
    sizes = {name: os.lstat(f"{worktree.path}/{name}").st_size for name in modified}
    large = {name: modified[name] for name, size in sizes.items() if size > bulk.MAX_FILE_BYTES}
    return {name: sizes[name] - size for name, size in _sizes_before(worktree, large).items()}


def _sizes_before(worktree: Worktree, blobs: Mapping[str, trees.Blob]) -> dict[str, int]:
    stored = trees.sizes(worktree.git, (blob.id for blob in blobs.values())) if blobs else {}
    sizes = {name: stored.get(blob.id, 0) for name, blob in blobs.items()}
    for name in sizes:
        with suppress(OSError):  # of a file in Git LFS, git stores only a pointer
            sizes[name] = max(sizes[name], os.lstat(worktree.checkout.root / name).st_size)
    return sizes


def _mask(
    worktree: Worktree, names: Iterable[str], before: Mapping[str, trees.Blob], redactor: Redactor
) -> None:
    """A value that a file had already is the user's own doing, and stays."""
    spellings = {value: os.fsencode(value) for value, _ in redactor.secrets}
    for name in names if spellings else ():
        if not stat.S_ISREG(mode := (path := worktree.path / name).lstat().st_mode):
            continue
        data = path.read_bytes()
        if (found := {v for v, spelled in spellings.items() if spelled in data}) and name in before:
            old = worktree.git.run(
                "cat-file", "--filters", f"--path={name}", before[name].id
            ).stdout
            found = {value for value in found if spellings[value] not in old}
        if found and (masked := os.fsencode(redactor.masked(os.fsdecode(data), found))) != data:
            files.write_atomically(path, masked)
            path.chmod(stat.S_IMODE(mode))
