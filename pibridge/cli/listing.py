"""`pibridge status`."""

import os
import sys
import time

import click

from pibridge.cli import options, output
from pibridge.report import tables
from pibridge.supervisor import reading


@click.command("status")
@options.everywhere
@options.as_json
def status_command(everywhere: bool, as_json: bool) -> None:
    """List this repository's tasks, the newest last."""
    views = reading.status(None if everywhere else reading.root_of())
    if as_json:
        output.show_tasks(views, as_json, as_list=True)
    elif not views:
        output.show("No tasks." if everywhere else "No tasks here. --all lists every repository's.")
    else:
        width = (os.get_terminal_size().columns or 80) if sys.stdout.isatty() else 300
        headings, *lines = tables.status_table(views, time.time(), width, everywhere)
        if output.wants_colour():
            lines = [*map(output.with_coloured_status, lines, (view.task for view in views))]
        output.show("\n".join([click.style(headings, dim=True), *lines]))
    output.show_kept(reading.kept_aside(views), as_json)
