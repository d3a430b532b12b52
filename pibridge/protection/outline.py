"""Any file that may define tasks, read as lines of text that each stand under some names.

`[tasks.test]` with `run = "pytest"`, a Makefile's `test:` with a recipe, and `def test(session)`
all come out as a line under the name `test`. No format is read exactly, and no text is an error.
"""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from pibridge.protection import conventions, manifests, scripts

Key = tuple[str, ...]  # outermost name first; the items of a list are `#0`, `#1` and so on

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


class Line(NamedTuple):
    key: Key
    text: str


def is_code(path: str) -> bool:
    is_rake = posixpath.basename(path).lower() == "rakefile"
    return is_rake or path.endswith(conventions.CODE_SUFFIXES)


def has_rules(path: str) -> bool:
    """Whether what follows `name:` is a list of other tasks, and not a command."""
    return bool(re.search(r"(?i)(?:makefile(?!\.toml)[^/]*|justfile|\.mk|\.just)$", path))


def read(path: str, text: str) -> list[Line]:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    with suppress(ValueError, RecursionError):
        return list(_flattened((), manifests.parsed(posixpath.basename(path), text)))
    text = "\n".join(line[:_LONGEST_LINE] for line in text.split("\n"))
    if is_code(path) and ".config." not in path:
        return list(_functions(scripts.without_remarks(text)))
    if path.endswith(".md"):
        text = re.sub(r"(?m)^(?:```|~~~|>).*", "", re.sub(r"(?m)^#+ +(\S+).*", r"[\1]", text))
    text = text.replace("\\\n", " ")
    return list(_rules(text, "just" in path.lower()) if has_rules(path) else _indented(text))


def _flattened(key: Key, value: Any) -> Iterator[Line]:
    if isinstance(value, dict) and value:
        if isinstance(value.get("command"), str) and isinstance(value.get("args"), list):
            value = {**value, "command": [value["command"], *map(str, value["args"])]}
        for name, inner in value.items():
            yield from _flattened((*key, name), inner)
    elif isinstance(value, list) and value:
        if all(isinstance(item, str) for item in value):
            yield from (Line(key, command) for command in scripts.listed_commands(value))
        else:
            for number, item in enumerate(value):
                yield from _flattened((*key, f"#{number}"), item)
    else:
        yield Line(key, value if isinstance(value, str) else "")


def _functions(code: str) -> Iterator[Line]:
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
        yield from (Line((name,), command) for command in scripts.quoted_commands(text))
        yield from (
            Line((name, "alias"), alias) for alias in re.findall(r'name=["\'](.+?)["\']', text)
        )
        names = re.findall(r"(?<![\w.])\w+", re.sub(scripts.QUOTED, "", text))
        yield Line((name, PREREQUISITES), " ".join(names))


def _rules(text: str, takes_parameters: bool) -> Iterator[Line]:
    key: Key = ()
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
            yield Line(key, line.lstrip("@+-"))
        elif found := re.fullmatch(
            r"(?:(?:export|override|alias) +)?([\w.-]+) *[:?+!]*=(.*)", line
        ):
            yield from _values((found[1],), found[2])
        elif found := re.fullmatch(r"@?([^:]+)::?(?!=)([^;#]*);?(.*)", line):
            key = tuple(found[1].split()[: 1 if takes_parameters else None])
            prerequisites = found[2]
            yield from (Line((*key, PREREQUISITES), prerequisites), Line(key, found[3]))
        else:
            word, _, rest = line.partition(" ")
            is_in_define = word == "define"
            key = (rest.rstrip(" :=") if is_in_define else word.strip("-?"),)
            yield from _values(key, "" if is_in_define else rest)


def _indented(text: str) -> Iterator[Line]:
    section: Key = ()
    above: list[tuple[int, Key]] = []  # the headings that are still open, with their indentation
    title: Key = ()  # a name alone on a line, whose commands need not be indented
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
                yield Line(key or title, line)  # it may as well be a command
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
    if not found and scripts.runs_code(line.partition(" ")[0]):
        return None
    if not found and (is_outermost or line.endswith("{") or line[0] in "{("):
        return re.fullmatch(r"[-@:({]*(\w[\w.-]*)(?:\(\))?(?:[\s:|{]+|$)(.*)", line)
    return found


def _values(key: Key, text: str) -> Iterator[Line]:
    text = text.strip().removesuffix(",")
    if whole := re.fullmatch(rf"({scripts.QUOTED})\s*(?:#.*)?", text):
        yield Line(key, whole[1][1:-1].replace('\\"', '"'))
    elif listed := re.fullmatch(r"(?:\[(?!\[? +[-!])|\{(?= *\w+: ))(.*)[\]}]\s*(?:#.*)?", text):
        items = re.findall(rf"(?:\w+: +)?({scripts.QUOTED}|[^\s,\[\]{{}}][^,\[\]{{}}]*)", listed[1])
        commands = scripts.listed_commands([item.strip("\"' ") for item in items])
        yield from (Line(key, command) for command in commands)
    else:
        yield Line(key, text)
        if not scripts.is_known(text.partition(" ")[0]):
            yield from (
                Line(key, command) for command in scripts.quoted_commands(text, only_launched=True)
            )
