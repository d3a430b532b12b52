"""This machine's ports and socket files."""

import os
import re
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path


def free_port() -> int:
    with socket.socket() as unused:
        unused.bind(("", 0))
        return int(unused.getsockname()[1])


def listening_ports() -> set[int]:
    """For TCP. On macOS, psutil lists them only for root."""
    if sys.platform == "darwin":
        listed = subprocess.run(["/usr/sbin/netstat", "-anp", "tcp"], capture_output=True).stdout
        return set(map(int, re.findall(rb"\.(\d+) +\S+ +LISTEN", listed)))
    tables = (path.read_bytes() for path in Path("/proc/net").glob("tcp*"))
    return {int(port, 16) for t in tables for port in re.findall(rb":(\w{4}) 0+:0000 0A ", t)}


@contextmanager
def listening_at(path: Path) -> Iterator[socket.socket]:
    """A socket's path must be short, and this one need not be."""
    if sys.platform != "linux":
        raise OSError("that needs Linux")
    with ExitStack() as stack:
        stack.callback(os.close, folder := os.open(path.parent, os.O_PATH))
        short = f"/proc/self/fd/{folder}/{path.name}"
        yield stack.enter_context(socket.create_server(short, family=socket.AF_UNIX))
