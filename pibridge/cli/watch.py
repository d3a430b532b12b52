"""`pibridge watch`."""

import sys
from contextlib import AbstractContextManager

import click

from pibridge.cli import options
from pibridge.errors import UsageError
from pibridge.supervisor import queries
from pibridge.system import waits


@click.command("watch")
@options.everywhere
def watch_command(everywhere: bool) -> None:
    """Follow and review this repository's tasks on one screen."""
    with whole_terminal("watch", "`pibridge status` or `pibridge log -f`"):
        from pibridge.cli.watch_screen import WatchApp

        (app := WatchApp(None if everywhere else queries.root_of())).run()
    sys.exit(app.return_code)


def whole_terminal(command: str, otherwise: str) -> AbstractContextManager[None]:
    """For a command that fills the screen, which no word about a wait may write over."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError(f"{command} needs a terminal. Use {otherwise}.")
    return waits.on_behalf_of(waits.WaitPolicy())
