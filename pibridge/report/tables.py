"""Many tasks at a glance: the status listing and the statistics."""

import os
from collections.abc import Sequence

from pibridge.report import figures
from pibridge.report.tasks import REPLY_CHARACTERS
from pibridge.stats import ModelStats, Stats
from pibridge.system.text import head, one_line
from pibridge.views import TaskView

_BAR = 10
_ENDED_FOR_HOSTS = 15


def status_table(
    views: Sequence[TaskView], now: float, width: int, repositories: bool
) -> list[str]:
    """A line of headings, then one for each task."""
    rows = [["ID", "STATUS", "MODEL", "TIME", "COST", *["REPOSITORY"] * repositories, "TASK"]]
    for view in views:
        task = view.task
        place = [one_line(os.path.basename(task.plan.root), 24)] * repositories
        spent = figures.duration(task.elapsed(now)), figures.cost(view.usage, "unknown")
        rows.append([task.id, task.status, one_line(task.model, 40), *spent, *place, doing(view)])
    return _aligned(rows, width)


def status_for_host(views: Sequence[TaskView], now: float) -> str:
    """Live tasks, then those with unmerged work, then the newest others, as far as they fit."""
    if not views:
        return "No tasks here. For another repository, give its workdir."
    ranked = sorted(
        views, key=lambda v: (v.task.live, v.task.unmerged, v.task.created), reverse=True
    )
    wanted = sum(view.task.live or view.task.unmerged for view in views) + _ENDED_FOR_HOSTS
    width = max(REPLY_CHARACTERS // min(wanted, len(views)) - 2, 60)
    lines, room = [], REPLY_CHARACTERS - 100
    for view in ranked[:wanted]:
        task = view.task
        facts = f"{task.id} {task.status} {figures.duration(task.elapsed(now))} {task.model}"
        line = one_line(f"{facts}: {doing(view)}", min(width, 240))
        if (room := room - len(line) - 1) < 0:
            break
        lines.append(line)
    if rest := len(views) - len(lines):
        lines.append(f"{rest} more are not shown; `pibridge status` in a terminal lists them all.")
    return "\n".join(lines)


def doing(view: TaskView) -> str:
    now = figures.activity(view) if view.task.live else ""
    return one_line(f"[{one_line(now, 60)}] {view.task.title}" if now else view.task.title, 200)


def stats_table(stats: Stats) -> list[str]:
    if not stats.models:
        return ["No task has ended yet."]
    dearest = max(row.cost_per_merged or 0 for row in stats.models)
    headings = ["FIRST MODEL", "TASKS", "FIRST TRY", "ESCALATED", "MEDIAN", "COST PER MERGE"]
    rows = [headings, *(_stats_row(row, dearest) for row in stats.models)]
    lines = [
        *_aligned(rows, 200),
        "",
        "A task counts for the model it started on, with all that its later attempts cost.",
        f"Workers spent {figures.tokens(stats.usage)}, {figures.cost(stats.usage)}.",
    ]
    if stats.reported_tasks:
        lines.append(
            f"Hosts were told about {figures.count(stats.reported_tasks, 'task')} in "
            f"{stats.reported_characters:,} characters; "
            f"their workers spent {stats.reported_tokens:,} tokens."
        )
    return lines


def _stats_row(row: ModelStats, dearest: float) -> list[str]:
    rate, price = row.first_try_rate, row.cost_per_merged
    if price is None:
        cost = "unknown" if row.merged else "none merged"
    else:
        cost = f"{_bar(price / dearest if dearest else 0)} {figures.dollars(price)}"
    passed = "none judged" if rate is None else f"{_bar(rate)} {rate:4.0%}"
    time = figures.duration(row.median_seconds)
    return [one_line(row.model, 40), str(row.tasks), passed, str(row.escalations), time, cost]


def _bar(fraction: float) -> str:
    return ("█" * round(fraction * _BAR)).ljust(_BAR, "░")


def _aligned(rows: Sequence[Sequence[str]], width: int) -> list[str]:
    """Only the last column is ever cut to fit `width`."""
    sizes = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)][:-1]
    room = max(width - sum(sizes), 20)
    return ["".join(map(str.ljust, row, sizes)) + head(row[-1], room) for row in rows]
