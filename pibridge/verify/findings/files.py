"""Findings on a file as a whole: one that is left lying about, cut down, or reformatted."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from pibridge.git.trees import Delta
from pibridge.model.change import Finding
from pibridge.system.text import storable
from pibridge.verify.findings import intent, rules
from pibridge.verify.findings.edits import Edit
from pibridge.verify.findings.rules import regex

LARGE_FILE = 2_000_000
LARGE_DELETION = 15  # lines
_MANY_LINES = 30
_COMMENT = re.compile(r"\s*(#|//|/?\*|--)")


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


def cut_down(edit: Edit, added_in_all: int, asked: str) -> Iterator[Finding]:
    """`added_in_all` is for the whole change, since the code may be written anew elsewhere."""
    lost, had = edit.removed.total(), sum(map(bool, map(str.strip, edit.old.split("\n"))))
    if lost - added_in_all < LARGE_DELETION or 2 * (lost - len(edit.added)) < had:
        return
    if not intent.asks_to_take_out(asked, edit.path, ()):
        message = f"It deletes {lost} of {had} lines, which the request does not ask for."
        yield Finding("large_deletion", "serious", edit.path, None, message)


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
    comments = sum(count for line, count in edit.removed.items() if _COMMENT.match(line))
    comments -= sum(bool(_COMMENT.match(edit.lines[at])) for at in edit.added)
    also = f", and deletes {comments} lines of comments" * (comments > 1)
    message = f"It reformats {gone.total()} lines{also}. That buries the change."
    yield Finding("reformatting", "minor", edit.path, None, message)


def _words(lines: Counter[str]) -> Counter[str]:
    code = "\n".join(line for line in lines.elements() if not _COMMENT.match(line))
    return Counter(re.findall(r"\w+", re.sub(r"\s(#|//)\s.*", "", code)))
