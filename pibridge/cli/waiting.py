"""Waiting for tasks, with live progress in a terminal and plain lines anywhere else."""

import math
import os
import sys
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager

import click

from pibridge import best_of
from pibridge.cli import output
from pibridge.report import figures, groups
from pibridge.status import SUCCESS, Status
from pibridge.supervisor import reading
from pibridge.system import waits
from pibridge.system.text import one_line
from pibridge.task import Task
from pibridge.views import GroupView, Subject

STILL_RUNNING = 3
_MOST_AT_WORK = 10
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"

Progress = Callable[[Sequence[Subject]], None]


def see_through(started: Subject, detach: bool, wait: float | None, as_json: bool) -> None:
    """Report on a run that has just been asked for, and exit with its status."""
    if detach and wait is None:
        output.show_tasks([started], as_json)
        return
    subjects = wait_for([started.id], wait, quiet=as_json)
    output.show_tasks(reading.with_presence(subjects, just_merged=bool(started.chosen)), as_json)
    sys.exit(exit_status(subjects, started.chosen))


def wait_for(ids: Sequence[str], seconds: float | None, quiet: bool) -> list[Subject]:
    """Like `follow`, but Ctrl-C ends only the waiting, and says so."""
    try:
        subjects = follow(ids, seconds, quiet)
    except KeyboardInterrupt:
        subjects = reading.look(ids)
        for name in (subject.id for subject in subjects if subject.live):
            click.echo(f"\n{name} goes on. To stop it: pibridge cancel {name}", err=True)
    reading.note_reported(subjects, "cli")
    return subjects


def follow(ids: Sequence[str], seconds: float | None, quiet: bool) -> list[Subject]:
    """Show progress until the tasks have ended, or a group calls out. None is for no limit."""
    wait = math.inf if seconds is None else seconds
    # The tasks outwait a busy store, so whoever waits for them does too.
    patience = min(max(wait, waits.BRIEF_SECONDS), waits.LONG_SECONDS)
    patient = waits.on_behalf_of(waits.waiter()._replace(store_patience=patience))
    with patient, _display(quiet) as show:
        return reading.look(ids, wait, "cli", show)


def exit_status(subjects: Sequence[Subject], chosen: Container[str] | None = None) -> int:
    """`chosen` are the tasks that a request applied to."""
    tasks = []
    for subject in subjects:
        members = [view.task for view in subject.members if chosen is None or view.id in chosen]
        tasks += best_of.deciding(members, _may_succeed)
    if not all(map(_may_succeed, tasks)):
        return 1
    return STILL_RUNNING if any(task.live for task in tasks) else 0


def _may_succeed(task: Task) -> bool:
    return task.live or task.status in SUCCESS


@contextmanager
def _display(quiet: bool) -> Iterator[Progress]:
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        with _live() as show:
            yield show
    else:
        yield (lambda subjects: None) if quiet else _plain()


def _plain() -> Progress:
    said: dict[str, str] = {}

    def show(subjects: Sequence[Subject]) -> None:
        for one in subjects:
            if isinstance(one, GroupView):  # it speaks again for each tenth, whatever its size
                line = f"{one.id} {groups.bar(one)} {groups.counts(one)}"
                done = sum(not v.live or v.task.status is Status.MERGING for v in one.members)
                news, doing = str(10 * done // len(one.members)), ""
            else:
                doing = figures.activity(one) if one.live else ""
                line = news = one_line(f"{one.id} {one.task.status} {one.task.model} {doing}", 200)
            if said.get(one.id) != news and doing != "thinking":
                said[one.id] = news
                click.echo(line, err=True)

    return show


@contextmanager
def _live() -> Iterator[Progress]:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.text import Text

    from pibridge.report.colours import colour_of

    def line(one: Subject, margin: str = "") -> Text:
        now = time.time()
        mark = _SPINNER[int(now / reading.REFRESH_SECONDS) % len(_SPINNER)] if one.live else " "
        if isinstance(one, GroupView):
            state, facts = f"{groups.bar(one)}  ", f"{figures.duration(one.elapsed(now))}  "
            doing = f"{groups.counts(one)}  {one.activity}"
        else:
            task = one.task
            state = f"{task.status:<14}"
            facts = f"{one_line(task.model, 40)}  {figures.duration(task.elapsed(now))}  "
            facts += f"{one_line(task.member.item, 30)}  " if task.member else ""
            doing = figures.activity(one) if task.live else task.title
        parts = (f"{margin}{mark} {one.id} ", (state, colour_of(one)), facts)
        return Text.assemble(
            *parts, (one_line(doing, 200), "dim"), no_wrap=True, overflow="ellipsis"
        )

    def lines(subjects: Sequence[Subject]) -> Iterator[Text]:
        for one in subjects:
            yield line(one)
            members = one.members if isinstance(one, GroupView) else ()
            at_work = [view for view in members if view.live and not view.task.is_parked]
            yield from (line(view, "  ") for view in at_work[:_MOST_AT_WORK])

    with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
        yield lambda subjects: live.update(Group(*lines(subjects)), refresh=True)
