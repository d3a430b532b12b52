"""A task's transcript, verify output and attempts, as lines with a style each."""

import time
from collections.abc import Iterator
from typing import Literal

from pibridge.model.status import SUCCESS, Status
from pibridge.model.task import EntryKind, Task, TranscriptEntry
from pibridge.model.views import GroupView, TaskView
from pibridge.report import formatting, next_step
from pibridge.report.group import group_report
from pibridge.report.task import REPLY_CHARACTERS, task_report, verify_result
from pibridge.system.text import printable, uncoloured

Tone = Literal[
    "heading", "plain", "action", "quiet", "added", "removed", "warning", "bad",
    "file", "protected", "serious", "minor", "comment",  # of a diff's headings and remarks
]  # fmt: skip
Line = tuple[str, str, Tone]  # its margin, its text and its tone

_FORMS: dict[EntryKind, tuple[str, Tone, Tone]] = {
    # the label, the tone of the first line, and that of the rest
    "attempt": ("attempt", "heading", "heading"),
    "prompt": ("told", "quiet", "quiet"),
    "say": ("says", "plain", "plain"),
    "tool": ("runs", "action", "action"),
    "result": ("", "quiet", "quiet"),
    "error": ("error", "bad", "bad"),
    "verify": ("verify", "action", "plain"),
    "status": ("status", "heading", "plain"),
}
_MOST_LINES: dict[EntryKind, int] = {"result": 12, "error": 12}


def _split(text: str, tone: Tone, margin: str = "") -> Iterator[Line]:
    return ((margin, line, tone) for line in printable(text).expandtabs(4).split("\n"))


def group_lines(view: GroupView, now: float, *, whole: bool) -> Iterator[Line]:
    limit = None if whole else REPLY_CHARACTERS
    return _split(group_report(view, next_step.KEYS, now, limit), "plain")


def verify_lines(task: Task) -> Iterator[Line]:
    verdict = task.verification.verdict
    if not (check := verdict.check if verdict else task.check):
        yield "", "This task has no verify command.", "quiet"
        return
    yield from _split(f"$ {check.command}", "action")
    if not verdict:
        yield "", f"There is no result{' yet' * task.live}.", "quiet"
        return
    yield "", f"It {verify_result(task, verdict)}.", "added" if verdict.passed else "bad"
    yield from _split(f"\n{verdict.output.strip()}", "plain")


def attempt_lines(view: TaskView, now: float) -> Iterator[Line]:
    """Each attempt, and then the whole report."""
    for number, attempt in enumerate(view.task.attempts, 1):
        running = attempt.status is Status.RUNNING
        spent = formatting.duration(attempt.seconds), *formatting.spent(attempt.usage)
        facts = [f"{attempt.model} {attempt.status}", *(() if running else spent)]
        tone: Tone = "action" if running else "added" if attempt.status in SUCCESS else "bad"
        yield from _split(" · ".join(facts), tone, f"{number}. ")
        if attempt.reason:
            yield from _split(attempt.reason, "quiet", "   ")
    if view.task.attempts:
        yield "", "", "plain"
    yield from _split(task_report(view, next_step.KEYS, now), "plain")


def transcript_lines(entry: TranscriptEntry) -> Iterator[Line]:
    label, tone, later_tone = _FORMS[entry.kind]
    texts = printable(uncoloured(entry.text)).strip("\n").expandtabs(4).split("\n")
    if (surplus := len(texts) - _MOST_LINES.get(entry.kind, len(texts))) > 0:
        texts = [f"… {surplus} earlier lines", *texts[surplus:]]
    margin = f"{time.strftime('%H:%M:%S', time.localtime(entry.at))} {label:<8}"
    yield margin, texts[0], tone
    is_edit = entry.kind == "tool" and texts[0].startswith(("edit ", "write "))
    signs: dict[str, Tone] = {"+": "added", "-": "removed"} if is_edit else {}
    for text in texts[1:]:
        yield " " * len(margin), text, signs.get(text[:1], later_tone)
