"""`pibridge serve`."""

import gc

import click

from pibridge.cli.options import DURATION
from pibridge.model.run import refuse_recursion


@click.command("serve")
@click.option(
    "--max-wait",
    type=DURATION,
    default="25s",
    show_default=True,
    help="The longest that one tool call may block. Keep it below the host's own timeout.",
)
def serve_command(max_wait: float) -> None:
    """Run the MCP server on standard input and output."""
    refuse_recursion()
    gc.disable()  # the SDK's many classes stay for good, and hosts wait while they are searched
    from pibridge.server.stdio import serve

    gc.freeze()
    gc.enable()
    serve(max_wait)
