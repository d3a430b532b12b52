"""An attempt's channel on a machine that has no store for it. It never waits for the user's."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import msgspec

from pibridge.change import Change, Unsaved
from pibridge.cluster import messages
from pibridge.cluster.messages import Event
from pibridge.cluster.spool import Spool
from pibridge.errors import Cancelled
from pibridge.state import transcript
from pibridge.system import files
from pibridge.system.text import head
from pibridge.task import Budget, EntryKind, Usage, Verdict
from pibridge.workspace.workspace import Workspace

PLACE = "place"
_NOT_FOR_READERS = {"type", "kind", "status", "level", "tree", "folder", "check", "severity"}


class Journal:
    def __init__(self, spool: Spool, inward: Callable[[str], str], outward: Callable[[str], str]):
        """`inward` is for all text that the user has sent, and `outward` for all that they get."""
        self._spool, self._inward, self._outward = spool, inward, outward
        self._verdicts: dict[str, Verdict] = {}
        self._steers, self._logged = 0, 0
        self._doing, self._cost = messages.Doing("", None), 0.0

    def write(self, event: Event) -> None:
        self._spool.write(msgspec.convert(self._cleaned(msgspec.to_builtins(event)), Event))

    def _cleaned(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {k: v if k in _NOT_FOR_READERS else self._cleaned(v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self._cleaned, value))
        return self._outward(value) if isinstance(value, str) else value

    def raise_if_cancelled(self) -> None:
        if self._spool.file(messages.CANCEL).exists():
            raise Cancelled

    def steering(self, *, last_call: bool = False) -> list[str]:
        found = []
        while (file := self._spool.file(messages.numbered("steer", self._steers))).exists():
            found.append(self._inward(file.read_bytes().decode()))
            self._steers += 1
        return found

    def heard(self) -> None:
        self.write(messages.Heard(self._steers))

    def budget(self) -> Budget:
        """By the user's last word, which stands while they are out of reach."""
        allowed = Budget(*json.loads(self._spool.file(messages.BUDGET).read_bytes()))
        return allowed._replace(dollars=allowed.dollars - self._cost)

    def log(self, kind: EntryKind, text: str) -> None:
        text = head(self._outward(text), transcript.MAX_ENTRY_CHARACTERS)
        self._logged += len(text)
        if self._logged < transcript.MAX_BYTES or kind == "verify":
            self._spool.write(messages.Logged(kind, text))

    def progress(self, activity: str, usage: Usage | None = None) -> None:
        self._cost = usage.cost if usage else self._cost
        if (doing := messages.Doing(activity, usage)) != self._doing:
            self._doing = doing
            self.write(doing)

    def recall(self, key: str, since: float) -> Verdict | None:
        return self._verdicts.get(key)

    def remember(self, key: str, verdict: Verdict) -> None:
        self._verdicts[key] = verdict

    def worker_starts(self, place: Unsaved, workspace: Workspace) -> None:
        files.write_atomically(self._spool.file(PLACE), msgspec.json.encode(place), durable=True)

    def worker_ended(self, usage: Usage) -> None:
        self.write(messages.WorkerEnded(usage))

    def saved(self, change: Change) -> None:
        """The job's ref has it, and `results` packs it from there."""

    def verify_slot(self) -> AbstractContextManager[None]:
        return nullcontext()  # the job's seat covers it
