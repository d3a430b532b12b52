"""Dask as pibridge uses it, and `cluster start`, which runs its scheduler.

Dask is quiet, speaks mutual TLS, and has no web pages. It is slow to import, so import this module
only to connect. The scheduler keeps nothing that matters, so it can be restarted at any time.
"""

import asyncio
import importlib.metadata
import logging
import socket
import ssl
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask.config
import distributed
from msgspec.structs import replace

from pibridge import __version__
from pibridge.cluster.join_file import (
    EVERY_ADDRESS,
    JoinFile,
    generate_join_file,
    read_join_file,
    write_join_file,
)
from pibridge.config import parsing
from pibridge.errors import UsageError

OURS = (
    "pibridge"  # the key of what we add to Dask's records, and the topic that reservations speak on
)
VERSIONS = f"pibridge {__version__} with Dask {importlib.metadata.version('distributed')}"

dask.config.set(
    {
        "distributed.comm.timeouts.connect": "10s",
        "distributed.client.scheduler-info-interval": "1h",
        "distributed.scheduler.http.routes": [],
        "distributed.scheduler.work-stealing": True,  # or a machine that joins late would idle
        "distributed.scheduler.work-stealing-interval": "100ms",
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "1s",
    }
)
# A lost connection is routine here, and Dask logs a traceback for each.
for name in ("distributed", "tornado", "asyncio"):
    logging.getLogger(name).setLevel(logging.CRITICAL + 1)
warnings.filterwarnings("ignore", module="distributed")


class Scheduler(distributed.Scheduler):
    def start_http_server(self, *_: Any, **__: Any) -> None:
        """It would open a port without TLS, even with no dashboard."""

    def identity(self, n_workers: int = -1) -> dict[str, Any]:
        return super().identity(n_workers) | {OURS: VERSIONS}


class Worker(distributed.Worker):
    agent: Any

    def start_http_server(self, *_: Any, **__: Any) -> None:
        """As for the scheduler."""


def dask_security(join_file: JoinFile) -> distributed.Security:
    identity = {"cert": join_file.certificate, "key": join_file.key}
    roles = ("client", "scheduler", "worker")
    given = {f"tls_{role}_{part}": pem for role in roles for part, pem in identity.items()}
    made = distributed.Security(require_encryption=True, tls_ca_file=join_file.certificate, **given)
    try:
        made.get_connection_args("client")
    except (ssl.SSLError, OSError):
        raise UsageError("The key in the join file is damaged. Copy the file again.") from None
    return made


def refuse_other_versions(schedulers: object) -> None:
    if schedulers != VERSIONS:
        raise UsageError(
            f"The cluster runs {schedulers}, and this machine {VERSIONS}. Install the same "
            "release of pibridge[cluster] on both, and start them again."
        )


def run_scheduler(listen: str, join_file: Path, ready: Callable[[str], None]) -> None:
    """A join file that exists keeps its key, and so its copies go on working."""
    host, port = parsing.host_and_port(listen)
    if not join_file.parent.is_dir():
        raise UsageError(f"{join_file.parent} is no folder. Put the join file in one that exists.")
    joined = read_join_file(join_file) if join_file.exists() else generate_join_file(":0")
    known_as, last_port = parsing.host_and_port(joined.address)
    if host not in EVERY_ADDRESS:
        known_as = host
    elif known_as in EVERY_ADDRESS:
        known_as = socket.gethostname()

    async def serve() -> None:
        scheduler = Scheduler(
            protocol="tls",
            host=f"tls://{parsing.address_of(host, port or last_port)}",
            security=dask_security(joined),
            dashboard=False,
        )
        try:
            await scheduler
        except RuntimeError as error:
            raise parsing.cannot_listen(listen, error.__cause__ or error) from None
        address = parsing.address_of(known_as, scheduler.port)
        write_join_file(join_file, replace(joined, address=address))
        ready(address)
        await scheduler.finished()

    asyncio.run(serve())
