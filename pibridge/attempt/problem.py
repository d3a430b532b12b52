"""A past commit as a problem to solve: its parent, with the commit's tests already in place."""

import functools
import posixpath
from collections.abc import Callable, Iterable

from pibridge.attempt.order import Start
from pibridge.change import Base
from pibridge.protection import conventions
from pibridge.repo import trees
from pibridge.repo.checkout import Checkout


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


def start_of(checkout: Checkout, commit: str) -> Start:
    git, parent = checkout.git, checkout.tree_of(f"{commit}^")
    changes = trees.deltas(git, parent, checkout.tree_of(commit))
    tree = trees.edited(git, parent, {one.path: one.new for one in changes if is_given(one.path)})
    return Start(Base(git.whole_commit(tree, None, "pibridge base"), tree), tree)


@functools.cache
def _matcher(*patterns: str) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(patterns).match_file
