"""A port of its own for each running task, so that servers started by verify do not collide."""

import os
import socket
from collections.abc import Callable

from pibridge.errors import SetupError
from pibridge.state.slots import Slots

# Below the ports that systems hand out by themselves.
_PORTS = range(20_000, 32_000)


def reserve(slots: Slots, task_id: str) -> str:
    """The port stays the task's until its run ends."""
    return any_free(lambda port: slots.take_if_free(task_id, {f"port {port}": 1}))


def any_free(take: Callable[[int], bool] = lambda port: True) -> str:
    for _ in range(1000):
        port = _PORTS[int.from_bytes(os.urandom(2)) % len(_PORTS)]
        if _is_free(port) and take(port):
            return str(port)
    raise SetupError(f"No port is free between {_PORTS.start} and {_PORTS.stop}.")


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
