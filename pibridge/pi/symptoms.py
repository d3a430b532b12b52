"""Telling from the outside that a model is not working."""

import re
from collections import Counter, deque
from collections.abc import Sequence

from pibridge.system.text import one_line, tail

LOOP_REPEATS = 12
LONGEST_CYCLE = 4
FAILURES_IN_A_ROW = 15
FAILURES, AMONG_CALLS = 30, 60  # as when each edit is followed by the same failing test
REWRITES = 20  # of one whole file
TEMPLATE_ADVICE = (
    "Its chat template must list the tools and have the format in which the server expects calls: "
    "use a build of the model that is marked for tools, or correct the template (for llama.cpp, "
    "--jinja)."
)

_TOOL = r"(?:read|write|edit|bash|grep|find|ls)"
_MARKER = r"(?:tool[_▁]?(?:calls?|response|use|request|code)|function_calls?|python_tag)"
_LEAD = r"^[ \t]*(?:```\w*[ \t]*)?"  # a call starts its line; prose about one does not
_Q = r"""\\?["']?"""
_NAME = rf"{_Q}(?:name|tool|function){_Q}\s*:\s*{_Q}"
_ARGUMENTS = rf"{_Q}(?:arguments|parameters|args|input){_Q}\s*:\s*{_Q}\{{"
_CALLS = (
    # A template's own marker, in any brackets: <tool_call>, {tool_call}, [TOOL_CALLS]
    rf"{_LEAD}[<{{\[]\W?{_MARKER}(?:[_▁]begin)?\W?[>}}\]](?!\()",
    rf"{_LEAD}<(?:function=|invoke name=|\|channel\|>\w+ to=)",
    rf"\A(?:```\w*\s*)?<(?:{_TOOL}|function|model|cwd)(?:>|\s+\w+=)",
    # The start of a call as JSON, whatever follows it
    rf"{_LEAD}\[?\s{{0,20}}\{{[^{{}}]{{0,80}}?\{{?\s*{_NAME}[\w.-]+{_Q}\s*,\s*{_ARGUMENTS}",
    rf"\{{\s*{_NAME}{_TOOL}\b[^{{}}]{{0,80}}?(?:arguments|parameters|args|input)\b",
    rf"{_LEAD}\{{\s*{_ARGUMENTS}.{{0,2000}}?{_NAME}{_TOOL}\b",
    rf"{_LEAD}\[?(?:functions\.)?{_TOOL}\((?:\{{|(?:path|command|pattern)\s*=)",
)
_CLOSING_TAG = rf"</(?:{_MARKER}|{_TOOL}|function|invoke|model|cwd)>\Z"
_LOOKED_AT = 20_000


def has_call_as_text(answer: str) -> bool:
    """Whether a message holds a tool call, however badly written, that no server took for one."""
    text = _said(answer)
    return bool(_calls(text) or re.search(_CLOSING_TAG, text))


def is_call_as_text(answer: str) -> bool:
    """Whether it starts or ends with such a call. A real answer may quote one from the code."""
    text = _said(answer)
    if not (calls := _calls(text)):
        return bool(re.search(_CLOSING_TAG, text))
    is_first = not re.sub(r"\A```\w*", "", text[: calls[0]]).strip()
    last_line = text.removesuffix("```").rstrip().rpartition("\n")[2][-200:]
    ends_in_prose = re.search(r"[^\W\d]{2}[^{}\[\]<>\"]*\Z", last_line) and " " in last_line
    return is_first or not ends_in_prose


def _said(answer: str) -> str:
    text = answer.rpartition("</think>")[2].strip() or answer.strip()
    return text if len(text) < 2 * _LOOKED_AT else f"{text[:_LOOKED_AT]}\n{text[-_LOOKED_AT:]}"


def _calls(text: str) -> list[int]:
    flags = re.MULTILINE | re.DOTALL | re.IGNORECASE
    return [found.start() for found in re.finditer("|".join(_CALLS), text, flags)]


def is_looping(calls: Sequence[int]) -> bool:
    """Whether the latest calls are one call, or one short cycle of them, over and over."""
    return any(
        list(calls[-period:]) * LOOP_REPEATS == list(calls[-period * LOOP_REPEATS :])
        for period in range(1, min(LONGEST_CYCLE, len(calls)) + 1)
    )


class Calls:
    """A worker's tool calls so far. Each method returns the sign that it is stuck, if any."""

    def __init__(self) -> None:
        self.count = 0
        self._latest: deque[int] = deque(maxlen=LOOP_REPEATS * LONGEST_CYCLE)
        self._failed: deque[bool] = deque(maxlen=AMONG_CALLS)
        self._writes = Counter[str]()

    def started(self, tool: str, subject: str, arguments: str) -> str | None:
        self.count += 1
        self._latest.append(hash((tool, arguments)))
        if is_looping(list(self._latest)):
            return f"The model kept repeating `{one_line(f'{tool} {subject}', 100)}`."
        if tool == "write":
            self._writes[subject] += 1
            if self._writes[subject] >= REWRITES:
                return (
                    f"The model kept guessing: it wrote {one_line(subject, 100)} {REWRITES} times."
                )
        return None

    def ended(self, error: str | None) -> str | None:
        self._failed.append(error is not None)
        if sum(list(self._failed)[-FAILURES_IN_A_ROW:]) == FAILURES_IN_A_ROW:
            failed = f"{FAILURES_IN_A_ROW} in a row"
        elif sum(self._failed) >= FAILURES:
            failed = f"{FAILURES} of the last {len(self._failed)}"
        else:
            return None
        last = one_line(tail(error or "", 200), 200)
        return f"The model's calls kept failing, {failed}. The last said: {last}"
