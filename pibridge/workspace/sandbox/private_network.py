"""A network of a command's own, and finding out whether it missed the real one.

There, any fixed port is free, and no other task's server can answer. The kernel counts each
connection that finds nobody. A database's socket file works in any network, so a listener of ours
takes its place.
"""

import os
import re
import select
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pibridge.errors import Cancelled
from pibridge.workspace import relative_paths
from pibridge.workspace.sandbox import bubblewrap
from pibridge.workspace.sandbox.container_engines import decoy_socket
from pibridge.workspace.sandbox.user_setup import MountPlan

_REFUSED = (b"AttemptFails",)  # nothing listens on that port of the loopback
_FAILURES = (*_REFUSED, b"OutNoRoutes", b"NoPorts")
_DATABASE = r"(?i)sql|maria|postgres|redis|valkey|mongo|memcache|clickhouse|database|db\b"
# Variables name these too, and any program may call them.
_DESKTOP = r"^/run/(user|systemd|dbus)/|agent|ssh|wayland|X11|vscode|sss|nscd"
# Looking up a name, an interface or an abstract socket can fail with no counter moving.
_SAYS_SO = (
    r"getaddrinfo|\bEAI_|ENOTFOUND|E(CONNREFUSED|ADDRNOTAVAIL|NODEV)\b|Connection refused"
    r"|Name or service not known|No such device|UnknownHost|open display|assign requested address"
)
_START_SECONDS = 60


class NetworkNeeded(Cancelled):
    """The run is void, even if it passed: tests often skip what they cannot reach."""

    def __init__(self, *, for_a_service: bool = False) -> None:
        self.for_a_service = for_a_service  # on this machine, and not for the internet


class PrivateNetwork:
    def __init__(self, stack: ExitStack, sockets: Sequence[Path]) -> None:
        self._stack, self._counters = stack, list[int]()
        # Bubblewrap names its child on one pipe, and holds it back until the other is closed.
        self._named, names = os.pipe()
        held, self._hold = os.pipe()
        self.passed_on, self._unclosed = (names, held), [names, held, self._named, self._hold]
        stack.callback(lambda: self._close(*self._unclosed))
        self._options = ["--unshare-net", "--info-fd", str(names), "--block-fd", str(held)]
        self._decoys: list[socket.socket] = []
        if sockets and sys.platform == "linux":
            ours, listener = stack.enter_context(decoy_socket())
            self._decoys.append(listener)
            self._options += [
                word for place in sockets for word in ("--bind", str(ours), str(place))
            ]

    def around(self, wrapped: Sequence[str]) -> list[str]:
        return bubblewrap.with_options(wrapped, self._options)

    def started(self) -> None:
        """Open the counters. They keep the network in being, and so outlast the command."""
        self._close(*self.passed_on)
        has_spoken = select.select([self._named], [], [], _START_SECONDS)[0]
        if child := has_spoken and re.search(rb"\d+", os.read(self._named, 1000)):
            for name in ("snmp", "snmp6"):
                with suppress(OSError):
                    self._counters.append(os.open(f"/proc/{int(child[0])}/net/{name}", os.O_RDONLY))
                    self._stack.callback(os.close, self._counters[-1])
        self._close(self._hold)

    def raise_if_missed(self) -> None:
        is_called = self._decoys and select.select(self._decoys, [], [], 0)[0]
        if any(failed_connections(one, _REFUSED) for one in self._counters):
            raise NetworkNeeded(for_a_service=True)
        if is_called or any(map(failed_connections, self._counters)):
            raise NetworkNeeded

    def raise_if_in_doubt(self, exit_code: int | None, output: str) -> None:
        """Once the command has ended."""
        self.raise_if_missed()
        if exit_code is not None and exit_code < 0:
            return  # it was killed, perhaps before it had a network
        if not self._counters or (exit_code != 0 and re.search(_SAYS_SO, output[-100_000:])):
            raise NetworkNeeded

    def _close(self, *descriptors: int) -> None:
        for descriptor in descriptors:
            self._unclosed.remove(descriptor)
            os.close(descriptor)


@contextmanager
def private_network(seen: MountPlan, said: str) -> Iterator[PrivateNetwork]:
    """`said` is the command and its variables, which may name a socket."""
    root, excluded = seen.worktree.checkout.root, set(seen.ignored.excluded)
    own = [root / n for n in seen.ignored.sockets if not relative_paths.is_within(n, excluded)]
    others = [
        place
        for place in bubblewrap.listening_sockets()
        if re.search(_DATABASE, "/".join(place.parts[-2:])) or str(place) in said
        if not re.search(_DESKTOP, str(place))
        if not bubblewrap.is_inside(place, [root, *bubblewrap.own_folders()])
    ]
    with ExitStack() as stack:
        yield PrivateNetwork(stack, [*own, *others])


def failed_connections(counters: int, kinds: tuple[bytes, ...] = _FAILURES) -> int:
    """From an open /proc/net/snmp, which has rows of names and of numbers, or from snmp6."""
    if sys.platform != "linux":
        return 0
    rows = [line.split() for line in os.pread(counters, 1 << 16, 0).splitlines()]
    if rows and len(rows[0]) > 2:
        pairs = (zip(*two, strict=False) for two in zip(rows[::2], rows[1::2], strict=False))
        rows = [list(pair) for row in pairs for pair in row]
    return sum(int(row[1]) for row in rows if len(row) == 2 and row[0].endswith(kinds))
