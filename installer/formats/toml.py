"""TOML. tomlkit only reads and quotes here: its own edits move blank lines and comments."""

import json
import re
import tomllib
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError

from pibridge.installer.formats.splicing import (
    Keys,
    Unreadable,
    before_newline,
    line_end,
    line_start,
    newline_of,
    skip_blanks,
    without_member,
)

MAX_MEGABYTES = 1

_WIDTH = 96
_OPAQUE = re.compile(
    r'(#[^\r\n]*)|"""(?:[^"\\]++|\\.|"(?!""))*+"{3,5}|"(?:[^"\\]++|\\.)*+"'
    r"|'''.*?'{3,5}|'[^']*'",
    re.DOTALL,
)
_DIRECTIVES = re.compile(r"(?:#:.*\n)+")  # such as `#:schema`, which editors read only at the top
_PUNCTUATION = re.compile(r"[\[\]{},\n]|\Z")


class _Item(NamedTuple):
    """A table header, or a key with its value."""

    keys: Keys
    table: Keys  # that it is written in; a header's own
    start: int
    value: int | None  # None for a header
    end: int
    inline: bool = False


def parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        try:
            return tomlkit.parse(text).unwrap()  # Codex reads TOML 1.1, and tomllib may not
        except TOMLKitError:
            last = f"at line {len(text.splitlines())}"
            said = str(error).replace("at end of document", last)
            raise Unreadable(f"is not valid TOML: {said}") from None


def comments(text: str) -> list[str]:
    return [found[1] for found in _OPAQUE.finditer(text) if found[1]]


def comment_on(text: str, keys: Keys) -> str:
    """The comment that follows a key's value on its line."""
    end = _item(text, keys).end
    return text[end : line_end(text, end)].strip()


def add_comment(text: str, keys: Keys, comment: str) -> str:
    end = _item(text, keys).end
    return f"{text[:end]} {comment}{text[end:]}"


def put(text: str, keys: Keys, value: object) -> str:
    newline, items = newline_of(text), list(_items(text))
    for item in reversed(items):  # an inline table comes before its members
        if item.value is not None and item.keys == keys:
            return _replace(text, item.value, item.end, value)
        if item.value is not None and _within(keys, item.keys):
            at = skip_blanks(_mask(text), item.value + 1)
            comma = "" if text[at] == "}" else ", "
            return text[:at] + _pair(keys[len(item.keys) :], value) + comma + text[at:]
    if isinstance(value, dict):
        lines = [f"[{_dotted(keys)}]", *(_pair((k,), v, newline) for k, v in value.items())]
        return _append(text, newline.join(lines))
    neighbours = [item for item in items if not item.inline and _within(keys[:-1], item.table)]
    if not neighbours:
        line = _pair(keys, value, newline)
        at = directives.end() if (directives := _DIRECTIVES.match(text)) else 0
        return text[:at] + line + newline + text[at:] if items else _append(text, line)
    nearest = max(neighbours, key=lambda item: (_shared(item.keys, keys), item.start))
    at = line_end(text, nearest.end)
    return text[:at] + newline + _pair(keys[len(nearest.table) :], value, newline) + text[at:]


def drop(text: str, keys: Keys) -> str:
    """Remove a key or a table, in however many places the file spells it out."""
    while doomed := [item for item in _items(text) if _within(item.keys, keys)]:
        first = doomed[0]
        if first.inline:
            text = without_member(text, _mask(text), first.start, first.end)
            continue
        start, end = before_newline(text, line_start(text, first.start)), first.end
        if first.value is None:
            start = before_newline(text, start)
            body = takewhile(lambda item: item.value is not None, doomed[1:])
            end = max(item.end for item in (first, *body))
        rest = text[line_end(text, end) :]
        opens_file = line_start(text, first.start) == 0
        text = re.sub(r"\A\r?\n", "", rest) if opens_file else text[:start] + rest
    return text


def insert_word(text: str, keys: Keys, index: int, word: str) -> str:
    """Put a string into a list of strings that has at least one."""
    words = _words(text, keys)
    if index == len(words):
        return f"{text[: words[-1][1]]}, {_render(word)}{text[words[-1][1] :]}"
    at = words[index][0]
    indent = text[line_start(text, at) : at]
    gap = " " if indent.strip() else newline_of(text) + indent
    return f"{text[:at]}{_render(word)},{gap}{text[at:]}"


