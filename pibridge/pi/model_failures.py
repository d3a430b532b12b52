"""Telling from the outside that a model is not working.

Its tool calls show some of that. Of its endpoint, pibridge asks how long to wait for it, and
whether it could take the whole request.
"""

import json
import math
import re
from collections import Counter, deque
from collections.abc import Sequence

from pibridge.model.results import Usage
from pibridge.pi.json_lines import Record
from pibridge.system.text import one_line, tail
from pibridge.system.waits import Stopwatch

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

_RETRIES = 3  # of an error that is not known to pass
_PATIENCE_SECONDS = 60
_PIS_RESERVE = 4096  # tokens of a model's context that Pi never lets an answer use
_BUSY = (
    r"\b(429|503|529)\b|rate.?limit|too many requests|throttl|overloaded|busy|capacity"
    r"|high demand|unavailable|exhausted|is (still )?loading|^\W*loading model"
)
_DROPPED = r"connection|ECONNRESET|socket|^terminated|other side closed|fetch failed|stream ended"
_NOBODY_THERE = r"connection refused|ECONNREFUSED|ENOTFOUND|EHOSTUNREACH|ENETUNREACH|CERT_|_CERT"
_NO_TOOLS = r"does not support tools|(pars\w+|invalid) tool.?call|requires? .{0,3}jinja"
_SMALLEST_PROMPT = 1000  # a server that counts less than Pi's own prompt is not counting it all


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


class ToolCallMonitor:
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


def is_about_tools(error: str) -> bool:
    """Whether the server refuses tools for this model, or could not read the model's call."""
    return bool(re.search(_NO_TOOLS, error, re.IGNORECASE))


class EndpointMonitor:
    def __init__(self, watch: Stopwatch, timeout: float, has_fallback: bool, context: int) -> None:
        """`watch` has run since the turn began, and `timeout` is the turn's."""
        self._timeout, self._has_fallback, self._context = timeout, has_fallback, context
        self._now = watch.read
        self._asked_at = math.inf  # of the last sign of life, while a reply is awaited
        self._failing_since: float | None = None
        self._facts: Record = {}  # from endpoint.js, on the last request
        self._has_replied = False

    def note(self, record: Record) -> None:
        now, message = self._now(), record.get("message")
        match record.get("type"):
            case "turn_start" | "message_update":
                self._asked_at = now
            case "message_end" if message and message.get("role") == "assistant":
                self._asked_at = math.inf
                if message.get("stopReason") != "error":
                    self._has_replied, self._failing_since = True, None
                elif self._failing_since is None:
                    self._failing_since = now
            case "extension_ui_request" if record.get("statusKey") == "pibridge:endpoint":
                self._facts = json.loads(record["statusText"])

    def has_cut_the_prompt(self, used: Usage) -> bool:
        """Ollama drops what does not fit, the task's text first, and answers as if all is well."""
        sent = self._facts.get("sent", 0)
        return 0 < used.input_tokens <= self._context < sent and used.input_tokens < 0.75 * sent

    def may_have_cut_the_prompt(self, used: Usage) -> bool:
        """The same with a context that is smaller than Pi thinks. Pi's estimate is no proof."""
        sent = self._facts.get("sent", 0)
        return bool(_SMALLEST_PROMPT < used.input_tokens < min(0.6 * sent, sent - 2000))

    def is_full(self, stop_reason: object, used: Usage) -> bool:
        had_no_room = (
            stop_reason == "length" and used.tokens + _PIS_RESERVE > 0.95 * self._context > 0
        )
        return had_no_room or bool(self._facts.get("isFull"))

    def silence(self) -> float:
        """For how many seconds a request has been without any answer."""
        return max(self._now() - self._asked_at, 0)

    def is_silent_for_too_long(self) -> bool:
        """A slow model is silent too, so it is given up only for a fallback."""
        limit = max(self._timeout / 4, min(self._timeout / 2, 10))
        return self._has_fallback and self.silence() > limit

    def is_worth_retrying(self, error: str, attempt: int, delay: float) -> bool:
        now = self._now()
        if now + delay + 1 > self._timeout or (is_about_tools(error) and attempt > 1):
            return False
        if re.search(_NOBODY_THERE, f"{self._facts.get('connectError')} {error}", re.IGNORECASE):
            return attempt == 1 and self._has_replied  # it was alive just now
        is_busy = re.search(_BUSY, error, re.IGNORECASE)
        if is_busy and not self._has_fallback:
            return True
        failing_for = now + delay - (self._failing_since or now)
        if self._has_fallback and failing_for > self._timeout / 2:
            return False
        if is_busy or re.search(_DROPPED, error, re.IGNORECASE):
            return failing_for < _PATIENCE_SECONDS
        return attempt <= _RETRIES
