"""One turn of a worker: from a prompt until Pi has settled, or we have stopped it.

Before the turn, `open_session` waits for Pi and finds out how its session stands.
"""

import json
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from pibridge.errors import Cancelled, PiError
from pibridge.model.request import Thinking
from pibridge.model.results import Budget, Outcome, Usage
from pibridge.model.status import Status
from pibridge.model.task import EntryKind
from pibridge.pi import command_line, images, model_failures, models, prompts
from pibridge.pi.json_lines import Record, text_of
from pibridge.pi.model_failures import EndpointMonitor, is_about_tools
from pibridge.pi.rpc import QUESTION, Rpc
from pibridge.system.text import head, one_line, tail
from pibridge.system.waits import Stopwatch

MAX_ANSWER_CHARACTERS = 100_000
_COMMANDS_KEPT = 20
_INBOX_SECONDS = 0.1
_PROMPTING_SECONDS = 1.0  # for a command that has returned to get its own prompt under way
_CUT_OFF = "The model's answer was cut off at its token limit, so it may be incomplete."
_MAYBE_CUT = (
    "The server counted far fewer tokens than it was sent, so it may have cut the prompt. "
    "`pibridge doctor` checks the model's context size."
)
_NO_IMAGES = "This model takes no images, so it did not see those that came with the message."
_NO_USAGE = "The endpoint reported no usage, so the cost is unknown and no cost limit can hold."


class TurnListener(Protocol):
    def raise_if_cancelled(self) -> None:
        """Raise `Cancelled` if the work should stop."""

    def steering(self, *, last_call: bool = False) -> list[str]:
        """New messages for the worker. After a last call that found none, no more are taken."""

    def heard(self) -> None:
        """The model has been given every message so far. Any others are for the next attempt."""

    def budget(self) -> Budget:
        """What is left after the usage that `progress` was last given."""

    def log(self, kind: EntryKind, text: str) -> None: ...

    def progress(self, activity: str, usage: Usage | None = None) -> None: ...


# For a question from review.js: what it is about, and the texts that came with it.
Answer = Callable[[Record, list[str]], object]


class Turn(NamedTuple):
    ending: Outcome | None  # None when the worker simply finished
    answer: str = ""
    usage: Usage = Usage()
    commands: tuple[str, ...] = ()
    written: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    called_tools: bool = False
    earlier_answers: tuple[str, ...] = ()  # given before it was steered
    requests: int = 0  # that the model answered, its subagents' included


class TurnLimits(NamedTuple):
    seconds: float
    requests: int
    has_fallback: bool  # whether another model would take over from one that cannot be reached


class SessionState(NamedTuple):
    """How Pi's session stood before this turn."""

    has_history: bool
    is_priced: bool
    counted: Usage
    context: int  # the tokens that the model takes, as far as Pi knows
    takes_images: bool


