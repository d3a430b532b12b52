"""A runner's hold on one job, and the attempt that it orders there: once, and never again.

The hold outlasts lost connections, for as long as its patience.
"""

import json
import os
import re
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from pibridge.attempt.spec import AttemptEvents, AttemptSpec, StartingTree
from pibridge.cluster import protocol
from pibridge.cluster.client.connection import Connection
from pibridge.cluster.protocol import Answer, Command, Event, JobConfig, Worked
from pibridge.errors import (
    Cancelled,
    GitError,
    MachineSilent,
    NothingThere,
    OutOfReach,
    PibridgeError,
    SetupError,
    UsageError,
)
from pibridge.git.checkout import Checkout
from pibridge.git.command import Git
from pibridge.model.change import RemoteWork
from pibridge.model.results import AttemptResult, Budget, Outcome, Usage
from pibridge.model.status import FAILED, Status
from pibridge.pi import session
from pibridge.system import files, paths, waits
from pibridge.system.background import in_background
from pibridge.workspace.execution_config import ExecutionConfig

A = TypeVar("A", bound=Answer)

CHUNK_BYTES = 1_000_000
_AGAIN_SECONDS, _PING_SECONDS = 0.5, 2
_EVENT = msgspec.json.Decoder(Event)

_STOPPING_SECONDS = 6
_ENDINGS = FAILED | {Status.NEEDS_INPUT}
_TOO_LATE = "A message came after the worker had finished. Continue the task to give it that."


class JobEnded(NothingThere):
    """It did so by itself, having heard nothing for a while. It had spent nothing."""


class RemoteJob:
    def __init__(
        self, connection: Connection, job: str, machine_id: str, name: str, patience: float
    ) -> None:
        """`patience` is for the machine. The waiter's own is for the scheduler."""
        self._connection, self._patience = connection, patience
        self.job, self.machine_id, self.name = job, machine_id, name
        self.offset = 0  # in the journal
        self._commands, self._known = 0, list[str]()
        self._has_left, self._is_calling = threading.Event(), False

    def begin(self, job_config: JobConfig, variables: Mapping[str, str]) -> None:
        known = self._call("claim", msgspec.json.encode(job_config), dict(variables))
        if known is None:
            raise JobEnded("The reserved slot was not claimed in time.")
        self._known = list(known)

    def order(self, git: Git, command: Command) -> None:
        """With what the machine lacks of the command's trees. The command goes last."""
        trees, number = protocol.trees_of(command), self._commands
        self.put(protocol.numbered("pack", number), protocol.make_pack(git, trees, self._known))
        self.put(protocol.numbered("command", number), msgspec.json.encode(command))
        self._commands, self._known = number + 1, [*self._known, *trees]

    def ask(self, git: Git, command: Command, kind: type[A]) -> A:
        """For a command that costs nothing."""
        self.order(git, command)
        while True:
            for event in self.events():
                if isinstance(event, kind):
                    return event
                if isinstance(event, protocol.Worked):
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
        if failed := next((event for event in found if isinstance(event, protocol.Failed)), None):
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
            protocol.refuse_large_pack(len(data))
            if len(chunk) < CHUNK_BYTES:
                return bytes(data)

    def keep_in_touch(self) -> None:
        """Until `leave`. A reservation or a job that hears nothing takes its runner for dead."""

        def ping() -> None:
            with waits.briefly():
                while not self._has_left.wait(_PING_SECONDS):
                    with suppress(PibridgeError):
                        if not self._is_calling:
                            self._connection.call(self.machine_id, "ping", self.job)

        in_background(ping, daemon=True)

    def leave(self) -> None:
        self._has_left.set()

    def end(self) -> None:
        """Let the machine delete it. If it does not hear, it will in a week."""
        self.leave()
        with suppress(PibridgeError), waits.briefly(2):
            self._connection.call(self.machine_id, "end", self.job)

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
                    answer = self._connection.call(self.machine_id, call, self.job, *arguments)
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


def send_attempt(
    remote_job: RemoteJob,
    checkout: Checkout,
    spec: AttemptSpec,
    start: StartingTree,
    events: AttemptEvents,
) -> "AttemptRelay":
    history, folder = session.session_file(spec.task_id), None
    if history.is_file() and not history.is_symlink():
        remote_job.put(protocol.CONVERSATION, history.read_bytes())
        note = session.folder_note(history)
        folder = os.fsdecode(note.read_bytes()) if note.exists() else spec.plan.root
    (relay := AttemptRelay(remote_job, spec, events)).pass_on(events.steering())
    relay.send_budget()
    # The machine has conditions of its own, and ours name this one's programs and folders.
    conditions = ExecutionConfig(spec.conditions.verify_timeout, {})
    remote_job.order(
        checkout.git, protocol.Work(replace(spec, conditions=conditions), start, folder)
    )
    return relay


