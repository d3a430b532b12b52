"""Many tasks at a glance: the status listing."""

import math
import os
from collections.abc import Sequence
from typing import NamedTuple

from pibridge.report import figures, groups, replies
from pibridge.report.tasks import REPLY_CHARACTERS
from pibridge.system.text import head, one_line
from pibridge.views import Day, GroupView, Subject

_ENDED_FOR_HOSTS = 15


class Row(NamedTuple):
    """A task or a group, as a listing shows it."""

    id: str
    status: str
    model: str
    time: str
    cost: str
    repository: str
    doing: str


def row(subject: Subject, now: float) -> Row:
    task = subject.members[0].task
    if isinstance(subject, GroupView):
        model, seconds = task.plan.model, subject.elapsed(now)
        state, title = groups.counts(subject), subject.group.title
    else:
        model, seconds = task.model, task.elapsed(now)
        state, title = figures.activity(subject) if task.live else "", task.title
        state = f"{task.away.machine}: {state}" if task.live and task.away else state
        if task.member and task.member.item not in title:
            title = f"{one_line(task.member.item, 60)}: {title}"
    return Row(
        id=subject.id,
        status=replies.status(subject),
        model=model,
        time=figures.duration(seconds),
        cost=figures.cost(subject.usage, "unknown"),
        repository=os.path.basename(task.plan.root),
        doing=one_line(f"[{one_line(state, 80)}] {title}" if state else title, 200),
    )


def status_table(
    subjects: Sequence[Subject], now: float, width: int, repositories: bool
) -> list[str]:
    """A line of headings, then one for each task or group."""
    rows = [["ID", "STATUS", "MODEL", "TIME", "COST", *["REPOSITORY"] * repositories, "TASK"]]
    for one in (row(subject, now) for subject in subjects):
        place = [one_line(one.repository, 24)] * repositories
        rows.append([one.id, one.status, one_line(one.model, 40), one.time, one.cost, *place])
        rows[-1].append(one.doing)
    return aligned(rows, width)


def status_for_host(subjects: Sequence[Subject], now: float) -> str:
    """Live tasks, then those with unmerged work, then the newest others, as far as they fit."""
    if not subjects:
        return "No tasks here. For another repository, give its workdir."

    def is_open(subject: Subject) -> bool:
        tasks = (view.task for view in subject.members)
        return any(task.live or task.unmerged or task.asks or task.is_paused for task in tasks)

    ranked = sorted(subjects, key=lambda one: (one.live, is_open(one), one.created), reverse=True)
    wanted = sum(map(is_open, subjects)) + _ENDED_FOR_HOSTS
    width = max(REPLY_CHARACTERS // min(wanted, len(subjects)) - 2, 60)
    lines, room = [], REPLY_CHARACTERS - 100
    for one in (row(subject, now) for subject in ranked[:wanted]):
        line = one_line(
            f"{one.id} {one.status} {one.time} {one.model}: {one.doing}", min(width, 240)
        )
        if (room := room - len(line) - 1) < 0:
            break
        lines.append(line)
    if rest := len(subjects) - len(lines):
        lines.append(f"{rest} more are not shown; `pibridge status` in a terminal lists them all.")
    return "\n".join(lines)


def today(day: Day) -> list[str]:
    """A line, if anything has been spent."""
    limit = f" of ${day.limit:g} (daily_cost)" if day.limit and day.limit < math.inf else ""
    return [f"Today, all tasks: {figures.dollars(day.cost)}{limit}."] if day.cost else []


def aligned(rows: Sequence[Sequence[str]], width: int) -> list[str]:
    """Only the last column is ever cut to fit `width`."""
    sizes = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)][:-1]
    room = max(width - sum(sizes), 20)
    return ["".join(map(str.ljust, row, sizes)) + head(row[-1], room) for row in rows]