class Conversation:
    def __init__(
        self,
        task_id: str,
        rpc: Rpc,
        listener: TurnListener,
        session_state: SessionState,
        limits: TurnLimits,
        answer: Answer,
    ) -> None:
        self._answer = answer
        self._task_id = task_id
        self._rpc, self._listener, self._opening, self._limits = (
            rpc,
            listener,
            session_state,
            limits,
        )
        self._watch = Stopwatch()
        self._endpoint = EndpointMonitor(
            self._watch, limits.seconds, limits.has_fallback, session_state.context
        )
        self._unanswered: set[str] = set()  # prompts that Pi has not yet responded to
        self._unheard = 0  # prompts that the model has not yet been given
        self._warnings: list[str] = []
        self._runs = 0  # started and not yet settled
        self._is_command = False
        self._command_busy_until = 0.0
        self._ending: Outcome | None = None
        self._last: Record = {}
        self._earlier_answers: list[str] = []
        self._shown: list[str] = []
        self._usage = Usage()
        self._has_children = self._lacks_usage = False
        self._requests = 0
        self._calls = model_failures.ToolCallMonitor()
        self._commands: list[str] = []
        self._written: dict[str, None] = {}

    def run_command(self, command: str) -> Turn:
        """Run a package's command. With no reply from a model, what it shows is the answer."""
        if command.startswith("/"):
            waiting = self._listener.raise_if_cancelled
            known = self._rpc.ask("get_commands", while_waiting=waiting)["commands"]
            if (name := command.split()[0]) not in [f"/{one['name']}" for one in known]:
                # Pi would hand it to the model as text.
                raise PiError(f"No package has the command {name}. Correct the profile.")
        self._is_command = True
        return self.run(command)

    def run(self, message: str) -> Turn:
        try:
            self._send(message)
            self._follow()
        except Cancelled:
            self._ending = Outcome(Status.CANCELLED)
        except PiError as error:
            self._ending = Outcome(Status.ERROR, str(error))
        with suppress(PiError):
            if self._ending:
                command_line.wait_for_refresh()
                self._rpc.send("clear_queue")
                self._rpc.ask("abort", timeout=2)
            self._add_what_pi_counted()
        answer = head(text_of(self._last) or "\n".join(self._shown), MAX_ANSWER_CHARACTERS)
        ending = self._ending or self._own_ending(answer)
        is_cut_off = self._last.get("stopReason") == "length" and not ending
        is_cost_unknown = self._lacks_usage and self._opening.is_priced
        warnings = [*[_CUT_OFF] * is_cut_off, *[_NO_USAGE] * is_cost_unknown, *self._warnings[:3]]
        return Turn(
            ending=ending,
            answer=answer,
            usage=self._usage + Usage(unpriced=self._lacks_usage, incomplete=self._lacks_usage),
            commands=tuple(self._commands),
            written=tuple(self._written),
            warnings=tuple(warnings),
            called_tools=bool(self._calls.count),
            earlier_answers=tuple(self._earlier_answers),
            requests=self._requests,
        )

    def _send(self, message: str) -> None:
        self._listener.log("prompt", message)
        self._unheard += 1
        # Pi keeps them from a model that takes none, and has them ready for the next that does.
        attached = images.named_in(message, self._task_id)
        if attached and not self._opening.takes_images:
            self._warnings.append(_NO_IMAGES)
        fields = {"images": attached} if attached else {}
        # Unlike `steer`, this also starts a run if the last one has just ended.
        sent = self._rpc.send("prompt", message=message, streamingBehavior="steer", **fields)
        self._unanswered.add(sent)

    def _follow(self) -> None:
        next_look = 0.0
        while not self._ending:
            idle = not self._unanswered and self._runs <= 0
            idle = idle and time.monotonic() >= self._command_busy_until
            if idle or time.monotonic() >= next_look:
                next_look = time.monotonic() + _INBOX_SECONDS
                self._listener.raise_if_cancelled()
                if idle and self._last.get("stopReason") == "error":
                    return  # what waits in the inbox is for the next model
                messages = self._listener.steering(last_call=idle)
                if idle and not messages:
                    return
                for message in messages:
                    self._send(prompts.follow_up(message))
            if self._watch.read() > self._limits.seconds:
                self._ending = self._out_of_time()
            elif self._endpoint.is_silent_for_too_long():
                self._ending = Outcome(Status.UNREACHABLE, self._silence())
            elif record := self._rpc.receive(_INBOX_SECONDS):
                self._handle(record)

    def _out_of_time(self) -> Outcome:
        reason = f"The worker ran past its {self._limits.seconds:g} s."
        if self._endpoint.silence() > self._limits.seconds / 2:
            return Outcome(Status.TIMEOUT, f"{reason} {self._silence()}", stalled=True)
        return Outcome(Status.TIMEOUT, reason)

    def _silence(self) -> str:
        seconds = self._endpoint.silence()
        return f"The model's endpoint took the request and said nothing for {seconds:.0f} s."

    def _handle(self, record: Record) -> None:
        self._endpoint.note(record)
        if self._is_command:
            self._follow_command(record)
        match record.get("type"):
            case "response" if record.get("id") in self._unanswered:
                self._unanswered.remove(record["id"])
                if not record.get("success"):
                    self._ending = Outcome(Status.UNREACHABLE, one_line(record["error"], 300))
                self._runs += (record.get("data") or {}).get("disposition") == "started"
            case "agent_settled":
                self._runs = max(self._runs - 1, -len(self._unanswered))
            case "message_end" if record["message"].get("role") == "user":
                self._listener.progress("thinking")
                self._unheard = max(self._unheard - 1, 0)
                if not self._unheard:
                    self._listener.heard()
            case "message_end" if record["message"].get("role") == "assistant":
                self._on_reply(record["message"])
            case "message_end" if record["message"].get("role") == "toolResult":
                if not (self._has_children and record["message"].get("toolName") == "subagent"):
                    self._count(record["message"].get("usage") or {})
            case "tool_execution_start":
                self._on_call(record["toolName"], record.get("args"))
            case "tool_execution_end":
                kind: EntryKind = "error" if record.get("isError") else "result"
                self._listener.log(kind, said := tail(text_of(record.get("result") or {}), 2000))
                self._listener.progress("thinking")
                self._stop_if_stuck(self._calls.ended(said if kind == "error" else None))
            case "auto_retry_start":
                self._on_retry(record)
            case "extension_ui_request" if record.get("title") == QUESTION:
                about, *texts = record["options"]
                self._rpc.answer(record, self._answer(json.loads(about), texts))
            case "extension_ui_request":
                self._on_display(record)
            case "extension_error":
                self._on_extension_error(record)

    def _follow_command(self, record: Record) -> None:
        """A command may prompt the model itself, and Pi's response to it does not say so."""
        if record.get("type") == "agent_start":
            self._command_busy_until = math.inf
        elif record.get("type") == "agent_settled" or (
            record.get("id") in self._unanswered and self._command_busy_until < math.inf
        ):
            self._command_busy_until = time.monotonic() + _PROMPTING_SECONDS

    def _on_display(self, record: Record) -> None:
        if record.get("statusKey") == "pibridge:child":  # from child.js
            news, self._has_children = json.loads(record["statusText"]), True
            if "tool" in news:
                self._on_call(news["tool"], news.get("arguments"))
            else:
                self._count_request(wants_another=True)  # the worker has yet to hear from it
                self._count(news.get("usage") or {})
        elif record["method"] in ("notify", "select"):
            parts = [record.get("title"), record.get("message"), *record.get("options", ())]
            lines = [str(part) for part in parts if part]
            if record.get("notifyType") in ("warning", "error"):
                self._listener.log("error", text := "\n".join(lines))
                if "MCP" in text:  # a server that did not start, without which the answer is poor
                    self._warnings.append(one_line(text, 300))
            if self._is_command:
                self._shown = [*self._shown, *lines][-500:]

    def _on_reply(self, message: Record) -> None:
        if self._last.get("stopReason") == "stop":
            self._earlier_answers.append(head(text_of(self._last), MAX_ANSWER_CHARACTERS))
        self._last = message
        if message.get("stopReason") == "error":
            self._listener.log("error", str(message.get("errorMessage")))
        elif message.get("stopReason") != "aborted":
            self._count_request(message.get("stopReason") == "toolUse")
            used = usage_of(message.get("usage") or {}, 0)
            self._lacks_usage |= not used.tokens
            if self._endpoint.has_cut_the_prompt(used):
                self._ending = self._context_full("The server cut the conversation short.")
            elif self._endpoint.may_have_cut_the_prompt(used) and _MAYBE_CUT not in self._warnings:
                self._warnings.append(_MAYBE_CUT)
        if text := text_of(message):
            self._listener.log("say", text)
        self._count(message.get("usage") or {})

    def _on_call(self, tool: str, arguments: Any) -> None:
        fields = arguments if isinstance(arguments, dict) else {}
        spelled = json.dumps(arguments, ensure_ascii=False, sort_keys=True)
        subject = str(
            fields.get("command") or fields.get("pattern") or fields.get("path") or spelled
        )
        self._listener.log("tool", f"{tool} {subject}{_edits(fields)}")
        self._listener.progress(one_line(f"{tool} {subject}", 200))
        if tool == "bash":
            self._commands = [*self._commands, head(subject, 300)][-_COMMANDS_KEPT:]
        elif tool in ("write", "edit"):
            self._written[head(subject, 1000)] = None
        self._stop_if_stuck(self._calls.started(tool, subject, spelled))

    def _stop_if_stuck(self, sign: str | None) -> None:
        if sign:
            self._ending = self._ending or Outcome(Status.DEGRADED, sign)

    def _count_request(self, wants_another: bool) -> None:
        self._requests += 1
        if wants_another and self._requests >= self._limits.requests:
            reason = f"The worker was not done after {self._requests} requests (`max_turns`)."
            self._ending = Outcome(Status.OVER_BUDGET, reason)

    def _on_retry(self, record: Record) -> None:
        """Pi is about to wait and ask again, and goes on doing so until it is told to stop."""
        error, delay = record.get("errorMessage", ""), record.get("delayMs", 0) / 1000
        if self._endpoint.is_worth_retrying(error, record["attempt"], delay):
            self._listener.progress(one_line(f"retrying after {error}", 200))
        else:
            self._rpc.send("abort_retry")

    def _on_extension_error(self, record: Record) -> None:
        problem = f"{record.get('extensionPath')}: {record.get('error')}"
        self._listener.log("error", problem)
        if record.get("event") == "command":
            self._ending = Outcome(Status.ERROR, one_line(problem, 300))

    def _count(self, usage: Record) -> None:
        if not usage:
            return
        self._usage += self._as_usage(usage, usage.get("cost", {}).get("total", 0))
        self._listener.progress("thinking", self._usage)
        if self._usage.cost and (left := self._listener.budget()).dollars < 0:
            self._ending = Outcome(Status.OVER_BUDGET, left.reason)

    def _as_usage(self, tokens: Record, cost: float) -> Usage:
        usage = usage_of(tokens, cost)
        return replace(usage, unpriced=bool(usage.tokens) and not self._opening.is_priced)

    def _add_what_pi_counted(self) -> None:
        """Pi's total also has what no message shows, such as compaction."""
        total, before = session_usage(self._rpc), self._opening.counted
        if total.tokens - before.tokens > self._usage.tokens:
            tokens = {
                "input": total.input_tokens - before.input_tokens,
                "output": total.output_tokens - before.output_tokens,
            }
            self._usage = self._as_usage(tokens, total.cost - before.cost)

    def _context_full(self, sign: str) -> Outcome:
        size = f"Pi takes it to hold {self._opening.context:,} tokens"
        reason = f"The model's context is full ({size}). {sign}"
        return Outcome(Status.DEGRADED, reason, context_full=True)

    def _own_ending(self, answer: str) -> Outcome | None:
        stopped = self._last.get("stopReason")
        said = one_line(str(self._last.get("errorMessage")), 300)
        if self._endpoint.is_full(stopped, usage_of(self._last.get("usage") or {}, 0)):
            return self._context_full(said if stopped == "error" else "The answer was cut off.")
        if stopped == "error" and is_about_tools(said):
            reason = f"The model cannot call tools ({said}). {model_failures.TEMPLATE_ADVICE}"
            return Outcome(Status.DEGRADED, reason)
        if stopped in ("error", "aborted"):
            return Outcome(Status.UNREACHABLE, f"The model's endpoint failed: {said}")
        if question := prompts.question_in(answer):
            return Outcome(Status.NEEDS_INPUT, f"The worker asks: {head(question, 2000)}")
        if why := prompts.reason_for_giving_up(answer):
            if prompts.blames_the_check(why):
                return Outcome(Status.NEEDS_INPUT, f"The worker stopped: {head(why, 2000)}")
            return Outcome(Status.GAVE_UP, f"The worker gave up: {one_line(why, 500)}")
        return None


