"""The checks of each host's entry and skill, in the environment that the host would give it."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress

from pibridge.config import parse_duration
from pibridge.errors import PibridgeError, Refused, UsageError
from pibridge.installer import host_config, plans, records, skill
from pibridge.installer.changes import read
from pibridge.installer.doctor.result import Diagnosis, from_error
from pibridge.installer.formats import Document, Unreadable
from pibridge.installer.host_config import HostFile
from pibridge.installer.hosts import HOSTS, SERVER, Host
from pibridge.system import paths

_UPDATE = "Run `pibridge update`, with --force if you set that value yourself."
_DEFAULT_WAIT = "25s"

_ALWAYS_PASSED = """
    HOME USER LOGNAME SHELL LANG LC_ALL TMPDIR
    APPDATA COMSPEC LOCALAPPDATA PATHEXT SYSTEMDRIVE SYSTEMROOT TEMP USERNAME USERPROFILE
"""


def examine(*, probe: bool) -> Iterator[Diagnosis]:
    try:
        known = records.load()
    except Refused as error:
        yield from_error("hosts", error)
        return
    root = plans.project_root()
    host_files = [s for s in host_config.survey(known, [None, root]) if s.project in (None, root)]
    for host in HOSTS.values():
        own = [
            host_file for host_file in host_files if host_file.host is host and host_file.in_use()
        ]
        for host_file in own:
            try:
                yield from _site(host_file, known, probe)
            except Unreadable as error:
                yield Diagnosis("problem", host.name, f"{host_file.path} {error}", "Correct that.")
        if own:
            yield from _skill(host, known)
        elif host.detected:
            yield Diagnosis("warning", host.name, "found, but not set up", _setup(host))
    if not host_files and not any(host.detected for host in HOSTS.values()):
        yield Diagnosis("warning", "hosts", "none is set up", "Run `pibridge setup`.")


def _setup(host: Host, more: str = "") -> str:
    return f"Run `pibridge setup --host {host.name}{more}`."


def _site(host_file: HostFile, known: records.InstallRecords, probe: bool) -> Iterator[Diagnosis]:
    host, document = host_file.host, host_file.document()
    found = document.get(host.keys)
    if not (command := host_config.command_of(host, found)):
        message = f"the server named {SERVER} in {host_file.path} does not start pibridge"
        scope = "project" if host_file.project else "global"
        yield Diagnosis("problem", host.name, message, _setup(host, f" --scope {scope} --force"))
        return
    env = host_environment(host, found)
    words = [expanded(host, word) for word in command.words]
    program = shutil.which(words[0], path=env["PATH"])
    record = host_file.record(known)
    written = record.written if record else {}
    faults = [
        *_launcher(host_file, command, program),
        *_settings(host_file, found, command),
        *_direct_calls(host_file, found),
        *_old_limit(host, found, written),
        *_startup(host_file, document),
        *_environment(host, env),
        *_trust(host_file),
    ]
    if document.too_lax:
        message = f"{host_file.path} {host_config.lax_json(host)}"
        faults.append(Diagnosis("problem", host.name, message, "Remove them."))
    if all(fault.level != "problem" for fault in faults):
        yield Diagnosis("ok", host.name, f"entry in {host_file.path}")
    yield from faults
    starts_as_written = all(
        found.get(k) == written.get(k) for k in ("command", "args", host.env_key)
    )
    if probe and host_file.project and not starts_as_written:
        # It may have come with the repository, and could run anything.
        message = (
            f"not probed: the entry in {host_file.path} is not as this machine's `setup` wrote it"
        )
        fix = (
            "Read it. To replace it, run `pibridge remove mcp` and `add mcp` with --scope project."
        )
        yield Diagnosis("warning", host.name, message, fix)
    elif probe and program:
        from pibridge.installer.doctor.probe import start

        yield from start(host_file, [program, *words[1:]], env)


def _launcher(
    host_file: HostFile, command: host_config.ServerCommand, program: str | None
) -> Iterator[Diagnosis]:
    name, ours = host_file.host.name, host_config.launcher()
    if not program:
        message = f"the entry in {host_file.path} starts {command.launcher[0]}, which is not there"
        yield Diagnosis("problem", name, message, "Run `pibridge update`.")
    elif len(command.launcher) == 1 and os.path.realpath(program) != os.path.realpath(ours[0]):
        message = f"the entry starts {program}, which is not this pibridge"
        yield Diagnosis("warning", name, message, _UPDATE)


def _settings(
    host_file: HostFile, found: host_config.Entry, command: host_config.ServerCommand
) -> Iterator[Diagnosis]:
    host = host_file.host
    if found.get("enabled") is False or found.get("disabled") is True:
        yield Diagnosis(
            "warning", host.name, "the entry is disabled", f"Enable it in {host_file.path}."
        )
    wait, limit = command.max_wait or _DEFAULT_WAIT, host_config.call_limit(host, found)
    try:
        if parse_duration(wait) >= limit:
            message = f"--max-wait is {wait}, but {host.title} gives up after {limit:g} s"
            yield Diagnosis("problem", host.name, message, _UPDATE)
    except UsageError:
        yield Diagnosis("problem", host.name, f"--max-wait {wait} is not a time", _UPDATE)


def _direct_calls(host_file: HostFile, found: host_config.Entry) -> Iterator[Diagnosis]:
    host = host_file.host
    for key, wanted in host.direct_calls.items():
        given = found.get(key)
        if not isinstance(given, list) or any(value not in given for value in wanted):
            message = (
                f"the entry in {host_file.path} lacks `{key} = {json.dumps(wanted)}`, so "
                f"{host.title} may spend model requests on finding the tools and waiting for them"
            )
            yield Diagnosis("warning", host.name, message, _UPDATE)


def _old_limit(
    host: Host, found: host_config.Entry, written: host_config.Entry
) -> Iterator[Diagnosis]:
    """A low limit that an earlier release wrote. One that the user chose is no fault."""
    key, limit = host.timeout_key, host_config.call_limit(host, found)
    if key and key in written and found.get(key) == written[key] and limit < host.raised_limit:
        message = f"a call can wait for only {limit:g} s, where {host.raised_limit} s are possible"
        yield Diagnosis("warning", host.name, message, "Run `pibridge update`.")


def _startup(host_file: HostFile, document: Document) -> Iterator[Diagnosis]:
    host = host_file.host
    if host_config.lacks_startup_wait(host, document) and host_config.lacks_startup_wait(
        host, host_file.inherited()
    ):
        message = (
            f"{host_file.path} lacks `{host.startup_wait_key}`, "
            f"so {host.title} may send its first request without the tools"
        )
        yield Diagnosis("warning", host.name, message, "Run `pibridge update`.")


def _environment(host: Host, env: Mapping[str, str]) -> Iterator[Diagnosis]:
    shell = host_config.place_variables()
    if differing := [name for name in shell if env.get(name) != shell[name]]:
        message = f"{', '.join(differing)} will differ from this shell's, so tasks or settings will"
        yield Diagnosis("problem", host.name, message, _UPDATE)
    lost = [
        name
        for name in ("git", "pi", "node")
        if shutil.which(name) and not shutil.which(name, path=env["PATH"])
    ]
    if lost:
        yield Diagnosis("problem", host.name, f"its PATH lacks {', '.join(lost)}", _UPDATE)
    if keys := [
        n for n in host_config.credential_variables() if os.environ.get(n) and not env.get(n)
    ]:
        message = f"{', '.join(keys)} will not arrive"
        fix = "Run `pibridge update`."
        if host.environment == "desktop":
            message += f", unless {host.title} takes on your shell's variables"
            fix = f"Store keys with Pi's /login, which keeps them in {paths.pi_agent_dir()}."
        yield Diagnosis("warning", host.name, message, fix)


def _trust(host_file: HostFile) -> Iterator[Diagnosis]:
    host = host_file.host
    if not host_file.project or not host.trusts:
        return
    with suppress(Unreadable, Refused):
        document = host_config.host_file_for(host, None).document()
        for folder in (host_file.project, *host_file.project.parents):
            for spelling in (str(folder), folder.as_posix()):
                decided = document.get(("projects", spelling))
                if isinstance(decided, dict) and host.trusts(decided):
                    return
    message = f"{host.title} does not trust {host_file.project} yet, so it ignores the entry"
    yield Diagnosis(
        "warning", host.name, message, f"Start {host.title} there, then {host.trust_step}."
    )


def _skill(host: Host, known: records.InstallRecords) -> Iterator[Diagnosis]:
    places = (None, plans.project_root())
    copies = {copy.path: copy for copy in (skill.copy_for(host, at) for at in places) if copy}
    try:
        states = {path: copy.state(read(path), known) for path, copy in copies.items()}
    except PibridgeError as error:
        yield from_error(host.name, error)
        return
    if set(states.values()) == {"missing"}:
        fix = f"Run `pibridge add skill --host {host.name}`."
        yield Diagnosis("warning", host.name, "the skill is not installed", fix)
    for path, state in states.items():
        if state == "old":
            message = f"the skill in {path.parent} is out of date"
            yield Diagnosis("warning", host.name, message, "Run `pibridge update`.")
        elif state != "missing":
            edits = ", with your edits" if state == "edited" else ""
            yield Diagnosis("ok", host.name, f"skill in {path.parent}{edits}")


def expanded(host: Host, value: str) -> str:
    if not host.reference:
        return value

    def lookup(found: re.Match[str]) -> str:
        default = found[0][:-1].partition(":-")[2]
        return os.environ.get(found[1]) or default

    return re.sub(host.reference, lookup, value)


def host_environment(host: Host, found: host_config.Entry) -> dict[str, str]:
    """A desktop host is taken to be started from its icon, and the others from this shell."""
    passed = _ALWAYS_PASSED.split()
    if host.environment == "inherited":
        passed = list(os.environ)
    elif host.environment == "listed":
        passed += [
            "PATH",
            "TERM",
            *(n for n in host_config.listed_names(found) if isinstance(n, str)),
        ]
    env = {"PATH": host_config.SYSTEM_PATH} | {n: os.environ[n] for n in passed if n in os.environ}
    for name, value in host_config.table_of(found, host.env_key).items():
        env[name.upper() if sys.platform == "win32" else name] = expanded(host, str(value))
    return env
