"""The colour of each status, by the names that both click and rich know."""

from pibridge.status import HELD, LIVE, SUCCESS, Status


def colour(status: Status) -> str:
    if status in LIVE:
        return "cyan"
    if status in SUCCESS:
        return "green"
    if status in HELD:
        return "yellow"
    return "white" if status in (Status.UNDONE, Status.DISCARDED, Status.CANCELLED) else "red"
