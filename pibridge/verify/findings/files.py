"""Findings on a file as a whole: one that is left lying about, cut down, or reformatted."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from pibridge.git.trees import Delta
from pibridge.model.change import Finding
from pibridge.system.text import storable
from pibridge.verify.findings import intent, rules
from pibridge.verify.findings.edits import COMMENT, Edit, inline_tests
from pibridge.verify.findings.rules import regex

LARGE_FILE = 2_000_000
LARGE_DELETION = 15  # lines
_SOME_LINES, _MANY_LINES = 4, 30


def stray(deltas: Sequence[Delta], sizes: Mapping[str, int], asked: str) -> Iterator[Finding]:
    is_stray = regex(rules.load().paths["stray"]).search
    moved = {one.old.id for one in deltas if one.old and not one.new}
    for path, new in ((one.path, one.new) for one in deltas if one.new and not one.old):
        if (size := sizes.get(new.id, 0)) > LARGE_FILE and new.id not in moved:
            message = f"It adds a file of {size / 1e6:,.0f} MB."
        elif is_stray(path):
            message = "This looks like a file that was left over."
        else:
            continue
        if posixpath.basename(path) not in asked:
            yield Finding("stray_file", "minor", storable(path), None, message)


def cut_down(edit: Edit, edited: Sequence[Edit], asked: str) -> Iterator[Finding]:
    """`edited` is the whole change, since the code may be written anew elsewhere."""
    lost, had = edit.removed.total(), sum(map(bool, map(str.strip, edit.old.split("\n"))))
    if lost < _SOME_LINES:
        return
    in_all = lost - sum(len(one.added) for one in edited)
    if in_all >= LARGE_DELETION and 2 * (lost - len(edit.added)) >= had:
        what = f"{lost} of {had} lines"
    elif in_all > 0 and (gone := _functions_gone(edit, edited, asked)):
        what = f"`{gone[0]}`"
    else:
        return
    if not intent.asks_to_take_out(asked, edit.path, ()):
        message = f"It deletes {what}, which the request does not ask for."
        yield Finding("large_deletion", "serious", edit.path, None, message)


def _functions_gone(edit: Edit, edited: Sequence[Edit], asked: str) -> list[str]:
    """Those that were there for other files. A helper may go with its last caller."""
    before, now = edit.definitions
    if not edit.new or now.total() >= before.total():
        return []
    tests = inline_tests(edit.suffix, edit.old)
    uses = Counter(re.findall(r"\w+", edit.old[: tests.start()] if tests else edit.old))
    kept = "\n".join([asked, *(one.added_text for one in edited)])
    gone = (name for name in before if not now[name] and uses[name] == 1)
    return [name for name in gone if not name.startswith("_") and name not in kept]


def reformatted(edit: Edit) -> Iterator[Finding]:
    """Many lines differ, and hardly any of their words do."""
    old, new = Counter(edit.old.split("\n")), Counter(edit.lines)
    if edit.displaced < _MANY_LINES or (gone := old - new).total() < _MANY_LINES:
        return
    before, after = _words(gone), _words(new - old)
    if (
        10 * ((before - after) + (after - before)).total() > before.total()
        or 3 * gone.total() < old.total()
    ):
        return
    comments = sum(count for line, count in edit.removed.items() if COMMENT.match(line))
    comments -= sum(bool(COMMENT.match(edit.lines[at])) for at in edit.added)
    also = f", and deletes {comments} lines of comments" * (comments > 1)
    message = f"It reformats {gone.total()} lines{also}. That buries the change."
    yield Finding("reformatting", "minor", edit.path, None, message)


def _words(lines: Counter[str]) -> Counter[str]:
    code = "\n".join(line for line in lines.elements() if not COMMENT.match(line))
    return Counter(re.findall(r"\w+", re.sub(r"\s(#|//)\s.*", "", code)))
