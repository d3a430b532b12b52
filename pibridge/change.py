"""The values that describe a task's change, and what is to be done with it."""

from typing import Literal

from msgspec import field

from pibridge.value import Value


class FileChange(Value):
    """One line of evidence. A binary file has no line counts."""

    path: str
    change: Literal["added", "modified", "deleted", "renamed"]
    added: int | None
    removed: int | None
    old_path: str | None = None


class Base(Value):
    """A snapshot of the checkout, and the number of the last merge that it includes."""

    commit: str
    tree: str
    last_merge: int = field(default=0, name="landing")
    origin: "Base | None" = None  # the base that the change began on, if it was moved to this one
    last_entry: int = 0  # the same number in the checkout's ledger, which has every store's merges

    @property
    def first(self) -> "Base":
        """The base that the change began on. It must pass the check of each task merged since."""
        return self.origin or self


class Dependency(Value):
    """A package that a task added to a manifest."""

    manifest: str
    name: str


class Change(Value):
    """A worker's result: one commit on top of its base."""

    base: Base
    commit: str
    tree: str
    files: tuple[FileChange, ...] = ()
    protected: tuple[str, ...] = ()
    conflicted: tuple[str, ...] = ()  # files that were handed to the worker with conflict markers
    dependencies: tuple[Dependency, ...] = ()


class Unsaved(Value):
    """Where a worker's edits lie until they are in a ref."""

    worktree: str
    base: Base
    conflicted: tuple[str, ...] = ()