def drop_word(text: str, keys: Keys, index: int) -> str:
    start, end = _words(text, keys)[index]
    if text.endswith(", ", 0, start):
        return text[: start - 2] + text[end:]
    return without_member(text, _mask(text), start, end)


def _words(text: str, keys: Keys) -> list[tuple[int, int]]:
    item = _item(text, keys)
    found = _OPAQUE.finditer(text, item.value or 0, item.end)
    return [word.span() for word in found if not word[1]]


def drop_keeping_comment(text: str, keys: Keys) -> str:
    item = _item(text, keys)
    kept = comments(text[item.start : line_end(text, item.end)])
    if not kept:
        return drop(text, keys)
    return text[: item.start] + newline_of(text).join(kept) + text[line_end(text, item.end) :]


def _item(text: str, keys: Keys) -> _Item:
    return next(item for item in _items(text) if item.keys == keys)


def _within(keys: Keys, outer: Keys) -> bool:
    return keys[: len(outer)] == outer


def _shared(one: Keys, other: Keys) -> int:
    return sum(one[:count] == other[:count] for count in range(1, len(other) + 1))


def _mask(text: str) -> str:
    """`text` with nothing in its comments and strings that could pass for punctuation."""
    return _OPAQUE.sub(lambda found: (" " if found[1] else "x") * len(found[0]), text)


def _items(text: str) -> Iterator[_Item]:
    mask = _mask(text)

    def pair(start: int, table: Keys, inline: bool) -> list[_Item]:
        equals = mask.index("=", start)
        keys, value = table + _keys(text[start:equals]), skip_blanks(mask, equals + 1)
        found = [_Item(keys, table, start, value, _value_end(mask, value), inline)]
        at = value
        while mask[value] == "{" and mask[at] != "}":
            at = skip_blanks(mask, at + 1)
            if mask[at] != "}":
                found += (member := pair(at, keys, True))
                at = skip_blanks(mask, member[0].end)
        return found

    table: Keys = ()
    at = skip_blanks(mask, 0)
    while at < len(mask):
        if mask[at] == "[":
            end = at + len(mask[at : line_end(mask, at)].rstrip())
            table = _keys(text[at:end].strip("[]"))
            found = [_Item(table, table, at, None, end)]
        else:
            found = pair(at, table, False)
        yield from found
        at = skip_blanks(mask, found[0].end)


def _value_end(mask: str, start: int) -> int:
    depth = 0
    for found in _PUNCTUATION.finditer(mask, start):
        if found[0] in ("[", "{"):
            depth += 1
        elif depth == 0:
            break
        elif found[0] in ("]", "}"):
            depth -= 1
    return start + len(mask[start : found.start()].rstrip())


def _keys(written: str) -> Keys:
    keys, level = [], parse(f"{written} = 0")
    while isinstance(level, dict):
        ((key, level),) = level.items()
        keys.append(key)
    return tuple(keys)


def _append(text: str, block: str) -> str:
    newline, at = newline_of(text), before_newline(text, len(text))
    return text[:at] + 2 * newline + block + text[at:] if text else block + newline


def _replace(text: str, start: int, end: int, value: object) -> str:
    old = parse(f"old = {text[start:end]}")["old"]
    if isinstance(value, list) and isinstance(old, list) and old and value[-len(old) :] == old:
        # Only new items in front: the user's comments on the old ones stay.
        added = "".join(f"{_render(item)}, " for item in value[: -len(old)])
        at = skip_blanks(text, start + 1)
        return text[:at] + added + text[at:]
    return text[:start] + _render(value) + text[end:]


def _dotted(keys: Keys) -> str:
    return ".".join(tomlkit.key(key).as_string() for key in keys)


def _pair(keys: Keys, value: object, newline: str = "") -> str:
    """Given a newline, a long list is filled into several lines."""
    line = f"{_dotted(keys)} = {_render(value)}"
    if not newline or not isinstance(value, list) or len(line) <= _WIDTH:
        return line
    rows: list[str] = []
    for item in map(_render, value):
        if not rows or len(rows[-1]) + len(item) > _WIDTH:
            rows.append(" ")
        rows[-1] += f" {item},"
    return newline.join([f"{_dotted(keys)} = [", *rows, "]"])


def _render(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(_pair((key,), inner) for key, inner in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_render, value)) + "]"
    if isinstance(value, str):
        # JSON's escapes are all TOML 1.0. tomlkit's include \e, which is not.
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(tomlkit.item(value).as_string())
