"""Telling that members of a group ended in the same way, though each names its own item."""

import posixpath
import re
from typing import NamedTuple

from pibridge.status import Status
from pibridge.system.text import tail, without_noise
from pibridge.task import Task

_ERROR = r"(?i)\b\w{0,40}(error|exception)\b[^\n:]{0,12}: \S.*"
_LINES_COMPARED = 20
_SHORTEST_NAME = 3  # that is looked for inside other words too


class Likeness(NamedTuple):
    status: Status
    exit_code: int | None
    output: str  # the failed command's first error, or else its last lines
    reason: str


def of(task: Task) -> Likeness:
    verdict, reason = task.verification.verdict, in_general(task.shown_reason, task)
    if not verdict or verdict.passed or task.is_paused:
        return Likeness(task.status, None, "", reason)
    # Tests have names of their own, so an error's message says more than the lines around it.
    last_lines = verdict.output.strip().splitlines()[-_LINES_COMPARED:]
    gist = first_error(verdict.output) or "\n".join(last_lines)
    return Likeness(task.status, verdict.exit_code, in_general(tail(gist, 3000), task), reason)


def first_error(output: str) -> str | None:
    return found[0] if (found := re.search(_ERROR, output)) else None


def question(task: Task) -> str:
    """Questions that differ in a number are different questions."""
    return task.shown_reason.replace(task.member.item, "{}") if task.member else task.shown_reason


def in_general(text: str, task: Task) -> str:
    """Without the task's item, numbers, and the padding that depends on their lengths."""
    item = task.member.item if task.member else ""
    name = posixpath.basename(item.rstrip("/"))
    path = posixpath.splitext(item)[0]
    spellings = (item, path, path.replace("/", "."), name, posixpath.splitext(name)[0])
    for one in filter(None, dict.fromkeys(spellings)):
        if len(one) >= _SHORTEST_NAME:
            text = text.replace(one, "#")
        else:
            text = re.sub(rf"(?<![^\W_]){re.escape(one)}(?![^\W_])", "#", text)
    return re.sub(r"([\W_])\1+", r"\1", re.sub(r"\d+", "#", without_noise(text)))
