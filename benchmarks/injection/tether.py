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
    """Takes hold of the next runner that starts in the world. The others run freely."""

    def __init__(self, world):
        self._address, self._log = world.folder / "tether", world.folder / "steps"
        self._door, self._line = socket.socket(socket.AF_UNIX), None
        self._door.settimeout(PATIENCE)
        self._door.bind(str(self._address))
        self._door.listen()

    def attach(self, target, has_riders):
        """Return the runner's process. The hook will hold it at the step with the id `target`."""
        connection, _ = self._door.accept()
        self._address.unlink()
        with connection:
            connection.settimeout(PATIENCE)
            self._line = connection.makefile("rw")
        runner = psutil.Process(json.loads(self._line.readline()))
        self._send({"target": target, "has_riders": has_riders, "log": str(self._log)})
        return runner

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
        self._door.close()
        if self._line:
            with suppress(ConnectionError):
                self._line.close()

    def _send(self, words):
        with suppress(ConnectionError):  # it has been killed
            self._line.write(json.dumps(words) + "\n")
            self._line.flush()
