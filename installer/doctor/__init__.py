"""Read-only checks of everything between a host and a worker."""

from collections.abc import Callable, Iterator

from pibridge.installer.doctor import machine, wiring
from pibridge.installer.doctor.findings import Finding

__all__ = ["Finding", "examine"]


def examine(
    *, probe: bool, announce_trial: Callable[[str], object] | None = None
) -> Iterator[Finding]:
    """With `announce_trial`, each model is given a tiny task, after that has been told so."""
    yield from machine.examine(announce_trial)
    yield from wiring.examine(probe=probe)
