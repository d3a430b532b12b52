"""`pibridge chat`."""

from contextlib import suppress

import click

from pibridge.model.run import refuse_recursion
from pibridge.supervisor import chat_requests
from pibridge.system.text import printable


@click.command("chat")
def chat_command() -> None:
    """Take questions and tasks from group chats, over OneBot 11, until Ctrl-C."""
    refuse_recursion()
    chat_requests.require_extra()
    from pibridge.chat import service

    with suppress(KeyboardInterrupt):
        service.run(_say)


def _say(line: str) -> None:
    with suppress(OSError):  # a terminal that has gone is no reason to drop a command
        click.echo(printable(line))
