"""Confining the tools of one turn of a worker, in the way that its level allows."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pibridge.confinement.base import Confinement, ToolNeeds, VariablesOnly
from pibridge.confinement.in_place import InPlaceConfinement
from pibridge.confinement.namespaces import BubblewrapConfinement
from pibridge.workspace.sandbox.base import WorkerView


@contextmanager
def confined(view: WorkerView, needs: ToolNeeds) -> Iterator[Confinement]:
    """Whatever the tools have left in their temporary folders goes at the end."""
    with ExitStack() as stack:
        if view.bwrap:
            yield BubblewrapConfinement(view.bwrap, view, needs, stack)
        elif view.access:
            yield InPlaceConfinement(view, needs, stack)
        else:
            yield VariablesOnly(view, needs)
