"""Several tasks and groups at once: the status listing, and one reply about them all.

The reply is for a reader who pays for each character.
"""

import math
import os
from collections.abc import Sequence
from typing import NamedTuple

from pibridge.model.run import Reader
from pibridge.model.views import DailySpending, GroupView, Subject
from pibridge.report import formatting, group, task
from pibridge.report.formatting import divided
from pibridge.report.group import group_headline, group_report, group_report_limit, group_state
from pibridge.report.next_step import ActionWording
from pibridge.report.task import REPLY_CHARACTERS, task_headline, task_report, task_report_limit
from pibridge.system.text import head, listing, one_line

_ENDED_FOR_HOSTS = 15

_SHORTEST_REPORT = 500
_MOST_NAMED = 12
_LONGEST_LINE = 500
_DIFF_HEADING, _MOST_NEWS = 90, 5


class StatusRow(NamedTuple):
    """A task or a group, as a listing shows it."""

    id: str
    status: str
    model: str
    time: str
    cost: str
    repository: str
    doing: str


def status_row(subject: Subject, now: float) -> StatusRow:
    task = subject.members[0].task
    if isinstance(subject, GroupView):
        model, seconds = task.plan.model, subject.elapsed(now)
        state, title = group.status_counts(subject), subject.group.title
    else:
        model, seconds = task.model, task.elapsed(now)
        state, title = formatting.activity(subject) if task.live else "", task.title
        state = f"{task.away.machine}: {state}" if task.live and task.away else state
        if task.member and task.member.item not in title:
            title = f"{one_line(task.member.item, 60)}: {title}"
    return StatusRow(
        id=subject.id,
        status=status_reply(subject),
        model=model,
        time=formatting.duration(seconds),
        cost=formatting.cost(subject.usage, "unknown"),
        repository=os.path.basename(task.plan.root),
        doing=one_line(f"[{one_line(state, 80)}] {title}" if state else title, 200),
    )


def status_table(
    subjects: Sequence[Subject], now: float, width: int, repositories: bool
) -> list[str]:
    """A line of headings, then one for each task or group."""
    rows = [["ID", "STATUS", "MODEL", "TIME", "COST", *["REPOSITORY"] * repositories, "TASK"]]
    for one in (status_row(subject, now) for subject in subjects):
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
        return any(t.live or t.unmerged or t.asks or t.is_paused or t.blocked_by for t in tasks)

    ranked = sorted(subjects, key=lambda one: (one.live, is_open(one), one.created), reverse=True)
    wanted = sum(map(is_open, subjects)) + _ENDED_FOR_HOSTS
    width = max(REPLY_CHARACTERS // min(wanted, len(subjects)) - 2, 60)
    lines, room = [], REPLY_CHARACTERS - 100
    for one in (status_row(subject, now) for subject in ranked[:wanted]):
        line = one_line(
            f"{one.id} {one.status} {one.time} {one.model}: {one.doing}", min(width, 240)
        )
        if (room := room - len(line) - 1) < 0:
            break
        lines.append(line)
    if rest := len(subjects) - len(lines):
        lines.append(f"{rest} more are not shown; `pibridge status` in a terminal lists them all.")
    return "\n".join(lines)


def spent_today(day: DailySpending) -> list[str]:
    """A line, if anything has been spent."""
    limit = f" of ${day.limit:g} (daily_cost)" if day.limit and day.limit < math.inf else ""
    return [f"Today, all tasks: {formatting.dollars(day.cost)}{limit}."] if day.cost else []


def aligned(rows: Sequence[Sequence[str]], width: int) -> list[str]:
    """Only the last column is ever cut to fit `width`."""
    sizes = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)][:-1]
    room = max(width - sum(sizes), 20)
    return ["".join(map(str.ljust, row, sizes)) + head(row[-1], room) for row in rows]


def subject_report(
    subject: Subject,
    wording: ActionWording,
    now: float,
    limit: int | None,
    untold: Reader | None = None,
) -> str:
    if isinstance(subject, GroupView):
        return group_report(subject, wording, now, limit, untold)
    return task_report(subject, wording, now, limit)


def report_limit(subject: Subject) -> int:
    diffs = sum(len(view.diff) + _DIFF_HEADING for view in subject.members if view.diff)
    if isinstance(subject, GroupView):
        return min(group_report_limit(subject) + diffs, REPLY_CHARACTERS)
    return min(task_report_limit(subject.task) + diffs, REPLY_CHARACTERS)


def status_reply(subject: Subject) -> str:
    return group_state(subject) if isinstance(subject, GroupView) else subject.task.status


def joint_report(
    subjects: Sequence[Subject], wording: ActionWording, now: float, untold: Reader | None = None
) -> list[str]:
    """A report for each. Joined by blank lines, they fit one reply to a host."""
    room = task.REPLY_CHARACTERS + 2 - (_LONGEST_LINE + 2) * bool(untold)
    whole = [subject_report(one, wording, now, report_limit(one), untold) for one in subjects]
    wanted = [len(text) + 2 for text in whole]
    if sum(wanted) <= room:
        return whole
    shares = divided(room, wanted, [1] * len(subjects))
    pairs = zip(shares, wanted, strict=True)
    if all(share >= min(want, _SHORTEST_REPORT) for share, want in pairs):
        limits = (min(report_limit(one), s - 2) for one, s in zip(subjects, shares, strict=True))
        return [
            subject_report(one, wording, now, n, untold)
            for one, n in zip(subjects, limits, strict=True)
        ]
    advice = "Too many for full reports: ask about fewer at a time for details."
    width = (room - len(advice) - 2) // len(subjects) - 2
    return [*(one_line_on(one, min(width, 200)) for one in subjects), advice]


def news(subjects: Sequence[Subject], reader: Reader) -> list[Subject]:
    """Those that a poll reports in full, while any is live."""

    def is_news(subject: Subject) -> bool:
        if isinstance(subject, GroupView):
            return subject.is_stopped or bool(group.needing_attention(subject, reader))
        return subject.is_stopped or not (subject.live or reader in subject.task.run.told)

    return list(filter(is_news, subjects))


def no_news(subjects: Sequence[Subject], wording: ActionWording, now: float) -> str:
    """One line on those of which a poll has nothing new to say."""
    first = next((one for one in subjects if one.live), subjects[0])
    wait = f" · It goes on; wait with {wording.wait.format(id=first.id)}." * first.live
    if len(subjects) > 1:
        line = listing((f"{one.id} {status_reply(one)}" for one in subjects), _MOST_NAMED)
    elif isinstance(first, GroupView):
        line = group_headline(first, now)
    else:
        doing = (
            f" · Now: {one_line(formatting.activity(first) or status_reply(first), 100)}"
            * first.live
        )
        line = task_headline(first, now) + doing
    return one_line(line, _LONGEST_LINE - len(wait)) + wait


def also_ended(subjects: Sequence[Subject]) -> str:
    """Only ids and statuses, so none of it is a worker's words."""

    def ending(one: Subject) -> str:
        counts = f" ({group.status_counts(one)})" if isinstance(one, GroupView) else ""
        return f"{one.id} {status_reply(one)}{counts}"

    line = f"Also ended: {listing(map(ending, subjects), _MOST_NEWS)}."
    return head(line, task.NEWS_CHARACTERS) if subjects else ""


def one_line_on(subject: Subject, width: int) -> str:
    if isinstance(subject, GroupView):
        gist = group.status_counts(subject)
    else:
        gist = subject.task.shown_reason or subject.task.title
    return one_line(f"{subject.id} {status_reply(subject)} {gist}", width)
