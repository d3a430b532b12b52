"""The platform's shell: running a command, quoting, and moving paths from a checkout to a worktree.

Quoted text stays one word, and nothing in it is run.
"""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Mapping
from mmap import mmap
from pathlib import PurePath
from typing import Literal

from pibridge.errors import UsageError

_ON_WINDOWS = re.compile(r"[A-Za-z]:\\|\\\\")  # how a path on a drive or a share starts
_SEPARATOR = r"(?:/|\\{1,2})"
# One where no shell has anything to escape: before a name, or at the end of a folder's.
_BACKSLASH_IN_PATH = r"\\+(?=[\w.@-])|(?<=\w)\\(?= +[-&|]|\Z)"

Dialect = Literal["sh", "cmd", "powershell"]

_CLOSERS = {"'": "'", "$'": "'", '"': '"', "`": "`", "$(": ")", "(": ")", "${": "}", "#": "\n"}
_CLOSERS |= {"((": "))", "$((": "))", "$[": "]", "<<": "\0"}  # a here-document: all that follows
_OPENERS = {
    "code": r"\$'|\$?\(\(|\$[({\[]|['\"`(]|<<<?|(?<![^\s;&|(])#",
    '"': r"\$\(\(|\$[({\[]|`",
}
_CODE = ("", "(", "$(")
_NAMES = {"#": "a comment", "<<": "a here-document", "`": "backquotes", "${": "${...}"}
_NAMES |= dict.fromkeys(("((", "$((", "$["), "arithmetic")


def shell_command(script: str, shell: str | None = None) -> list[str] | str:
    """The command that runs `script` in `shell`, by default the platform's own."""
    match dialect_of(shell):
        case "cmd":  # which does not follow the usual quoting
            return f'"{shell or os.environ.get("COMSPEC", "cmd.exe")}" /d /s /c "{script}"'
        case "powershell":
            return [shell or "pwsh", "-NoProfile", "-NonInteractive", "-Command", script]
        case "sh":
            return [shell or "/bin/sh", "-c", script]


def path_pattern(folders: Iterable[str]) -> str:
    """Matches these absolute paths as whole components: not `/a/b` in `/a/b2` or in `/x/a/b`."""
    choices = "|".join(map(spellings, sorted(folders, key=len, reverse=True)))
    return rf"(?:(?<![\w.~-])|(?<=\s-[A-Z]))(?:{choices})(?![\w~+@-]|\.\w)"


def spellings(folder: str) -> str:
    r"""Windows takes any case and either slash. JSON doubles a `\`, and Git Bash has `/c/`."""
    if not _ON_WINDOWS.match(folder):
        return re.escape(folder)
    first, *rest = map(re.escape, folder.split("\\"))
    drive = f"(?:{first}|/{first[0]})" if first else ""
    return "(?i:" + _SEPARATOR.join([drive, *rest]) + ")"


def _spelled_like(found: str, new: str) -> str:
    """What reads `found` may take no other spelling: to bash and JSON, a backslash escapes."""
    if not _ON_WINDOWS.match(new):
        return new
    if re.match(r"/\w/", found) and new[1] == ":":
        new = f"/{new[0].lower()}{new[2:]}"
    return new.replace("\\", ["\\", *re.findall(_SEPARATOR, found)][-1])


def may_hold_path(content: bytes | mmap, folders: Iterable[str]) -> bool:
    """Much quicker than a search for `path_pattern`."""
    return any(
        re.search(os.fsencode(spellings(folder)), content)
        if _ON_WINDOWS.match(folder)
        else content.find(os.fsencode(folder)) >= 0
        for folder in folders
    )


def path_mover(moves: Mapping[str, str]) -> Callable[[str], str]:
    """A function that replaces each of these folders in a text with its new place."""
    pattern = re.compile(path_pattern(moves))

    def moved(found: re.Match[str]) -> str:
        places = (new for old, new in moves.items() if re.fullmatch(spellings(old), found[0]))
        return _spelled_like(found[0], moves.get(found[0]) or next(places))

    return lambda text: pattern.sub(moved, text) if moves else text


def move_paths(text: str, old: Iterable[str], new: str) -> str:
    # Matching `new` too leaves it alone where it lies inside one of the old folders.
    return path_mover(dict.fromkeys([*old, new], new))(text)


