"""The merge queue's checks on another machine, for a user who has declared that authoritative."""

import time

from msgspec.structs import replace

from pibridge.cluster import luggage, messages
from pibridge.cluster.finding import Finder
from pibridge.cluster.visit import JobEnded, Visit
from pibridge.config import Settings
from pibridge.errors import OutOfReach, SetupError, Stalled
from pibridge.profile import Profile
from pibridge.request import Check
from pibridge.state import slots
from pibridge.state.live import LiveTask
from pibridge.task import Verdict
from pibridge.verify import verdicts
from pibridge.verify.runner import LocalRunner, RunResult
from pibridge.workspace.junit import Tests
from pibridge.workspace.workspace import CheckRun


class RemoteRunner:
    """A `CheckRunner` that keeps to one machine, which it finds for the first check.

    If none is to be had, all checks are left to `local`. Losing the machine later is an error,
    since runs on different machines cannot be compared.
    """

    def __init__(self, live: LiveTask, settings: Settings, local: LocalRunner) -> None:
        self._live, self._settings, self._local = live, settings, local
        self._finder: Finder | None = None
        self._visit: Visit | None = None
        self._known: dict[tuple[str, Check], Verdict] = {}
        self._problem = ""  # why the checks are left to this machine

    def close(self) -> None:
        if self._visit:
            self._visit.end()
        if self._finder:
            self._finder.close()

    def known(self, tree: str, check: Check, since: float = 0) -> Verdict | None:
        if not self._machine():
            return self._local.known(tree, check, since)
        return self._known.get((tree, check))

    def run(
        self, tree: str, check: Check, occasion: str, *, per_test: bool = False
    ) -> RunResult | CheckRun:
        if not (visit := self._machine()):
            return self._local.run(tree, check, occasion, per_test=per_test)
        occasion = f"{occasion}, on {visit.name}"
        self._live.progress(f"verify ({occasion}): {check.command}")
        command = messages.Verify(self._local.base_tree, tree, check, per_test)
        try:
            ran = visit.ask(self._local.checkout.git, command, messages.Verified)
        except (OutOfReach, JobEnded) as error:
            raise Stalled(f"The check on {visit.name} came to nothing. {error}") from None
        verdict = replace(ran.verdict, check=check, machine=visit.name)
        self._live.log("verify", verdicts.for_the_log(verdict, occasion))
        if not per_test:
            self._known[tree, check] = verdict
        return RunResult(verdict, Tests(ran.passed, ran.failed))

    def _machine(self) -> Visit | None:
        if not self._visit and not self._problem:
            live, checkout = self._live, self._local.checkout
            self._finder = self._finder or Finder(live, self._settings, checkout, None)
            self._problem = luggage.obstacle(checkout, live.task.plan, Profile()) or ""
            # A task that holds a machine's slot may be waiting for our turn to verify.
            live.slots.release(live.task.id, slots.VERIFY)
            try:
                while not self._visit and not self._problem:
                    self._try_a_machine(self._finder)
            except SetupError as error:
                self._problem = str(error)
            if self._problem:
                live.log("verify", f"The checks run here. {self._problem}")
            live.take_verify_slot(self._settings.max_verify)
        return self._visit

    def _try_a_machine(self, finder: Finder) -> None:
        """Busy ones end their work by its own limits, and a check is then the first in line."""
        live = self._live
        live.progress("waiting for a machine to verify on")
        while not finder.has_a_seat():
            live.raise_if_cancelled()
            time.sleep(0.02)
        if ready := finder.settle_in(self._local.base_tree, live.task.check, self._verdict_here):
            self._visit = ready.visit

    def _verdict_here(self) -> Verdict:
        """On the base, to compare with a machine on which that fails."""
        local, check = self._local, self._live.task.check
        assert check
        with self._live.verify_slot(self._settings.max_verify):
            return local.verdict(local.base_tree, check, "here, without the change")
