"""Which of a task's changes lie outside its scope."""

import re
from collections.abc import Iterable, Sequence

from pibridge.model.change import FileChange
from pibridge.model.request import Plan
from pibridge.verify.protection.test_files import is_a_test

_LITERAL_STAR = "\\*"


def literal(text: str) -> str:
    return text.replace("*", _LITERAL_STAR)


def admits(entry: str, path: str) -> bool:
    """Entries are literal and match by whole components; only `*` and `**` are special."""
    names = path.split("/")
    reached = {0}  # how many components of the path the entry can have covered so far
    for part in filter(None, entry.split("/")):
        if part == "**":
            reached = set(range(min(reached, default=len(names) + 1), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and _fits(part, names[at])}
    return bool(reached)


def _fits(part: str, name: str) -> bool:
    literals = (one.replace(_LITERAL_STAR, "*") for one in re.split(r"(?<!\\)\*+", part))
    pattern = ".*".join(map(re.escape, literals))
    return bool(re.fullmatch(pattern, name, re.DOTALL))


def outside(scope: Sequence[str], changes: Iterable[FileChange]) -> list[str]:
    """Both ends of a rename count."""
    paths = (path for change in changes for path in change.paths)
    return [path for path in paths if scope and not any(admits(entry, path) for entry in scope)]


def strays(plan: Plan, changes: Iterable[FileChange]) -> list[str]:
    """A worker that must add a test may do so wherever tests are kept."""
    return outside(
        plan.scope, (one for one in changes if not (plan.reproduce and _adds_tests(one)))
    )


def _adds_tests(change: FileChange) -> bool:
    """To add one may take another import."""
    has_grown = change.change == "modified" and (change.added or 0) > 2 * (change.removed or 0)
    return (change.change == "added" or has_grown) and is_a_test(change.path)
