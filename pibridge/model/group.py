"""A group: tasks from one template or one plan, which are dispatched and reported as one."""

from typing import Literal

from pibridge.model import Value

MAX_ITEMS = 500
PREFIX = "g-"

GroupJob = Literal["work", "merge", "undo", "commit"]


class GroupRun(Value):
    """The group's own runner, which gives the members their turns."""

    job: GroupJob  # what was asked of the members
    mark: str
    pid: int | None = None
    launched: float | None = None  # set until the runner holds the group's lock


class Group(Value):
    id: str
    title: str
    root: str
    members: tuple[str, ...]  # in the order of their items
    digest: str  # of the request and its items
    created: float
    run: GroupRun
    chosen: tuple[str, ...]  # the members that the last request applied to, in the order to take
    resumed: float  # when that request was made
    seconds: float = 0.0  # the time that earlier requests took
    spent_before: float = 0.0  # by earlier requests, which the cost limit does not count


def is_group(name: str) -> bool:
    return name.strip().lower().startswith(PREFIX)
