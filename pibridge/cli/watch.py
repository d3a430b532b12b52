"""`pibridge watch`."""

import sys

import click

from pibridge.cli import options
from pibridge.errors import UsageError
from pibridge.supervisor import reading
from pibridge.system import waits


@click.command("watch")
@options.everywhere
def watch_command(everywhere: bool) -> None:
    """Follow and review this repository's tasks on one screen."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("watch needs a terminal. Use `pibridge status` or `pibridge log -f`.")
    from pibridge.cli.screen.app import Watch

    with waits.on_behalf_of(waits.Waiter()):  # which writes nothing over the screen
        Watch(None if everywhere else reading.root_of()).run()
