"""The commands in a script's text: a rough reading of shell, and a rougher one of other code."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pibridge.system.shell import simple_commands
from pibridge.verify.protection import conventions

Variables = dict[str, list[str]]  # every value that each name is given

QUOTED = r"""(?<!\\)"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|`[^`\n]*`"""
_LITERAL = rf"(?:\b[rf])?(?:{QUOTED})|sys\.executable|process\.execPath"
_LAUNCH = r"\b(?:run\w*|call|check_\w+|system|[pP]open|spawn\w*|exec\w*|fork|sh|Command)[\s(\[=]+"
_ASSIGNMENT = rf"""(?<![\w-])(\w+)=(?:\(([^()]*)\)|((?:{QUOTED}|[^\s;&|"'()])*))"""
# One that a shell reads holds commands, and any other is data.
_HERE_DOCUMENT = r"""(?m)^((?!.*\b(?:ba)?sh\b).*[^<]<<-? ?["']?(\w+).*\n)(?:.*\n)*?\s*\2$"""
_DEEPEST_NESTING = 20
_MOST_READINGS = 200  # of one command whose variables each have several values


class ShellScript(NamedTuple):
    text: str  # in which whatever is computed is written `$name`
    captured: list[str]  # the commands whose output it uses
    variables: Variables


def is_known(word: str) -> bool:
    """Whether this is a program that we know to have no tasks of its own."""
    name = posixpath.basename(word)
    return name in conventions.PLAIN_PROGRAMS or runs_code(name)


def runs_code(name: str) -> bool:
    return name in conventions.TEST_RUNNERS or bool(re.fullmatch(conventions.INTERPRETERS, name))


def is_shell(path: str, text: str) -> bool:
    return path.endswith(conventions.SHELL_SUFFIXES) or bool(re.match(r"#!.*\b\w{0,2}sh\b", text))


def cmd_as_shell(script: str) -> str:
    """A script for Windows' cmd, with its ways to start and to find a program put as sh's."""
    script = re.sub(r"(?m)^[ \t]*@", "", script)
    script = re.sub(r"(?im)(^|[&|(])[ \t]*call ", r"\1exec ", script)
    script = re.sub(r"(?i)\bcmd(?:\.exe)?(?: /\w)* /c ", "eval ", script)
    return re.sub(r"%(\w+)%", r"${\1}", re.sub(r"%~dp0\\?", "${_}/", script))


def read_shell(script: str) -> ShellScript:
    """Also reads the placeholders of task runners: `$(NAME)`, `{{name}}` and `{name}`."""
    captured: list[str] = []

    def substituted(found: re.Match[str]) -> str:
        inner = (found[1] or found[2] or "").strip()
        if inner.startswith("wildcard "):
            return inner.removeprefix("wildcard ")
        captured.append(inner.removeprefix("shell "))
        return f"${{{inner}}}" if inner.isidentifier() else "${_}"

    text = script.removeprefix("\ufeff").replace("\r\n", "\n").replace("$$", "$")
    text = re.sub(r"(?m)^[ \t]*#.*", "", re.sub(_HERE_DOCUMENT, r"\1", text))
    text = re.sub(r"\bcat (\S+) *\| *(?:ba)?sh\b", r"sh \1", text)
    text = re.sub(r'\beval "\$\((?:cat|<) *(\S+)\)"', r". \1", text)
    text = re.sub(r"\{\{-? *(?:\w*\.)?(\w+) *-?\}\}", r"${\1}", text)
    text = re.sub(r"\{\{[^{}\n]*\}\}", "${_}", text)
    text = re.sub(r"(?<!\$)\{(\w+)\}", r"${\1}", text)
    for _ in range(_DEEPEST_NESTING):
        text = re.sub(r"\$\{\w+:?[-=]((?:[^{}]|\$\{\w+\})+)\}", r"\1", text)
        text = re.sub(r"\$\{(\w+)\[[@*]\]\}", r"${\1}", text)
        text = re.sub(r"\$\{(?!\w+\})[^{}]*\}|\$#", "${_}", text)
        text, count = re.subn(r"[$<]\(([^()]*)\)|`([^`]*)`", substituted, text)
        if not count:
            break
    variables: Variables = {}
    for name, array, value in re.findall(_ASSIGNMENT, text):
        variables.setdefault(name, []).append(re.sub("[\"']", "", array or value))
    for name, values in re.findall(r"\bfor (\w+) in ([^;\n]*)", text):
        for words in _readings(re.sub("[\"']", "", values).split(), variables):
            variables.setdefault(name, []).extend(words)
    return ShellScript(text, captured, variables)


