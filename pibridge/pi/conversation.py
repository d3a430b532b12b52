"""One turn of a worker: from a prompt until Pi has settled, or we have stopped it."""

import json
import math
import time
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from pibridge.errors import Cancelled, PiError
from pibridge.pi import prompt, symptoms
from pibridge.pi.lines import Record
from pibridge.pi.rpc import Rpc
from pibridge.system.text import head, one_line, tail
from pibridge.task import EntryKind, Outcome, Status, Usage

MAX_ANSWER_CHARACTERS = 100_000
_COMMANDS_KEPT = 20
_INBOX_SECONDS = 0.1
_PROMPTING_SECONDS = 1.0  # for a command that has returned to get its own prompt under way


class Listener(Protocol):
    def raise_if_cancelled(self) -> None:
        """Raise `Cancelled` if the work should stop."""

    def steering(self, *, last_call: bool = False) -> list[str]:
        """New messages for the worker. After a last call that found none, no more are taken."""

    def heard(self) -> None:
        """The model has been given every message so far. Any others are for the next attempt."""

    def log(self, kind: EntryKind, text: str) -> None: ...

    def progress(self, activity: str, usage: Usage | None = None) -> None: ...


class Turn(NamedTuple):
    ending: Outcome | None  # None when the worker simply finished
    answer: str = ""
    usage: Usage = Usage()
    commands: tuple[str, ...] = ()
    written: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class Opening(NamedTuple):
    """How Pi's session stood before this turn."""

    has_history: bool
    is_priced: bool
    counted: Usage


def open_session(rpc: Rpc, listener: Listener, model: str) -> Opening:
    """Wait for Pi, and make sure that it has the very model asked for."""
    state = rpc.ask("get_state", while_waiting=listener.raise_if_cancelled)
    actual = state.get("model") or {}
    if (name := f"{actual.get('provider')}/{actual.get('id')}") != model:
        raise PiError(f"Pi chose {name} instead of {model}, so nothing was sent to it.")
    is_priced = any(actual.get("cost", {}).get(side) for side in ("input", "output"))
    has_history = bool(state.get("messageCount"))
    return Opening(has_history, is_priced, _session_usage(rpc) if has_history else Usage())