def _edits(arguments: Record) -> str:
    """The lines that a `write` or an `edit` takes out and puts in."""
    edits = arguments.get("edits", [{"newText": arguments.get("content", "")}])
    lines = [
        f"\n{sign} {line}"
        for edit in (edits if isinstance(edits, list) else [])
        if isinstance(edit, dict)
        for sign, side in (("-", "oldText"), ("+", "newText"))
        for line in head(str(edit.get(side, "")), 1500).splitlines()
    ]
    return "".join(lines)


class ModelNotOffered(PiError):
    """The model's server does not have it now."""


def open_session(
    rpc: Rpc, model: str, thinking: Thinking | None, while_waiting: Callable[[], None]
) -> SessionState:
    """Wait for Pi, and make sure that it has the very model asked for."""
    state = rpc.ask("get_state", while_waiting=while_waiting)
    if models.is_discovered(model):
        state = _choose(rpc, model, thinking)
    actual = state.get("model") or {}
    if (name := f"{actual.get('provider')}/{actual.get('id')}") != model:
        raise PiError(f"Pi chose {name} instead of {model}, so nothing was sent to it.")
    is_priced = any(actual.get("cost", {}).get(side) for side in ("input", "output"))
    has_history = bool(state.get("messageCount"))
    counted = session_usage(rpc) if has_history else Usage()
    context, takes_images = actual.get("contextWindow") or 0, "image" in actual.get("input", ())
    return SessionState(has_history, is_priced, counted, context, takes_images)


def _choose(rpc: Rpc, model: str, thinking: Thinking | None) -> Any:
    provider, _, name = model.partition("/")
    try:
        rpc.ask("set_model", provider=provider, modelId=name)
    except PiError as error:
        raise ModelNotOffered(one_line(f"{error}. {rpc.status('pibridge:problem')}", 400)) from None
    if thinking:
        rpc.ask("set_thinking_level", level=thinking)
    return rpc.ask("get_state")


def session_usage(rpc: Rpc) -> Usage:
    stats = rpc.ask("get_session_stats", timeout=5)
    return usage_of(stats["tokens"], stats["cost"])


def usage_of(tokens: Record, cost: float) -> Usage:
    taken = sum(tokens.get(kind) or 0 for kind in ("input", "cacheRead", "cacheWrite"))
    return Usage(taken, tokens.get("output") or 0, cost)
