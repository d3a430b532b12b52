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

    removed, kept = removal.gc(older_than, dry_run)
    if as_json:
        output.show_json({"dry_run": dry_run, "removed": removed, "kept": kept})
    else:
        verb = "Would remove" if dry_run else "Removed"
        lines = [f"{verb} {printable(thing)}" for thing in removed]
        output.show("\n".join(lines) or "Nothing to remove.")
        output.show_kept(kept)


@click.command("repair")
@options.as_json
def repair_command(as_json: bool) -> None:
    """Set a damaged task store aside, and recover lost tasks."""
    from pibridge.supervisor import repair

    set_aside, recovered, kept = repair.repair()
    if as_json:
        place, ids = set_aside and str(set_aside), [task.id for task in recovered]
        output.show_json({"set_aside": place, "recovered": ids, "kept": kept})
        return
    lines = [f"The damaged store is now {set_aside}."] if set_aside else []
    lines += [f"Recovered {task.id} ({task.status}): {task.title}" for task in recovered]
    output.show(printable("\n".join(lines)) or "The store is sound, and has lost no task.")
    output.show_kept(kept)


@click.group("runtime")
def runtime_command() -> None:
    """Manage the private copy of Pi, for machines that have none."""


@runtime_command.command("install")
def install_runtime() -> None:
    """Download Pi, Node and their tools into pibridge's data folder."""
    from pibridge.pi import runtime

    runtime.install(click.echo)
    click.echo(f"Pi {runtime.PI_VERSION} is ready in {runtime.home()}")
