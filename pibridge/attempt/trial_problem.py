"""A past commit as a problem to solve: its parent, with the commit's tests already in place."""

import functools
import posixpath
from collections.abc import Callable, Iterable

from pibridge.attempt.spec import StartingTree
from pibridge.git import trees
from pibridge.git.checkout import Checkout
from pibridge.model.change import Base
from pibridge.verify.protection import conventions


def is_given(path: str) -> bool:
    """Tests, and what decides how they run. A worker's edits to these would not count."""
    return _matcher(*conventions.TESTS, *conventions.RUNNERS)(path)


def is_a_test(path: str) -> bool:
    return _matcher(*conventions.TESTS)(path)


def to_run(tests: Iterable[str]) -> list[str]:
    """Those that a runner can be given: not helpers and data, if their names tell them apart."""
    code = [path for path in tests if path.endswith((*conventions.CODE_SUFFIXES, ".sh", ".bats"))]
    named = [path for path in code if is_a_test(posixpath.basename(path))]
    return named or [path for path in code if not _matcher(*conventions.RUNNERS)(path)]


def start_of(checkout: Checkout, commit: str) -> StartingTree:
    git, parent = checkout.git, checkout.tree_of(f"{commit}^")
    changes = trees.deltas(git, parent, checkout.tree_of(commit))
    tree = trees.edited(git, parent, {one.path: one.new for one in changes if is_given(one.path)})
    return StartingTree(Base(git.whole_commit(tree, None, "pibridge base"), tree), tree)


@functools.cache
def _matcher(*patterns: str) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(patterns).match_file
