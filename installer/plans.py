"""What `setup`, `update` and `uninstall` would change. Nothing here writes."""

import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, NoReturn

from pibridge.errors import UsageError
from pibridge.installer import host_config, local_models, records, settings, skill
from pibridge.installer.changes import InstallPlan, Kind
from pibridge.installer.hosts import HOSTS, Host
from pibridge.system import paths

Scope = Literal["project", "global"]


def project_root() -> Path:
    return paths.enclosing_checkout(Path.cwd()) or Path.cwd().resolve()


def named(names: Sequence[str]) -> list[Host]:
    if unknown := [name for name in names if name not in HOSTS]:
        raise UsageError(
            f"Unknown host {unknown[0]!r}. Use one of: {', '.join(HOSTS)}. "
            "For any other client, `pibridge setup --print` gives an entry to paste."
        )
    return [HOSTS[name] for name in dict.fromkeys(names)]


def unattended(names: Sequence[str], scope: Scope | None) -> dict[Host, Path | None]:
    """Each host to set up, with its project or None: those named, else those found."""
    project = project_root() if scope == "project" else None
    hosts = named(names) or [h for h in HOSTS.values() if h.detected and h.files(project)]
    for host in hosts:
        if not host.files(project):
            raise UsageError(f"{host.title} has no project settings. Give it --scope global.")
    return dict.fromkeys(hosts, project)


def refuse_for_want_of_a_host(plan: InstallPlan) -> NoReturn:
    remedy = f"Found no host. Name one with --host: {', '.join(HOSTS)}."
    raise UsageError("\n".join([remedy, *plan.remarks]))


def setup(targets: dict[Host, Path | None], parts: Collection[Kind], force: bool) -> InstallPlan:
    plan, known = InstallPlan(), records.load()
    for host, project in targets.items() if "mcp" in parts else ():
        plan.add(host_config.install(host_config.host_file_for(host, project), known, force=force))
    for host, project in targets.items():
        if "skill" in parts and (copy := skill.copy_for(host, project)):
            plan.add(skill.install(copy, known, force=force))
        elif "mcp" not in parts:
            plan.remarks.append(f"{host.title} reads no skills from disk.")
        trust = f", then {host.trust_step}" if project and host.trust_step else ""
        plan.next_steps.append(f"{host.title}: restart it{trust}.")
    if "mcp" in parts and any(targets.values()):
        plan.remarks.append(
            "A project entry holds paths of this machine, such as "
            f"{host_config.launcher()[0]}, which "
            "teammates won't have. Keep it out of git, or have them run `pibridge update`."
        )
    if "mcp" in parts and host_config.is_disposable():
        plan.remarks.append(
            "This pibridge runs from a cache, and its entries will break when that is cleaned. "
            "Install it with `uv tool install` or `pipx install`, then run `pibridge update`."
        )
    return plan


def add_local_models(
    plan: InstallPlan, names: Sequence[str], force: bool, say: Callable[[str], object]
) -> None:
    """For a `setup` that asks nothing. With no `names`, it only says what there is."""
    found = local_models.find_offers(plan)
    if chosen := local_models.named_offers(found, names, force=force):
        local_models.add_to_pi(plan, chosen, say)
        plan.add(settings.add_to_ladder([offer.id for offer in chosen]))
    else:
        local_models.mention(plan, found)


class InstallSelection(NamedTuple):
    """Which installed things a command is about. No hosts or no scope means all."""

    hosts: Sequence[Host] = ()
    scope: Scope | None = None

    def covers(self, project: Path | None) -> bool:
        return not self.scope or project == (project_root() if self.scope == "project" else None)

    def host_files(self, known: records.InstallRecords) -> list[host_config.HostFile]:
        return [
            host_file
            for host_file in host_config.survey(known, [None, project_root()])
            if self.covers(host_file.project) and (not self.hosts or host_file.host in self.hosts)
        ]

    def copies(self, known: records.InstallRecords) -> list[skill.SkillCopy]:
        folders = {host.skills for host in self.hosts or HOSTS.values()}
        return [
            copy
            for copy in skill.survey(known, [None, project_root()])
            if self.covers(copy.project) and copy.host.skills in folders
        ]


def update(selection: InstallSelection, force: bool) -> InstallPlan:
    plan, known = InstallPlan(), records.load()
    for host_file in selection.host_files(known):
        plan.add(host_config.install(host_file, known, force=force, only_refresh=True))
    changed = [h for change in plan.changes if change.action != "none" for h in change.hosts]
    plan.next_steps += [f"{host.title}: restart it." for host in dict.fromkeys(changed)]
    for copy in selection.copies(known):
        plan.add(skill.install(copy, known, force=force, only_refresh=True))
    if not plan.changes and not plan.problems:
        plan.remarks.append("Nothing is installed. Run `pibridge setup`.")
    return plan


def uninstall(selection: InstallSelection, parts: Collection[Kind], force: bool) -> InstallPlan:
    plan, known = InstallPlan(), records.load()
    leaving = selection.host_files(known) if "mcp" in parts else []
    for host_file in leaving:
        plan.add(host_config.remove(host_file, known))
    staying = [
        host_file
        for host_file in InstallSelection().host_files(known)
        if host_file not in leaving and host_file.in_use()
    ]
    for copy in selection.copies(known):
        users = ", ".join(dict.fromkeys(s.host.title for s in staying if _reads(s, copy)))
        if "skill" in parts:
            plan.add(change := skill.remove(copy, known, force=force))
            if users and change.action == "delete":
                plan.remarks.append(
                    f"The skill in {copy.path.parent} is still used by {users}. "
                    "`pibridge add skill` brings it back."
                )
        elif not users and copy.path.exists():
            plan.remarks.append(
                f"The skill stays in {copy.path.parent}; `pibridge remove skill` removes it."
            )
    if "models" in parts and not selection.hosts and not selection.scope:
        local_models.take_out(plan, known)
    return plan


def _reads(host_file: host_config.HostFile, copy: skill.SkillCopy) -> bool:
    looks_in = filter(
        None, (skill.copy_for(host_file.host, place) for place in (None, copy.project))
    )
    nearby = not host_file.project or not copy.project or host_file.project == copy.project
    return nearby and os.path.realpath(copy.path) in {os.path.realpath(c.path) for c in looks_in}