class Conversation:
    def __init__(
        self, rpc: Rpc, listener: Listener, opening: Opening, budget: float | None
    ) -> None:
        self._rpc, self._listener, self._opening, self._budget = rpc, listener, opening, budget
        self._unanswered: set[str] = set()  # prompts that Pi has not yet responded to
        self._unheard = 0  # prompts that the model has not yet been given
        self._warnings: list[str] = []
        self._runs = 0  # started and not yet settled
        self._is_command = False
        self._command_busy_until = 0.0
        self._ending: Outcome | None = None
        self._last: Record = {}
        self._shown: list[str] = []
        self._usage = Usage()
        self._has_replied = self._has_children = False
        self._calls: list[int] = []
        self._commands: list[str] = []
        self._written: dict[str, None] = {}

    def run_command(self, command: str, timeout: float) -> Turn:
        """Run a package's command. With no reply from a model, what it shows is the answer."""
        if command.startswith("/"):
            waiting = self._listener.raise_if_cancelled
            known = self._rpc.ask("get_commands", while_waiting=waiting)["commands"]
            if (name := command.split()[0]) not in [f"/{one['name']}" for one in known]:
                # Pi would hand it to the model as text.
                raise PiError(f"No package has the command {name}. Correct the profile.")
        self._is_command = True
        return self.run(command, timeout)

    def run(self, message: str, timeout: float) -> Turn:
        try:
            self._send(message)
            self._follow(timeout)
        except Cancelled:
            self._ending = Outcome(Status.CANCELLED)
        except PiError as error:
            self._ending = Outcome(Status.ERROR, str(error))
        with suppress(PiError):
            if self._ending:
                self._rpc.send("clear_queue")
                self._rpc.ask("abort", timeout=2)
            self._add_what_pi_counted()
        answer = head(_text(self._last) or "\n".join(self._shown), MAX_ANSWER_CHARACTERS)
        ending = self._ending or self._own_ending(answer)
        return Turn(
            ending=ending,
            answer=answer,
            usage=self._usage,
            commands=tuple(self._commands),
            written=tuple(self._written),
            warnings=tuple(self._warnings[:3]),
        )

    def _send(self, message: str) -> None:
        self._listener.log("prompt", message)
        self._unheard += 1
        # Unlike `steer`, this also starts a run if the last one has just ended.
        self._unanswered.add(self._rpc.send("prompt", message=message, streamingBehavior="steer"))

    def _follow(self, timeout: float) -> None:
        deadline, next_look = time.monotonic() + timeout, 0.0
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
                    self._send(prompt.follow_up(message))
            if time.monotonic() > deadline:
                self._ending = Outcome(Status.TIMEOUT, f"The worker ran past its {timeout:g} s.")
            elif record := self._rpc.receive(_INBOX_SECONDS):
                self._handle(record)

    def _handle(self, record: Record) -> None:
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
                self._listener.log(kind, tail(_text(record.get("result") or {}), 2000))
                self._listener.progress("thinking")
            case "auto_retry_start":
                self._on_retry(record["attempt"], record.get("errorMessage", ""))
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
            self._count(news.get("usage") or {})
            if "tool" in news:
                self._on_call(news["tool"], news.get("arguments"))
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
        self._last = message
        if message.get("stopReason") == "error":
            self._listener.log("error", str(message.get("errorMessage")))
        else:
            self._has_replied = True
        if text := _text(message):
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
        remembered = symptoms.LOOP_REPEATS * symptoms.LONGEST_CYCLE
        self._calls = [*self._calls, hash((tool, spelled))][-remembered:]
        if symptoms.is_looping(self._calls):
            repeated = one_line(f"{tool} {subject}", 100)
            self._ending = Outcome(Status.DEGRADED, f"The model kept repeating `{repeated}`.")

    def _on_retry(self, attempt: int, error: str) -> None:
        """Pi would wait 14 s on a dead endpoint. One that was alive just now gets one retry."""
        if symptoms.is_dead_endpoint(error) and (attempt > 1 or not self._has_replied):
            self._rpc.send("abort_retry")
        else:
            self._listener.progress(one_line(f"retrying after {error}", 200))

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
        if self._budget is not None and self._usage.cost > self._budget:
            self._ending = Outcome(Status.OVER_BUDGET, "The task cost more than its limit.")

    def _as_usage(self, tokens: Record, cost: float) -> Usage:
        usage = _usage_of(tokens, cost)
        return replace(usage, unpriced=bool(usage.tokens) and not self._opening.is_priced)

    def _add_what_pi_counted(self) -> None:
        """Pi's total also has what no message shows, such as compaction."""
        total, before = _session_usage(self._rpc), self._opening.counted
        if total.tokens - before.tokens > self._usage.tokens:
            tokens = {
                "input": total.input_tokens - before.input_tokens,
                "output": total.output_tokens - before.output_tokens,
            }
            self._usage = self._as_usage(tokens, total.cost - before.cost)

    def _own_ending(self, answer: str) -> Outcome | None:
        if self._last.get("stopReason") in ("error", "aborted"):
            said = one_line(str(self._last.get("errorMessage")), 300)
            return Outcome(Status.UNREACHABLE, f"The model's endpoint failed: {said}")
        if reason := prompt.reason_for_giving_up(answer):
            return Outcome(Status.GAVE_UP, f"The worker gave up: {one_line(reason, 500)}")
        return None


def _session_usage(rpc: Rpc) -> Usage:
    stats = rpc.ask("get_session_stats", timeout=5)
    return _usage_of(stats["tokens"], stats["cost"])


def _usage_of(tokens: Record, cost: float) -> Usage:
    taken = sum(tokens.get(kind) or 0 for kind in ("input", "cacheRead", "cacheWrite"))
    return Usage(taken, tokens.get("output") or 0, cost)


def _text(message: Record) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "".join(block.get("text", "") for block in content if block.get("type") == "text")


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
