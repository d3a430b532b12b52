"""Living with what the user's commit hooks have made of a task's lines, as a formatter does.

Tasks know only the lines that workers wrote. A merge's record keeps the hooks' edit to its commit,
so that edit can be taken off a file, and put on again, around a change that would clash with it.
"""

import re
from collections.abc import Callable, Collection, Iterable
from itertools import groupby

from pibridge.git import trees
from pibridge.git.command import Git
from pibridge.git.trees import MergedTree
from pibridge.model.rounds import MergeRecord

_INDENTATION_COUNTS = r"\.(pyi?|ya?ml|hs|elm|nim|fsx?|coffee|sass|pug|haml|gd)$"


def _before_hooks(
    git: Git, tree: str, merges: Iterable[MergeRecord], paths: Collection[str]
) -> str:
    """With these files as they were until the hooks edited them."""
    newest_first = sorted(merges, key=lambda one: -one.number)
    for given, restaged in filter(None, dict.fromkeys(one.restaged for one in newest_first)):
        if git.has(given, restaged):
            tree = trees.carried(git, (restaged, given), tree, in_part=False, only=paths)
    return tree


def merged_despite_hooks(
    git: Git,
    change: tuple[str, str],
    onto: str,
    merges: Callable[[], Iterable[MergeRecord]],
    *,
    hooks_follow: bool = False,
) -> MergedTree:
    """The change from one tree to another, made to `onto`. `merges` is asked only on a clash.

    The hooks' edit is put on again, unless `hooks_follow` and will do that better.
    """
    if not (merged := trees.merge(git, change[0], onto, change[1])).conflicts:
        return merged
    moved = (one.path for one in trees.deltas(git, *change) if not one.old or not one.new)
    if (plain := _before_hooks(git, onto, merges(), {*merged.conflicts, *moved})) == onto:
        return merged
    if (again := trees.merge(git, change[0], plain, change[1])).conflicts:
        return merged
    return again if hooks_follow else MergedTree(with_edit(git, (plain, onto), again.tree))


def with_edit(git: Git, edit: tuple[str, str], onto: str) -> str:
    """A hook's edit, made to a tree that has other edits too. Those win, line by line."""
    tree = trees.carried(git, edit, onto, in_part=True)
    edited = {one.path for one in trees.deltas(git, edit[0], onto)} if tree != onto else set()
    mixed = [(p, old, new) for p, old, new in trees.deltas(git, onto, tree) if old and new]
    if not (mixed := [one for one in mixed if one[0] in edited]):
        return tree
    texts = trees.contents(git, [blob.id for _, *both in mixed for blob in both])
    kept = {p: old for p, old, new in mixed if _may_break(p, texts[old.id], texts[new.id])}
    return trees.edited(git, tree, kept)


def _may_break(path: str, before: bytes, after: bytes) -> bool:
    """Half of a formatter's edit may open a bracket, or indent only some lines of a block."""

    def open_brackets(text: bytes) -> list[int]:
        return [text.count(left) - text.count(right) for left, right in (b"()", b"[]", b"{}")]

    if open_brackets(before) != open_brackets(after):
        return True
    return bool(re.search(_INDENTATION_COUNTS, path)) and _indents(before) != _indents(after)


def _indents(text: bytes) -> list[bytes]:
    """One for each run of lines that are indented alike."""
    return [indent for indent, _ in groupby(re.findall(rb"(?m)^[ \t]*(?=\S)", text))]
