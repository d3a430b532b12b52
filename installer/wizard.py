"""The questions of `setup` in a terminal. They make a plan; Ctrl-C raises KeyboardInterrupt."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import questionary
from questionary import Choice

from pibridge.config import Settings, legacy, load_project, load_settings
from pibridge.errors import PibridgeError, UsageError
from pibridge.installer import local_models, plans
from pibridge.installer.changes import FileEdit, InstallPlan, Kind
from pibridge.installer.hosts import HOSTS, Host
from pibridge.installer.project_commands import likely_format, likely_verify
from pibridge.installer.settings import (
    add_to_ladder,
    config_change,
    project_change,
    reviewer_change,
)
from pibridge.model.request import MAX_REWORK, NO_REVIEWER
from pibridge.pi import models
from pibridge.pi.install import install_runtime
from pibridge.system import paths
from pibridge.system.text import printable

_TICKING = "(space ticks, enter confirms)"
_TO_VERIFY = "Verify this repository's tasks with `{}`, unless they name a command?"
_TO_FORMAT = "Format the files that a worker changes, with `{}`?"


def interview(
    names: Sequence[str],
    scope: plans.Scope | None,
    parts: Collection[Kind],
    local: Sequence[str],
    *,
    force: bool,
    dry_run: bool,
) -> InstallPlan:
    targets = _targets(names, scope)
    plan = plans.setup(targets, parts, force)
    if "config" in parts and not plan.problems:
        chosen = _local_models(plan, local, force)
        for offer in (_commands, partial(_config, plan, chosen, dry_run)):
            try:
                if change := offer():
                    plan.add(change)
            except PibridgeError as error:  # the rest can be set up all the same
                plan.remarks.append(str(error))
    return plan


def _targets(names: Sequence[str], scope: plans.Scope | None) -> dict[Host, Path | None]:
    choices = [Choice(host.title, host, checked=host.detected) for host in HOSTS.values()]
    ticked = (
        plans.named(names)
        or questionary.checkbox(
            "Which hosts should delegate to Pi?",
            [*choices, Choice("None: only the command line", "")],
            validate=lambda ticked: bool(ticked) or "Tick at least one, with the space bar.",
            instruction=_TICKING,
        ).unsafe_ask()
    )
    hosts: list[Host] = [host for host in ticked if host]
    root = plans.project_root()
    global_only = [host.title for host in hosts if not host.project_files]
    if not scope and len(global_only) < len(hosts):
        exception = f"; global for {' and '.join(global_only)}" if global_only else ""
        scope = questionary.select(
            "Where?",
            [
                Choice("Global: in every project", "global"),
                Choice(printable(f"Project: only in {root}{exception}"), "project"),
            ],
        ).unsafe_ask()
    elif scope == "project" and global_only:
        raise UsageError(f"{global_only[0]} has no project settings. Give it --scope global.")
    return {host: root if scope == "project" and host.project_files else None for host in hosts}


def _local_models(plan: InstallPlan, names: Sequence[str], force: bool) -> list[str]:
    """Those that were chosen, and that the plan now adds to Pi."""
    found = local_models.find_offers(plan)
    chosen = local_models.named_offers(found, names, force=force)
    usable = [offer for offer in found if force or not offer.lacks_tools]
    if usable and not names:
        rows = [
            Choice(
                printable(f"{offer.id}  ({offer.description})"),
                offer,
                disabled=None if offer in usable else "not usable",
                checked=[offer] == usable,
            )
            for offer in found
        ]
        question = "Add these local models to Pi, and to the ladder?"
        chosen = questionary.checkbox(question, rows, instruction=_TICKING).unsafe_ask()
    elif not names:
        local_models.mention(plan, found)
    if chosen:
        local_models.add_to_pi(plan, chosen, lambda line: print(printable(line)))
    return [offer.id for offer in chosen]


def _commands() -> FileEdit | None:
    if not (root := paths.enclosing_checkout(Path.cwd())):
        return None
    project, chosen = load_project(root), {}
    offers = {
        "verify": (not project.verify and likely_verify(root), _TO_VERIFY),
        "format": (project.format is None and likely_format(root), _TO_FORMAT),
    }
    for key, (command, question) in offers.items():
        if command and _confirm(question.format(command)):
            chosen[key] = command
    return project_change(root, chosen) if chosen else None


def _reviewer(rungs: Sequence[str]) -> str | None:
    """The answer is kept either way, so that it is asked once."""
    if not rungs[1:]:
        return None
    question = f"Have {rungs[-1]} review each change that passes, before it is merged?"
    return rungs[-1] if _confirm(printable(question)) else NO_REVIEWER


def _confirm(question: str) -> bool:
    return bool(questionary.confirm(question, auto_enter=False).unsafe_ask())


def _pi(settings: Settings, dry_run: bool) -> models.Pi:
    try:
        return models.find_pi(settings.pi, cached=False)
    except UsageError:
        question = "No usable Pi was found. Download a private one now (about 350 MB)?"
        if settings.pi or dry_run:
            raise
        if not _confirm(question):
            raise
    install_runtime(print)
    return models.find_pi(None, cached=False)


def _config(plan: InstallPlan, local: Sequence[str], dry_run: bool) -> FileEdit | None:
    settings = load_settings()
    try:
        pi = _pi(settings, dry_run)
    except UsageError as error:
        plan.remarks.append(str(error))
        pi = None
    if not pi or paths.config_file().exists():
        if local:
            return add_to_ladder(local)
        reviewer = pi and not settings.reviewer and _reviewer(settings.escalation)
        return reviewer_change(reviewer) if reviewer else None
    others = sorted(
        local_models.ask_pi(pi).models, key=lambda m: (m.output_price, m.input_price, m.id)
    )
    offered = [*map(models.Model, local), *(model for model in others if model.id not in local)]
    if not offered:
        raise UsageError(
            f"Pi has no models yet. {local_models.how_to_add(pi)} Then run setup again."
        )
    carried: dict[str, Any] = {}
    if old := legacy.legacy_file():
        carried = legacy.read_legacy(old)[0]
        plan.remarks.append(f"The settings in {old} are carried over, and it is no longer read.")
    former = carried.get("default_model")
    keep = f"Keep {former}" if former else "Pi's own default"
    default = _pick("Which model should workers start with?", offered, keep, local) or former
    rungs = [default] if default else []
    while rungs and len(rungs) <= MAX_REWORK:
        taken = [settings.model_id(name) for name in rungs]
        rest = [model for model in offered if model.id not in taken]
        question = f"If {rungs[-1]} fails the check, escalate to?"
        if not (rung := rest and _pick(question, rest, "No further model", local)):
            break
        rungs.append(rung)
    chosen = {"default_model": default, "escalation": rungs if rungs[1:] else None}
    return config_change(carried | chosen | {"reviewer": _reviewer(rungs)}, local)


def _pick(question: str, offered: Sequence[models.Model], none: str, local: Sequence[str]) -> str:
    """The local models that were just added are the suggestion."""
    width = max(len(model.id) for model in offered)
    rows = [Choice(printable(f"{m.id:{width}}  {_price(m)}"), m.id) for m in offered]
    answer: str = questionary.select(
        printable(question),
        [Choice(printable(none), ""), *rows],
        default=next((row for row in rows if row.value in local), None),
        instruction="(type to filter)",
        use_search_filter=True,
        use_jk_keys=False,
    ).unsafe_ask()
    return answer


def _price(model: models.Model) -> str:
    if model.input_price or model.output_price:
        return f"${model.input_price:g} in, ${model.output_price:g} out per million tokens"
    return "local" if Settings().is_local(model.id) else "no price known"
