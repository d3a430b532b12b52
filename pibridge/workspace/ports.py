"""Keeping a check from being answered by another task's server.

Tasks share the user's loopback, so that databases there stay reachable. A check therefore does not
start, and is stopped and run again, while another task listens on a port that it might use.

A server can come and go between two looks. Its connections leave a trace, so a check that shared
its time with another, and finds such a trace, is run again with no other check beside it.

The machine's TCP sockets are asked of Linux itself: /proc/net/tcp is ten times slower.
"""

import os
import socket
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from pibridge.errors import Cancelled
from pibridge.model.run import MARK, PORT
from pibridge.system import paths, processes, waits

CHECK = "check-"  # in the mark of a check's processes
_FIRST_CHOSEN_BY_THE_SYSTEM = 32768
_MOST_PORTS_ASKED_ABOUT = 20

_TIME_WAIT, _LISTEN = 6, 10
_TIME_WAIT_SECONDS = 60


class PortTaken(Cancelled):
    """Another task holds a port that the check may use. The message names it."""


class UnseenServer(PortTaken):
    """Another task's server may have answered the check, which must be run again, alone."""


class PortWatch:
    def __init__(self, mark: str, is_mentioned: Callable[[int], bool]) -> None:
        """`mark` is the check's own. `is_mentioned` says if the check could know of a port."""
        self._mark, self._is_mentioned = mark, is_mentioned
        self._harmless: dict[int, int] | None = None
        self._ports_accounted_for: set[int] = set()  # a task held them, and was no danger
        # A listener with no known owner may be another task's as it dies. The user's services
        # are told from those by being there at every look.
        self._steady: set[tuple[int, int]] | None = None
        # The check's own ports on which some server had answered by the time we saw it there.
        self._used_before: set[int] = set()
        self._made, self._next_look = time.monotonic(), 0.0

    def raise_if_taken(self, *, at_once: bool = False) -> None:
        if (began := time.monotonic()) < self._next_look and not at_once:
            return
        listeners = tcp_listeners()
        present = set((listeners or {}).items())
        self._steady = present if self._steady is None else self._steady & present
        if listeners is None or (listeners and listeners != self._harmless):
            for port, mark, is_allotted in _of_tasks(listeners):
                if not is_allotted and not mark.startswith(self._mark):
                    # A tool's default port need not be written anywhere. Another check ends soon.
                    is_fixed = CHECK in mark and port < _FIRST_CHOSEN_BY_THE_SYSTEM
                    if is_fixed or self._is_mentioned(port):
                        raise PortTaken(f"port {port}, which another task listens on")
                elif not is_allotted and self._is_new_and_used(port):
                    self._used_before.add(port)
                self._ports_accounted_for.add(port)
            self._harmless = listeners
        self._next_look = began + min(10 * (time.monotonic() - began), 0.25)

    def _is_new_and_used(self, port: int) -> bool:
        if port in self._ports_accounted_for:
            return False
        closed = closed_within(time.monotonic() - self._made + 1)
        return any(port in ends for ends in closed)

    def note_alone(self) -> None:
        """No other check has run so far, so whatever answered on the check's ports was its own."""
        self._used_before.clear()

    def raise_if_one_was_missed(self, seconds: float, own_port: str | None) -> None:
        """Look for traces of a server that came and went. The check began `seconds` ago."""
        steady = {port for _, port in self._steady or ()}
        known = (self._ports_accounted_for - self._used_before) | steady | {int(own_port or 0)}
        closed = closed_within(seconds + 1)
        unseen = sorted({port for ends in closed if known.isdisjoint(ends) for port in ends})
        for port in unseen[:_MOST_PORTS_ASKED_ABOUT]:
            if port < _FIRST_CHOSEN_BY_THE_SYSTEM or self._is_mentioned(port):
                raise UnseenServer


@contextmanager
def turn(mark: str, *, alone: bool) -> Iterator[Callable[[], bool]]:
    """A check's time to run. Yields a function that says if another check has shared it."""
    if sys.platform != "linux":
        yield lambda: False
        return
    import fcntl

    def take(kind: int) -> bool:
        with suppress(BlockingIOError):
            fcntl.flock(latest, kind | fcntl.LOCK_NB)
            return True
        return False

    # It holds the mark of the check that started last.
    with (path := paths.state_dir() / "checks.lock").open("a+b", buffering=0) as latest:
        os.chmod(latest.fileno(), 0o600)
        with waits.for_file(path, "a check that must run alone") as wait:
            while not (is_first := take(fcntl.LOCK_EX)) and (alone or not take(fcntl.LOCK_SH)):
                wait.go_on()
                time.sleep(0.01)
        latest.truncate(0)
        latest.write(own := mark.encode())
        if not alone:
            fcntl.flock(latest, fcntl.LOCK_SH)
        yield lambda: not is_first or os.pread(latest.fileno(), 1000, 0) != own


def _of_tasks(listeners: dict[int, int] | None) -> Iterator[tuple[int, str, bool]]:
    """Each port, its holder's mark, and whether it is the one allotted to that task."""
    for process, mark in processes.having(MARK):
        with suppress(psutil.Error, OSError):
            for port in _ports(process, listeners) if mark else ():
                yield port, mark, str(port) == process.environ().get(PORT)


def _ports(process: psutil.Process, listeners: dict[int, int] | None) -> set[int]:
    if listeners is None:
        found = process.net_connections("tcp")
        return {one.laddr.port for one in found if one.status == psutil.CONN_LISTEN and one.laddr}
    opened = set()
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            opened.add(os.readlink(descriptor))
    return {port for inode, port in listeners.items() if f"socket:[{inode}]" in opened}


def tcp_listeners() -> dict[int, int] | None:
    """Each listening socket's port, by its inode. None where the system does not tell."""
    if (found := _in_state(_LISTEN)) is None:
        return None
    return {struct.unpack_from("=I", one, 68)[0]: _ports_of(one)[0] for one in found}


def closed_within(seconds: float) -> list[tuple[int, int]]:
    """Both ports of each connection within this machine. The kernel remembers one for a minute."""
    least_left = 1000 * (_TIME_WAIT_SECONDS - seconds)
    return [
        _ports_of(one)
        for one in _in_state(_TIME_WAIT) or ()
        if one[8:24] == one[24:40] and struct.unpack_from("=I", one, 52)[0] >= least_left
    ]


def _ports_of(message: bytes) -> tuple[int, int]:
    return int.from_bytes(message[4:6]), int.from_bytes(message[6:8])


def _in_state(state: int) -> list[bytes] | None:
    """An `inet_diag_msg` for each socket; see sock_diag(7)."""
    if sys.platform != "linux":
        return None
    sock_diag, by_family, dump_request = 4, 20, 0x301
    found: list[bytes] = []
    with suppress(OSError), socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, sock_diag) as kernel:
        for family in (socket.AF_INET, socket.AF_INET6):
            question = struct.pack("=BBxxI48x", family, socket.IPPROTO_TCP, 1 << state)
            header = struct.pack("=IHH8x", 16 + len(question), by_family, dump_request)
            kernel.send(header + question)
            found += _messages(kernel)
        return found
    return None


def _messages(kernel: socket.socket) -> Iterator[bytes]:
    error, done = 2, 3
    while data := kernel.recv(1 << 16):
        while data:
            length, kind = struct.unpack_from("=IH", data)
            if kind == error or (kind == done and any(data[16:20])):
                raise OSError("the kernel does not list its sockets this way")
            if kind == done:
                return
            yield data[16:length]
            data = data[(length + 3) & ~3 :]
