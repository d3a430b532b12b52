"""What the two syntaxes share. Both edit by splicing text, so that every other byte stays."""

import re
from collections.abc import Sequence

Keys = tuple[str, ...]

_BLANKS = re.compile(r"\s*")
_REST_OF_LINE = re.compile(r"[^\r\n]*")


class Unreadable(Exception):
    """The text cannot be edited. The message completes a sentence about the file."""


def newline_of(text: str) -> str:
    found = re.search(r"\r\n|\n|\r", text)
    return found[0] if found else "\n"


def skip_blanks(text: str, at: int) -> int:
    found = _BLANKS.match(text, at)
    assert found
    return found.end()


def line_start(text: str, at: int) -> int:
    return max(text.rfind("\n", 0, at), text.rfind("\r", 0, at)) + 1


def line_end(text: str, at: int) -> int:
    found = _REST_OF_LINE.match(text, at)
    assert found
    return found.end()


def before_newline(text: str, at: int) -> int:
    """Where the line break that ends at `at` starts; `at` itself if there is none."""
    if text.endswith("\r\n", 0, at):
        return at - 2
    return at - 1 if text.endswith(("\n", "\r"), 0, at) else at


def common_ends(one: Sequence[object], other: Sequence[object]) -> tuple[int, int]:
    """How many items the two share at the start, and how many more at the end."""
    most = min(len(one), len(other))
    head = next((at for at in range(most) if one[at] != other[at]), most)
    return head, next((at for at in range(most - head) if one[~at] != other[~at]), most - head)


def without_member(text: str, plain: str, start: int, end: int) -> str:
    """`text` without one member of a pair of braces, and without the comma that it needed.

    `plain` is `text` with spaces in place of its comments.
    """
    before, after = text[:start], text[end:]
    following, preceding = skip_blanks(plain, end), len(plain[:start].rstrip()) - 1
    if plain[following] == ",":
        after = text[end:following] + text[following + 1 :]
    elif plain[preceding] == ",":
        before = text[:preceding] + text[preceding + 1 : start]
    indent = line_start(before, len(before))
    if not before[indent:].strip() and not after[: line_end(after, 0)].strip():
        return before[: before_newline(before, indent)] + after
    if plain[following] == ",":
        return before + after.removeprefix(" ")
    return (before.removesuffix(" ") if plain[preceding] == "," else before) + after
