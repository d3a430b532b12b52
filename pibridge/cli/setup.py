"""The commands that wire pibridge into hosts."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from pibridge.errors import Refused, UsageError
from pibridge.system import paths

if TYPE_CHECKING:
    from pibridge.installer.changes import InstallPlan, Kind
    from pibridge.installer.plans import Scope

F = TypeVar("F", bound=Callable[..., Any])

_HOST_HELP = "codex, zed, opencode, claude, claude-desktop, cursor or windsurf. Repeatable."
_json = click.option("--json", "as_json", is_flag=True, help="Report as JSON.")
_part = click.argument("part", type=click.Choice(["mcp", "skill"]))


def _shared_options(force: str) -> Callable[[F], F]:
    options = [
        click.option("--host", "names", multiple=True, metavar="NAME", help=_HOST_HELP),
        click.option(
            "--scope",
            type=click.Choice(["project", "global"]),
            help="This repository's settings, or your own.",
        ),
        click.option("--dry-run", is_flag=True, help="Show the plan as diffs, and write nothing."),
        click.option("--force", is_flag=True, help=force),
        _json,
    ]

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


_installing = _shared_options("Replace an edited skill, or someone else's entry named pibridge.")


@click.command("setup")
@_installing
@click.option(
    "--local",
    multiple=True,
    metavar="MODEL",
    help="Add this model of Ollama, llama.cpp or LM Studio to Pi and to the ladder, or `all` "
    "that can call tools. Repeatable.",
)
@click.option("--print", "show", is_flag=True, help="Print an entry to paste into any client.")
def setup_command(show: bool, **options: Any) -> None:
    """Connect your hosts, with the MCP entry and the pi-delegate skill, and your local models.

    Asks in a terminal, unless both --host and --scope are given. Unasked, it takes the hosts that
    it finds, and global scope.
    """
    if not show:
        return _install(["mcp", "skill", "config"], **options)
    from pibridge.installer import host_config, hosts, plans

    for host in plans.named(options["names"]) or [hosts.ANY_CLIENT]:
        click.echo(host_config.snippet(host))


@click.command("add")
@_part
@_installing
def add_command(part: Kind, **options: Any) -> None:
    """Install only the MCP entry, or only the skill."""
    _install([part], **options)


@click.command("update")
@_shared_options("Also reset the values that you changed, and an edited skill.")
def update_command(
    names: Sequence[str], scope: Scope | None, dry_run: bool, force: bool, as_json: bool
) -> None:
    """Refresh the installed entries and skills, keeping your additions."""
    from pibridge.installer import plans

    plan = plans.update(plans.InstallSelection(plans.named(names), scope), force)
    _report(plan, dry_run, as_json, _apply(plan, dry_run))


@click.command("uninstall")
@_shared_options("Remove an edited skill; purge despite live or unmerged tasks.")
@click.option("--remove-skill", is_flag=True, help="Remove the skill too.")
@click.option("--purge", is_flag=True, help="Also the skill, tasks, worktrees, refs and runtime.")
def uninstall_command(remove_skill: bool, purge: bool, **options: Any) -> None:
    """Remove pibridge's entries: all of them, unless --host or --scope is given."""
    if purge:
        _purge(remove_skill, **options)
    else:
        _uninstall(["mcp", "models", "skill"] if remove_skill else ["mcp", "models"], **options)


@click.command("remove")
@_part
@_shared_options("Remove the skill although you edited it.")
def remove_command(part: Kind, **options: Any) -> None:
    """Remove only the MCP entry, or only the skill."""
    _uninstall([part], **options)


@click.command("doctor")
@click.option("--probe", is_flag=True, help="Also start each entry as its host would. No tokens.")
@click.option(
    "--try-models", is_flag=True, help="Also give each model one tiny task. Spends tokens."
)
@_json
def doctor_command(probe: bool, try_models: bool, as_json: bool) -> None:
    """Check the set-up, and say how to fix what is wrong. Changes nothing."""
    from pibridge.cli import setup_output
    from pibridge.installer.doctor import examine

    if not paths.current_dir():  # it went with its repository
        os.chdir(Path.home())
    found = examine(probe=probe, announce_trial=setup_output.aside if try_models else None)
    if not setup_output.findings(found, as_json):
        sys.exit(1)


