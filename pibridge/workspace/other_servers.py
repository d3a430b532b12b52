"""Keeping a check from a worker's server, where workers share the machine's ports.

Checks take turns with each other. A worker may listen at any time, so a check waits while one does
on a port that the project names, and is run again if one begins to.
"""

import functools
import re
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import psutil

from pibridge.git.worktree import Worktree
from pibridge.model.run import MARK, PORT
from pibridge.system import processes, sockets
from pibridge.workspace.sandbox.private_network import NetworkNeeded

OF_A_CHECK = "/check"  # in the mark of its processes
_LOOK_SECONDS = 0.25


class OtherServers:
    def __init__(self, worktree: Worktree, command: str, env: Mapping[str, str]) -> None:
        self._worktree, self._next_look = worktree, 0.0
        self._said = "\n".join([command, *(v for name, v in env.items() if name != PORT)])
        self._is_named = functools.cache(self._names)
        self._harmless: set[int] = set()  # the ports that were in use at the last look

    def _in_the_way(self) -> int | None:
        """The port of one, if there is any."""
        listening = sockets.listening_ports()
        if sys.platform == "win32" or not listening <= self._harmless:  # Windows lists none
            for process, mark in processes.having(MARK):
                ports = () if OF_A_CHECK in mark else _ports_of(process)
                if port := next(filter(self._is_named, ports), None):
                    return port
        self._harmless = listening
        return None

    def wait(self, while_working: Callable[[], None], progress: Callable[[str], None]) -> None:
        while port := self._in_the_way():
            progress(f"waiting for port {port}, on which a worker listens")
            while_working()
            time.sleep(_LOOK_SECONDS)

    def raise_if_one_began(self, *, at_once: bool = False) -> None:
        if at_once or time.monotonic() >= self._next_look:
            if self._in_the_way():
                raise NetworkNeeded
            self._next_look = time.monotonic() + _LOOK_SECONDS

    def _names(self, port: int) -> bool:
        search = ("grep", "--cached", "-qIwF", str(port))
        is_said = re.search(rf"\b{port}\b", self._said)
        return bool(is_said) or not self._worktree.git.run(*search, accept=(0, 1)).returncode


def _ports_of(process: psutil.Process) -> list[int]:
    with suppress(*processes.UNREADABLE):
        found = process.net_connections("tcp")
        return [one.laddr.port for one in found if one.laddr and one.status == psutil.CONN_LISTEN]
    return []
