"""A connection to the scheduler, made anew after any failure, and who is in the cluster.

Dask is imported for the first connection. The last roster is kept, so that most processes need
none.
"""

import os
import re
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from pibridge.cluster.join_file import JoinFile, read_join_file, require_extra
from pibridge.cluster.machines import Machine, Roster
from pibridge.config import parsing
from pibridge.errors import MachineGone, MachineSilent, OutOfReach, PibridgeError, UsageError
from pibridge.system import files, paths, waits
from pibridge.system.background import in_background, result_of
from pibridge.system.text import one_line

T = TypeVar("T")

_KNOCK_SECONDS, _CALL_SECONDS = 5, 20
_LEFT = "It has left the cluster."
_SOURCE_LINE = re.compile(r" ?\(?_ssl\.c:\d+(\)|: )")


class Connection:
    """Its methods raise `OutOfReach`, or `UsageError` if trying again cannot help."""

    def __init__(self, join_file: Path) -> None:
        self._join_file, self._where = join_file, ""
        self._client: Any = None
        self._addresses: dict[str, str] = {}

    def close(self) -> None:
        client, self._client, self._addresses = self._client, None, {}
        if client:
            with suppress(Exception):  # it may hang, or be closed already
                in_background(client.close, daemon=True).result(0.5)

    def use(self, step: Callable[[Any], T]) -> T:
        """`step` gets Dask's client."""
        client = self._client or self._connect()
        return self._in_time(lambda: step(client))

    def machines(self) -> list[Machine]:
        workers = self.use(lambda client: client.sync(client.scheduler.identity, n_workers=-1))
        from pibridge.cluster.scheduler import OURS

        found = []
        for address, worker in workers["workers"].items():
            if OURS in worker:
                machine = msgspec.json.decode(worker[OURS], type=Machine)
                busy, is_full, seems_free = worker["metrics"].get(OURS, (0, False, False))
                machine = replace(machine, busy=busy, is_full=is_full, seems_free=seems_free)
                found.append(replace(machine, address=address))
        self._addresses = {machine.id: machine.address for machine in found}
        return sorted(found, key=lambda machine: machine.name)

    def call(self, machine_id: str, call: str, *arguments: object) -> Any:
        """A method of that machine's `NodeAgent`. Dask never repeats such a call."""
        if machine_id not in self._addresses:
            self.machines()
        if not (address := self._addresses.get(machine_id)):
            raise MachineGone(_LEFT)
        from pibridge.cluster.node import agent

        try:
            return self.use(
                lambda client: client.run(
                    agent.serve, machine_id, call, *arguments, workers=[address]
                )
            )[address]
        except OutOfReach:
            self.machines()
            if machine_id not in self._addresses:
                raise MachineGone(_LEFT) from None
            raise MachineSilent("It does not answer.") from None

    def _in_time(self, step: Callable[[], T]) -> T:
        watch = waits.Stopwatch()

        def go_on() -> None:
            waits.waiter().raise_if_cancelled()
            if watch.read() > min(_CALL_SECONDS, waits.waiter().patience):
                raise TimeoutError("timed out")

        try:
            return result_of(in_background(step, daemon=True), go_on)
        except PibridgeError:
            raise
        except Exception as error:  # Dask has many, and each means the same here
            self.close()
            reason = getattr(error, "strerror", None) or str(error) or repr(error)
            reason = one_line(_SOURCE_LINE.sub("", reason), 80)
            raise OutOfReach(f"The cluster{self._where} does not answer ({reason}).") from None

    def _connect(self) -> Any:
        require_extra()
        join_file = read_join_file(self._join_file)
        self._where = f" at {join_file.address}"
        self._in_time(lambda: self._knock(join_file))
        from distributed import Client

        from pibridge.cluster import scheduler

        address, security = f"tls://{join_file.address}", scheduler.dask_security(join_file)
        client = self._in_time(lambda: Client(address, security=security, set_as_default=False))
        self._client = client
        try:
            found = self._in_time(lambda: client.scheduler_info(0))
            scheduler.refuse_other_versions(found.get(scheduler.OURS, "no pibridge"))
        except PibridgeError:
            self.close()
            raise
        return client

    def _knock(self, join_file: JoinFile) -> None:
        """Dask would go on trying a port that is closed, and not name a wrong certificate."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.load_verify_locations(cadata=join_file.certificate)
        address = parsing.host_and_port(join_file.address)
        try:
            with socket.create_connection(address, _KNOCK_SECONDS) as plain:
                context.wrap_socket(plain).close()
        except ssl.SSLCertVerificationError as error:
            raise UsageError(
                f"{join_file.address} does not show the certificate in {self._join_file} "
                f"({error.verify_message}). Copy the join file from the scheduler again."
            ) from None


def own_machine_id() -> str:
    path = files.private_dir(paths.cluster_dir()) / "id"
    if not path.exists():
        files.write_atomically(path, os.urandom(8).hex().encode())
    return path.read_text(encoding="ascii")


def last_roster() -> Roster:
    with suppress(OSError, msgspec.MsgspecError):
        return msgspec.json.decode(_file().read_bytes(), type=Roster)
    return Roster()


def fetch_roster(connection: Connection) -> Roster:
    try:
        found = Roster(tuple(connection.machines()), time.time())
    except (OutOfReach, UsageError) as error:
        found = Roster(
            last_roster().machines, time.time(), str(error), isinstance(error, UsageError)
        )
    with suppress(OSError):
        files.private_dir(paths.cluster_dir())
        files.write_atomically(_file(), msgspec.json.encode(found))
    return found


def fetch_roster_once(join_file: Path) -> Roster:
    with closing(Connection(join_file)) as connection:
        return fetch_roster(connection)


def cluster_slots(model: str) -> int:
    """How many runners may be connected for it: one more than can work, to be next in line."""
    return sum(machine.slots for machine in last_roster().having(model)) + 1


def _file() -> Path:
    return paths.cluster_dir() / "roster.json"
