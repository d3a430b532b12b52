"""Texts and commands with `{}` where an item goes. `{{}}` is a literal `{}`."""

import re
from collections.abc import Callable, Sequence

from pibridge.errors import UsageError
from pibridge.system.shell import dialect_of, enclosing_quote, shell_quoted

_MOST_IN_A_COMMAND = 100
_BRACES = re.compile(r"\{\{\}\}|\{\}")


def places(text: str) -> list[int]:
    return [found.start() for found in _BRACES.finditer(text) if found[0] == "{}"]


def filled(text: str, item_at: Callable[[int], str]) -> str:
    return _BRACES.sub(lambda found: item_at(found.start()) if found[0] == "{}" else "{}", text)


def command_for(command: str, items: Sequence[str], shell: str | None) -> str:
    """Each {} becomes all the items, as a word each."""
    return filled(command, lambda at: words(items, command[:at], shell))


def words(items: Sequence[str], before: str, shell: str | None) -> str:
    """Quoted, to follow the part of a command that is `before` them."""
    return " ".join(shell_quoted(item, before, dialect_of(shell)) for item in items)


def refuse_unquotable(name: str, command: str, shell: str | None) -> None:
    if len(found := places(command)) > _MOST_IN_A_COMMAND:
        raise UsageError(f"The {name} has over {_MOST_IN_A_COMMAND} of {{}}. Use a script.")
    for at in found:
        if inside := enclosing_quote(command[:at], dialect_of(shell)):
            raise UsageError(
                f"The {name} has {{}} inside {inside}, where an item could be run as code. "
                "Let it stand bare, since it is quoted for you. Write {{}} for a literal {}."
            )
