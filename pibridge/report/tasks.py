"""The report on one task, fitted to a number of characters."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pibridge.report import figures, steps
from pibridge.report.steps import Voice
from pibridge.status import Status
from pibridge.system.text import head, listing, one_line, printable, tail
from pibridge.task import Task, Verdict
from pibridge.views import TaskView

# The most that a host is sent.
SUCCESS_CHARACTERS, FAILURE_CHARACTERS, REPLY_CHARACTERS = 800, 3000, 10_000
_SHORTEST_REPORT = 500
_BLIND = (
    "Warning: verify does not test this change. It still passes with the changed files made "
    "unusable."
)


class _Part(NamedTuple):
    text: str
    weight: int = 1  # its share of the room, when there is too little
    keeps_end: bool = False


def limit_for(task: Task) -> int:
    if task.status is Status.ANSWERED:
        return REPLY_CHARACTERS
    return (
        SUCCESS_CHARACTERS
        if task.status in (Status.MERGED, Status.VERIFIED)
        else FAILURE_CHARACTERS
    )


def headline(view: TaskView, now: float) -> str:
    task = view.task
    facts = [one_line(task.model, 80), figures.duration(task.elapsed(now))]
    return " · ".join([f"{task.id} {task.status}", *facts, *figures.spent(view.usage)])


def report(view: TaskView, voice: Voice, now: float, limit: int | None = None) -> str:
    """With no limit, everything that is stored."""
    first, last = headline(view, now), f"Next: {steps.next_step(view.task, voice, view.is_stopped)}"
    parts = [
        part._replace(text=printable(part.text)) for part in _parts(view, not limit) if part.text
    ]
    lines = [part.text for part in parts]
    if limit and len("\n".join([first, *lines, last])) > limit:
        pointer = f"Cut short; the rest: {voice.rest.format(id=view.task.id)}."
        lines = [*_fitted(parts, limit - len(f"{first}\n{pointer}\n{last}")), pointer]
    return "\n".join([first, *lines, last])


def reports(views: Sequence[TaskView], voice: Voice, now: float) -> list[str]:
    """A report for each task. Joined by blank lines, they fit one reply to a host."""
    wanted = [len(report(view, voice, now, limit_for(view.task))) + 2 for view in views]
    room = REPLY_CHARACTERS + 2
    if sum(wanted) <= room:
        return [report(view, voice, now, limit_for(view.task)) for view in views]
    shares = _shares(wanted, [1] * len(views), room)
    if all(
        share >= min(want, _SHORTEST_REPORT) for share, want in zip(shares, wanted, strict=True)
    ):
        limits = [min(limit_for(v.task), s - 2) for v, s in zip(views, shares, strict=True)]
        return [report(view, voice, now, limit) for view, limit in zip(views, limits, strict=True)]
    advice = "Too many for full reports: ask about fewer at a time for details."
    width = (room - len(advice) - 2) // len(views) - 2
    lines = (f"{v.task.id} {v.task.status} {v.task.reason or v.task.title}" for v in views)
    return [*(one_line(line, min(width, 200)) for line in lines), advice]


def _parts(view: TaskView, whole: bool) -> Iterator[_Part]:
    task = view.task
    if task.live:
        yield _Part(f"Now: {figures.activity(view) or task.status}")
        yield _Part(_trail(task))
        return
    if task.sees_change is False and task.verdict and task.verdict.check == task.plan.check:
        yield _Part(_BLIND, weight=20)
    yield _Part(_indented(task.reason).lstrip(), weight=20 if task.asks else 4)
    if view.kept_in:
        yield _Part(
            f"The worker's edits are in no ref. They are kept in: {view.kept_in}", weight=20
        )
    yield _Part(_files(task), weight=3)
    if task.change and task.change.protected:
        yield _Part(f"Protected files edited: {listing(task.change.protected, 50)}", weight=3)
    if task.commands:
        shown = task.commands if whole else task.commands[-3:]
        ran = "; ".join(one_line(command, 300 if whole else 60) for command in shown)
        yield _Part(f"Ran: {'…; ' * (len(shown) < len(task.commands))}{ran}")
    if task.verdict:
        yield from _verdict(task, task.verdict, whole)
    yield _Part(_trail(task), weight=2)
    for note in _notes(task):
        yield _Part(f"Note: {one_line(note, 2000)}", weight=2)
    if task.outputs:
        yield _Part(f"Output kept in: {listing(task.outputs)}", weight=3)
    answer = task.answer.rpartition("QUESTION:")[0].rstrip("*_`#> ") if task.asks else task.answer
    if answer := answer.strip():
        label = (
            "Answer (the worker's own claim)"
            if task.status is Status.ANSWERED
            else "Worker's claim"
        )
        is_long = len(answer.splitlines()) > 1
        yield _Part(f"{label}:\n{_indented(answer)}" if is_long else f"{label}: {answer}")


def _files(task: Task) -> str:
    if not task.files:
        return ""
    changes = ", ".join(figures.file_change(file).replace("\n", "\\n") for file in task.files)
    return f"Files ({len(task.files)}): {changes}"


def verify_result(task: Task, verdict: Verdict) -> str:
    if verdict.exit_code is None:
        return "ran out of time"
    if not verdict.passed:
        return f"failed, exit {verdict.exit_code}"
    before = {
        True: "; it passed before too, so it shows only that nothing broke",
        False: "; it failed before the change",
        None: "",
    }
    return "passed" + before[task.passed_before if verdict.check == task.plan.check else None]


def _verdict(task: Task, verdict: Verdict, whole: bool) -> Iterator[_Part]:
    command = one_line(verdict.check.command, 100_000 if whole else 100)
    label = "Suite" if verdict.check == task.plan.suite != task.check else "Verify"
    yield _Part(f"{label}: `{command}` {verify_result(task, verdict)}", weight=10)
    output = verdict.output.strip("\r\n")
    if verdict.passed and not whole:
        output = tail("\n".join([*filter(str.strip, output.splitlines())][-2:]), 160)
    yield _Part(_indented(output), weight=1 if verdict.passed else 8, keeps_end=True)


def _trail(task: Task) -> str:
    if len(task.attempts) < 2:
        return ""
    return "Attempts: " + " → ".join(f"{one.model} {one.status}" for one in task.attempts)


def _notes(task: Task) -> Iterator[str]:
    if task.commit and task.status is Status.MERGED:
        yield f"Committed as {task.commit[:12]}."
    if task.times_merged > 1 and task.status is Status.MERGED:
        parts = task.times_merged
        yield f"It was merged in {parts} parts. Files and diff show the last; undo takes all."
    if task.unsettled:
        yield "A merge may be half written. The next look finishes it or takes it back, if it can."
    yield from task.merge_notes
    yield from task.notes
    if task.request.verify and task.request.verify.strip() and not task.plan.check:
        yield "This kind of task merges nothing, so its verify command was not run."
    if task.sandboxed is False and task.plan.mode == "implement":
        yield "It ran with no sandbox."


def _indented(text: str) -> str:
    """So that no line of a worker's or a command's can pass for one of ours."""
    return textwrap.indent(text, "  ")


def _fitted(parts: Sequence[_Part], room: int) -> Iterator[str]:
    shares = _shares([len(part.text) + 1 for part in parts], [part.weight for part in parts], room)
    for part, share in zip(parts, shares, strict=True):
        if share > len(part.text):
            yield part.text
        elif share > 12:
            yield (
                "  " + tail(part.text, share - 3) if part.keeps_end else head(part.text, share - 1)
            )


def _shares(wanted: Sequence[int], weights: Sequence[int], room: int) -> list[int]:
    """Divide `room` by weight. What one does not want goes to the others."""
    shares, weight_left = [0] * len(wanted), sum(weights)
    for index in sorted(range(len(wanted)), key=lambda index: wanted[index] / weights[index]):
        shares[index] = min(wanted[index], max(room, 0) * weights[index] // weight_left)
        room, weight_left = room - shares[index], weight_left - weights[index]
    return shares
