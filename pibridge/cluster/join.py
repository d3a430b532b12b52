"""`cluster join`: this machine takes jobs. It joins again whenever it has lost the scheduler."""

import asyncio
import errno
import platform
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import msgspec

from pibridge.cluster import scheduler
from pibridge.cluster.client import connection, machine_selection
from pibridge.cluster.client.connection import Connection
from pibridge.cluster.join_file import EVERY_ADDRESS, read_join_file
from pibridge.cluster.machines import Machine, models_of
from pibridge.cluster.node import cleanup
from pibridge.cluster.node.agent import NodeAgent
from pibridge.config import Settings, parsing
from pibridge.errors import OutOfReach, Refused, UsageError
from pibridge.git.command import require_git
from pibridge.pi import models
from pibridge.report.formatting import count
from pibridge.system import paths
from pibridge.system.background import in_background
from pibridge.workspace.sandbox import self_test

_AGAIN_SECONDS = 1.0
_CANNOT_LISTEN = (errno.EADDRINUSE, errno.EACCES)


class JoinOptions(NamedTuple):
    join_file: Path
    slots: int
    name: str | None
    listen: str | None
    disk_bytes: int


def join_cluster(options: JoinOptions, settings: Settings, say: Callable[[str], None]) -> None:
    read_join_file(options.join_file)
    if options.listen:
        parsing.host_and_port(options.listen)
    if not (lock := cleanup.join_lock()):
        raise Refused("This machine has joined a cluster already. Stop that `cluster join` first.")
    try:
        _stay(
            NodeAgent(_described(options, settings), options.join_file, options.disk_bytes),
            options,
            settings,
            say,
        )
    finally:
        lock.release()


def _stay(
    agent: NodeAgent, options: JoinOptions, settings: Settings, say: Callable[[str], None]
) -> None:
    in_background(agent.cleaner.keep_going, daemon=True)
    said = ""
    while True:
        try:
            with closing(Connection(options.join_file)) as connection:
                agent.machine = _named(
                    agent.machine, connection.machines(), is_given=bool(options.name)
                )
            said = ""
            asyncio.run(_serve(agent, options, settings, say))
            problem = "The scheduler was lost."
        except OutOfReach as error:
            problem = str(error)
        except (RuntimeError, OSError) as error:
            cause = error.__cause__ or error
            if options.listen and getattr(cause, "errno", None) in _CANNOT_LISTEN:
                raise parsing.cannot_listen(options.listen, cause) from None
            problem = f"Joining failed: {cause}."
        if said != (said := problem):
            say(f"{problem} Trying again; work that is under way goes on.")
        time.sleep(_AGAIN_SECONDS)


def _described(options: JoinOptions, settings: Settings) -> Machine:
    require_git()
    ids = models.load_catalog(models.find_pi(settings.pi), refresh=True).ids
    level = self_test.self_test().level if settings.sandbox != "off" else "none"
    system = f"{platform.system()} {platform.machine()}"
    name = options.name or socket.gethostname().partition(".")[0]
    return Machine(connection.own_machine_id(), name, options.slots, tuple(ids), system, level)


def _named(machine: Machine, present: list[Machine], *, is_given: bool) -> Machine:
    if machine.name not in {other.name for other in present if other.id != machine.id}:
        return machine
    if is_given:
        raise UsageError(f"Another machine is called {machine.name}. Give a different --name.")
    return msgspec.structs.replace(machine, name=f"{machine.name}-{machine.id[:4]}")


async def _serve(
    agent: NodeAgent, options: JoinOptions, settings: Settings, say: Callable[[str], None]
) -> None:
    machine, join_file = agent.machine, read_join_file(options.join_file)
    # Each job's runner keeps a call waiting here.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(4 * machine.slots + 16))
    at_once = {True: min(machine.slots, settings.max_local), False: machine.slots}
    resources = {
        machine_selection.slot_resource(one): at_once[settings.is_local(one)]
        for one in machine.models
    }
    host, port = parsing.host_and_port(options.listen or ":0")
    if host in EVERY_ADDRESS:  # only the scheduler calls, so one address is enough
        with socket.create_connection(parsing.host_and_port(join_file.address), 10) as route:
            host = route.getsockname()[0]
    worker = scheduler.Worker(
        f"tls://{join_file.address}",
        security=scheduler.dask_security(join_file),
        protocol="tls",
        host=f"tls://{parsing.address_of(host, port)}",
        name=machine.id,
        nthreads=machine.slots,  # with more, a busy machine would hoard reservations
        resources=resources | {machine_selection.slot_resource(None): machine.slots},
        memory_limit=0,
        local_directory=str(paths.cluster_dir() / "dask"),
        death_timeout=20,
        startup_information={scheduler.OURS: lambda _: msgspec.json.encode(machine).decode()},
        metrics={scheduler.OURS: lambda _: agent.load()},
    )
    worker.agent = agent
    try:
        await worker
        say(f"Joined {join_file.address} as {machine.name}: {_offered(machine)}.")
        await worker.finished()
    finally:
        await worker.close(executor_wait=False)


def _offered(machine: Machine) -> str:
    sandbox = "no sandbox" if machine.workspace == "none" else "a sandbox"
    return f"{count(machine.slots, 'slot')}, {sandbox}, {models_of(machine)}"
