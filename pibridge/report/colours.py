"""The colour of each status, by the names that both click and rich know."""

from pibridge.status import HELD, LIVE, SUCCESS, Status
from pibridge.views import Subject


def colour(status: Status) -> str:
    if status in LIVE:
        return "cyan"
    if status in SUCCESS:
        return "green"
    if status in HELD:
        return "yellow"
    return "white" if status in (Status.UNDONE, Status.DISCARDED, Status.CANCELLED) else "red"


def colour_of(subject: Subject) -> str:
    """A group has the colour of its live members, or else of those that did worst."""
    found = {colour(view.task.status) for view in subject.members}
    return next((name for name in ("cyan", "red", "yellow", "green") if name in found), "white")
