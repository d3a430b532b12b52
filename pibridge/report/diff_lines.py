"""A patch as numbered lines, with findings and comments under the lines that they are about."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from pibridge.model.change import FileChange, Finding
from pibridge.model.views import Subject
from pibridge.report import formatting
from pibridge.report.comments import CodeLine, Comment
from pibridge.report.details import Line, Tone
from pibridge.system.text import head, one_line, printable

_SAID_BY_THE_HEADING = ("index ", "--- ", "+++ ", "similarity ", "rename ", "new file ", "deleted ")
_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")
_LONGEST_CODE = 400  # that a comment quotes

Remark = Finding | Comment


class DiffLine(NamedTuple):
    text: str
    tone: Tone
    task: str = ""
    path: str = ""
    old: int = 0  # its number before the change, if it was there
    new: int = 0  # and after it
    remark: Remark | None = None

    @property
    def code_line(self) -> CodeLine | None:
        """None for a heading or a remark."""
        if not (number := self.new or self.old):
            return None
        return CodeLine(self.path, number, self.text[:1] or " ", head(self.text[1:], _LONGEST_CODE))


def parse(subject: Subject, patch: str, files: Sequence[FileChange]) -> Iterator[DiffLine]:
    """The list of a task's `files`, then each one's hunks. A group's members have their own."""
    members = {view.id: view.task for view in subject.members}
    task = subject.members[0].task

    def named(file: FileChange, tone: Tone) -> DiffLine:
        text = printable(formatting.file_change(file)).replace("\n", "\\n").expandtabs(4)
        if task.protects(file):
            text, tone = f"{text}  [protected]", "protected" if tone == "file" else "warning"
        return DiffLine(text, tone, task.id, file.path)

    if gap := subject.id == task.id and len(files) > 1:
        yield from (named(file, "plain") for file in files)
    # Git quotes odd names in a header, so the files are told by their order.
    coming, header, heading = iter(files), "", DiffLine("", "file")
    path, old, new, in_hunks = "", 0, 0, False
    for line in printable(patch.removesuffix("\n")).expandtabs(4).split("\n"):
        sign = line[:1] or " "
        if in_hunks and sign == "+":
            yield DiffLine(line, "added", task.id, path, 0, new := new + 1)
        elif in_hunks and sign == "-":
            yield DiffLine(line, "removed", task.id, path, old := old + 1)
        elif in_hunks and sign == " ":
            yield DiffLine(line, "plain", task.id, path, old := old + 1, new := new + 1)
        elif hunk := _HUNK.match(line):
            old, new, in_hunks = int(hunk[1]) - 1, int(hunk[2]) - 1, True
            yield DiffLine(line, "action")
        elif line.startswith("# ") and (member := members.get(line.split()[1])):
            yield from [DiffLine("", "plain")] * gap
            yield DiffLine(line[2:], "heading", member.id)
            task, coming, header, gap = member, iter(member.files), "", False
        elif line.startswith("diff --git "):
            if line != header:  # a file that becomes a link is there twice
                file = next(coming, None)
                heading = named(file, "file") if file else DiffLine(line, "file", task.id)
            yield from [DiffLine("", "plain")] * gap
            yield heading
            header, path, in_hunks, gap = line, heading.path, False, True
        elif not line.startswith(_SAID_BY_THE_HEADING):
            yield DiffLine(line, "quiet")


def is_file_heading(line: DiffLine) -> bool:
    return line.tone in ("file", "protected")


def with_remarks(lines: list[DiffLine], remarks: Iterable[tuple[str, Remark]]) -> list[DiffLine]:
    """Each comes with its task's id. One whose line is not here goes under its file's heading,
    or else at the top of its task."""
    if not (remarks := list(remarks)):
        return lines
    numbers = {_place(remark)[1] for _, remark in remarks} - {0}
    headings: dict[tuple[str, str], int] = {}
    numbered: dict[tuple[str, str, int], list[int]] = {}
    for at, line in enumerate(lines):
        if (number := line.new or line.old) in numbers:
            numbered.setdefault((line.task, line.path, number), []).append(at)
        elif not number and (is_file_heading(line) or line.tone == "heading"):
            headings.setdefault((line.task, line.path), at)

    below: dict[int, list[DiffLine]] = {}
    for task, remark in remarks:
        path, number = _place(remark)
        fitting = (at for at in numbered.get((task, path, number), ()) if _fits(remark, lines[at]))
        if (at := next(fitting, -1)) >= 0:
            where = ""
        elif path and (at := headings.get((task, path), -1)) >= 0:
            where = f"line {number}" if number else ""
        else:
            at, where = headings.get((task, ""), -1), f"{path}:{number}" if number else path
        below.setdefault(at, []).extend(_remark_lines(task, remark, where))

    joined, start = [], 0
    for at in sorted(below):
        joined += lines[start : at + 1] + below[at]
        start = at + 1
    return joined + lines[start:]


def _place(remark: Remark) -> tuple[str, int]:
    if isinstance(remark, Comment):
        return remark.line.path, remark.line.number
    return remark.path, remark.line or 0


def _fits(remark: Remark, line: DiffLine) -> bool:
    """A line that is added in the whole change may be an old one in its last round."""
    if isinstance(remark, Finding):
        return bool(line.new)
    found, wanted = line.code_line, remark.line
    return bool(found and (found.code, found.sign == "-") == (wanted.code, wanted.sign == "-"))


def _remark_lines(task: str, remark: Remark, where: str) -> Iterator[DiffLine]:
    tone: Tone
    if isinstance(remark, Comment):
        where = where and f"{where}, which was `{one_line(remark.line.code, 60)}`"
        label, text, tone = "Your comment", remark.text, "comment"
    else:
        label, text, tone = f"{remark.severity.title()} finding", remark.message, remark.severity
    whole = f"{label}{f' at {where}' if where else ''}: {text}"
    for part in printable(whole).expandtabs(4).split("\n"):
        yield DiffLine(part, tone, task, remark=remark)


def comment_at(lines: Sequence[DiffLine], at: int) -> Comment | None:
    """The one that is there, or that is on the code there. If that has none, an empty one."""
    if isinstance(remark := lines[at].remark, Comment):
        return remark
    while at and lines[at].remark:  # a finding stands for its line
        at -= 1
    if not (code := lines[at].code_line):
        return None
    below = takewhile(bool, (line.remark for line in lines[at + 1 :]))
    return next((one for one in below if isinstance(one, Comment)), Comment(code, ""))


def with_margins(lines: Sequence[DiffLine]) -> list[Line]:
    """The margin has a line's number before the change, and after it."""
    before, after = (
        len(str(most)) + 1 if (most := max(numbers, default=0)) else 0
        for numbers in ((line.old for line in lines), (line.new for line in lines))
    )
    blank = " " * (before + after + 1)

    def margin(line: DiffLine) -> str:
        if line.old or line.new:
            return f"{str(line.old or '').rjust(before)}{str(line.new or '').rjust(after)} "
        return blank if line.remark or line.tone in ("action", "quiet") else " "

    return [(margin(line), line.text, line.tone) for line in lines]
