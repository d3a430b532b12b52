"""The commands that look after pibridge's own folders: `gc`, `repair`, `runtime` and `profiles`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from pibridge.cli import options, output
from pibridge.cli.options import DURATION
from pibridge.system.text import one_line, printable

if TYPE_CHECKING:
    from pibridge.supervisor.profiles import ProfileSummary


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
    from pibridge.supervisor import maintenance

    removed, kept = maintenance.gc(older_than, dry_run)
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
    from pibridge.supervisor import maintenance

    set_aside, recovered, kept = maintenance.repair()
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
    from pibridge.pi import install

    install.install_runtime(click.echo)
    click.echo(f"Pi {install.PI_VERSION} is ready in {install.runtime_home()}")


@click.group("profiles", invoke_without_command=True)
@options.as_json
@click.pass_context
def profiles_command(context: click.Context, as_json: bool) -> None:
    """List the worker profiles, and what each lacks."""
    from pibridge.supervisor import profiles

    context.obj = as_json
    if not context.invoked_subcommand:
        _show(profiles.summaries(), as_json)


@profiles_command.command("install")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@options.as_json
@click.pass_obj
def install_profiles(json_before: bool, names: tuple[str, ...], as_json: bool) -> None:
    """Download the pinned packages of these profiles into pibridge's data folder."""
    from pibridge.supervisor import profiles

    installed = profiles.install(names, lambda line: click.echo(printable(line), err=True))
    _show(installed, as_json or json_before)


def _show(summaries: Sequence["ProfileSummary"], as_json: bool) -> None:
    if as_json:
        output.show_json(summaries)
        return
    names = [one_line(summary.name, 60) for summary in summaries]
    width = max(map(len, names))
    for name, summary in zip(names, summaries, strict=True):
        state, colour = ("ready", "green") if summary.ready else ("not ready", "yellow")
        columns = [f"{name:{width}}", click.style(f"{state:9}", fg=colour)]
        output.show("  ".join([*columns, one_line(summary.description, 200)]))
        for lack in summary.lacks:
            output.show(f"{'':{width}}    {printable(lack)}")
