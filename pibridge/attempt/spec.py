"""What an attempt takes, and how it speaks while it runs."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from pibridge.model import Value
from pibridge.model.change import Base, Change, UnsavedWork
from pibridge.model.profile import Permissions, Profile
from pibridge.model.request import Plan, Request
from pibridge.model.results import AttemptResult, Usage
from pibridge.model.status import Status
from pibridge.pi import session
from pibridge.pi.conversation import TurnListener
from pibridge.verify.check_runner import VerdictCache
from pibridge.workspace.execution_config import ExecutionConfig
from pibridge.workspace.workspace import Workspace


class StartingTree(Value):
    """Where a worker starts: its base, and that with its changes so far."""

    base: Base
    tree: str
    conflicted: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # on the snapshot


class AttemptSpec(Value, kw_only=True):
    """All that one attempt is told."""

    task_id: str
    number: int
    title: str
    request: Request
    plan: Plan
    profile: Profile
    conditions: ExecutionConfig
    reach: Permissions
    model: str
    message: str  # what there is to say beyond the task itself
    max_turns: int
    has_fallback: bool  # whether another model would take over from one that cannot be reached
    afresh: bool  # whether to start with an empty conversation
    runs_on_base: bool  # whether to find out if the check passed before the change
    earlier: Change | None = None  # what the task has merged already
    reviewers_brief: str = ""  # if the model is to review the tree, this is all that it is told

    @property
    def must_reproduce(self) -> bool:
        """A follow-up starts with the fix and its test."""
        return self.plan.reproduce and not self.earlier

    @property
    def history(self) -> Path:
        """The file of its conversation."""
        file_of = session.reviewers_file if self.reviewers_brief else session.session_file
        return file_of(self.task_id)


class RemoteResult(Value):
    """What comes back from an attempt on another machine."""

    tree: str
    result: AttemptResult
    trusted: frozenset[Status] = frozenset()  # the outcomes of its verify that need no second run


class AttemptEvents(TurnListener, VerdictCache, Protocol):
    def worker_starts(self, place: UnsavedWork, workspace: Workspace) -> None:
        """From here until `saved`, a crash would leave the worker's edits in `place`."""

    def worker_ended(self, usage: Usage) -> None: ...

    def saved(self, change: Change) -> None: ...

    def verify_slot(self) -> AbstractContextManager[None]: ...
