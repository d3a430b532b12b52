"""Printing, and waiting for tasks: with live progress in a terminal, and plain lines anywhere else.

Colours go only to a terminal, and not under NO_COLOR.
"""

import math
import os
import sys
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager

import click
import msgspec

from pibridge.model import best_of
from pibridge.model.status import SUCCESS, Status
from pibridge.model.task import Task
from pibridge.model.views import GroupView, Subject, tasks_of
from pibridge.report import formatting, group, json_output, next_step, status
from pibridge.report.formatting import colour_of
from pibridge.report.status import status_reply
from pibridge.supervisor import diff, queries
from pibridge.system import paths, waits
from pibridge.system.text import listing, one_line, printable

# A person can scroll, and has `--json` for the rest.
_REPORT_CHARACTERS = 6000

STILL_RUNNING = 3
_MOST_AT_WORK = 10
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"

Progress = Callable[[Sequence[Subject]], None]


def table_width() -> int:
    return (os.get_terminal_size().columns or 80) if sys.stdout.isatty() else 300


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


def say_where(subjects: Sequence[Subject]) -> None:
    """To a user who is in another checkout, "the checkout" would mislead."""
    here = (folder := paths.current_dir()) and paths.enclosing_checkout(folder)
    roots = {view.task.plan.root for view in tasks_of(subjects) if view.task.files}
    if here and (others := sorted(roots - {str(here)})):
        click.echo(f"pibridge: That is in {printable(listing(others))}, not here.", err=True)


def with_coloured_status(line: str, subject: Subject) -> str:
    start, word, rest = line.partition(status_reply(subject))
    return start + click.style(word, fg=colour_of(subject), bold=True) + rest


def show_tasks(
    subjects: Sequence[Subject], as_json: bool, as_list: bool = False, is_poll: bool = False
) -> None:
    """As JSON, a group is the list of its tasks. A poll leaves out what has been said before."""
    now = time.time()
    if as_json:
        listed = [json_output.task_data(view, now) for view in tasks_of(subjects)]
        show_json(listed if as_list or isinstance(subjects[0], GroupView) else listed[0])
        return
    is_poll, texts = is_poll and any(subject.live for subject in subjects), {}
    for subject in diff.with_short_diffs(status.news(subjects, "cli") if is_poll else subjects):
        has_answers = any(view.task.status is Status.ANSWERED for view in subject.members)
        limit = sys.maxsize if isinstance(subject, GroupView) else None
        diffs = sum(len(view.diff) for view in subject.members)
        limit = limit if has_answers else _REPORT_CHARACTERS + diffs
        report = status.subject_report(
            subject, next_step.CLI, now, limit, "cli" if is_poll else None
        )
        texts[subject.id] = with_coloured_status(report, subject)
    if rest := [subject for subject in subjects if subject.id not in texts]:
        texts[""] = status.no_news(rest, next_step.CLI, now)
    show("\n\n".join(texts.values()))
    say_where(subjects)


def see_through(started: Subject, detach: bool, wait: float | None, as_json: bool) -> None:
    """Report on a run that has just been asked for, and exit with its status."""
    if detach and wait is None:
        show_tasks([started], as_json)
        return
    subjects = wait_for([started.id], wait, quiet=as_json)
    show_tasks(queries.with_presence(subjects, just_merged=bool(started.chosen)), as_json)
    if started.released and not as_json and exit_status(subjects, started.chosen) == 0:
        show(next_step.after_releasing(started.released, next_step.CLI))
    sys.exit(exit_status(subjects, started.chosen))


def wait_for(ids: Sequence[str], seconds: float | None, quiet: bool) -> list[Subject]:
    """Like `follow`, but Ctrl-C ends only the waiting, and says so."""
    try:
        subjects = follow(ids, seconds, quiet)
    except KeyboardInterrupt:
        subjects = queries.look(ids)
        for name in (subject.id for subject in subjects if subject.live):
            click.echo(f"\n{name} goes on. To stop it: pibridge cancel {name}", err=True)
    queries.note_reported(subjects, "cli")
    return subjects


def follow(ids: Sequence[str], seconds: float | None, quiet: bool) -> list[Subject]:
    """Show progress until the tasks have ended, or a group calls out. None is for no limit."""
    wait = math.inf if seconds is None else seconds
    # The tasks outwait a busy store, so whoever waits for them does too.
    patience = min(max(wait, waits.BRIEF_SECONDS), waits.LONG_SECONDS)
    patient = waits.on_behalf_of(waits.waiter()._replace(store_patience=patience))
    with patient, _display(quiet) as show:
        return queries.look(ids, wait, "cli", show)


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
                line = f"{one.id} {group.progress_bar(one)} {group.status_counts(one)}"
                done = sum(not v.live or v.task.status is Status.MERGING for v in one.members)
                news, doing = str(10 * done // len(one.members)), ""
            else:
                doing = formatting.activity(one) if one.live else ""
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

    def line(one: Subject, margin: str = "") -> Text:
        now = time.time()
        mark = _SPINNER[int(now / queries.REFRESH_SECONDS) % len(_SPINNER)] if one.live else " "
        if isinstance(one, GroupView):
            state, facts = (
                f"{group.progress_bar(one)}  ",
                f"{formatting.duration(one.elapsed(now))}  ",
            )
            doing = f"{group.status_counts(one)}  {one.activity}"
        else:
            task = one.task
            state = f"{task.status:<14}"
            facts = f"{one_line(task.model, 40)}  {formatting.duration(task.elapsed(now))}  "
            facts += f"{one_line(task.member.item, 30)}  " if task.member else ""
            doing = formatting.activity(one) if task.live else task.title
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
