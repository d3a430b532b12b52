"""Finding a machine that can stand in for the user's, and reserving a slot there through Dask.

A machine lacks the user's ignored files, their variables and their programs. So before any model is
paid, the project is set up there and the check is run without the change. It must come out as it
does here.
"""

import os
import re
import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pibridge.cluster import protocol
from pibridge.cluster.client import connection, payload
from pibridge.cluster.client.connection import Connection
from pibridge.cluster.client.remote_attempt import JobEnded, RemoteJob
from pibridge.cluster.machines import Machine
from pibridge.cluster.node import storage
from pibridge.config import Settings, parse_duration
from pibridge.errors import GitError, OutOfReach, SetupError
from pibridge.git.checkout import Checkout
from pibridge.model.request import Check
from pibridge.model.results import CheckResult
from pibridge.model.task import Level
from pibridge.store.run_context import RunContext
from pibridge.store.tasks import Groups
from pibridge.system import files, paths
from pibridge.verify import check_results

_LOOK_SECONDS = 2.0
_MOST_MISHAPS = 3  # a job also ends early when the laptop sleeps, which is not the machine's fault

MOST_TRIED = 3  # machines that fail, before the project is taken to be at fault
_LACKS = re.compile(
    r"\b\w*(?:NotFound|Import|ConnectionRefused)(?:Error|Exception)\b|\b\w+_NOT_FOUND"
    r"|\bE(?:NOENT|ACCES|CONNREFUSED)\b"
    r"|(?i:not found|no such file|cannot find|can't open|no module|not set|refused)"
)
# Paths, versions and times differ between any two machines. What kind of thing went wrong does not.
_KINDS = re.compile(rf"\b[A-Z]\w*(?:Error|Exception)\b|\bERR_\w+|{_LACKS.pattern}")


class NoMachine(SetupError):
    """None of those that are there has the model."""


class ReadyMachine(NamedTuple):
    remote_job: RemoteJob
    level: Level


class MachineSelector:
    """Ask `has_a_slot` until it has, and then `start_job`. Close it in the end."""

    def __init__(
        self, run_context: RunContext, settings: Settings, checkout: Checkout, model: str | None
    ) -> None:
        """With no model, it is for checks."""
        assert settings.join_file
        self._run_context, self._settings, self._checkout, self._model = (
            run_context,
            settings,
            checkout,
            model,
        )
        self._connection, self._next_look = Connection(settings.join_file), 0.0
        self._reservation: SlotReservation | None = None
        self._remote_job: RemoteJob | None = None
        self._machines: dict[str, Machine] = {}
        self._mishaps = Counter[str]()
        task = run_context.task
        group = Groups(run_context.store).get(task.group) if task.run.grouped else None
        self._findings = MachineFitness.of((group or task).id, (group or task).run.mark)

    def close(self) -> None:
        if self._remote_job:
            self._remote_job.leave()
        if self._reservation:
            self._reservation.give_up()
        self._connection.close()

    def has_a_slot(self) -> bool:
        """Raises `OutOfReach` for a cluster that is away or empty, `NoMachine`, and another
        `SetupError` if the project cannot be set up there."""
        if self._reservation and self._reservation.is_lost:
            self._reservation, self._next_look = None, 0.0
        is_from_a_stranger = self._reservation and self._reservation.machine_id not in (
            None,
            *self._machines,
        )
        if not self._reservation or is_from_a_stranger or time.monotonic() >= self._next_look:
            among = self._look()
            if (
                self._reservation
                and not self._reservation.machine_id
                and self._reservation.among != among
            ):
                self._reservation.give_up()
                self._reservation = None
            self._reservation = self._reservation or SlotReservation(
                self._connection, self._model, among
            )
        if machine := self._machines.get(self._reservation.machine_id or ""):
            patience = parse_duration(self._settings.cluster_patience)
            self._remote_job = RemoteJob(
                self._connection, self._reservation.job, machine.id, machine.name, patience
            )
            self._remote_job.keep_in_touch()
        return bool(machine)

    def _look(self) -> list[str] | None:
        """The machines that will do, if not all that have the model."""
        self._next_look = time.monotonic() + _LOOK_SECONDS
        found, problems = connection.fetch_roster(self._connection), self._findings.problems()
        if found.problem or not found.machines:
            raise OutOfReach(found.problem or "No machine has joined the cluster.")
        self._machines = {machine.id: machine for machine in found.having(self._model)}
        if not self._machines:
            raise NoMachine(f"No machine of the cluster has {self._model}.")
        fit = [one for one in self._machines.values() if one.id not in problems]
        if not fit or self._findings.are_hopeless():
            raise SetupError(next(iter(problems.values())))
        if not (roomy := [one for one in fit if not one.is_full]):
            raise OutOfReach(f"{fit[0].name} is over the --disk limit of its `cluster join`.")
        among = [one.id for one in roomy if not one.seems_free] or [one.id for one in roomy]
        return among if len(among) < len(self._machines) else None

    def start_job(
        self, base: str, check: Check | None, verdict_here: Callable[[], CheckResult]
    ) -> ReadyMachine | None:
        """None if this machine will not do after all. `verdict_here` is of `check` on `base`."""
        remote_job, reservation, self._reservation = self._remote_job, self._reservation, None
        assert remote_job and reservation
        ready = None
        try:
            reservation.keep()
            ready = self._tried(remote_job, base, check, verdict_here)
        except OutOfReach:
            pass
        except (SetupError, GitError) as error:
            self._mishaps[remote_job.machine_id] += 1
            if (
                not isinstance(error, JobEnded)
                or self._mishaps[remote_job.machine_id] >= _MOST_MISHAPS
            ):
                problem = f"It cannot be set up on {remote_job.name}. {error}"
                self._findings.note(remote_job.machine_id, problem)
        finally:
            if not ready:
                remote_job.end()
        return ready

    def _tried(
        self,
        remote_job: RemoteJob,
        base: str,
        check: Check | None,
        verdict_here: Callable[[], CheckResult],
    ) -> ReadyMachine:
        run_context, checkout, settings = self._run_context, self._checkout, self._settings
        run_context.progress(f"setting up on {remote_job.name}")
        job_config = payload.job_config(checkout, run_context.task.plan, base, settings)
        remote_job.begin(job_config, payload.variables(settings))
        is_known = self._findings.fits(remote_job.machine_id)
        command = protocol.Prepare(base, None if is_known else check)
        prepared = remote_job.ask(checkout.git, command, protocol.Prepared)
        if (there := prepared.verdict) and not there.passed:
            here = verdict_here()
            may_differ = settings.cluster_authoritative and gets_further(there, here)
            if not may_differ and (problem := difference(there, here)):
                raise SetupError(problem)
        self._findings.note(remote_job.machine_id)
        return ReadyMachine(remote_job, prepared.level)


