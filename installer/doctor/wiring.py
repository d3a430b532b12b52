"""The checks of each host's entry and skill."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress

from pibridge.config import parse_duration
from pibridge.errors import PibridgeError, Refused, UsageError
from pibridge.installer import entry, launcher, plans, records, servers, skill, startup, variables
from pibridge.installer.changes import read
from pibridge.installer.doctor import host_environment
from pibridge.installer.doctor.findings import Finding, from_error
from pibridge.installer.formats import Document, Unreadable
from pibridge.installer.hosts import HOSTS, SERVER, Host
from pibridge.installer.servers import Site
from pibridge.system import paths

_UPDATE = "Run `pibridge update`, with --force if you set that value yourself."
_DEFAULT_WAIT = "25s"


def examine(*, probe: bool) -> Iterator[Finding]:
    try:
        known = records.load()
    except Refused as error:
        yield from_error("hosts", error)
        return
    root = plans.project_root()
    sites = [s for s in servers.survey(known, [None, root]) if s.project in (None, root)]
    for host in HOSTS.values():
        own = [site for site in sites if site.host is host and site.in_use()]
        for site in own:
            try:
                yield from _site(site, known, probe)
            except Unreadable as error:
                yield Finding("problem", host.name, f"{site.path} {error}", "Correct that.")
        if own:
            yield from _skill(host, known)
        elif host.detected:
            yield Finding("warning", host.name, "found, but not set up", _setup(host))
    if not sites and not any(host.detected for host in HOSTS.values()):
        yield Finding("warning", "hosts", "none is set up", "Run `pibridge setup`.")


def _setup(host: Host, more: str = "") -> str:
    return f"Run `pibridge setup --host {host.name}{more}`."


def _site(site: Site, known: records.Records, probe: bool) -> Iterator[Finding]:
    host, document = site.host, site.document()
    found = document.get(host.keys)
    if not (command := entry.command_of(host, found)):
        message = f"the server named {SERVER} in {site.path} does not start pibridge"
        scope = "project" if site.project else "global"
        yield Finding("problem", host.name, message, _setup(host, f" --scope {scope} --force"))
        return
    env = host_environment.environment(host, found)
    words = [host_environment.expanded(host, word) for word in command.words]
    program = shutil.which(words[0], path=env["PATH"])
    faults = [
        *_launcher(site, command, program),
        *_settings(site, found, command),
        *_startup(site, document),
        *_environment(host, env),
        *_trust(site),
    ]
    if document.too_lax:
        message = f"{site.path} {servers.lax_json(host)}"
        faults.append(Finding("problem", host.name, message, "Remove them."))
    if all(fault.level != "problem" for fault in faults):
        yield Finding("ok", host.name, f"entry in {site.path}")
    yield from faults
    record = site.record(known)
    written = record.written if record else {}
    starts_as_written = all(
        found.get(k) == written.get(k) for k in ("command", "args", host.env_key)
    )
    if probe and site.project and not starts_as_written:
        # It may have come with the repository, and could run anything.
        message = f"not probed: the entry in {site.path} is not as this machine's `setup` wrote it"
        fix = (
            "Read it. To replace it, run `pibridge remove mcp` and `add mcp` with --scope project."
        )
        yield Finding("warning", host.name, message, fix)
    elif probe and program:
        from pibridge.installer.doctor.probe import start

        yield from start(site, [program, *words[1:]], env)


def _launcher(site: Site, command: entry.Command, program: str | None) -> Iterator[Finding]:
    name, ours = site.host.name, launcher.launcher()
    if not program:
        message = f"the entry in {site.path} starts {command.launcher[0]}, which is not there"
        yield Finding("problem", name, message, "Run `pibridge update`.")
    elif len(command.launcher) == 1 and os.path.realpath(program) != os.path.realpath(ours[0]):
        message = f"the entry starts {program}, which is not this pibridge"
        yield Finding("warning", name, message, _UPDATE)


def _settings(site: Site, found: entry.Entry, command: entry.Command) -> Iterator[Finding]:
    host = site.host
    if found.get("enabled") is False or found.get("disabled") is True:
        yield Finding("warning", host.name, "the entry is disabled", f"Enable it in {site.path}.")
    wait, limit = command.max_wait or _DEFAULT_WAIT, entry.call_limit(host, found)
    try:
        if parse_duration(wait) >= limit:
            message = f"--max-wait is {wait}, but {host.title} gives up after {limit:g} s"
            yield Finding("problem", host.name, message, _UPDATE)
    except UsageError:
        yield Finding("problem", host.name, f"--max-wait {wait} is not a time", _UPDATE)


def _startup(site: Site, document: Document) -> Iterator[Finding]:
    host = site.host
    if startup.is_missing(host, document) and startup.is_missing(host, site.inherited()):
        message = (
            f"{site.path} lacks `{host.startup_wait_key}`, "
            f"so {host.title} may send its first request without the tools"
        )
        yield Finding("warning", host.name, message, "Run `pibridge update`.")


def _environment(host: Host, env: Mapping[str, str]) -> Iterator[Finding]:
    shell = variables.places()
    if differing := [name for name in shell if env.get(name) != shell[name]]:
        message = f"{', '.join(differing)} will differ from this shell's, so tasks or settings will"
        yield Finding("problem", host.name, message, _UPDATE)
    lost = [
        name
        for name in ("git", "pi", "node")
        if shutil.which(name) and not shutil.which(name, path=env["PATH"])
    ]
    if lost:
        yield Finding("problem", host.name, f"its PATH lacks {', '.join(lost)}", _UPDATE)
    if keys := [n for n in variables.credentials() if os.environ.get(n) and not env.get(n)]:
        message = f"{', '.join(keys)} will not arrive"
        fix = "Run `pibridge update`."
        if host.environment == "desktop":
            message += f", unless {host.title} takes on your shell's variables"
            fix = f"Store keys with Pi's /login, which keeps them in {paths.pi_agent_dir()}."
        yield Finding("warning", host.name, message, fix)


def _trust(site: Site) -> Iterator[Finding]:
    host = site.host
    if not site.project or not host.trusts:
        return
    with suppress(Unreadable, Refused):
        document = servers.site_for(host, None).document()
        for folder in (site.project, *site.project.parents):
            for spelling in (str(folder), folder.as_posix()):
                decided = document.get(("projects", spelling))
                if isinstance(decided, dict) and host.trusts(decided):
                    return
    message = f"{host.title} does not trust {site.project} yet, so it ignores the entry"
    yield Finding(
        "warning", host.name, message, f"Start {host.title} there, then {host.trust_step}."
    )


def _skill(host: Host, known: records.Records) -> Iterator[Finding]:
    places = (None, plans.project_root())
    copies = {copy.path: copy for copy in (skill.copy_for(host, at) for at in places) if copy}
    try:
        states = {path: copy.state(read(path), known) for path, copy in copies.items()}
    except PibridgeError as error:
        yield from_error(host.name, error)
        return
    if set(states.values()) == {"missing"}:
        fix = f"Run `pibridge add skill --host {host.name}`."
        yield Finding("warning", host.name, "the skill is not installed", fix)
    for path, state in states.items():
        if state == "old":
            message = f"the skill in {path.parent} is out of date"
            yield Finding("warning", host.name, message, "Run `pibridge update`.")
        elif state != "missing":
            edits = ", with your edits" if state == "edited" else ""
            yield Finding("ok", host.name, f"skill in {path.parent}{edits}")
