"""What Dask runs on a machine: reservations, and the calls by which runners reach their jobs.

Any call may be repeated, since its answer can be lost. Only bytes and plain values travel.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from distributed import Reschedule, Status, get_worker

from pibridge.cluster import protocol, scheduler
from pibridge.cluster.machines import Machine
from pibridge.cluster.node import cleanup, storage
from pibridge.cluster.node.storage import JobFolder
from pibridge.errors import MachineGone, NothingThere, PibridgeError, SetupError

_UNCLAIMED_SECONDS = 10
_POLL_SECONDS = 0.5


class NodeAgent:
    """One for the whole of `cluster join`, however often its Dask worker is replaced."""

    def __init__(self, machine: Machine, join_file: Path, disk_bytes: int) -> None:
        self.machine, self._join_file = machine, join_file
        self.cleaner = cleanup.DiskCleaner(disk_bytes)
        self._lock = threading.Lock()
        self._seated: dict[str, float] = {}  # until when each may be claimed
        self._holding_slots: set[str] = (
            set()
        )  # jobs outlast their reservations when the scheduler is lost
        self._running = {one.job for one in storage.all_job_folders() if one.is_running}

    def load(self) -> tuple[int, bool, bool]:
        """`busy`, `is_full` and `seems_free`, as a `Machine` has them."""
        with self._lock:
            self._running = {job for job in self._running if JobFolder(job).is_running}
            busy, has_no_seat = len(self._running), self._running - self._holding_slots
            return busy, self.cleaner.is_full, busy >= self.machine.slots and bool(has_no_seat)

    def hold_slot(
        self, job: str, announce: Callable[[], None], is_connected: Callable[[], bool]
    ) -> bool:
        """Hold a slot for as long as the job runs. False if there was none to hold."""
        self.load()
        with self._lock:
            if len({*self._seated, *self._running}) >= self.machine.slots or self.cleaner.is_full:
                return False
            self._seated[job] = time.monotonic() + _UNCLAIMED_SECONDS
            self._holding_slots.add(job)
        try:
            announce()
            while is_connected() and time.monotonic() < self._seated.get(job, 0):
                time.sleep(0.01)
            self.decline(job)
            while is_connected() and JobFolder(job).is_running:
                JobFolder(job).wait_for_end(_POLL_SECONDS)
        finally:
            with self._lock:
                self._seated.pop(job, None)
                self._holding_slots.discard(job)
        return True

    def claim(self, job: str, job_config: bytes, variables: dict[str, str]) -> list[str] | None:
        """Start the job, and return the trees that need not travel. None if the reservation is
        gone."""
        with storage.mirrors_locked(), self._lock:
            if self._seated.pop(job, None):
                JobFolder(job).launch(job_config, variables, self._join_file)
                self._running.add(job)
            is_started = JobFolder(job).folder.exists()
            return (
                storage.MirrorRepository.of(JobFolder(job).job_config).known if is_started else None
            )

    def decline(self, job: str) -> None:
        with self._lock:
            self._seated.pop(job, None)

    def put(self, job: str, name: str, offset: int, data: bytes, is_last: bool) -> None:
        _asked(job).receive(name, offset, data, is_last)

    def get(self, job: str, name: str, offset: int, size: int) -> bytes:
        with _asked(job).file(name).open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def poll(self, job: str, offset: int) -> tuple[bytes, bool]:
        """The journal from `offset` on, as soon as there is any, and whether the job has ended."""
        found = _asked(job)
        if has_ended := not found.is_running:
            storage.salvage_result(found)
        else:
            found.wait_for_news(offset, _POLL_SECONDS)
        return found.read(offset), has_ended

    def ping(self, job: str) -> None:
        with self._lock:
            if job in self._seated:
                self._seated[job] = time.monotonic() + _UNCLAIMED_SECONDS
                return
        _asked(job)

    def end(self, job: str) -> None:
        """The runner has all that it wants of the job."""
        if JobFolder(job).folder.exists():
            JobFolder(job).file(protocol.CANCEL).touch()
            self.cleaner.release(JobFolder(job))


def _asked(job: str) -> JobFolder:
    if not (found := JobFolder(job)).folder.exists():
        raise NothingThere("it no longer has the job")
    found.note_asked()
    return found


def _agent(worker: Any) -> NodeAgent:
    agent: NodeAgent = worker.agent
    return agent


def hold_reservation(job: str) -> None:
    """The only Dask task. Running it again does no harm: nobody claims it."""
    worker = get_worker()
    agent = _agent(worker)

    def announce() -> None:
        worker.log_event(scheduler.OURS, {"job": job, "machine": agent.machine.id})

    if not agent.hold_slot(job, announce, lambda: worker.status is Status.running):
        time.sleep(0.5)
        raise Reschedule


async def serve(machine_id: str, call: str, *arguments: Any, dask_worker: Any) -> Any:
    """In a thread, or it would hold up the worker's heartbeats."""
    if (agent := _agent(dask_worker)).machine.id != machine_id:
        raise MachineGone("another machine has its address")
    try:
        return await asyncio.to_thread(getattr(agent, call), *arguments)
    except NothingThere:
        raise
    except (PibridgeError, OSError, msgspec.MsgspecError) as error:
        raise SetupError(str(error)) from None  # which nobody takes for a lost connection
