"""A task's transcript, diff, verify output and attempts, as lines with a style each."""

import time
from collections.abc import Iterator
from typing import Literal

from pibridge.model.change import FileChange
from pibridge.model.status import SUCCESS, Status
from pibridge.model.task import EntryKind, Task, TranscriptEntry
from pibridge.model.views import GroupView, Subject, TaskView
from pibridge.report import formatting, next_step
from pibridge.report.group import group_report
from pibridge.report.task import REPLY_CHARACTERS, task_report, verify_result
from pibridge.system.text import printable, uncoloured

_SAID_BY_THE_HEADING = ("index ", "--- ", "+++ ", "similarity ", "rename ", "new file ", "deleted ")

Tone = Literal["heading", "file", "plain", "action", "quiet", "added", "removed", "warning", "bad"]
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

_SIGNS: dict[str, Tone] = {"+": "added", "-": "removed", "@": "action"}


def _split(text: str, tone: Tone, margin: str = "") -> Iterator[Line]:
    return ((margin, line, tone) for line in printable(text).expandtabs(4).split("\n"))


def diff_lines(subject: Subject, patch: str) -> Iterator[Line]:
    """The list of a task's files, then each file's hunks under its own heading."""
    members = {view.id: view.task for view in subject.members}
    task = subject.members[0].task

    def named(file: FileChange, tone: Tone) -> Line:
        text = printable(formatting.file_change(file)).replace("\n", "\\n")
        return ("", f"{text}  [protected]", "warning") if task.protects(file) else ("", text, tone)

    in_hunks, gap = False, subject.id == task.id and len(task.files) > 1
    if gap:
        yield from (named(file, "plain") for file in task.files)
    by_header = _by_header(task)
    for _, line, _ in _split(patch.removesuffix("\n"), "plain"):
        if line.startswith("# ") and (member := members.get(line.split()[1])):
            if gap:
                yield "", "", "plain"
            yield "", line[2:], "heading"
            task, by_header, gap = member, _by_header(member), False
        elif line.startswith("diff --git "):
            if gap:
                yield "", "", "plain"
            yield named(by_header[line], "file") if line in by_header else ("", line, "file")
            in_hunks, gap = False, True
        elif in_hunks := in_hunks or line.startswith("@@"):
            yield "", line, _SIGNS.get(line[:1], "plain")
        elif not line.startswith(_SAID_BY_THE_HEADING):
            yield "", line, "quiet"


def _by_header(task: Task) -> dict[str, FileChange]:
    return {f"diff --git a/{f.old_path or f.path} b/{f.path}": f for f in task.files}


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
