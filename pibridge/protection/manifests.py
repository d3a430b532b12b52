"""Putting back the runner's part of a file that also holds other things."""

import configparser
import io
import json
import re
import tomllib
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from typing import Any

Key = Sequence[str]

_UNREADABLE = (
    *(ValueError, TypeError, AttributeError, SyntaxError, RecursionError),
    configparser.Error,
)


def has_keys(name: str) -> bool:
    """Whether single keys can be put back in a file of this name."""
    return _format(name) in ("json", "toml") or name == "setup.cfg"


def parsed(name: str, text: str) -> Any:
    """The data in a JSON or TOML file. Any other is a ValueError."""
    if _format(name) == "toml":
        return tomllib.loads(text)
    if _format(name) == "json" or text.lstrip().startswith("{"):
        return _json_with_comments(text)
    raise ValueError(f"{name} is neither JSON nor TOML")


def with_old_keys(name: str, old: str, new: str, keys: Iterable[Key]) -> str:
    """`new` with these keys as `old` has them; or all of `old`, if either does not parse."""
    try:
        return _BY_FORMAT[_format(name)](old, new, list(keys))
    except _UNREADABLE:
        return old


def with_old_tail(pattern: str, old: str, new: str) -> str:
    """`new`, ending as `old` does from where `pattern` matches."""
    was, now = re.search(pattern, old), re.search(pattern, new)
    if not was:
        return new
    return (new[: now.start()] if now else new) + old[was.start() :]


def with_only_free_parts(pattern: str, old: str, new: str) -> str:
    """`old`, with the parts that match `pattern` taken from `new`."""
    if re.sub(pattern, "", old).split() == re.sub(pattern, "", new).split():
        return new
    parts = iter(re.findall(pattern, new))
    return re.sub(pattern, lambda found: next(parts, found[0]), old)


def _format(name: str) -> str:
    suffix = name.rpartition(".")[2]
    return {"jsonc": "json", "Pipfile": "toml"}.get(suffix, suffix)


def _json_with_comments(text: str) -> Any:
    for extra in (r"//[^\n]*|/\*.*?(?:\*/|\Z)", r",(?=\s*[\]}])"):
        text = re.sub(rf'(?s)("(?:[^"\\]|\\.)*"?)|{extra}', r"\1", text)
    return json.loads(text)


def _lookup(table: Any, key: Key) -> Any:
    for part in key:
        table = table.get(part) if isinstance(table, MutableMapping) else None
    return table


def _put_back(old: Any, new: Any, keys: list[Key]) -> bool:
    differing = [key for key in keys if _lookup(old, key) != _lookup(new, key)]
    for key in differing:
        table = new
        for part in key[:-1]:
            table = table.setdefault(part, {})
        if (value := _lookup(old, key)) is None:
            table.pop(key[-1], None)
        else:
            table[key[-1]] = value
    return bool(differing)


def _json(old: str, new: str, keys: list[Key]) -> str:
    was, data = _json_with_comments(old or "{}"), _json_with_comments(new)
    return json.dumps(data, indent=2) if _put_back(was, data, keys) else new


def _toml(old: str, new: str, keys: list[Key]) -> str:
    data = tomllib.loads(new)
    if not _put_back(tomllib.loads(old), data, keys):
        return new
    import tomlkit

    return tomlkit.dumps(data)


def _ini(old: str, new: str, keys: list[Key]) -> str:
    def parsed(text: str) -> dict[str, dict[str, str]]:
        parser = configparser.RawConfigParser()
        parser.read_string(text)
        return {section: dict(parser[section]) for section in parser.sections()}

    data = parsed(new)
    if not _put_back(parsed(old), data, keys):
        return new
    parser, text = configparser.RawConfigParser(), io.StringIO()
    parser.read_dict(data)
    parser.write(text)
    return text.getvalue()


def _xml(old: str, new: str, keys: list[Key]) -> str:
    from xml.etree import ElementTree

    def sections(root: ElementTree.Element) -> list[ElementTree.Element]:
        return [child for child in root if [child.tag.rpartition("}")[2]] in map(list, keys)]

    def meaning(root: ElementTree.Element) -> list[tuple[str, str]]:
        return [(e.tag, (e.text or "").strip()) for part in sections(root) for e in part.iter()]

    was, now = ElementTree.fromstring(old or "<project/>"), ElementTree.fromstring(new)
    if meaning(was) == meaning(now):
        return new
    for section in sections(now):
        now.remove(section)
    now.extend(sections(was))
    ElementTree.register_namespace("", now.tag[1:].rpartition("}")[0])
    return ElementTree.tostring(now, encoding="unicode")


_BY_FORMAT: dict[str, Callable[[str, str, list[Key]], str]] = {
    "json": _json,
    "toml": _toml,
    "cfg": _ini,
    "xml": _xml,
}
