"""A task's diff, verify output and attempts, as lines with a tone each."""

from collections.abc import Iterator

from pibridge.change import FileChange
from pibridge.report import figures, groups, steps, tasks
from pibridge.report.transcript import Line, Tone
from pibridge.status import SUCCESS, Status
from pibridge.system.text import printable
from pibridge.task import Task
from pibridge.views import GroupView, Subject, TaskView

_SIGNS: dict[str, Tone] = {"+": "added", "-": "removed", "@": "action"}
_SAID_BY_THE_HEADING = ("index ", "--- ", "+++ ", "similarity ", "rename ", "new file ", "deleted ")


def _split(text: str, tone: Tone, margin: str = "") -> Iterator[Line]:
    return ((margin, line, tone) for line in printable(text).expandtabs(4).split("\n"))


def diff(subject: Subject, patch: str) -> Iterator[Line]:
    """The list of a task's files, then each file's hunks under its own heading."""
    members = {view.id: view.task for view in subject.members}
    task = subject.members[0].task

    def named(file: FileChange, tone: Tone) -> Line:
        text = printable(figures.file_change(file)).replace("\n", "\\n")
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


def group(view: GroupView, now: float, *, whole: bool) -> Iterator[Line]:
    limit = None if whole else tasks.REPLY_CHARACTERS
    return _split(groups.report(view, steps.KEYS, now, limit), "plain")


def verify(task: Task) -> Iterator[Line]:
    verdict = task.verification.verdict
    if not (check := verdict.check if verdict else task.check):
        yield "", "This task has no verify command.", "quiet"
        return
    yield from _split(f"$ {check.command}", "action")
    if not verdict:
        yield "", f"There is no result{' yet' * task.live}.", "quiet"
        return
    yield "", f"It {tasks.verify_result(task, verdict)}.", "added" if verdict.passed else "bad"
    yield from _split(f"\n{verdict.output.strip()}", "plain")


def attempts(view: TaskView, now: float) -> Iterator[Line]:
    """Each attempt, and then the whole report."""
    for number, attempt in enumerate(view.task.attempts, 1):
        running = attempt.status is Status.RUNNING
        spent = figures.duration(attempt.seconds), *figures.spent(attempt.usage)
        facts = [f"{attempt.model} {attempt.status}", *(() if running else spent)]
        tone: Tone = "action" if running else "added" if attempt.status in SUCCESS else "bad"
        yield from _split(" · ".join(facts), tone, f"{number}. ")
        if attempt.reason:
            yield from _split(attempt.reason, "quiet", "   ")
    if view.task.attempts:
        yield "", "", "plain"
    yield from _split(tasks.report(view, steps.KEYS, now), "plain")
