"""Read-only checks of everything between a host and a worker."""

from collections.abc import Callable, Iterator

from pibridge.installer.doctor import hosts, machine
from pibridge.installer.doctor.result import Diagnosis

__all__ = ["Diagnosis", "examine"]


def examine(
    *, probe: bool, announce_trial: Callable[[str], object] | None = None
) -> Iterator[Diagnosis]:
    """With `announce_trial`, each model is given a tiny task, after that has been told so."""
    yield from machine.examine(announce_trial)
    yield from hosts.examine(probe=probe)
