"""`pibridge review`."""

import sys

import click

from pibridge.cli import options, output
from pibridge.cli.watch import whole_terminal
from pibridge.report.review import left_unsent
from pibridge.supervisor import queries, review


@click.command("review")
@options.everywhere
def review_command(everywhere: bool) -> None:
    """Read the results that nobody has read: approve, comment, undo and commit."""
    with whole_terminal("review", "`pibridge status --unreviewed` and `pibridge diff ID`"):
        from pibridge.cli.review_screen import ReviewApp

        (app := ReviewApp(None if everywhere else queries.root_of())).run()
    for line in left_unsent({key: review.draft_of(key) for key in app.entries}):
        output.show(line)
    sys.exit(app.return_code)
