"""`pibridge diff` and `pibridge log`: what workers changed, and how they went about it."""

import sys
import time
from contextlib import suppress
from typing import Any

import click

from pibridge.cli import options, output
from pibridge.model.task import TranscriptEntry
from pibridge.model.views import GroupView, tasks_of
from pibridge.report import details, json_output
from pibridge.supervisor import diff, queries

_FOLLOW_SECONDS = 0.2
_STYLES: dict[details.Tone, dict[str, Any]] = {
    "heading": {"bold": True},
    "plain": {},
    "action": {"fg": "cyan"},
    "quiet": {"dim": True},
    "added": {"fg": "green"},
    "removed": {"fg": "red"},
    "bad": {"fg": "red"},
}


@click.command("diff")
@options.task_id
@click.argument("more", metavar="[ID]... [PATH]...", nargs=-1, type=click.Path())
@click.option("--stat", is_flag=True, help="Only list the files, with their numbers of lines.")
@click.option("--last", is_flag=True, help="Only what the last follow-up changed.")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="As attempt N left it.")
@options.as_json
def diff_command(
    task_id: str, more: tuple[str, ...], stat: bool, last: bool, attempt: int | None, as_json: bool
) -> None:
    """Show the changes of tasks or groups. Piped, it is a patch for `git apply`."""
    subjects = queries.look([task_id])
    ids, paths = diff.split_ids(more, first := subjects[0].members[0].task)
    subjects = queries.look([task_id, *ids]) if ids else subjects
    part = diff.Part(diff.from_here(first, paths), attempt, last)
    if not as_json:
        status = diff.show(subjects, part, stat, sys.stdout.isatty())
        sys.exit(status > 0)  # below 0, the reader only stopped reading
    is_list = bool(ids) or isinstance(subjects[0], GroupView)
    listed = [
        json_output.task_data(view, time.time())
        | {"diff": diff.patch([view], part, stat) if view.task.result or not is_list else ""}
        for view in tasks_of(subjects)
    ]
    output.show_json(listed if is_list else listed[0])


@click.command("log")
@options.task_id
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the task ends.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print a JSON list; with -f, a line an entry."
)
def log_command(task_id: str, follow: bool, as_json: bool) -> None:
    """Show a task's messages, commands, edits and verify runs."""
    task, offset = queries.one(task_id).task, 0
    if as_json and not follow:
        output.show_json(queries.log(task.id)[0])
        return
    with suppress(KeyboardInterrupt):
        while True:
            entries, offset = queries.log(task.id, offset)
            for entry in entries:
                if as_json:
                    output.show_json(entry, one_line=True)
                else:
                    output.show(_styled(entry))
            if not follow or not task.live:
                return
            task = queries.result([task.id], _FOLLOW_SECONDS)[0].task


def _styled(entry: TranscriptEntry) -> str:
    return "\n".join(
        click.style(margin, dim=True) + click.style(text, **_STYLES[tone])
        for margin, text, tone in details.transcript_lines(entry)
    )
