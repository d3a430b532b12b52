"""Telling from the outside that a model is not working."""

import re
from collections.abc import Sequence

LOOP_REPEATS = 12
LONGEST_CYCLE = 4

_TOOL = r"(?:read|write|edit|bash|grep|find|ls)"
_MARKER = r"(?:tool[_▁ ]?(?:calls?|response|use|request|code)|function(?:_calls?)?|python_tag)"
_ARGUMENTS = r"(?:arguments|parameters|args|input)"
_LEAD = r"^[ \t]*(?:```\w*[ \t]*)?"  # a call starts its line; prose about one does not
_Q = r"""\\?["']?"""
_NAME_THEN_ARGUMENTS = (
    rf"{_Q}(?:name|tool|function){_Q}\s*:\s*{_Q}{{0}}{_Q}\s*,\s*{_Q}{_ARGUMENTS}\b"
)
_CALLS = (
    # A template's own marker, in any brackets: <tool_call>, {tool_call}, [TOOL_CALLS]
    rf"{_LEAD}[<{{\[]\W?{_MARKER}(?![a-z])|</(?:{_MARKER}|invoke)>\s*\Z",
    rf"\A(?:```\w*\s*)?<(?:{_TOOL}|invoke|model|cwd)[\s>=]|</(?:{_TOOL}|model|cwd)>\s*\Z",
    # The start of a call as JSON, whatever follows it
    _LEAD + r"\[?\s{0,20}\{[^{}]{0,80}?\{?\s*" + _NAME_THEN_ARGUMENTS.format(r"[\w.-]+"),
    r"\{\s*" + _NAME_THEN_ARGUMENTS.format(_TOOL),
    rf"{_LEAD}\{{\s*{_Q}{_ARGUMENTS}{_Q}\s*:.{{0,2000}}?{_Q}name{_Q}\s*:\s*{_Q}{_TOOL}\b",
    rf"{_LEAD}\[?(?:functions\.)?{_TOOL}\((?:\{{|(?:path|command|pattern)\s*=)",
)
_LOOKED_AT = 20_000


def has_call_as_text(answer: str) -> bool:
    """Whether a message holds a tool call, however badly written, that no server took for one."""
    text = answer.strip()
    text = text if len(text) < 2 * _LOOKED_AT else f"{text[:_LOOKED_AT]}\n{text[-_LOOKED_AT:]}"
    return _first_call(text) is not None


def is_call_as_text(answer: str) -> bool:
    """Whether it is such a call, and no answer. A real answer may well quote one from the code."""
    return _first_call(answer.strip()[:_LOOKED_AT]) == 0 or bool(
        re.search(rf"</(?:{_MARKER}|{_TOOL}|invoke|model|cwd)>\s*\Z", answer[-100:])
    )


def _first_call(text: str) -> int | None:
    found = re.search("|".join(_CALLS), text, re.MULTILINE | re.DOTALL | re.IGNORECASE)
    return len(re.sub(r"\A```\w*", "", text[: found.start()]).strip()) if found else None


def is_looping(calls: Sequence[int]) -> bool:
    """Whether the latest calls are one call, or one short cycle of them, over and over."""
    return any(
        list(calls[-period:]) * LOOP_REPEATS == list(calls[-period * LOOP_REPEATS :])
        for period in range(1, min(LONGEST_CYCLE, len(calls)) + 1)
    )
