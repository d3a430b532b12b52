"""`pibridge status`."""

import time
from collections.abc import Sequence

import click

from pibridge.cli import options, output
from pibridge.model.views import GroupView, Subject, TaskView, tasks_of
from pibridge.report import status
from pibridge.report.review import NOTHING_UNREAD
from pibridge.supervisor import queries, review


@click.command("status")
@click.argument("group", required=False, type=options.TASK_ID, metavar="[GROUP]")
@options.everywhere
@click.option("--attention", is_flag=True, help="Only what waits for a person.")
@click.option("--unreviewed", is_flag=True, help="Only the results that nobody has read.")
@click.option("--since", type=options.DURATION, help="Only what was at work this lately, as in 2h.")
@options.as_json
def status_command(
    group: str | None,
    everywhere: bool,
    attention: bool,
    unreviewed: bool,
    since: float | None,
    as_json: bool,
) -> None:
    """List this repository's tasks and groups, the newest last; or the members of GROUP."""
    now, root = time.time(), None if everywhere or group else queries.root_of()
    found: list[Subject] = [*queries.result([group])] if group else queries.listing(root)

    def is_wanted(view: TaskView) -> bool:
        is_recent = since is None or (view.task.run.ended or now) >= now - since
        return is_recent and (view.needs_attention or not attention)

    views, is_filtered = tasks_of(found), attention or unreviewed or since is not None
    wanted = list(filter(is_wanted, views))
    rows: Sequence[Subject] = found
    if unreviewed:
        rows = wanted = review.unread(wanted)
    elif is_filtered:
        rows = _rows(found, {view.id for view in wanted}, attention)
    if as_json:
        output.show_tasks(wanted, as_json, as_list=True)
    elif rows:
        headings, *lines = status.status_table(rows, now, output.table_width(), everywhere)
        if output.wants_colour():
            lines = [*map(output.with_coloured_status, lines, rows)]
        output.show("\n".join([click.style(headings, dim=True), *lines]))
    elif unreviewed:
        output.show(NOTHING_UNREAD)
    elif attention or found:
        output.show("Nothing waits for you." if attention else "No tasks in that time.")
    else:
        output.show("No tasks." if everywhere else "No tasks here. --all lists every repository's.")
    if not (as_json or group or is_filtered):
        for line in status.spent_today(queries.spent_today()):
            output.show(line)
    output.show_kept(queries.kept_aside(views), as_json)


def _rows(found: list[Subject], wanted: set[str], attention: bool) -> list[Subject]:
    """For `attention`, a group is followed by its members, but for those that are paused."""
    rows: list[Subject] = []
    for subject in found:
        members = [view for view in subject.members if view.id in wanted]
        rows += [subject] if members or (attention and subject.is_stopped) else []
        if attention and isinstance(subject, GroupView):
            rows += [view for view in members if view.task.attempts or view.task.blocked_by]
    return rows
