"""The machines of a cluster: as they describe themselves, and as people and JSON are shown them."""

from collections.abc import Sequence
from typing import Any

from pibridge.model import Value
from pibridge.report.status import aligned
from pibridge.system.text import listing, one_line

NOBODY = "No machine has joined. Run `pibridge cluster join FILE` on one."


class Machine(Value):
    id: str  # stays the same when it joins again
    name: str
    slots: int
    models: tuple[str, ...] = ()
    platform: str = ""
    workspace: str = "none"  # the level that its sandbox reaches
    busy: int = 0
    is_full: bool = False  # it is over its disk limit
    seems_free: bool = False  # to a scheduler that has been restarted since its slots were taken
    address: str = ""


class Roster(Value):
    """Who was there at the last look. After a look that failed, who had been there before."""

    machines: tuple[Machine, ...] = ()
    at: float = 0.0
    problem: str = ""  # why the look failed
    is_refused: bool = False  # waiting will not mend that

    @property
    def models(self) -> set[str]:
        return {model for machine in self.machines for model in machine.models}

    def having(self, model: str | None) -> list[Machine]:
        """Those that are there now. A check needs no model."""
        found = [one for one in self.machines if model is None or model in one.models]
        return [] if self.problem else found


def roster_data(machine: Machine) -> dict[str, Any]:
    keys = ("name", "slots", "busy", "models", "platform", "workspace")
    return {key: getattr(machine, key) for key in keys}


def roster_table(machines: Sequence[Machine], width: int) -> str:
    rows = [["NAME", "SLOTS", "BUSY", "PLATFORM", "WORKSPACE", "MODELS"]]
    for one in machines:
        busy = f"{one.busy}, disk full" if one.is_full else one.busy
        facts = (one.name, one.slots, busy, one.platform, one.workspace, models_of(one))
        rows.append([one_line(str(fact), 1000) for fact in facts])
    return "\n".join(aligned(rows, width)) if machines else NOBODY


def models_of(machine: Machine, most: int = 8) -> str:
    return listing(machine.models, most) or "no models"


def roster_line(roster: Roster) -> str:
    if roster.problem or not roster.machines:
        return one_line(f"Cluster: {roster.problem or NOBODY}", 300)
    each = (f"{one.name} {one.busy}/{one.slots} ({models_of(one, 2)})" for one in roster.machines)
    busy, slots = (sum(getattr(m, key) for m in roster.machines) for key in ("busy", "slots"))
    return one_line(f"Cluster {busy}/{slots}: {' · '.join(each)}", 2000)
