"""The commands that say which models are worth their price."""

import math
import sys

import click

from pibridge.analytics import reports
from pibridge.analytics.stats import current_stats
from pibridge.analytics.values import USUAL_COMMITS, Trial, TrialResults
from pibridge.cli import options, output
from pibridge.errors import Refused, UsageError
from pibridge.report import formatting
from pibridge.supervisor import queries
from pibridge.system import paths
from pibridge.system.text import printable

_MARGIN = 2  # times the estimate, at which a trial that was confirmed stops


@click.command("stats")
@options.everywhere
@click.option("--since", type=options.DURATION, help="Only tasks that ended this lately, as in 7d.")
@options.as_json
def stats_command(everywhere: bool, since: float | None, as_json: bool) -> None:
    """Show what each model has cost here, and whether the ladder saves money."""
    found = current_stats(None if everywhere else queries.root_of(), since)
    if as_json:
        output.show_json(reports.stats_data(found))
    elif not found.models:
        when = "yet" if since is None else "in that time"
        elsewhere = "" if everywhere else " --all takes every repository."
        output.show(f"No task has ended {when}. Trials do not count.{elsewhere}")
    else:
        output.show(reports.stats_report(found))


@click.command("trial")
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="MODEL",
    help="A model to measure. Repeatable. Default: those in `escalation`.",
)
@click.argument("more_models", nargs=-1, metavar="[MODEL]...")
@click.option("--commits", default=USUAL_COMMITS, metavar="N", help="How many. Default: 30.")
@click.option(
    "--verify",
    metavar="CMD",
    help="Runs the tests; {} is the commit's test files. Default: `verify` in .pibridge.toml.",
)
@click.option("--max-cost", type=float, metavar="USD", help="Stop once it has cost this in all.")
@click.option("--dry-run", is_flag=True, help="Show the commits and an estimate. Ask no model.")
@options.as_json
def trial_command(
    models: tuple[str, ...],
    more_models: tuple[str, ...],
    commits: int,
    verify: str | None,
    max_cost: float | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Measure models on this repository's recent commits, and find the cheapest good ladder."""
    from pibridge.analytics import trials  # slow to import, and `stats` does without

    try:
        trial = trials.prepare([*models, *more_models], commits, verify, max_cost, _say)
    except KeyboardInterrupt:
        raise Refused("Interrupted while it was testing commits. Nothing was spent.") from None
    if not dry_run and (earlier := trials.under_way(trial)):
        _say(f"An earlier trial, {earlier}, is still at work.")
        _follow(earlier)
    found = trials.results(trial)
    if found.missing and not dry_run:
        limit = max_cost or _confirmed_limit(trial, found)
        if group := trials.start(trial, found, limit):
            _follow(group.id)
            found = trials.results(trial)
    if as_json:
        output.show_json(reports.trial_data(trial, found))
    else:
        output.show(
            (reports.trial_plan if dry_run and trial.problems else reports.trial_report)(
                trial, found
            )
        )
        if found.choice and trial.models[1:] and not found.missing and not dry_run and _can_ask():
            _offer_to_write(found.choice.ladder)
    sys.exit(not trial.problems or (bool(found.missing) and not dry_run))


def _confirmed_limit(trial: Trial, found: TrialResults) -> float | None:
    _say(reports.trial_plan(trial, found) + "\n")
    if not _can_ask():
        raise UsageError(
            "Nothing was spent. Give --max-cost, or run this in a terminal to confirm."
        )
    more = math.ceil(_MARGIN * reports.total_estimate(found) * 100) / 100
    stop = f", and stop at {formatting.dollars(more)}" if more else ", with no cost limit"
    if not click.confirm(f"Run {formatting.count(len(found.missing), 'attempt')}{stop}?", err=True):
        raise Refused("Nothing was spent.")
    return found.spent.cost + more if more else None


def _follow(group_id: str) -> None:
    from pibridge.analytics import trials

    try:
        output.follow([group_id], None, quiet=False)
    except KeyboardInterrupt:
        trials.stop_starting(group_id)
        raise Refused(
            "The trial is interrupted, and the same command goes on from here. Attempts that are "
            f"under way will finish; to stop those too: pibridge cancel {group_id}"
        ) from None


def _offer_to_write(ladder: tuple[str, ...]) -> None:
    from pibridge.installer import changes
    from pibridge.installer.settings import replace_ladder

    (change := replace_ladder(ladder)).prepare()
    if change.action == "none":
        return
    output.show(printable(f"\n{change.diff()}") if change.before else "")
    if click.confirm(
        f"Write that to {paths.config_file()}, which holds for all your repositories?"
    ):
        changes.apply([change])
        backup = f" The old file is kept as {change.backup}." if change.backup else ""
        output.show(printable(f"Written.{backup} {change.outcome.note}".strip()))


def _can_ask() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def _say(text: str) -> None:
    click.echo(printable(text), err=True)
