"""The merge queue's checks on another machine, for a user who has declared that authoritative."""

import time

from msgspec.structs import replace

from pibridge.cluster import protocol
from pibridge.cluster.client import payload
from pibridge.cluster.client.machine_selection import MachineSelector
from pibridge.cluster.client.remote_attempt import JobEnded, RemoteJob
from pibridge.config import Settings
from pibridge.errors import OutOfReach, SetupError, Stalled
from pibridge.model.profile import Profile
from pibridge.model.request import Check
from pibridge.model.results import CheckResult
from pibridge.store import slots
from pibridge.store.run_context import RunContext
from pibridge.verify import check_results
from pibridge.verify.check_runner import LocalRunner


class RemoteRunner:
    """A `CheckRunner` that keeps to one machine, which it finds for the first check.

    If none is to be had, all checks are left to `local`. Losing the machine later is an error,
    since runs on different machines cannot be compared.
    """

    def __init__(self, run_context: RunContext, settings: Settings, local: LocalRunner) -> None:
        self._run_context, self._settings, self._local = run_context, settings, local
        self._finder: MachineSelector | None = None
        self._remote_job: RemoteJob | None = None
        self._known: dict[tuple[str, Check, bool], CheckResult] = {}
        self._problem = ""  # why the checks are left to this machine

    def close(self) -> None:
        if self._remote_job:
            self._remote_job.end()
        if self._finder:
            self._finder.close()

    def known(
        self, tree: str, check: Check, since: float = 0, *, is_suite: bool = False
    ) -> CheckResult | None:
        if check.is_holdout or not self._machine():
            return self._local.known(tree, check, since, is_suite=is_suite)
        return self._known.get((tree, check, is_suite))

    def result(
        self, tree: str, check: Check, occasion: str, *, is_suite: bool = False
    ) -> CheckResult:
        if check.is_holdout or not (remote_job := self._machine()):
            return self._local.result(tree, check, occasion, is_suite=is_suite)
        occasion = f"{occasion}, on {remote_job.name}"
        self._run_context.progress(f"verify ({occasion}): {check.command}")
        command = protocol.Verify(self._local.base_tree, tree, check, is_suite)
        try:
            ran = remote_job.ask(self._local.checkout.git, command, protocol.Verified)
        except (OutOfReach, JobEnded) as error:
            raise Stalled(f"The check on {remote_job.name} came to nothing. {error}") from None
        verdict = replace(ran.verdict, check=check, machine=remote_job.name)
        self._run_context.log("verify", check_results.for_the_log(verdict, occasion))
        self._known[tree, check, is_suite] = verdict
        return verdict

    def _machine(self) -> RemoteJob | None:
        if not self._remote_job and not self._problem:
            run_context, checkout = self._run_context, self._local.checkout
            self._finder = self._finder or MachineSelector(
                run_context, self._settings, checkout, None
            )
            self._problem = payload.obstacle(checkout, run_context.task.plan, Profile()) or ""
            # A task that holds a machine's slot may be waiting for our turn to verify.
            run_context.slots.release(run_context.task.id, slots.VERIFY)
            try:
                while not self._remote_job and not self._problem:
                    self._try_a_machine(self._finder)
            except SetupError as error:
                self._problem = str(error)
            if self._problem:
                run_context.log("verify", f"The checks run here. {self._problem}")
            run_context.take_verify_slot(self._settings.max_verify)
        return self._remote_job

    def _try_a_machine(self, selector: MachineSelector) -> None:
        """Busy ones end their work by its own limits, and a check is then the first in line."""
        run_context = self._run_context
        run_context.progress("waiting for a machine to verify on")
        while not selector.has_a_slot():
            run_context.raise_if_cancelled()
            time.sleep(0.02)
        if ready := selector.start_job(
            self._local.base_tree, run_context.task.check, self._verdict_here
        ):
            self._remote_job = ready.remote_job

    def _verdict_here(self) -> CheckResult:
        """On the base, to compare with a machine on which that fails."""
        local, check = self._local, self._run_context.task.check
        assert check
        with self._run_context.verify_slot(self._settings.max_verify):
            return local.verdict(local.base_tree, check, "here, without the change")