def _install(
    parts: Sequence[Kind],
    names: Sequence[str],
    scope: Scope | None,
    dry_run: bool,
    force: bool,
    as_json: bool,
    local: Sequence[str] = (),
) -> None:
    from pibridge.cli import setup_output
    from pibridge.installer import apparmor, plans

    if sys.stdin.isatty() and sys.stdout.isatty() and not as_json and not (names and scope):
        from pibridge.installer.wizard import interview

        try:
            plan = interview(names, scope, parts, local, force=force, dry_run=dry_run)
        except (KeyboardInterrupt, EOFError):
            raise Refused("Cancelled. No settings were written.") from None
    else:
        plan = plans.setup(targets := plans.unattended(names, scope), parts, force)
        if "config" in parts:
            plans.add_local_models(plan, local, force, setup_output.aside)
        if not targets and not local:
            plans.refuse_for_want_of_a_host(plan)
    plan.next_steps.append("`pibridge doctor --probe` checks the whole chain, without a token.")
    applied = not plan.problems and _apply(plan, dry_run)
    if "config" in parts and not plan.problems:
        plan.remarks += filter(None, [apparmor.offer(_confirm(dry_run, as_json))])
    _report(plan, dry_run, as_json, applied)


def _confirm(dry_run: bool, as_json: bool) -> Callable[[str], bool] | None:
    """A way to ask the user, if there is one. Ctrl-C means no."""
    if dry_run or as_json or not (sys.stdin.isatty() and sys.stdout.isatty()):
        return None
    import questionary

    return lambda text: bool(questionary.confirm(text, default=False, auto_enter=False).ask())


def _uninstall(
    parts: Sequence[Kind],
    names: Sequence[str],
    scope: Scope | None,
    dry_run: bool,
    force: bool,
    as_json: bool,
) -> None:
    from pibridge.installer import apparmor, plans

    plan = plans.uninstall(plans.InstallSelection(plans.named(names), scope), parts, force)
    applied = _apply(plan, dry_run)
    if "models" in parts and not names and not scope:  # all of pibridge is to go
        plan.remarks += filter(None, [apparmor.offer_removal(_confirm(dry_run, as_json))])
    _report(plan, dry_run, as_json, applied)


def _purge(
    remove_skill: bool,
    names: Sequence[str],
    scope: Scope | None,
    dry_run: bool,
    force: bool,
    as_json: bool,
) -> None:
    from pibridge.installer import apparmor, plans, records
    from pibridge.supervisor.maintenance import purge

    if names or scope:
        raise UsageError("--purge removes what all hosts share. Leave out --host and --scope.")
    doomed = purge(force, dry_run=True)  # if it refuses, no entry has been touched
    # The backups go too, so forcing past unmerged tasks must not cost the user an edited skill.
    plan = plans.uninstall(
        plans.InstallSelection(), ["mcp", "models", "skill"], force and remove_skill
    )
    if applied := not plan.problems and _apply(plan, dry_run):
        records.erase()
        for change in plan.changes:
            change.backup = None
        doomed = purge(force)
    plan.purged = doomed if applied or dry_run else []
    plan.remarks += filter(None, [apparmor.offer_removal(_confirm(dry_run, as_json))])
    if paths.config_file().exists():
        plan.remarks.append(f"Your settings stay in {paths.config_file()}.")
    _report(plan, dry_run, as_json, applied)


def _apply(plan: InstallPlan, dry_run: bool) -> bool:
    from pibridge.installer import changes

    if dry_run:
        return False
    try:
        changes.apply(plan.changes)
    except Refused as error:
        plan.problems.append(str(error))
        return False
    return True


def _report(plan: InstallPlan, dry_run: bool, as_json: bool, applied: bool) -> None:
    from pibridge.cli import setup_output

    show = setup_output.plan_as_json if as_json else setup_output.plan_as_text
    show(plan, dry_run, applied)
    if plan.problems:
        sys.exit(1)
