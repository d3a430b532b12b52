"""The commands that look after pibridge's own folders."""

import click

from pibridge.cli import options, output
from pibridge.cli.options import DURATION
from pibridge.system.text import printable


@click.command("gc")
@click.option(
    "--older-than",
    type=DURATION,
    help="Also drop tasks that ended this long ago, such as 30d, with their unmerged work.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@options.as_json
def gc_command(older_than: float | None, dry_run: bool, as_json: bool) -> None:
    """Remove idle worktrees, and finished tasks beyond the newest 200."""
    from pibridge.supervisor import removal

    removed = removal.gc(older_than, dry_run)
    if as_json:
        output.show_json({"dry_run": dry_run, "removed": removed})
    else:
        verb = "Would remove" if dry_run else "Removed"
        lines = [f"{verb} {printable(thing)}" for thing in removed]
        output.show("\n".join(lines) or "Nothing to remove.")


@click.group("runtime")
def runtime_command() -> None:
    """Manage the private copy of Pi, for machines that have none."""


@runtime_command.command("install")
def install_runtime() -> None:
    """Download Pi, Node and their tools into pibridge's data folder."""
    from pibridge.pi import runtime

    runtime.install(click.echo)
    click.echo(f"Pi {runtime.PI_VERSION} is ready in {runtime.home()}")
