"""Printing. Colours go only to a terminal, and not under NO_COLOR."""

import os
import sys
import time
from collections.abc import Sequence

import click
import msgspec

from pibridge.report import data, steps, tasks
from pibridge.report.colours import colour
from pibridge.status import Status
from pibridge.system.text import printable
from pibridge.task import Task
from pibridge.views import TaskView

# A person can scroll, and has `--json` for the rest.
_REPORT_CHARACTERS = 6000


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def show(text: str) -> None:
    click.echo(text, color=wants_colour())


def show_json(value: object, one_line: bool = False) -> None:
    import json  # it escapes the control characters that could steer a terminal; msgspec does not

    indent = 2 if sys.stdout.isatty() and not one_line else None
    print(json.dumps(msgspec.to_builtins(value), indent=indent), flush=True)


def show_kept(sentences: Sequence[str], beside_json: bool = False) -> None:
    for sentence in sentences:
        click.echo(printable(sentence), err=beside_json)


def with_coloured_status(line: str, task: Task) -> str:
    start, word, rest = line.partition(task.status)
    return start + click.style(word, fg=colour(task.status), bold=True) + rest


def show_tasks(views: Sequence[TaskView], as_json: bool, as_list: bool = False) -> None:
    now = time.time()
    if as_json:
        listed = [data.task_data(view, now) for view in views]
        show_json(listed if as_list else listed[0])
        return
    texts = []
    for view in views:
        limit = None if view.task.status is Status.ANSWERED else _REPORT_CHARACTERS
        texts.append(with_coloured_status(tasks.report(view, steps.CLI, now, limit), view.task))
    show("\n\n".join(texts))