def commands(text: str, variables: Mapping[str, list[str]]) -> Iterator[list[str]]:
    """Each command, once for each value that its variables may have."""
    for words in simple_commands(text):
        yield from _readings(words, variables)


def _readings(words: list[str], variables: Mapping[str, list[str]]) -> list[list[str]]:
    finished: list[list[str]] = []
    pending: list[tuple[list[str], tuple[str, ...]]] = [(words, ())]
    while pending and len(finished) < _MOST_READINGS:
        words, used = pending.pop()
        names = re.findall(r"\$\{?(\w+)", " ".join(words))
        name = next((name for name in names if variables.get(name) and name not in used), None)
        if name is None or len(used) > _DEEPEST_NESTING or len(names) > _MOST_READINGS:
            finished.append(words)
            continue
        for value in dict.fromkeys(variables[name]):
            filled = [part for word in words for part in _filled(word, name, value)]
            pending.append((filled, (*used, name)))
    return finished


def _filled(word: str, name: str, value: str) -> list[str]:
    reference = rf"\$(?:{name}\b|\{{{name}\}})"
    if re.fullmatch(reference, word):
        return value.split()
    return [re.sub(reference, lambda _: value, word)]


def listed_commands(items: Sequence[str]) -> list[str]:
    """A list is either the words of one command or several commands, and does not say which."""
    if len(items) < 2 or re.search(r"\s", items[0]):
        return list(items)
    if is_known(items[0]):  # then the others are likely to be its arguments
        alone = (item for item in items if re.search(r"\s|^[.{$]\S*/[^.]*(?:\.sh)?$", item))
        return [shlex.join(items), *alone]
    return [shlex.join(items), *items]


def quoted_commands(code: str, *, only_launched: bool = False) -> Iterator[str]:
    """What the string literals in some code would run. Adjacent ones are read as a list."""
    for launch, run in re.findall(rf"({_LAUNCH})?((?:(?:{_LITERAL})[\s,\[]*)+)", code):
        if launch or not only_launched:
            yield from listed_commands([_unquoted(item) for item in re.findall(_LITERAL, run)])


def _unquoted(literal: str) -> str:
    own_interpreter = {"sys.executable": "python", "process.execPath": "node"}
    return own_interpreter.get(literal) or literal.lstrip("rf")[1:-1]


def without_remarks(code: str) -> str:
    return re.sub(r'(?ms)^[ \t]*(?:""".*?"""|(?:#|//)[^\n]*)', "", code)


def imported_files(code: str) -> Iterator[str]:
    for package, names in re.findall(
        r"(?m)^[ \t]*(?:from \.*([\w.]*) )?import ([\w., ]+|\()", code
    ):
        for module in (package, *(f"{package}.{name}" for name in re.findall(r"[\w.]+", names))):
            yield module.strip(".").replace(".", "/") + ".py"
    for path in re.findall(r"""\b(?:from|import|require\w*|load)[ (]+["']([^"'\n]+)""", code):
        yield from (path + suffix for suffix in ("", ".js", ".ts", ".rb"))


def named_scripts(code: str) -> Iterator[str]:
    """The scripts that some code may start by a path that it puts together."""
    if re.search(_LAUNCH, code):
        literals = (literal[1:-1] for literal in re.findall(QUOTED, code))
        yield from (path for path in literals if path.endswith(conventions.SCRIPT_SUFFIXES))
