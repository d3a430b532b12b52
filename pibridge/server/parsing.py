"""Reading a call's arguments as clients really send them.

Some models fill in every argument, with an empty value for those that they do not mean. The rules
here follow from each argument's declaration in `tools`, so a new argument needs none of its own.
"""

from typing import Any

import msgspec

from pibridge.config.values import explain
from pibridge.errors import UsageError
from pibridge.server import tools


def parse(name: str, given: dict[str, Any]) -> tools.Arguments:
    if name not in tools.TOOLS:
        raise UsageError(f"There is no tool {name[:60]!r}. Use one of: {', '.join(tools.TOOLS)}.")
    kind = tools.TOOLS[name].arguments
    schema = tools.declaration(kind)
    meant = dict(given)  # unknown arguments stay, to be refused by name
    for key, declared in schema["properties"].items():
        if key not in given:
            continue
        meant[key] = _reshaped(given[key], declared["type"])
        if _stands_for_nothing(meant[key], declared):
            if key in schema["required"]:
                raise UsageError(f"{name}: `{key}` is empty, and it is required. Give it a value.")
            del meant[key]
    try:
        return msgspec.convert(meant, kind, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"{name}: {explain(error, kind, noun='argument')}") from None


def task_ids(given: str | list[str]) -> list[str]:
    """The ids in a list, or in a text that separates them with commas or spaces."""
    entries = _list_in(given) if isinstance(given, str) else given
    return " ".join(filter(None, entries)).replace(",", " ").split()


def asks_to_commit(given: tools.Merge) -> bool:
    """Refuses arguments that belong to another use of the tool, rather than ignore them."""
    is_commit = bool(given.commit or given.branch or given.message)
    for_merging = given.verify or given.edit_tests or given.here
    if is_commit and (for_merging or given.undo or given.only or given.except_):
        raise UsageError(
            "pi_merge: a commit takes only `taskId`, `branch` and `message`. Merge or undo in a "
            "call of its own first."
        )
    if given.message and not (given.commit or given.branch):
        raise UsageError("pi_merge: `message` is for a commit. Add `commit`, or leave it out.")
    return is_commit


def _reshaped(value: object, declared_type: str) -> object:
    """A string where a list is declared becomes a list, and a list of one becomes its string."""
    if isinstance(value, str) and value and declared_type == "array":
        value = _list_in(value)
    if not isinstance(value, list):
        return value
    entries = [entry for entry in value if entry not in (None, "")]
    return entries[0] if len(entries) == 1 and declared_type == "string" else entries


def _list_in(text: str) -> list[str | None]:
    try:  # models often send a list as its JSON text
        return msgspec.json.decode(text, type=list[str | None])
    except msgspec.DecodeError:
        return [text]


def _stands_for_nothing(value: object, declared: dict[str, Any]) -> bool:
    """Zero does only where it is below the minimum, and so could mean nothing else.

    An empty list does not, where a list is declared that is not empty by default.
    """
    if value == [] and declared["type"] == "array":
        return "default" in declared
    return value in (None, "", []) or (declared.get("minimum", 0) > 0 and _is_zero(value))


def _is_zero(value: object) -> bool:
    try:
        return msgspec.convert(value, float, strict=False) == 0
    except msgspec.ValidationError:
        return False
