"""A model's endpoint: how long to wait for it, and whether it could take the whole request."""

import json
import math
import re

from pibridge.pi.lines import Record
from pibridge.system.waits import Stopwatch
from pibridge.task import Usage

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


def is_about_tools(error: str) -> bool:
    """Whether the server refuses tools for this model, or could not read the model's call."""
    return bool(re.search(_NO_TOOLS, error, re.IGNORECASE))


class Endpoint:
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
