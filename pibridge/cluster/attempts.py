"""An attempt on another machine, as its runner sees it. It is ordered once, and never again."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from pibridge.attempt.order import Channel, Order, Start
from pibridge.change import Away
from pibridge.cluster import messages, packs
from pibridge.cluster.messages import Event, Worked
from pibridge.cluster.visit import Visit
from pibridge.errors import Cancelled, GitError, OutOfReach, SetupError
from pibridge.pi import session
from pibridge.repo.checkout import Checkout
from pibridge.status import FAILED, Status
from pibridge.system import files, paths, waits
from pibridge.task import Budget, Outcome, Result, Usage
from pibridge.workspace.conditions import Conditions

_STOPPING_SECONDS = 6
_ENDINGS = FAILED | {Status.NEEDS_INPUT}
_TOO_LATE = "A message came after the worker had finished. Continue the task to give it that."


def send(visit: Visit, checkout: Checkout, order: Order, start: Start, channel: Channel) -> "Relay":
    history, folder = session.session_file(order.task_id), None
    if history.is_file() and not history.is_symlink():
        visit.put(messages.CONVERSATION, history.read_bytes())
        note = session.folder_note(history)
        folder = os.fsdecode(note.read_bytes()) if note.exists() else order.plan.root
    (relay := Relay(visit, order, channel)).pass_on(channel.steering())
    relay.send_budget()
    # The machine has conditions of its own, and ours name this one's programs and folders.
    conditions = Conditions(order.conditions.verify_timeout, {})
    visit.order(checkout.git, messages.Work(replace(order, conditions=conditions), start, folder))
    return relay


class Relay:
    """Carries steering there, and the journal here."""

    def __init__(self, visit: Visit, order: Order, channel: Channel) -> None:
        self._visit, self._order, self._channel = visit, order, channel
        self._sent = self._heard = 0
        self._unsent: list[str] = []
        self._is_listening, self._usage = True, Usage()
        self._allowed: Budget | None = None

    def pass_on(self, steering: Iterable[str]) -> None:
        self._unsent += steering
        while self._unsent:
            self._visit.put(messages.numbered("steer", self._sent), self._unsent[0].encode())
            self._sent, self._unsent = self._sent + 1, self._unsent[1:]

    def send_budget(self) -> None:
        """For the whole attempt. It changes as other tasks spend."""
        left = self._channel.budget()
        allowed = Budget(round(left.dollars + self._usage.cost, 9), left.reason)
        if self._is_listening and allowed != self._allowed:
            self._visit.put(messages.BUDGET, json.dumps(allowed).encode())
            self._allowed = allowed

    def until_done(self) -> Worked:
        """Raises `OutOfReach`, or `Cancelled` if the machine did not stop in time."""
        try:
            while not (worked := self._next()):
                self._channel.raise_if_cancelled()
                self.pass_on(self._channel.steering() if self._is_listening else ())
        except Cancelled:
            worked = self._stopped()
        if self._is_listening:  # it died, or never had a worker
            self._channel.worker_ended(self._usage)
        if self._heard < self._sent + len(self._unsent):
            outcome = replace(
                worked.result.outcome, notes=(*worked.result.outcome.notes, _TOO_LATE)
            )
            return replace(worked, result=replace(worked.result, outcome=outcome))
        return worked

    def _stopped(self) -> Worked:
        watch = waits.Stopwatch()
        with waits.briefly(_STOPPING_SECONDS / 2), suppress(OutOfReach):
            self._visit.put(messages.CANCEL, b"")
            while watch.read() < _STOPPING_SECONDS:
                if worked := self._next():
                    return worked
        raise Cancelled(f"{self._visit.name} has not said that it has stopped.")

    def _next(self) -> Worked | None:
        self.send_budget()
        for event in self._visit.events():
            if isinstance(event, Worked):
                return event
            self._tell(event)
        note_offset(self._order.task_id, self._visit)
        return None

    def _tell(self, event: Event) -> None:
        match event:
            case messages.Logged(kind, text):
                self._channel.log(kind, text)
            case messages.Doing(activity, usage):
                self._usage = usage or self._usage
                self._channel.progress(activity, usage)
            case messages.Heard(steers):
                self._heard = steers
                if steers == self._sent + len(self._unsent):
                    self._channel.heard()
            case messages.WorkerEnded(usage):
                self._is_listening = False
                self._channel.worker_ended(usage)
                self._unsent += self._channel.steering()


def note_offset(task_id: str, visit: Visit) -> None:
    """For whoever collects the attempt if this process dies: the transcript has the rest."""
    if (noted := str(visit.offset).encode()) != _noted(task_id, visit.job):
        files.write_atomically(paths.task_dir(task_id) / f"{visit.job}.offset", noted)


def last_offset(task_id: str, job: str) -> int:
    return int(_noted(task_id, job))


def _noted(task_id: str, job: str) -> bytes:
    note = paths.task_dir(task_id) / f"{job}.offset"
    return note.read_bytes() if note.exists() else b"0"


def fetch(visit: Visit, checkout: Checkout, task_id: str, away: Away, worked: Worked) -> Result:
    """Bring the tree into the repository and the conversation into the task's folder."""
    if worked.tree:
        try:
            packs.take(checkout.git, visit.get(messages.RESULT), strict=True)
            if not re.fullmatch(r"[0-9a-f]+", worked.tree):
                raise GitError("it names no tree")
            checkout.git.require_objects(f"{worked.tree}^{{tree}}", f"^{away.base.tree}")
        except GitError as error:
            raise SetupError(f"Git did not take what it sent back: {error}") from None
    if worked.folder is not None:
        conversation, history = visit.get(messages.SESSION), session.session_file(task_id)
        if away.afresh:
            session.set_aside(history)
        files.write_atomically(history, conversation)
        files.write_atomically(session.folder_note(history), os.fsencode(worked.folder))
    return _believable(worked.result, visit.name)


def without_a_tree(result: Result, order: Order, machine: str) -> Result:
    """Nothing can have been verified."""
    is_an_answer = result.outcome.status is Status.ANSWERED and order.plan.mode == "explore"
    if is_an_answer or result.outcome.status in _ENDINGS:
        return result
    return replace(result, outcome=Outcome(Status.ERROR, f"{machine} sent no tree back."))


def _believable(result: Result, machine: str) -> Result:
    """A machine can say that its worker failed, and never that a task is merged."""
    outcome = result.outcome
    if result.is_workers_ending and outcome.status not in _ENDINGS:
        outcome = Outcome(Status.ERROR, f"{machine} reported the ending {outcome.status}.")
    verdict = outcome.verdict and replace(outcome.verdict, machine=machine)
    return replace(result, outcome=replace(outcome, verdict=verdict), outputs=())
