"""`pibridge watch`."""

import sys

import click

from pibridge.cli import options
from pibridge.errors import UsageError
from pibridge.supervisor import queries
from pibridge.system import waits


@click.command("watch")
@options.everywhere
def watch_command(everywhere: bool) -> None:
    """Follow and review this repository's tasks on one screen."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("watch needs a terminal. Use `pibridge status` or `pibridge log -f`.")
    from pibridge.cli.watch_screen import WatchApp

    with waits.on_behalf_of(waits.WaitPolicy()):  # which writes nothing over the screen
        WatchApp(None if everywhere else queries.root_of()).run()
