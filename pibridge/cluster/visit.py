"""A runner's hold on one job. It outlasts lost connections, for as long as its patience."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from pibridge.cluster import messages, packs
from pibridge.cluster.link import Link
from pibridge.cluster.messages import Answer, Command, Event, Terms
from pibridge.errors import MachineSilent, NothingThere, OutOfReach, PibridgeError, UsageError
from pibridge.repo.git import Git
from pibridge.system import waits
from pibridge.system.background import in_background

A = TypeVar("A", bound=Answer)

CHUNK_BYTES = 1_000_000
_AGAIN_SECONDS, _PING_SECONDS = 0.5, 2
_EVENT = msgspec.json.Decoder(Event)


class JobEnded(NothingThere):
    """It did so by itself, having heard nothing for a while. It had spent nothing."""


class Visit:
    def __init__(self, link: Link, job: str, machine_id: str, name: str, patience: float) -> None:
        """`patience` is for the machine. The waiter's own is for the scheduler."""
        self._link, self._patience = link, patience
        self.job, self.machine_id, self.name = job, machine_id, name
        self.offset = 0  # in the journal
        self._commands, self._known = 0, list[str]()
        self._has_left, self._is_calling = threading.Event(), False

    def begin(self, terms: Terms, variables: Mapping[str, str]) -> None:
        known = self._call("claim", msgspec.json.encode(terms), dict(variables))
        if known is None:
            raise JobEnded("The seat was not claimed in time.")
        self._known = list(known)

    def order(self, git: Git, command: Command) -> None:
        """With what the machine lacks of the command's trees. The command goes last."""
        trees, number = messages.trees_of(command), self._commands
        self.put(messages.numbered("pack", number), packs.make(git, trees, self._known))
        self.put(messages.numbered("command", number), msgspec.json.encode(command))
        self._commands, self._known = number + 1, [*self._known, *trees]

    def ask(self, git: Git, command: Command, kind: type[A]) -> A:
        """For a command that costs nothing."""
        self.order(git, command)
        while True:
            for event in self.events():
                if isinstance(event, kind):
                    return event
                if isinstance(event, messages.Worked):
                    raise JobEnded(event.result.outcome.reason)

    def events(self) -> list[Event]:
        """Those that are new, if any come within a moment. A failed command raises."""
        lines, has_ended = self._call("poll", self.offset)
        if has_ended and not lines:
            raise JobEnded("The job had ended before it was given its work.")
        self.offset += len(lines)
        found = []
        for line in lines.splitlines():
            with suppress(msgspec.MsgspecError):  # torn by a crash
                found.append(_EVENT.decode(line))
        if failed := next((event for event in found if isinstance(event, messages.Failed)), None):
            raise NothingThere(failed.reason)
        return found

    def put(self, name: str, data: bytes) -> None:
        for at in range(0, len(data) or 1, CHUNK_BYTES):
            end = at + CHUNK_BYTES
            self._call("put", name, at, data[at:end], end >= len(data))

    def get(self, name: str) -> bytes:
        data = bytearray()
        while True:
            data += (chunk := self._call("get", name, len(data), CHUNK_BYTES))
            packs.refuse_too_large(len(data))
            if len(chunk) < CHUNK_BYTES:
                return bytes(data)

    def keep_in_touch(self) -> None:
        """Until `leave`. A seat or a job that hears nothing takes its runner for dead."""

        def ping() -> None:
            with waits.briefly():
                while not self._has_left.wait(_PING_SECONDS):
                    with suppress(PibridgeError):
                        if not self._is_calling:
                            self._link.call(self.machine_id, "ping", self.job)

        in_background(ping, daemon=True)

    def leave(self) -> None:
        self._has_left.set()

    def end(self) -> None:
        """Let the machine delete it. If it does not hear, it will in a week."""
        self.leave()
        with suppress(PibridgeError), waits.briefly(2):
            self._link.call(self.machine_id, "end", self.job)

    def _call(self, call: str, *arguments: object) -> Any:
        self._is_calling = True
        try:
            return self._patiently(call, *arguments)
        finally:
            self._is_calling = False

    def _patiently(self, call: str, *arguments: object) -> Any:
        waiter, watch = waits.waiter(), waits.Stopwatch()
        gone_since: float | None = None
        said = ""

        def go_on() -> None:
            watch.read()
            waiter.raise_if_cancelled()

        with waits.on_behalf_of(waiter._replace(raise_if_cancelled=go_on)):
            while True:
                try:
                    answer = self._link.call(self.machine_id, call, self.job, *arguments)
                except (OutOfReach, UsageError) as error:
                    now, is_gone = watch.read(), isinstance(error, MachineSilent)
                    gone_since = min(now, gone_since or now) if is_gone else None
                    if now > waiter.patience or now - (gone_since or now) > self._patience:
                        kind = type(error) if is_gone else OutOfReach
                        raise kind(f"{self.name} is out of reach. {error}") from None
                    if said != (said := f"waiting for {self.name}. {error}"):
                        waiter.say(said)
                    time.sleep(_AGAIN_SECONDS)
                    go_on()
                else:
                    if said:
                        waiter.say("")
                    return answer
