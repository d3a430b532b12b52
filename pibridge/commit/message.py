"""The message of a task's commit, and what the user is told about commits."""

import posixpath
import re
import shlex
import textwrap
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from pibridge.commit.subject import Convention
from pibridge.model.change import CommitRequest, Needs
from pibridge.model.task import UNKNOWN_MODEL, Task
from pibridge.report import formatting
from pibridge.system.redaction import Redactor, evident_secrets
from pibridge.system.text import head, listing, printable

_REQUEST_CHARACTERS, _MOST_TRAILERS, _MOST_IN_A_COMMAND = 4000, 20, 40
_WIDTH, _LONGEST_LINE = 72, 100  # git's custom, and what commitlint allows
_VERIFIED = "Verified-with"
_ENDS_IN_TRAILERS = r"\n\n(?:[\w-]+: .*\n?)+\Z"
_STARTS_A_PATCH = r"(?m)^(?=---|diff -|Index: )"  # to `git am`, which would cut the message there


def messages_of(tasks: Sequence[Task], given: str | None, convention: Convention) -> list[str]:
    """The best first. Without a message that is `given`, there is one task."""
    trailers = "".join(_trailers(tasks))
    if text := (given or "").strip():
        gap = "\n" if re.search(_ENDS_IN_TRAILERS, text) else "\n\n"
        return [f"{text}{gap}{trailers}"]
    body = [*_paragraphs(tasks[0]), trailers]
    return ["\n\n".join([subject, *body]) for subject in convention.subjects(tasks[0])]


def without_secrets(task: Task, redact: Callable[[str], str]) -> Task:
    """In all that its message quotes. That will be pushed, where the request never was."""

    def clean(text: str) -> str:
        return Redactor(from_files=evident_secrets(text := redact(text)), env={})(text)

    text = clean(task.request.task[: 2 * _REQUEST_CHARACTERS])
    check = task.check and replace(task.check, command=clean(task.check.command))
    return replace(
        task,
        request=replace(task.request, task=text, title=clean(task.request.title or "")),
        rounds=replace(task.rounds, follow_ups=tuple(map(clean, task.rounds.follow_ups))),
        verification=replace(task.verification, check=check),
    )


def _paragraphs(task: Task) -> Iterator[str]:
    if (request := task.request.task.strip()) != task.title:
        yield _quoted(request)
    yield from (_quoted(f"Follow-up: {asked}") for asked in task.rounds.follow_ups)
    if task.check and not _trailer(_VERIFIED, task.check.command):
        yield f"Verified with:\n{_quoted(task.check.command)}"


def _quoted(text: str) -> str:
    lines = printable(head(text, _REQUEST_CHARACTERS)).split("\n")
    return re.sub(_STARTS_A_PATCH, " ", "\n".join(map(_wrapped, lines)))


def _wrapped(line: str) -> str:
    """A long word, such as a path, is cut only where it must be."""
    if len(line) <= _WIDTH:
        return line
    indent = " " * min(len(re.split(r"[^\s*-]", line)[0]), 8)  # that of a list's item
    parts = textwrap.wrap(
        line, _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(cut for part in parts for cut in textwrap.wrap(part, _LONGEST_LINE - 1))


def _trailer(key: str, value: str) -> str:
    """Empty if the value does not fit into one."""
    line = f"{key}: {value}"
    return f"{line}\n" if len(line) <= _LONGEST_LINE and line.isprintable() else ""


def _trailers(tasks: Sequence[Task]) -> Iterator[str]:
    values = {
        _VERIFIED: [task.check.command for task in tasks if task.check],
        "Model": [task.model for task in tasks if task.model != UNKNOWN_MODEL],
        "Pibridge-task": [task.id for task in tasks],
    }
    for key, found in values.items():
        distinct = dict.fromkeys(filter(None, (_trailer(key, value) for value in found)))
        yield from list(distinct)[:_MOST_TRAILERS]


def command_with(request: CommitRequest, needs: Needs) -> str:
    """How to ask for the same commits, with what they need."""
    files = dict.fromkeys([*request.own_files, *needs.files])
    if len(files) > _MOST_IN_A_COMMAND:
        return "To commit that too, name those files or their folders with `--with`."
    words = ["pibridge", "commit", *(request.named or request.tasks), *needs.tasks]
    from_there = (posixpath.relpath(f"/{path}", f"/{request.folder}") for path in files)
    words += [word for path in from_there for word in ("--with", path)]
    words += ["--branch", request.branch] if request.branch else []
    words += ["-m", request.message] if request.message else []
    return f"To commit that too:\n{shlex.join(words)}"


def commits_report(done: CommitRequest, most: int | None = None) -> str:
    """A line for each commit, up to `most`."""
    shown = done.made[:most]
    lines = [f"{one.commit[:12]} {one.subject} ({_whose(one.tasks)})" for one in shown]
    lines += [f"… and {more} more" for more in [len(done.made) - len(shown)] if more]
    where = f"the new branch {done.on}" if done.branch else done.on or "the detached HEAD"
    first = f"{formatting.count(len(done.made), 'commit')} on {where}" if shown else "No new commit"
    first += ", each verified as it stands." if shown and not done.unchecked else "."
    if done.branch:
        first += " Nothing was pushed." if shown else " No branch was made."
    if shown and not done.on:
        lines.append("Note: HEAD is detached. Keep the commits with `git switch -c NAME`.")
    if done.unchecked:
        lines.append(f"Warning: not verified, for want of a command: {listing(done.unchecked)}.")
    return printable("\n".join([first, *lines, *(f"Note: {note}" for note in done.notes)]))


def _whose(ids: Sequence[str]) -> str:
    return ids[0] if len(ids) == 1 else formatting.count(len(ids), "task")
