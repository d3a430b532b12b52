"""JSON, with or without comments and trailing commas."""

import json
import re
from typing import Any, NamedTuple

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

MAX_MEGABYTES = 50  # Claude Code keeps its history in the same file

_STRING = r'"(?:[^"\\\r\n]++|\\.)*+"?'
_COMMENTS = re.compile(rf'(?:[^"/]++|{_STRING})++|(//[^\r\n]*|/\*.*?\*/)|/\*.*', re.DOTALL)
_TRAILING_COMMAS = re.compile(rf'(?:[^",]++|{_STRING}|,(?!\s*+[}}\]]))++|(,)')
_DECODER = json.JSONDecoder()


class _Member(NamedTuple):
    start: int
    value: int
    end: int


def parse(text: str) -> dict[str, Any]:
    strict = strict_form(text)
    try:
        data = json.loads(strict) if strict.strip() else {}
    except json.JSONDecodeError as error:
        raise Unreadable(f"is not valid JSON at line {error.lineno}: {error.msg}") from None
    if not isinstance(data, dict):
        raise Unreadable("does not hold a JSON object")
    return data


def is_strict(text: str) -> bool:
    return strict_form(text) == text


def comments(text: str) -> list[str]:
    return [found[1] for found in _COMMENTS.finditer(text) if found[1]]


def put(text: str, keys: Keys, value: object) -> str:
    strict = strict_form(text)
    if not strict.strip():
        newline = newline_of(text)
        gap = newline if text[line_start(text, len(text)) :] else ""
        return put(f"{text}{gap}{{}}{newline}", keys, value)
    brace = skip_blanks(strict, 0)
    for depth, key in enumerate(keys):
        member = _find(strict, brace, key)
        if member is None:
            for outer in reversed(keys[depth + 1 :]):
                value = {outer: value}
            return _insert(text, brace, key, value)
        brace = member.value
    assert member
    written = _render(value, text, _indent_at(text, member.start))
    return text[: member.value] + written + text[member.end :]


def drop(text: str, keys: Keys) -> str:
    strict = strict_form(text)
    brace = _value_at(strict, keys[:-1])
    member = _find(strict, brace, keys[-1])
    assert member
    return _without(text, brace, member.start, member.end)


def append(text: str, keys: Keys, value: object, key: str | None) -> str:
    """Add a last item to a list or, given a `key`, a last member to an object."""
    strict, newline = strict_form(text), newline_of(text)
    opening = _value_at(strict, keys)
    closing = _DECODER.raw_decode(strict, opening)[1] - 1
    end, outer = len(strict[:closing].rstrip()), _indent_at(text, opening)
    name, is_empty = f"{_dumps(key)}: " if key else "", end == opening + 1
    indent = (
        outer + _indent_unit(text)
        if is_empty
        else _indent_at(text, skip_blanks(strict, opening + 1))
    )
    line = f"{newline}{indent}{name}{_render(value, text, indent) if key else _dumps(value)}"
    if closing == opening + 1:
        return f"{text[:closing]}{line}{newline}{outer}{text[closing:]}"
    if line_start(text, closing) <= end or text[line_start(text, closing) : closing].strip():
        return f"{text[:end]}{'' if is_empty else ', '}{name}{_dumps(value)}{text[end:]}"
    at = before_newline(text, line_start(text, closing))
    if "," in _blank(_COMMENTS, text)[end:closing]:  # the file has trailing commas
        return f"{text[:at]}{line},{text[at:]}"
    return f"{text[:end]}{'' if is_empty else ','}{text[end:at]}{line}{text[at:]}"


def edit_item(text: str, keys: Keys, index: int, value: object) -> str:
    """Replace an item of a list, or remove it for None."""
    strict = strict_form(text)
    opening = end = _value_at(strict, keys)
    for _ in range(index + 1):
        start = skip_blanks(strict, skip_blanks(strict, end) + 1)
        end = _DECODER.raw_decode(strict, start)[1]
    if value is not None:
        return text[:start] + _dumps(value) + text[end:]
    return _without(text, opening, start, end)


def _without(text: str, opening: int, start: int, end: int) -> str:
    text = without_member(text, _blank(_COMMENTS, text), start, end)
    following = skip_blanks(text, opening + 1)
    return text[: opening + 1] + text[following:] if text[following] in "}]" else text


def _value_at(strict: str, keys: Keys) -> int:
    at = skip_blanks(strict, 0)
    for key in keys:
        member = _find(strict, at, key)
        assert member
        at = member.value
    return at


def _blank(pattern: re.Pattern[str], text: str) -> str:
    """`text` with spaces for the pattern's group, so that offsets and line numbers hold."""
    return pattern.sub(lambda found: re.sub(r"[^\r\n]", " ", found[1] or "") or found[0], text)


def strict_form(text: str) -> str:
    return _blank(_TRAILING_COMMAS, _blank(_COMMENTS, text))


def _find(strict: str, brace: int, key: str) -> _Member | None:
    found = None
    at = skip_blanks(strict, brace + 1)
    while strict[at] != "}":
        name, end = _DECODER.raw_decode(strict, at)
        value = skip_blanks(strict, strict.index(":", end) + 1)
        end = _DECODER.raw_decode(strict, value)[1]
        if name == key:
            if found:
                line = strict.count("\n", 0, at) + 1
                raise Unreadable(f'has "{key}" a second time at line {line}')
            found = _Member(at, value, end)
        at = skip_blanks(strict, end)
        if strict[at] == ",":
            at = skip_blanks(strict, at + 1)
    return found


def _insert(text: str, brace: int, key: str, value: object) -> str:
    """Add a first member, which unlike a last one needs no comma on anyone else's line."""
    newline, outer = newline_of(text), _indent_at(text, brace)
    first = skip_blanks(strict_form(text), brace + 1)
    empty, end = text[first] == "}", line_end(text, brace)
    indent = outer + _indent_unit(text) if empty else _indent_at(text, first)
    line = f"{newline}{indent}{_dumps(key)}: {_render(value, text, indent)}"
    if text[brace + 1] == "}":
        return f"{text[: brace + 1]}{line}{newline}{outer}{text[first:]}"
    if not _blank(_COMMENTS, text[brace + 1 : end]).strip():
        return f"{text[:end]}{line}{'' if empty else ','}{text[end:]}"
    return f"{text[:first]}{_dumps(key)}: {_dumps(value)}{'' if empty else ', '}{text[first:]}"


def _indent_at(text: str, at: int) -> str:
    line = text[line_start(text, at) : at]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _indent_unit(text: str) -> str:
    found = re.search(r'[\r\n]([ \t]+)"', text)
    return found[1] if found else "  "


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _render(value: object, text: str, indent: str) -> str:
    if not isinstance(value, dict) or not value:
        return _dumps(value)
    newline, inner = newline_of(text), indent + _indent_unit(text)
    members = [f"{newline}{inner}{_dumps(k)}: {_render(v, text, inner)}" for k, v in value.items()]
    return f"{{{','.join(members)}{newline}{indent}}}"
