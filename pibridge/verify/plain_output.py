"""Whether output that no reader knows shows that nothing has got worse. Decisions only.

It does if it is the same, apart from times, temporary paths and order. It also does if failures
have only turned into passes. Any other difference shows nothing, either way.
"""

import re
from collections import Counter
from collections.abc import Sequence

from pibridge.system.text import one_line

_NOISE = (
    r"\b\d+(?:\.\d+)? ?(?:[mµun]?s|msec|sec|seconds?)\b"
    r"|\b(?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d:\d\d\S*"
    r"|\b0x[0-9a-f]{6,}\b|(?:/private)?/(?:tmp|var/folders|var/tmp)/[^\s/:]+"
)
_BAD = r"(?i)fail|error|\b(?:not ok|bad|broken|wrong|ko|nok|mismatch)\b|[✗✘✕✖❌]"
_GOOD = r"(?i)\b(?:ok|good|pass(?:ed|es|ing)?|success(?:es|ful)?|succeeded)\b|[✓✔✅]"
_OFF = r"(?i)skip|pending|ignored|disabled|todo"
# How compilers, checkers and other runners say that something is wrong.
_COMPLAINT = (
    r"\berror(?:\[\w+\]| TS\d+)?:|^\s*\d+:\d+ +error |:\d+:\d+: [A-Z]+\d+ "
    r"|\b([1-9]\d{0,8}) (?:failures?|problems?|offenses?|errors? in \d+ files?)\b"
    r"|^Found ([1-9]\d{0,8}) error"
)
_LONGEST_LINE = 1000


def doubt(without: Sequence[str], runs: Sequence[str]) -> str:
    """What stands in the way, or "" if nothing does. Each list has the outputs of one tree."""
    before, now = _lines(without), _lines(runs)
    gone, new = before - now, now - before
    if unsteady := _unsteady(without) | _unsteady(runs):
        gone, new = (_blurred(some, unsteady) for some in (gone, new))
        gone, new = gone - new, new - gone
    totals = {_shape(line): line for line in gone}
    for line in list(new):
        if (old := totals.pop(_shape(line), None)) and _are_better_totals(old, line):
            del gone[old], new[line]
    mended = {_subject(line) for line in gone if re.search(_BAD, line)}
    for line in new:
        if not mended or not _is_good(line):
            return f"it now says `{one_line(line, 150)}`"
    # What else is gone may be the details of a failure, if a pass has taken that one's place.
    is_mended = not mended.isdisjoint(map(_subject, new))
    last = _lines([without[0].rstrip().rpartition("\n")[2]])  # without it, the run was cut short
    for line in gone:
        if not is_mended or _is_good(line) or (line in last and not re.search(_BAD, line)):
            return f"it no longer says `{one_line(line, 150)}`"
    return ""


def new_complaint(without: Sequence[str], runs: Sequence[str]) -> str:
    """For a suite that runs more than its tests: a line that shows another step got worse."""

    def complaints(outputs: Sequence[str]) -> Counter[str]:
        found = ((line, re.search(_COMPLAINT, line), n) for line, n in _lines(outputs).items())
        return Counter({line: n * int(one[1] or one[2] or 1) for line, one, n in found if one})

    before, now = complaints(without), complaints(runs[-1:])
    return one_line(next(iter(now - before)), 150) if now.total() > before.total() else ""


def _lines(outputs: Sequence[str]) -> Counter[str]:
    lines = (" ".join(line[:_LONGEST_LINE].split()) for line in outputs[0].splitlines())
    return Counter(re.sub(_NOISE, "#", "\n".join(filter(None, lines))).splitlines())


def _unsteady(outputs: Sequence[str]) -> set[str]:
    """The shapes of the lines that differ between two runs on one tree, such as a seed's."""
    return set(map(_shape, _lines(outputs) - _lines(outputs[-1:]))) if len(outputs) > 1 else set()


def _blurred(lines: Counter[str], shapes: set[str]) -> Counter[str]:
    return Counter(_shape(line) if _shape(line) in shapes else line for line in lines.elements())


def _shape(line: str) -> str:
    return re.sub(
        r"\b(failure|error|test)s\b", r"\1", re.sub(r"\b[\da-f]*\d[\da-f.]*\b", "#", line)
    )


def _subject(line: str) -> str:
    """The first word that is no verdict, or number: as a rule, the name of the test."""
    words = re.findall(r"[^\s:,\[\]()]*[^\W\d][^\s:,\[\]()]*", line)
    names = (w for w in words if not re.fullmatch(r"(?i)fail\w*|error|not|bad|wrong|tests?", w))
    return next((word for word in names if not re.fullmatch(_GOOD, word)), "")


def _is_good(line: str) -> bool:
    return bool(re.search(_GOOD, line)) and not re.search(_BAD, line) and not re.search(_OFF, line)


def _are_better_totals(old: str, new: str) -> bool:
    """Whether each number that differs is a count, and has moved the right way."""
    old_parts, new_parts = (re.split(r"\b(\d{1,9})\b", line) for line in (old, new))
    if len(old_parts) != len(new_parts):
        return False
    follows_its_word = bool(re.search(r"[:=] ?$", new_parts[0])) and ":" in "".join(new_parts[2:3])
    for at in range(1, len(new_parts), 2):
        words = (
            new_parts[at - 1].split()[-1:] if follows_its_word else new_parts[at + 1].split()[:1]
        )
        change, word = int(new_parts[at]) - int(old_parts[at]), "".join(words)
        is_bad = re.search(_BAD, word) or re.search(_OFF, word)
        if change and not (change < 0 if is_bad else change > 0 and re.search(_GOOD, word)):
            return False
    return True
