"""The commands that make a cluster, and look at it."""

from contextlib import suppress
from pathlib import Path

import click

from pibridge.cli import options, output
from pibridge.cli.options import PATH
from pibridge.cluster import machines
from pibridge.supervisor import cluster
from pibridge.system import paths
from pibridge.system.text import printable


@click.group("cluster")
def cluster_command() -> None:
    """Run attempts and checks on other machines."""


@cluster_command.command("start")
@click.option("--listen", required=True, metavar="HOST:PORT", help="Where machines connect.")
@click.option(
    "--join-file", required=True, type=PATH, metavar="FILE", help="Written if there is none."
)
def start(listen: str, join_file: str) -> None:
    """Run the scheduler, until Ctrl-C. Keep it on a machine that does not sleep."""

    def ready(address: str, path: Path) -> None:
        _say(f"The scheduler is at {address}. Copy {path} to each machine, and keep it secret.")
        _say("To add a machine, run `pibridge cluster join FILE` there.")
        _say('To use the cluster, put `cluster = "FILE"` in config.toml.')
        if paths.enclosing_checkout(path.parent):
            _say("Warning: that file is inside a git checkout, where tasks can read it. Move it.")

    with suppress(KeyboardInterrupt):
        cluster.start(listen, join_file, ready)


@cluster_command.command("join")
@click.argument("file", type=PATH)
@click.option(
    "--slots", type=click.IntRange(1, 200), default=2, metavar="N", help="Jobs at once. Default: 2."
)
@click.option("--name", metavar="NAME", help="Default: the host's name.")
@click.option("--listen", metavar="HOST:PORT", help="Where the scheduler calls. Default: any port.")
@click.option(
    "--disk",
    type=click.FloatRange(0.001, 1e6),
    default=20,
    metavar="GB",
    help="For projects and results. Default: 20.",
)
def join(file: str, slots: int, name: str | None, listen: str | None, disk: float) -> None:
    """Take work from the cluster that FILE names, until Ctrl-C."""
    try:
        cluster.join(file, slots, name, listen, disk, _say)
    except KeyboardInterrupt:
        _say(
            "Left the cluster. Work that is under way goes on, and is fetched when you join again."
        )


@cluster_command.command("status")
@options.as_json
def status(as_json: bool) -> None:
    """List the machines, with their slots and models."""
    present = cluster.present()
    if as_json:
        output.show_json(list(map(machines.roster_data, present)))
    else:
        output.show(machines.roster_table(present, output.table_width()))


def _say(line: str) -> None:
    click.echo(printable(line))
