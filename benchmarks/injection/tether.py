"""The benchmark's end of the hook: holding one runner at a step, and letting it go on."""

import json
import socket
from contextlib import suppress
from typing import NamedTuple

import psutil
from injection.waiting import PATIENCE

JOURNAL = "/.pibridge-landing-"


class Step(NamedTuple):
    name: str
    time: int  # 1 for the first step of this name
    detail: str

    @property
    def id(self):
        return self.name, self.time

    def __str__(self):
        return f"{self.name} (#{self.time}): {self.detail}"


class Tether:
    """Each new runner waits to be dismissed, until one is attached. Later ones run freely."""

    def __init__(self, world):
        self._address, self._log = world.folder / "tether", world.folder / "steps"
        self._door = self._line = None

    def open(self):
        self._door = socket.socket(socket.AF_UNIX)
        self._door.settimeout(PATIENCE)
        self._door.bind(str(self._address))
        self._door.listen()

    def next_runner(self):
        """The id of its task or group, and its process."""
        connection, _ = self._door.accept()
        with connection:
            connection.settimeout(PATIENCE)
            self._line = connection.makefile("rw")
        name, pid = json.loads(self._line.readline())
        return name, psutil.Process(pid)

    def dismiss(self):
        self._line.close()

    def attach(self, target, has_riders=False):
        """The hook will hold the runner that came last at the step with the id `target`."""
        self._address.unlink()
        self._door.close()
        self._send({"target": target, "has_riders": has_riders, "log": str(self._log)})

    def next_hold(self):
        """Why and where the runner is held: at its "turn" to merge, or at the "target"."""
        if not (news := self._line.readline()):
            return None, None
        why, step = json.loads(news)
        return why, Step(*step)

    def release(self):
        self._send("go on")

    def steps(self):
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        return [Step(*json.loads(line)) for line in lines]

    def close(self):
        for end in filter(None, (self._door, self._line)):
            with suppress(ConnectionError):
                end.close()

    def _send(self, words):
        with suppress(ConnectionError):  # it has been killed
            self._line.write(json.dumps(words) + "\n")
            self._line.flush()