def move_paths_in_script(script: str, old: Iterable[str], new: str) -> str:
    """Like `move_paths`, with `new` quoted to suit the place where it lands."""
    if sys.platform == "win32":
        return move_paths(script, old, new)

    def quoted(found: re.Match[str]) -> str:
        quote = _open_quote(script[: found.start()])
        if quote == "'":
            return new.replace("'", "'\\''")
        return re.sub(r'([$`"\\])', r"\\\1", new) if quote else shlex.quote(new)

    forms = {s for path in old for s in (path, re.sub(r'([^\w/.~${}"-])', r"\\\1", path))}
    return re.sub(path_pattern(forms), quoted, script)


def _open_quote(script: str) -> str:
    """The quote that is still open at the end of `script`, if any."""
    rest = re.sub(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*"|(['"]).*""", r"\1", script, flags=re.DOTALL)
    return rest[-1:] if rest[-1:] in ("'", '"') else ""


def simple_commands(script: str) -> list[list[str]]:
    """The words of each command in a script: a rough reading, used only to guess what runs."""
    if sys.platform == "win32":  # the script may be for cmd, or for Git Bash
        script = re.sub(_BACKSLASH_IN_PATH, "/", script)
    commands: list[list[str]] = []
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|()")
        lexer.whitespace_split = True
        try:
            words = list(lexer)
        except ValueError:  # a quote that runs on to another line
            words = line.split()
        commands.append([])
        for word in words:
            if word and not word.strip(";&|()"):
                commands.append([])
            elif commands[-1] or not re.match(r"\w+=", word):
                commands[-1].append(word)
    return [command for command in commands if command]


def split_at_last_and(script: str) -> tuple[str, str]:
    """`a && b && c` as `a && b` and `c`. The first is empty for any other kind of script."""
    first, _, last = script.rpartition("&&")
    bare = re.sub(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*\"""", "", first)
    is_plain = not re.search(r"""['"`#;\n({]|\|\||\[\[|<<""", bare) and not re.search(
        r"[;\n]|\|\|", last
    )
    return (first.strip(), last.strip()) if is_plain else ("", script)


def dialect_of(shell: str | None) -> Dialect:
    """Of the `verify_shell` setting, where None is the platform's own."""
    if sys.platform == "win32":
        shell = shell or os.environ.get("COMSPEC", "cmd.exe")
        if PurePath(shell).stem.lower() == "cmd":
            return "cmd"
    is_powershell = shell and PurePath(shell).stem.lower() in ("powershell", "pwsh")
    return "powershell" if is_powershell else "sh"


def shell_quoted(text: str, before: str, language: Dialect) -> str:
    """`text` as a word that follows `before`, for which `enclosing_quote` has found nothing."""
    if language == "powershell":
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"
    if language == "cmd":
        if re.search(r'["%!\r\n]|\\$', text):
            raise UsageError(
                f"cmd cannot take {text[:80]!r} as plain text. Set `verify_shell` to bash or pwsh."
            )
        return text if re.fullmatch(r"[\w./\\:@+-]+", text) else f'"{text}"'
    word = shlex.quote(text)
    ends_a_name = re.search(r"\$\w+\Z", before[-300:])
    return f"'{word}'" if word == text and ends_a_name else word


def enclosing_quote(before: str, language: Dialect) -> str | None:
    """What is still open at the end of `before`, in which quoting would not hold."""
    if language == "cmd":
        return "quotes" if before.count('"') % 2 or before.endswith("^") else None
    escape = "`" if language == "powershell" else "\\"
    opened, at = [""], 0
    while at < len(before):
        inside = opened[-1]
        openers = _OPENERS.get("code" if inside in (*_CODE, "${", "((", "$((") else inside)
        if before[at] == escape and inside not in ("'", "#", "<<"):
            at += 2
        elif inside and before.startswith(_CLOSERS[inside], at):
            at += len(_CLOSERS[opened.pop()])
        elif openers and (found := re.compile(openers).match(before, at)):
            opened += [found[0]] * (found[0] != "<<<")
            at = found.end()
        else:
            at += 1
    if outer := next((one for one in opened if one not in _CODE), None):
        return _NAMES.get(outer, "quotes")
    return "an escape" if at > len(before) or before.endswith("$") else None
