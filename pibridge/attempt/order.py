"""What an attempt takes, and how it speaks while it runs."""

from contextlib import AbstractContextManager
from typing import Protocol

from pibridge.change import Base, Change, Unsaved
from pibridge.pi.conversation import Listener
from pibridge.profile import Profile
from pibridge.reach import Reach
from pibridge.request import Plan, Request
from pibridge.status import Status
from pibridge.task import Result, Usage
from pibridge.value import Value
from pibridge.verify.cache import VerdictCache
from pibridge.workspace.conditions import Conditions
from pibridge.workspace.workspace import Workspace


class Start(Value):
    """Where a worker starts: its base, and that with its changes so far."""

    base: Base
    tree: str
    conflicted: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # on the snapshot


class Order(Value, kw_only=True):
    """All that one attempt is told."""

    task_id: str
    number: int
    title: str
    request: Request
    plan: Plan
    profile: Profile
    conditions: Conditions
    reach: Reach
    model: str
    message: str  # what there is to say beyond the task itself
    max_turns: int
    has_fallback: bool  # whether another model would take over from one that cannot be reached
    afresh: bool  # whether to start with an empty conversation
    runs_on_base: bool  # whether to find out if the check passed before the change
    earlier: Change | None = None  # what the task has merged already


class Delivery(Value):
    """What comes back from an attempt on another machine."""

    tree: str
    result: Result
    trusted: frozenset[Status] = frozenset()  # the outcomes of its verify that need no second run


class Channel(Listener, VerdictCache, Protocol):
    def worker_starts(self, place: Unsaved, workspace: Workspace) -> None:
        """From here until `saved`, a crash would leave the worker's edits in `place`."""

    def worker_ended(self, usage: Usage) -> None: ...

    def saved(self, change: Change) -> None: ...

    def verify_slot(self) -> AbstractContextManager[None]: ...
