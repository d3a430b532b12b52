"""How the plans of `setup` and the findings of `doctor` are shown."""

import json
from collections.abc import Iterable
from pathlib import Path

import click

from pibridge.installer.changes import FileEdit, InstallPlan
from pibridge.installer.doctor.result import Diagnosis
from pibridge.system.text import printable, storable

_DONE = {"create": "Created", "update": "Updated", "delete": "Removed", "none": "Unchanged"}
_LEVEL_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def _safe(text: str) -> str:
    return printable(storable(text))


def _short(path: Path) -> str:
    return str("~" / path.relative_to(Path.home()) if path.is_relative_to(Path.home()) else path)


def aside(text: str) -> None:
    """On standard error, so that JSON stays JSON."""
    click.echo(_safe(text), err=True)


def plan_as_json(plan: InstallPlan, dry_run: bool, applied: bool) -> None:
    changes = [
        {
            "path": str(change.path),
            "kind": change.kind,
            "hosts": [host.name for host in change.hosts],
            "action": change.action,
            "diff": change.diff(),
            "backup": change.backup and str(change.backup),
        }
        for change in plan.changes
    ]
    report = {"dry_run": dry_run, "applied": applied, "changes": changes, "purged": plan.purged}
    report |= {"notes": plan.notes, "problems": plan.problems, "next_steps": plan.next_steps}
    click.echo(json.dumps(report, indent=2))


def plan_as_text(plan: InstallPlan, dry_run: bool, applied: bool) -> None:
    if dry_run or applied:
        for change in plan.changes:
            if not change.outcome.note or change.action != "none":
                _change(change, dry_run)
        for line in plan.purged:
            click.echo(_safe(f"{'Would delete' if dry_run else 'Removed  '} {line}"))
        if not any([plan.changes, plan.purged, plan.notes, plan.problems]):
            click.echo("Nothing to do.")
        if backup := next(filter(None, (change.backup for change in plan.changes)), None):
            click.echo(_safe(f"Backups are in {_short(backup.parent.parent)}"))
        for note in plan.notes:
            click.echo(f"{click.style('Note:', fg='yellow')} {_safe(note)}")
    if applied and plan.next_steps:
        click.secho("\nNext", bold=True)
        click.echo("\n".join(f"  {step}" for step in plan.next_steps))
    for problem in plan.problems:
        click.echo(f"pibridge: {_safe(problem)}\n", err=True)
    if not applied:
        click.echo("Nothing was written.", err=not dry_run)


def _change(change: FileEdit, dry_run: bool) -> None:
    verb = _DONE[change.action]
    if dry_run and change.action != "none":
        verb = f"Would {change.action}"
    hosts = f" ({', '.join(host.title for host in change.hosts)})" if change.hosts else ""
    click.echo(f"{click.style(f'{verb:9}', bold=True)} {_safe(_short(change.path))}{hosts}")
    if dry_run and change.action != "none":
        for line in [*_safe(change.diff()).split("\n"), ""]:
            click.secho(line, fg=_DIFF_COLOURS.get(line[:1]))


def findings(found: Iterable[Diagnosis], as_json: bool) -> bool:
    """Show each finding as it comes, and return whether none is a problem."""
    seen = []
    for finding in found:
        seen.append(finding)
        if not as_json:
            level = click.style(f"{finding.level:7}", fg=_LEVEL_COLOURS[finding.level])
            click.echo(f"{level}  {finding.subject:14}  {_safe(finding.message)}")
            if finding.fix:
                click.echo(f"{'':25}Fix: {_safe(finding.fix)}")
    healthy = all(finding.level != "problem" for finding in seen)
    if as_json:
        click.echo(json.dumps({"ok": healthy, "findings": [f._asdict() for f in seen]}, indent=2))
    return healthy
