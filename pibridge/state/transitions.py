"""Which status of a task may follow which. `TRANSITIONS` is the whole table."""

from enum import Enum, auto
from typing import NamedTuple

from pibridge.status import LIVE, Status

ANY = frozenset(Status)
ENDED = ANY - LIVE


class Event(Enum):
    CONTINUE = auto()
    ASK_TO_MERGE = auto()
    WAIT_FOR_WORKER = auto()
    START_ATTEMPT = auto()
    WITHDRAW_ATTEMPT = auto()
    STOP_WORKER = auto()
    JOIN_MERGE_QUEUE = auto()
    FINISH = auto()
    RETURN = auto()
    FLAG = auto()
    DISCARD = auto()
    MERGE = auto()
    UNDO = auto()


class Transition(NamedTuple):
    before: frozenset[Status] | set[Status]
    after: frozenset[Status] | set[Status]


_QUEUED, _RUNNING = {Status.QUEUED}, {Status.RUNNING}
_VERIFYING, _MERGING = {Status.VERIFYING}, {Status.MERGING}
_MERGED, _UNDONE, _DISCARDED = {Status.MERGED}, {Status.UNDONE}, {Status.DISCARDED}

# A new task is `queued`. For each event: the statuses in which it may happen, and where it leads.
TRANSITIONS = {
    # Someone asks for a new run of an ended task.
    Event.CONTINUE: Transition(ENDED, _QUEUED),
    Event.ASK_TO_MERGE: Transition(ENDED, _MERGING),  # or to undo. A commit changes no status
    # The rework loop. It goes round again after a failed verify, or after a failed merge.
    Event.WAIT_FOR_WORKER: Transition(_VERIFYING | _MERGING, _QUEUED),
    Event.START_ATTEMPT: Transition(_QUEUED | _VERIFYING | _MERGING, _RUNNING),
    Event.WITHDRAW_ATTEMPT: Transition(_RUNNING, _QUEUED),
    Event.STOP_WORKER: Transition(_RUNNING | _VERIFYING, _VERIFYING),
    Event.JOIN_MERGE_QUEUE: Transition(_VERIFYING | _MERGING, _MERGING),
    # A run ends unmerged. An undo that leaves anything returns to the old status.
    Event.FINISH: Transition(LIVE, ENDED - _MERGED - _UNDONE - _DISCARDED),
    Event.RETURN: Transition(_MERGING, ENDED),
    Event.FLAG: Transition(ENDED - _MERGED - _UNDONE - _DISCARDED, {Status.FLAGGED}),
    Event.DISCARD: Transition(ANY - _MERGED, _DISCARDED),
    # The checkout was written. After a crash the store may hear of that late, and must accept it.
    Event.MERGE: Transition(ANY - _MERGED, _MERGED),
    Event.UNDO: Transition(ANY, _UNDONE),
}


class IllegalTransition(AssertionError):
    """A bug in pibridge. What users may not do is refused earlier, with a remedy."""


def require_allowed(event: Event, before: Status, after: Status) -> None:
    allowed = TRANSITIONS[event]
    if before not in allowed.before or after not in allowed.after:
        raise IllegalTransition(f"{event.name} cannot take a task from {before} to {after}")
