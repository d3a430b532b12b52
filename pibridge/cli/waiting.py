"""Waiting for tasks, with live progress in a terminal and plain lines anywhere else."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import click

from pibridge.report import figures
from pibridge.status import SUCCESS
from pibridge.supervisor import reading
from pibridge.system import waits
from pibridge.system.text import one_line
from pibridge.views import TaskView

STILL_RUNNING = 3
_REFRESH_SECONDS = 0.2
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"

Progress = Callable[[Sequence[TaskView]], None]


def wait_for(ids: Sequence[str], seconds: float | None, quiet: bool) -> list[TaskView]:
    """Like `follow`, but Ctrl-C ends only the waiting, and says so."""
    try:
        return follow(ids, seconds, quiet)
    except KeyboardInterrupt:
        views = reading.result(ids)
        for task in (view.task for view in views if view.task.live):
            click.echo(f"\n{task.id} goes on. To stop it: pibridge cancel {task.id}", err=True)
        return views


def follow(ids: Sequence[str], seconds: float | None, quiet: bool) -> list[TaskView]:
    """Show progress until the tasks have ended. `seconds` is None for no limit."""
    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    # The tasks outwait a busy store, so whoever waits for them does too.
    patience = min(max(deadline - time.monotonic(), waits.BRIEF_SECONDS), waits.LONG_SECONDS)
    patient = waits.on_behalf_of(waits.waiter()._replace(store_patience=patience))
    with patient, _display(quiet) as show:
        while True:
            left = deadline - time.monotonic()
            views = reading.result(ids, min(left, _REFRESH_SECONDS))
            if left <= _REFRESH_SECONDS or not any(view.task.live for view in views):
                return views
            show(views)


def exit_status(views: Sequence[TaskView]) -> int:
    if any(not view.task.live and view.task.status not in SUCCESS for view in views):
        return 1
    return STILL_RUNNING if any(view.task.live for view in views) else 0


@contextmanager
def _display(quiet: bool) -> Iterator[Progress]:
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        with _live() as show:
            yield show
    else:
        yield (lambda views: None) if quiet else _plain()


def _plain() -> Progress:
    said: dict[str, str] = {}

    def show(views: Sequence[TaskView]) -> None:
        for view in views:
            doing = figures.activity(view) if view.task.live else ""
            line = one_line(f"{view.task.id} {view.task.status} {view.task.model} {doing}", 200)
            if said.get(view.task.id) != line and doing != "thinking":
                said[view.task.id] = line
                click.echo(line, err=True)

    return show


@contextmanager
def _live() -> Iterator[Progress]:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.text import Text

    from pibridge.report.colours import colour

    def line(view: TaskView) -> Text:
        task, now = view.task, time.time()
        mark = _SPINNER[int(now / _REFRESH_SECONDS) % len(_SPINNER)] if task.live else " "
        facts = f"{one_line(task.model, 40)}  {figures.duration(task.elapsed(now))}  "
        doing = one_line(figures.activity(view) if task.live else task.title, 200)
        status = (f"{task.status:<14}", colour(task.status))
        parts = (f"{mark} {task.id} ", status, facts, (doing, "dim"))
        return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")

    with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
        yield lambda views: live.update(Group(*map(line, views)), refresh=True)