def slot_resource(model: str | None) -> str:
    """Every reservation takes one of a machine's slots, and that of an attempt one of its model's
    too."""
    return f"model:{model}" if model else "slot"


class SlotReservation:
    """One that has been asked for. Until it is taken, it goes with its connection."""

    def __init__(
        self, connection: Connection, model: str | None, among: Collection[str] | None
    ) -> None:
        """`among` are the only machines that will do. A check goes before any attempt."""
        self._connection, self.job, self.among = connection, storage.new_job_id(), among
        self.machine_id: str | None = None  # once a machine has given it

        def ask(client: Any) -> Any:
            from pibridge.cluster import scheduler
            from pibridge.cluster.node import agent

            client.subscribe_topic(scheduler.OURS, self._hear)
            future = client.submit(
                agent.hold_reservation,
                self.job,
                key=f"seat-{self.job}",
                resources=dict.fromkeys(map(slot_resource, (None, model)), 1),
                workers=among and list(among),
                priority=int(model is None),
            )
            return client, future

        self._client, self._future = connection.use(ask)

    def _hear(self, event: tuple[float, dict[str, str]]) -> None:
        if event[1].get("job") == self.job:
            self.machine_id = event[1]["machine"]

    @property
    def is_lost(self) -> bool:
        return bool(self._future.done() or self._client.status != "running")

    def keep(self) -> None:
        """From here on it holds its slot, whatever becomes of this process."""
        from distributed import fire_and_forget

        from pibridge.cluster import scheduler

        def let_go(client: Any) -> None:
            fire_and_forget(self._future)
            client.unsubscribe_topic(scheduler.OURS)

        self._connection.use(let_go)

    def give_up(self) -> None:
        self._future.release()
        if self.machine_id:
            with suppress(OutOfReach):
                self._connection.call(self.machine_id, "decline", self.job)


def gets_further(there: CheckResult, here: CheckResult) -> bool:
    """Whether it is the user's machine that lacks something, for a check that fails there."""
    theirs, ours = (set(map(str.lower, _LACKS.findall(one.output))) for one in (there, here))
    return not here.passed and theirs <= ours and bool(ours or "assert" in there.output.lower())


def difference(there: CheckResult, here: CheckResult) -> str | None:
    """For a check that has failed there."""
    if not here.passed and _way(there) == _way(here):
        return None
    ours = "passes" if here.passed else f"ends with {check_results.last_line(here).rstrip('.')}"
    return (
        f"Without the change, verify {ours} here, and there it ends with "
        f"{check_results.last_line(there)} Ignored files and variables do not travel: make "
        "up for them "
        "with `cluster_setup` in .pibridge.toml."
    )


def _way(verdict: CheckResult) -> object:
    last_line = verdict.output.strip().rpartition("\n")[2]
    kinds = {kind.lower() for kind in _KINDS.findall(verdict.output)}
    return verdict.exit_code, kinds or re.sub(r"\S*[/\\]\S*|[\d.]+", "", last_line)


class MachineFitness(NamedTuple):
    """What one run of a task, or of a whole group, has found out about each machine."""

    folder: Path

    @classmethod
    def of(cls, name: str, mark: str) -> "MachineFitness":
        return cls(paths.task_dir(name) / "machines" / mark)

    def note(self, machine_id: str, problem: str = "") -> None:
        name = os.fsencode(machine_id).hex()
        files.write_atomically(files.private_dir(self.folder) / name, problem.encode())

    def _all(self) -> dict[str, str]:
        notes = sorted(self.folder.glob("[!.]*"))
        return {bytes.fromhex(n.name).decode(): n.read_bytes().decode() for n in notes}

    def fits(self, machine_id: str) -> bool:
        return self._all().get(machine_id) == ""

    def problems(self) -> dict[str, str]:
        return {machine_id: problem for machine_id, problem in self._all().items() if problem}

    def are_hopeless(self) -> bool:
        return len(self.problems()) == len(self._all()) >= MOST_TRIED
