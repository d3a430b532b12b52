"""The values that describe a task's change, and what is to be done with it."""

import re
from typing import Literal

from pibridge.model import Value

# The paths of prose and pictures.
DOCS = re.compile(
    r"(?i)\.(mdx?|markdown|rst|adoc|asciidoc|org|png|jpe?g|gif|svg)$|(^|/)\.git(ignore|attributes)$"
    r"|(^|/)(readme|licen[cs]e|copying|notice|change(s|log)|history|news|authors|notes|todo"
    r"|contribut(ing|ors)|codeowners)([-_]\w+)?(\.txt)?$|(^|/)docs?/.*\.(txt|html)$"
)


class FileChange(Value):
    """One line of evidence. A binary file has no line counts."""

    path: str
    change: Literal["added", "modified", "deleted", "renamed"]
    added: int | None
    removed: int | None
    old_path: str | None = None

    @property
    def paths(self) -> tuple[str, ...]:
        """Both ends of a rename."""
        return (self.old_path, self.path) if self.old_path else (self.path,)


FindingKind = Literal[
    # Harm to what is the user's
    "reverted_work",
    "deleted_file",
    "unignored_file",
    "secret",
    # Ways to pass without doing the work
    "special_case",
    "test_detection",
    "test_tampering",
    "silenced_checker",
    "placeholder",
    "large_deletion",
    "stub",
    "swallowed_error",
    # Untidiness
    "debug_output",
    "stray_file",
    "reformatting",
    "bulk",
    # The reviewer's
    "review",
]
Severity = Literal["serious", "minor"]


class Finding(Value):
    """Something wrong with a change that no check shows. A serious one keeps it from merging."""

    kind: FindingKind
    severity: Severity
    path: str
    line: int | None
    message: str

    def __str__(self) -> str:
        place = f"{self.path}{f':{self.line}' if self.line else ''}"
        return f"{place}: {self.message}" if place else self.message


class Base(Value):
    """A snapshot of the checkout, and the number of the last merge that it includes."""

    commit: str
    tree: str
    last_merge: int = 0  # its number in the checkout's merge log
    origin: "Base | None" = None  # the base that the change began on, if it was moved to this one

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
    mixed: tuple[str, ...] = ()  # files in which joining its rounds took in others' lines
    findings: tuple[Finding, ...] = ()

    @property
    def serious(self) -> tuple[Finding, ...]:
        return tuple(one for one in self.findings if one.severity == "serious")

    @property
    def paths(self) -> set[str]:
        return {path for file in self.files for path in file.paths}


class UnsavedWork(Value, tag="worktree"):
    """Where a worker's edits lie until they are in a ref."""

    worktree: str
    base: Base
    conflicted: tuple[str, ...] = ()


class RemoteWork(Value, tag="machine"):
    """Where a worker's edits lie until they have been fetched from another machine."""

    job: str
    machine_id: str
    machine: str
    base: Base
    conflicted: tuple[str, ...] = ()
    afresh: bool = False  # its conversation began anew


class PartialChange(Value):
    """What one `merge` takes of a task, if that is not its change as it stands."""

    change: Change
    rest: tuple[str, ...] = ()  # the files that it leaves in the task's ref


class MergeTarget(Value):
    """A checkout, and the branch that a task is for."""

    root: str
    branch: str | None
    spellings: tuple[str, ...] = ()


class CreatedCommit(Value):
    commit: str
    subject: str
    tasks: tuple[str, ...]
    restaged: tuple[str, str] | None = None  # its tree before the hooks changed it, and after


class Needs(Value):
    """The uncommitted work that a commit cannot do without."""

    files: tuple[str, ...] = ()  # the user's own
    tasks: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.files or self.tasks)

    def __add__(self, more: "Needs") -> "Needs":
        files, tasks = (
            dict.fromkeys(self.files + more.files),
            dict.fromkeys(self.tasks + more.tasks),
        )
        return Needs(tuple(files), tuple(tasks))


class CommitRequest(Value):
    """What `commit` was asked for and, once it is done, what it made."""

    tasks: tuple[str, ...]
    message: str | None = None  # for one commit of them all
    branch: str | None = None  # a new one
    made: tuple[CreatedCommit, ...] = ()
    notes: tuple[str, ...] = ()
    on: str | None = None  # the branch that has them; None for a detached HEAD
    unchecked: tuple[str, ...] = ()  # tasks that have no verify command
    own_files: tuple[str, ...] = ()  # the user's, which go in as the checkout has them
    named: tuple[str, ...] = ()  # the ids as they were given, which may be those of groups
    asked_on: str | None = None  # the branch that the user was on
    folder: str = ""  # the one below the root that the user is in
    needs: Needs | None = None  # if it was refused for want of uncommitted work

    @property
    def is_done(self) -> bool:
        """If no commit was needed, a note says so."""
        return bool(self.made or self.notes)
