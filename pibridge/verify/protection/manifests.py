"""Files that define tasks among other things: reading them, and putting back the runner's part.

A file is read as an outline: lines of text that each stand under some names. `[tasks.test]` with
`run = "pytest"`, a Makefile's `test:` with a recipe, and `def test(session)` all come out as a line
under the name `test`. No format is read exactly, and no text is an error.
"""

import configparser
import io
import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pibridge.verify.protection import conventions, shell_parser

Key = Sequence[str]

_UNREADABLE = (
    *(ValueError, TypeError, AttributeError, SyntaxError, RecursionError),
    configparser.Error,
)

OutlineKey = tuple[str, ...]  # outermost name first; the items of a list are `#0`, `#1` and so on

PREREQUISITES = "needs"  # the name given to a list of other tasks, where the format has none for it

_NAME = r"[\w.:/%*-]+"
_SECTION = r"(?:\[+|==+)([^\[\]()$=]+)(?:\]+|==+)\s*(?:[#;].*)?"
_PAIR = (
    r"""(?:(?:export|override|alias|set) +)?["']?([^\s"'=]+?)["']?"""
    r"\s*(?:[-=]>|[:?+!]{0,2}=|:(?=\s|$))(.*)"
)
_DECLARATION = (
    r"\W?(?:(?:export|async|pub) )*(?:task|target|job|recipe|rule|step|command|namespace"
    rf"""|def|define|function|func|fn)[ (]+(?:name=)?[:"']?({_NAME}\b)["']?(.*)"""
)
_LONGEST_LINE = 10_000  # one that is longer is data
_DEEPEST = 50  # levels of indentation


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


class OutlineLine(NamedTuple):
    key: OutlineKey
    text: str


def is_code(path: str) -> bool:
    is_rake = posixpath.basename(path).lower() == "rakefile"
    return is_rake or path.endswith(conventions.CODE_SUFFIXES)


def has_rules(path: str) -> bool:
    """Whether what follows `name:` is a list of other tasks, and not a command."""
    return bool(re.search(r"(?i)(?:makefile(?!\.toml)[^/]*|justfile|\.mk|\.just)$", path))


def read_outline(path: str, text: str) -> list[OutlineLine]:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    with suppress(ValueError, RecursionError):
        return list(_flattened((), parsed(posixpath.basename(path), text)))
    text = "\n".join(line[:_LONGEST_LINE] for line in text.split("\n"))
    if is_code(path) and ".config." not in path:
        return list(_functions(shell_parser.without_remarks(text)))
    if path.endswith(".md"):
        text = re.sub(r"(?m)^(?:```|~~~|>).*", "", re.sub(r"(?m)^#+ +(\S+).*", r"[\1]", text))
    text = text.replace("\\\n", " ")
    return list(_rules(text, "just" in path.lower()) if has_rules(path) else _indented(text))


def _flattened(key: OutlineKey, value: Any) -> Iterator[OutlineLine]:
    if isinstance(value, dict) and value:
        if isinstance(value.get("command"), str) and isinstance(value.get("args"), list):
            value = {**value, "command": [value["command"], *map(str, value["args"])]}
        for name, inner in value.items():
            yield from _flattened((*key, name), inner)
    elif isinstance(value, list) and value:
        if all(isinstance(item, str) for item in value):
            yield from (
                OutlineLine(key, command) for command in shell_parser.listed_commands(value)
            )
        else:
            for number, item in enumerate(value):
                yield from _flattened((*key, f"#{number}"), item)
    else:
        yield OutlineLine(key, value if isinstance(value, str) else "")


def _functions(code: str) -> Iterator[OutlineLine]:
    """A function or a constant reaches from its decorators to the start of the next one."""
    bodies: dict[str, list[str]] = {}
    body: list[str] = []
    decorators: list[str] = []
    for line in code.split("\n"):
        constant = r"(?:(?:export|const|let|var) )*(?:exports\.)?(\w+) *=(?!=)"
        declaration = _DECLARATION.replace(r"\W?", r"\s*(?:\w+\.)?", 1)
        if found := re.match(declaration, line) or re.match(constant, line):
            body = bodies.setdefault(found[1], [])
            body += [*decorators, line]
            decorators = []
        else:
            (decorators if decorators or line.startswith("@") else body).append(line)
    for name, lines in bodies.items():
        text = "\n".join(lines)
        yield from (OutlineLine((name,), command) for command in shell_parser.quoted_commands(text))
        yield from (
            OutlineLine((name, "alias"), alias)
            for alias in re.findall(r'name=["\'](.+?)["\']', text)
        )
        names = re.findall(r"(?<![\w.])\w+", re.sub(shell_parser.QUOTED, "", text))
        yield OutlineLine((name, PREREQUISITES), " ".join(names))


