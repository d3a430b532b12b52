"""A task's rounds of changes, and what it has merged of them."""

from collections.abc import Iterable
from typing import Literal

from pibridge.model import Value
from pibridge.model.change import Change
from pibridge.model.request import Check

# `accepted` is by `merge` or `commit`. `approved` is in `review`, which then offers to commit it.
Response = Literal["commented", "accepted", "approved"]


class Reading(Value):
    """A task's whole change as it was when someone last responded to it."""

    base: str  # the trees on either side of it
    tree: str
    response: Response

    def is_of(self, change: Change | None) -> bool:
        return bool(change and (change.base.tree, change.tree) == (self.base, self.tree))


class Rounds(Value):
    """A task's changes. A follow-up of a merged task is a new round, with a base of its own."""

    latest: Change | None = None
    is_merged: bool = False  # the latest is, but for the files that were left out
    earlier: Change | None = None  # the rounds that were merged before the latest began, as one
    whole: Change | None = None  # those and the latest, as one
    unfinished: tuple[Change, ...] = ()  # earlier follow-ups of which files were left out
    missing: int = 0  # how many of its first merges `earlier` lacks, as after a discard
    follow_ups: tuple[str, ...] = ()  # the start of what the last few asked for
    passed: Change | None = None  # the latest round as it had passed, when more was asked of it
    left_by: int | None = None  # the latest is this attempt's, since those after it wrote nothing
    # The base's tree and the change's, as the last follow-up found them, if that was not merged.
    before_follow_up: tuple[str, str] | None = None
    reading: Reading | None = None

    @property
    def result(self) -> Change | None:
        """What the task's ref holds: all its rounds."""
        return self.whole or self.latest or self.earlier


class MergeRecord(Value):
    """One task's change as it went into a checkout: the trees on either side of it."""

    task: str
    before: str
    after: str
    check: Check | None = None
    source: tuple[str, str] | None = None  # the change's own trees, if some files had it already
    number: int = 0  # its place in the checkout's merge log, once it is written
    holdout: Check | None = None
    commit: str | None = None  # the one that pibridge made of it
    restaged: tuple[str, str] | None = None  # that commit's tree before the hooks, and after them


def by_task(merges: Iterable[MergeRecord]) -> dict[str, tuple[MergeRecord, ...]]:
    found: dict[str, tuple[MergeRecord, ...]] = {}
    for merge in merges:
        found[merge.task] = (*found.get(merge.task, ()), merge)
    return found


class Merges(Value):
    """What a task has written into its checkout, and which of its files are not there."""

    count: int = 0  # each round is merged on its own, and so is each part of one
    records: tuple[MergeRecord, ...] = ()  # fewer than `count` only if `repair` could not find all
    left_out: tuple[str, ...] = ()  # files of its result that were not merged, or were taken back
    taken_back: tuple[tuple[str, int], ...] = ()  # a file, and how many of its merges do not count
    gone: tuple[str, ...] = ()  # merged files that the checkout had lost when this run began
    mixed: tuple[str, ...] = ()  # files that were merged again with others' lines in them
    unsettled: bool = False  # its checkout may hold a half-written merge, and was out of reach
    commit: str | None = None  # the last that pibridge made of it
    commit_branch: str | None = None  # the new branch that `commit` is on
    undone_first: int = 0  # the number of its first merge, if that was undone

    @property
    def first(self) -> int:
        """Whatever was merged after this number may build on the task. 0 if it never merged."""
        return self.undone_first or min((one.number for one in self.records), default=0)
