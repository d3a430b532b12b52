"""The files that a task has made for its reader, who cannot look at this machine."""

import functools
import posixpath
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from pibridge.pi import images
from pibridge.repo import trees
from pibridge.repo.checkout import Checkout
from pibridge.repo.git import Git
from pibridge.system.text import storable
from pibridge.task import Task

MOST_FILES, LARGEST_FILE = 5, 10_000_000
_Found = tuple[str, int, Callable[[], bytes]]  # a name, a size, and the way to read it


class Made(NamedTuple):
    name: str
    content: bytes | None  # None for one that is past the limits


def by(task: Task, tree_before: str | None) -> Iterator[Made]:
    """Its last run's outputs and pictures, and the files of its change that its answer links to."""
    room = MOST_FILES
    for name, size, read in (*_outputs(task), *_changed(task, tree_before)):
        fits = room > 0 and size <= LARGEST_FILE
        room -= fits
        yield Made(name, read() if fits else None)


def _outputs(task: Task) -> Iterator[_Found]:
    """Those of this run: a follow-up keeps the earlier ones."""
    for top in map(Path, task.worker.outputs):
        for path in (top, *sorted(top.rglob("*"))):
            if path.is_file() and (status := path.stat()).st_mtime >= task.run.started:
                yield storable(path.name), status.st_size, path.read_bytes


def _changed(task: Task, tree_before: str | None) -> Iterator[_Found]:
    """From git, so that no path or link which the worker names can lead anywhere else."""
    if not task.change or not task.change.files:
        return
    linked = {
        unquote(link) for link in re.findall(r"\]\(<?([^()<>\n]{1,500})>?\)", task.worker.answer)
    }
    linked = {posixpath.normpath(posixpath.join(task.plan.directory, link)) for link in linked}
    git, wanted = Checkout.at(task.plan.root).git, {}
    start = tree_before if tree_before and git.has(tree_before) else task.change.base.tree
    of_this_run = {delta.path for delta in trees.deltas(git, start, task.change.tree)}
    for path, _, new in trees.deltas(git, task.change.base.tree, task.change.tree):
        is_a_file = new and new.mode not in (trees.SYMLINK, trees.SUBMODULE)
        is_linked = not linked.isdisjoint([path, f"{task.plan.root}/{path}"])
        is_a_new_picture = path in of_this_run and images.is_named_like_one(path)
        if new and is_a_file and (is_linked or is_a_new_picture):
            wanted[path] = new.id
    sizes = trees.sizes(git, wanted.values()) if wanted else {}
    for path, blob in wanted.items():
        read = functools.partial(_blob, git, blob)
        yield storable(posixpath.basename(path)), sizes[blob], read


def _blob(git: Git, name: str) -> bytes:
    return trees.contents(git, [name])[name]
