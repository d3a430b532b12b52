"""What one host has been told, so that a reply can add what is new to it and repeat nothing.

A host starts a server of its own, so this lasts as long as the conversation that it serves.
"""

import time
from collections.abc import Iterable
from contextlib import suppress

from pibridge.errors import PibridgeError
from pibridge.model.views import Subject, tasks_of
from pibridge.report import status
from pibridge.supervisor import queries
from pibridge.system import waits

_SLOWEST_WRITE_SECONDS = 60  # from a run's end until the store shows it


class HostMemory:
    def __init__(self, started: float) -> None:
        self.diffs = set[str]()  # that it has been sent, by their `diff.key`
        self._started = self._looked = started
        self._heard = set[str]()  # the marks of the runs whose ending it knows
        self._roots = set[str]()  # the repositories that it has to do with
        with suppress(PibridgeError):
            self._roots.add(queries.root_of())

    def told_of(self, subjects: Iterable[Subject]) -> None:
        for subject in subjects:
            self._roots.update(view.task.plan.root for view in subject.members)
            if not subject.live:
                self._heard.update(view.task.run.mark for view in subject.members)

    def news(self) -> str:
        """A line on what else has ended, if anything has. No reply fails or waits long for it."""
        now, since = time.time(), max(self._started, self._looked - _SLOWEST_WRITE_SECONDS)
        with suppress(PibridgeError), waits.on_behalf_of(waits.WaitPolicy(store_patience=1)):
            ended = queries.ended_since(since, self._roots, self._heard)
            self._looked = now
            self._heard.update(view.task.run.mark for view in tasks_of(ended))
            return status.also_ended(ended)
        return ""
