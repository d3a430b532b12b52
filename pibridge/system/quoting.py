"""Putting text into a shell command so that it stays one word, and nothing in it is run."""

import os
import re
import shlex
import sys
from pathlib import PurePath
from typing import Literal

from pibridge.errors import UsageError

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


def dialect(shell: str | None) -> Dialect:
    """Of the `verify_shell` setting, where None is the platform's own."""
    if sys.platform == "win32":
        shell = shell or os.environ.get("COMSPEC", "cmd.exe")
        if PurePath(shell).stem.lower() == "cmd":
            return "cmd"
    is_powershell = shell and PurePath(shell).stem.lower() in ("powershell", "pwsh")
    return "powershell" if is_powershell else "sh"


def quoted(text: str, before: str, language: Dialect) -> str:
    """`text` as a word that follows `before`, for which `enclosure` has found nothing."""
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


def enclosure(before: str, language: Dialect) -> str | None:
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
