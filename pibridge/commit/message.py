"""The message of a task's commit, and the report on the commits that were made."""

import re
from collections.abc import Iterator, Sequence

from pibridge.model.change import CommitRequest
from pibridge.model.task import UNKNOWN_MODEL, Task
from pibridge.report import formatting
from pibridge.system.text import head, listing, one_line, printable

_REQUEST_CHARACTERS, _TRAILER_CHARACTERS, _MOST_TRAILERS = 4000, 200, 20
_ENDS_IN_TRAILERS = r"\n\n(?:[\w-]+: .*\n?)+\Z"
_STARTS_A_PATCH = r"(?m)^(?=---|diff -|Index: )"  # to `git am`, which would cut the message there


def subject_of(task: Task) -> str:
    """The members of a template may share their title."""
    item = "" if task.in_a_plan else one_line(task.item, 60)
    return printable(task.title if item in task.title else f"{task.title} ({item})")


def message_of(tasks: Sequence[Task], given: str | None) -> str:
    """Without a message that is `given`, there is one task."""
    text = given.strip() if given else "\n\n".join(_paragraphs(tasks[0]))
    gap = "\n" if given and re.search(_ENDS_IN_TRAILERS, text) else "\n\n"
    return f"{text}{gap}{''.join(_trailers(tasks))}"


def _paragraphs(task: Task) -> Iterator[str]:
    yield subject_of(task)
    if (request := task.request.task.strip()) != task.title:
        yield _quoted(request)
    yield from (_quoted(f"Follow-up: {asked}") for asked in task.rounds.follow_ups)
    if task.check and not _fits_a_trailer(task.check.command):
        yield f"Verified with:\n{_quoted(task.check.command)}"


def _quoted(text: str) -> str:
    return re.sub(_STARTS_A_PATCH, " ", printable(head(text, _REQUEST_CHARACTERS)))


def _fits_a_trailer(text: str) -> bool:
    return len(text) <= _TRAILER_CHARACTERS and text.isprintable()


def _trailers(tasks: Sequence[Task]) -> Iterator[str]:
    values = {
        "Verified-with": [task.check.command for task in tasks if task.check],
        "Model": [task.model for task in tasks if task.model != UNKNOWN_MODEL],
        "Pibridge-task": [task.id for task in tasks],
    }
    for key, found in values.items():
        distinct = list(filter(_fits_a_trailer, dict.fromkeys(found)))
        yield from (f"{key}: {value}\n" for value in distinct[:_MOST_TRAILERS])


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
