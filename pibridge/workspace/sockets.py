"""The machine's TCP sockets, asked of Linux itself: /proc/net/tcp is ten times slower."""

import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress

_TIME_WAIT, _LISTEN = 6, 10
_TIME_WAIT_SECONDS = 60


def listeners() -> dict[int, int] | None:
    """Each listening socket's port, by its inode. None where the system does not tell."""
    if (found := _in_state(_LISTEN)) is None:
        return None
    return {struct.unpack_from("=I", one, 68)[0]: _ports(one)[0] for one in found}


def closed_within(seconds: float) -> list[tuple[int, int]]:
    """Both ports of each connection within this machine. The kernel remembers one for a minute."""
    least_left = 1000 * (_TIME_WAIT_SECONDS - seconds)
    return [
        _ports(one)
        for one in _in_state(_TIME_WAIT) or ()
        if one[8:24] == one[24:40] and struct.unpack_from("=I", one, 52)[0] >= least_left
    ]


def _ports(message: bytes) -> tuple[int, int]:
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