def _rules(text: str, takes_parameters: bool) -> Iterator[OutlineLine]:
    key: OutlineKey = ()
    prerequisites = ""
    is_in_define = False
    for raw in text.split("\n"):
        line = " ".join(raw.split())
        if not line or re.match(r"#|\[.*\]$|(?:ifn?eq|ifn?def|else|endif)\b", raw):
            continue
        is_in_define = is_in_define and line != "endef"
        if is_in_define or raw[0] == "\t" or (raw[0] == " " and takes_parameters):
            line = line.replace("$<", "".join(prerequisites.split()[:1])).replace(
                "$^", prerequisites
            )
            yield OutlineLine(key, line.lstrip("@+-"))
        elif found := re.fullmatch(
            r"(?:(?:export|override|alias) +)?([\w.-]+) *[:?+!]*=(.*)", line
        ):
            yield from _values((found[1],), found[2])
        elif found := re.fullmatch(r"@?([^:]+)::?(?!=)([^;#]*);?(.*)", line):
            key = tuple(found[1].split()[: 1 if takes_parameters else None])
            prerequisites = found[2]
            yield from (
                OutlineLine((*key, PREREQUISITES), prerequisites),
                OutlineLine(key, found[3]),
            )
        else:
            word, _, rest = line.partition(" ")
            is_in_define = word == "define"
            key = (rest.rstrip(" :=") if is_in_define else word.strip("-?"),)
            yield from _values(key, "" if is_in_define else rest)


def _indented(text: str) -> Iterator[OutlineLine]:
    section: OutlineKey = ()
    above: list[
        tuple[int, OutlineKey]
    ] = []  # the headings that are still open, with their indentation
    title: OutlineKey = ()  # a name alone on a line, whose commands need not be indented
    for number, raw in enumerate(text.expandtabs().split("\n")):
        line = " ".join(raw.split())
        if not line or line.startswith(("#", ";", "//")):
            continue
        indent = len(raw) - len(raw.lstrip())
        is_item = line.startswith("- ")
        while above and (above[-1][0] >= indent + is_item or len(above) > _DEEPEST):
            above.pop()
        if not above and (found := re.fullmatch(_SECTION, line)):
            last = re.split(r"[:. ]", found[1].strip())[-1].strip("\"'")
            section = tuple(dict.fromkeys((found[1].strip(), last)))
            continue
        key = above[-1][1] if above else section
        if is_item:
            key = (*key, f"#{number}")
            above.append((indent + 1, key))
            line, indent = line[2:].strip(), indent + 2
        declared = re.fullmatch(_DECLARATION, line)
        if declared and (not indent or line.endswith(("{", " do", ">", ":"))):
            section = section if indent else (declared[1],)
            key = (*key, declared[1]) if indent else section
            above.append((indent, key))
            yield from _values(key, declared[2].strip(" :={"))
        elif found := _heading(line, is_outermost=not above):
            if re.match(r"\w+=\S* ", line) or not (re.match(_PAIR, line) or line.endswith("{")):
                yield OutlineLine(key or title, line)  # it may as well be a command
            if not key and not found[2].strip():
                title = (found[1],)
            anchor = re.findall(r"^\s*&([\w-]+)", found[2])
            above.append((indent, (*key, found[1], *anchor)))
            yield from _values(above[-1][1], found[2])
        else:
            yield from _values(key or title, line)


def _heading(line: str, is_outermost: bool) -> re.Match[str] | None:
    """The name that a line starts with, and the rest of it."""
    found = re.fullmatch(_PAIR, line)
    if not found and shell_parser.runs_code(line.partition(" ")[0]):
        return None
    if not found and (is_outermost or line.endswith("{") or line[0] in "{("):
        return re.fullmatch(r"[-@:({]*(\w[\w.-]*)(?:\(\))?(?:[\s:|{]+|$)(.*)", line)
    return found


def _values(key: OutlineKey, text: str) -> Iterator[OutlineLine]:
    text = text.strip().removesuffix(",")
    if whole := re.fullmatch(rf"({shell_parser.QUOTED})\s*(?:#.*)?", text):
        yield OutlineLine(key, whole[1][1:-1].replace('\\"', '"'))
    elif listed := re.fullmatch(r"(?:\[(?!\[? +[-!])|\{(?= *\w+: ))(.*)[\]}]\s*(?:#.*)?", text):
        items = re.findall(
            rf"(?:\w+: +)?({shell_parser.QUOTED}|[^\s,\[\]{{}}][^,\[\]{{}}]*)", listed[1]
        )
        commands = shell_parser.listed_commands([item.strip("\"' ") for item in items])
        yield from (OutlineLine(key, command) for command in commands)
    else:
        yield OutlineLine(key, text)
        if not shell_parser.is_known(text.partition(" ")[0]):
            yield from (
                OutlineLine(key, command)
                for command in shell_parser.quoted_commands(text, only_launched=True)
            )