class AttemptRelay:
    """Carries steering there, and the journal here."""

    def __init__(self, remote_job: RemoteJob, spec: AttemptSpec, events: AttemptEvents) -> None:
        self._remote_job, self._spec, self._events = remote_job, spec, events
        self._sent = self._heard = 0
        self._unsent: list[str] = []
        self._is_listening, self._usage = True, Usage()
        self._allowed: Budget | None = None

    def pass_on(self, steering: Iterable[str]) -> None:
        self._unsent += steering
        while self._unsent:
            self._remote_job.put(protocol.numbered("steer", self._sent), self._unsent[0].encode())
            self._sent, self._unsent = self._sent + 1, self._unsent[1:]

    def send_budget(self) -> None:
        """For the whole attempt. It changes as other tasks spend."""
        left = self._events.budget()
        allowed = Budget(round(left.dollars + self._usage.cost, 9), left.reason)
        if self._is_listening and allowed != self._allowed:
            self._remote_job.put(protocol.BUDGET, json.dumps(allowed).encode())
            self._allowed = allowed

    def until_done(self) -> Worked:
        """Raises `OutOfReach`, or `Cancelled` if the machine did not stop in time."""
        try:
            while not (worked := self._next()):
                self._events.raise_if_cancelled()
                self.pass_on(self._events.steering() if self._is_listening else ())
        except Cancelled:
            worked = self._stopped()
        if self._is_listening:  # it died, or never had a worker
            self._events.worker_ended(self._usage)
        if self._heard < self._sent + len(self._unsent):
            outcome = replace(
                worked.result.outcome, notes=(*worked.result.outcome.notes, _TOO_LATE)
            )
            return replace(worked, result=replace(worked.result, outcome=outcome))
        return worked

    def _stopped(self) -> Worked:
        watch = waits.Stopwatch()
        with waits.briefly(_STOPPING_SECONDS / 2), suppress(OutOfReach):
            self._remote_job.put(protocol.CANCEL, b"")
            while watch.read() < _STOPPING_SECONDS:
                if worked := self._next():
                    return worked
        raise Cancelled(f"{self._remote_job.name} has not said that it has stopped.")

    def _next(self) -> Worked | None:
        self.send_budget()
        for event in self._remote_job.events():
            if isinstance(event, Worked):
                return event
            self._tell(event)
        note_offset(self._spec.task_id, self._remote_job)
        return None

    def _tell(self, event: Event) -> None:
        match event:
            case protocol.Logged(kind, text):
                self._events.log(kind, text)
            case protocol.Doing(activity, usage):
                self._usage = usage or self._usage
                self._events.progress(activity, usage)
            case protocol.Heard(steers):
                self._heard = steers
                if steers == self._sent + len(self._unsent):
                    self._events.heard()
            case protocol.WorkerEnded(usage):
                self._is_listening = False
                self._events.worker_ended(usage)
                self._unsent += self._events.steering()


def note_offset(task_id: str, remote_job: RemoteJob) -> None:
    """For whoever collects the attempt if this process dies: the transcript has the rest."""
    if (noted := str(remote_job.offset).encode()) != _noted(task_id, remote_job.job):
        files.write_atomically(paths.task_dir(task_id) / f"{remote_job.job}.offset", noted)


def last_offset(task_id: str, job: str) -> int:
    return int(_noted(task_id, job))


def _noted(task_id: str, job: str) -> bytes:
    note = paths.task_dir(task_id) / f"{job}.offset"
    return note.read_bytes() if note.exists() else b"0"


def fetch_result(
    remote_job: RemoteJob, checkout: Checkout, task_id: str, away: RemoteWork, worked: Worked
) -> AttemptResult:
    """Bring the tree into the repository and the conversation into the task's folder."""
    if worked.tree:
        try:
            protocol.take_pack(checkout.git, remote_job.get(protocol.RESULT), strict=True)
            if not re.fullmatch(r"[0-9a-f]+", worked.tree):
                raise GitError("it names no tree")
            checkout.git.require_objects(f"{worked.tree}^{{tree}}", f"^{away.base.tree}")
        except GitError as error:
            raise SetupError(f"Git did not take what it sent back: {error}") from None
    if worked.folder is not None:
        conversation, history = remote_job.get(protocol.SESSION), session.session_file(task_id)
        if away.afresh:
            session.set_aside(history)
        files.write_atomically(history, conversation)
        files.write_atomically(session.folder_note(history), os.fsencode(worked.folder))
    return _believable(worked.result, remote_job.name)


def without_a_tree(result: AttemptResult, spec: AttemptSpec, machine: str) -> AttemptResult:
    """Nothing can have been verified."""
    is_an_answer = result.outcome.status is Status.ANSWERED and spec.plan.mode == "explore"
    if is_an_answer or result.outcome.status in _ENDINGS:
        return result
    return replace(result, outcome=Outcome(Status.ERROR, f"{machine} sent no tree back."))


def _believable(result: AttemptResult, machine: str) -> AttemptResult:
    """A machine can say that its worker failed, and never that a task is merged."""
    outcome = result.outcome
    if result.is_workers_ending and outcome.status not in _ENDINGS:
        outcome = Outcome(Status.ERROR, f"{machine} reported the ending {outcome.status}.")
    verdict = outcome.verdict and replace(outcome.verdict, machine=machine)
    return replace(result, outcome=replace(outcome, verdict=verdict), outputs=())
