"""The server's entry in a host's file: putting it in, keeping it up to date, and taking it out.

What we want in the entry is told from what the user made of it. Its command starts this pibridge,
whatever the host's working directory and PATH. It names the environment variables that pibridge and
Pi read. Only `PLACES` are ever copied by value.

Codex is also made to wait for the server, so that its first request to the model has our tools. By
default it waits one second, which is about what the server needs on an idle machine. The only
setting for this is outside our entry, among the user's own. So our line carries a comment, and is
ours only while it has both that comment and our value.
"""

import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from pibridge.config import legacy
from pibridge.errors import Refused, UsageError
from pibridge.installer.changes import EditResult, FileEdit, on_document, read
from pibridge.installer.formats import Document, Unreadable
from pibridge.installer.hosts import HOSTS, SERVER, Host
from pibridge.installer.records import EntryRecord, InstallRecords, OriginalSpacing
from pibridge.system import files, paths

Entry = dict[str, Any]

SYSTEM_PATH = os.defpath if sys.platform == "win32" else "/usr/bin:/bin:/usr/sbin:/sbin"

# With other values, a host would have other tasks, limits or models than the command line.
PLACES = (
    *("PIBRIDGE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME"),
    *("PI_CODING_AGENT_DIR", *legacy.VARIABLES),
)
# From the source of pi-ai. A test compares these two lists with it.
_PROVIDERS_WITH_A_KEY = """
    AI_GATEWAY ANTHROPIC ANT_LING AZURE_OPENAI BASETEN CEREBRAS CLOUDFLARE DEEPSEEK FIREWORKS GEMINI
    GOOGLE_CLOUD GROQ KIMI LLAMA META MINIMAX MINIMAX_CN MISTRAL MOONSHOT NVIDIA OPENAI OPENCODE
    OPENROUTER QWEN_TOKEN_PLAN QWEN_TOKEN_PLAN_CN QWEN_TOKEN_PLAN_INDIVIDUAL
    QWEN_TOKEN_PLAN_INDIVIDUAL_CN QWEN_TOKEN_PLAN_TEAM QWEN_TOKEN_PLAN_TEAM_CN RADIUS TOGETHER
    TYPESAFE XAI XIAOMI XIAOMI_TOKEN_PLAN_AMS XIAOMI_TOKEN_PLAN_CN XIAOMI_TOKEN_PLAN_SGP ZAI
    ZAI_CODING_CN
"""
_PROVIDER_SETTINGS = """
    ANTHROPIC_AUTH_TOKEN ANTHROPIC_FEDERATION_RULE_ID ANTHROPIC_IDENTITY_TOKEN_FILE
    ANTHROPIC_OAUTH_TOKEN ANTHROPIC_ORGANIZATION_ID ANTHROPIC_SERVICE_ACCOUNT_ID
    ANTHROPIC_WORKSPACE_ID AWS_ACCESS_KEY_ID AWS_BEARER_TOKEN_BEDROCK
    AWS_CONTAINER_CREDENTIALS_FULL_URI AWS_CONTAINER_CREDENTIALS_RELATIVE_URI AWS_DEFAULT_REGION
    AWS_PROFILE AWS_REGION AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_WEB_IDENTITY_TOKEN_FILE
    AZURE_OPENAI_API_VERSION AZURE_OPENAI_BASE_URL AZURE_OPENAI_DEPLOYMENT_NAME_MAP
    AZURE_OPENAI_RESOURCE_NAME CLOUDFLARE_ACCOUNT_ID CLOUDFLARE_GATEWAY_ID COPILOT_GITHUB_TOKEN
    GCLOUD_PROJECT GOOGLE_APPLICATION_CREDENTIALS GOOGLE_CLOUD_LOCATION GOOGLE_CLOUD_PROJECT
    HF_TOKEN LLAMA_BASE_URL COMPOSIO_API_KEY AWS_BEDROCK_FORCE_CACHE AWS_BEDROCK_FORCE_HTTP1
    AWS_BEDROCK_SKIP_AUTH KIMI_CODE_OAUTH_HOST KIMI_OAUTH_HOST PI_OAUTH_CALLBACK_HOST
"""
_TOOL_SETTINGS = """
    PI_PACKAGE_DIR PI_OFFLINE PI_TELEMETRY PI_CACHE_RETENTION XDG_CACHE_HOME
    HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy NODE_EXTRA_CA_CERTS
    SSL_CERT_FILE VIRTUAL_ENV CONDA_PREFIX UV_CACHE_DIR PIP_CACHE_DIR npm_config_cache GOCACHE
    GOMODCACHE CARGO_TARGET_DIR NODE_COMPILE_CACHE GIT_CONFIG_GLOBAL GIT_CONFIG_NOSYSTEM
    CARGO_HOME POETRY_CACHE_DIR POETRY_VIRTUALENVS_PATH WORKON_HOME UV_PROJECT_ENVIRONMENT
"""
# These tell a process that it belongs to a task, which a host's server never does.
OF_ONE_TASK = (
    *("PIBRIDGE_TASK", "PIBRIDGE_PORT", "PIBRIDGE_GUARD", "PIBRIDGE_IMPORTS"),
    *("PIBRIDGE_CONFINE", "PIBRIDGE_SERVER", "PIBRIDGE_PACKAGES"),
)

# Not 0, for no limit: the wait covers every server, and one that hangs would then cost a minute.
WAIT_MS = 15_000
_MARK = "# added by pibridge"


class HostFile(NamedTuple):
    """A file that may hold our entry."""

    host: Host
    project: Path | None
    path: Path

    def record(self, records: InstallRecords) -> EntryRecord | None:
        found = records.files.get(str(self.path))
        return found if isinstance(found, EntryRecord) else None

    def document(self) -> Document:
        return Document.load(self.host.syntax, read(self.path))

    def inherited(self) -> Document:
        """The user-wide settings that a project's file overrides, as far as they can be read."""
        with suppress(Unreadable, Refused):
            if self.project and (user_wide := host_file_for(self.host, None)).path != self.path:
                return user_wide.document()
        return Document(self.host.syntax, "")

    def in_use(self) -> bool:
        """Whether it holds an entry of our name or, if it cannot be parsed, looks as if it does."""
        with suppress(Refused):
            try:
                return self.document().get(self.host.keys) is not None
            except Unreadable:
                return SERVER.encode() in (read(self.path) or b"")
        return False


def host_file_for(host: Host, project: Path | None) -> HostFile:
    """Of the files that the host reads: the one with our entry, else one that is there."""
    host_files = [HostFile(host, project, path) for path in host.files(project)]
    existing = [host_file for host_file in host_files if host_file.path.exists()]
    return next(filter(HostFile.in_use, existing), (existing or host_files)[0])


def survey(records: InstallRecords, projects: Iterable[Path | None]) -> list[HostFile]:
    """The recorded sites, and any others that are in use in these projects (None is global)."""
    host_files = {
        Path(path): HostFile(HOSTS[r.host], Path(r.project) if r.project else None, Path(path))
        for path, r in records.files.items()
        if isinstance(r, EntryRecord) and r.host in HOSTS
    }
    for project in projects:
        for host in HOSTS.values():
            for path in host.files(project):
                if path not in host_files and (host_file := HostFile(host, project, path)).in_use():
                    host_files[path] = host_file
    return list(host_files.values())


def snippet(host: Host) -> str:
    document = Document(host.syntax, "").put(host.keys, fresh_entry(host))
    return startup_wait_hint(host) + document.text.rstrip("\n")


def install(
    host_file: HostFile, records: InstallRecords, *, force: bool, only_refresh: bool = False
) -> FileEdit:
    host = host_file.host

    def decide(content: bytes | None, document: Document, found: Any) -> EditResult:
        blank = EntryRecord(host.name, str(host_file.project or ""))
        record = host_file.record(records) or blank
        if command_of(host, found):
            wanted, ours = refreshed_entry(host, found, record.written, force)
        elif only_refresh:
            return EditResult(content, None, _not_ours(host_file) if found is not None else "")
        elif found is None or force:
            wanted = ours = fresh_entry(host)
            document = document if found is None else document.drop(host.keys)
            made_table = host.table not in document.data
            record = replace(blank, made_file=content is None, made_table=made_table)
        else:
            raise Refused(
                f"{host_file.path} has a server named {SERVER} that does not start pibridge. "
                "Rename it, or replace it with --force."
            )
        if value := unwritable(host, ours):
            raise Refused(f"{host.title} would misread {value!a}. Rename that folder.")
        edited = document.put(host.keys, wanted)
        if found is None and content is not None:
            undone = _without_entry(edited, host, record).encode()
            record = replace(record, seam=OriginalSpacing.between(undone, content))
        if host.startup_wait_key:
            edited = with_startup_wait(host, edited, host_file.inherited())
        note = f"{host_file.path} {lax_json(host)}. Remove them." if edited.too_lax else ""
        return EditResult(edited.encode(), replace(record, written=ours), note)

    pasteable = not unwritable(host, fresh_entry(host))
    return _change(
        host_file, decide, f"Or put this in by hand:\n\n{snippet(host)}" if pasteable else ""
    )


def remove(host_file: HostFile, records: InstallRecords) -> FileEdit:
    def decide(content: bytes | None, document: Document, found: Any) -> EditResult:
        # The reverse of the order in which they went in, so that the seam still fits.
        document = without_startup_wait(host_file.host, document)
        if not command_of(host_file.host, found):
            left = None if content is None else document.encode()
            return EditResult(left, None, _not_ours(host_file) if found is not None else "")
        record = host_file.record(records) or EntryRecord(host_file.host.name, "")
        rest = _without_entry(document, host_file.host, record)
        # OpenCode adds `$schema` to any file that it loads.
        if record.made_file and rest.data.keys() <= {"$schema"} and not rest.comments:
            return EditResult(None)
        return EditResult(record.seam.mend(rest.encode()) if record.seam else rest.encode())

    return _change(
        host_file, decide, f"Or delete `{'.'.join(host_file.host.keys)}` from it by hand."
    )


def lax_json(host: Host) -> str:
    return f"has comments or trailing commas, and {host.title} expects plain JSON"


def _without_entry(document: Document, host: Host, record: EntryRecord) -> Document:
    rest = document.drop(host.keys)
    if record.made_table and rest.data.get(host.table) == {}:
        smaller = rest.drop((host.table,))
        # Comments that the user put beside our entry keep their table.
        if smaller.comments == rest.comments:
            return smaller
    return rest


def _not_ours(host_file: HostFile) -> str:
    return f"Left the server named {SERVER} in {host_file.path} alone: it does not start pibridge."


def _change(
    host_file: HostFile, decide: Callable[[bytes | None, Document, Any], EditResult], by_hand: str
) -> FileEdit:
    def with_entry(content: bytes | None, document: Document) -> EditResult:
        return decide(content, document, document.get(host_file.host.keys))

    parsing = on_document(host_file.path, host_file.host.syntax, with_entry)
    return FileEdit(
        host_file.path, "mcp", parsing, [host_file.host], not host_file.project, by_hand
    )


class ServerCommand(NamedTuple):
    launcher: list[str]
    max_wait: str | None
    options: list[str]  # any others that follow `serve`

    @property
    def words(self) -> list[str]:
        wait = ["--max-wait", self.max_wait] if self.max_wait else []
        return [*self.launcher, "serve", *wait, *self.options]


def command_of(host: Host, entry: object) -> ServerCommand | None:
    """The entry's command if it starts pibridge, which is what makes an entry ours."""
    if not isinstance(entry, dict):
        return None
    command, args = entry.get("command"), entry.get("args", [])
    words = command if host.command_is_list else isinstance(args, list) and [command, *args]
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        return None
    for at in range(1, len(words)):
        if words[at] == "serve" and re.search(r"(?i)(^|[/\\])pibridge(\.exe|@.*)?$", words[at - 1]):
            return ServerCommand(words[:at], *_split_wait(words[at + 1 :]))
    return None


def _split_wait(options: list[str]) -> tuple[str | None, list[str]]:
    for at, word in enumerate(options):
        if word.startswith("--max-wait="):
            return word.partition("=")[2], options[:at] + options[at + 1 :]
        if word == "--max-wait" and options[at + 1 :]:
            return options[at + 1], options[:at] + options[at + 2 :]
    return None, options


def call_limit(host: Host, entry: Entry) -> float:
    """The seconds after which the host gives up on a call."""
    timeout = entry.get(host.timeout_key or "")
    if isinstance(timeout, int | float) and 0 < timeout < 1e12:
        return timeout / host.timeout_units
    return host.call_limit


def table_of(entry: Entry, key: str) -> dict[str, Any]:
    value = entry.get(key)
    return value if isinstance(value, dict) else {}


def listed_names(entry: Entry) -> list[Any]:
    value = entry.get("env_vars")
    return value if isinstance(value, list) else []


def fresh_entry(host: Host, limit: float | None = None) -> Entry:
    """The entry for this machine. `limit` is a call limit that the user chose."""
    limit = limit or (host.raised_limit if host.timeout_key else host.call_limit)
    wait = max(1, int(limit - min(30, limit / 6)))
    entry = {**host.constants, **_spelled(host, ServerCommand(launcher(), f"{wait}s", []))}
    if host.timeout_key:
        entry[host.timeout_key] = host.raised_limit * host.timeout_units
    entry |= {key: list(values) for key, values in host.direct_calls.items()}
    if host.environment == "desktop":
        entry[host.env_key] = {"PATH": lasting_path(), **place_variables()}
    elif host.environment == "listed":
        entry["env_vars"] = forwarded_variables()
    return entry


def refreshed_entry(host: Host, found: Entry, written: Entry, force: bool) -> tuple[Entry, Entry]:
    """`found` brought up to date, and our own part of that.

    A value that differs from what we last wrote is the user's, and stays unless forced.
    """

    def users(now: object, then: object) -> bool:
        return not force and now is not None and now != then

    key = host.timeout_key or ""
    own_timeout = users(found.get(key), written.get(key))
    ours = fresh_entry(host, call_limit(host, found) if own_timeout else None)
    entry = found | ours
    for name in (key, *host.direct_calls):
        if users(found.get(name), written.get(name)):
            entry[name] = found[name]

    now, then, new = (command_of(host, each) for each in (found, written, ours))
    assert now and new
    chosen = users(now.launcher, then and then.launcher) and shutil.which(now.launcher[0])
    if not then and len(now.launcher) == 1 and os.path.isabs(now.launcher[0]):
        chosen = False  # written by a `setup` that left no record here, such as a teammate's
    own_wait = users(now.max_wait, then and then.max_wait)
    command = ServerCommand(
        now.launcher if chosen else new.launcher,
        now.max_wait if own_wait else new.max_wait,
        now.options,
    )
    if command != now:
        entry |= _spelled(host, command)
    else:
        entry |= {name: found[name] for name in _spelled(host, command)}

    if host.env_key in ours:
        env, old, wanted = (table_of(each, host.env_key) for each in (found, written, ours))
        entry[host.env_key] = wanted | {
            name: value
            for name, value in env.items()
            if value != old.get(name) and not (force and name in wanted)
        }
    if "env_vars" in ours:
        names = listed_names(found)
        entry["env_vars"] = [name for name in ours["env_vars"] if name not in names] + names
    return entry, ours


def unwritable(host: Host, entry: Entry) -> str | None:
    """A value of ours that the host would not read as it is."""
    command = command_of(host, entry)
    assert command
    pattern = "|".join(filter(None, [r"[\ud800-\udfff]", host.reference]))
    values = [*command.launcher, *table_of(entry, host.env_key).values()]
    return next((value for value in values if re.search(pattern, value)), None)


def _spelled(host: Host, command: ServerCommand) -> Entry:
    words = command.words
    return {"command": words} if host.command_is_list else {"command": words[0], "args": words[1:]}


def launcher() -> list[str]:
    """Symlinks stay unresolved: a package manager's link outlives the version behind it."""
    own = shutil.which("pibridge", path=sysconfig.get_path("scripts"))
    by_name = Path(sys.argv[0]).name in ("pibridge", "pibridge.exe")
    script = (by_name and shutil.which(sys.argv[0])) or own
    if not script:
        return [sys.executable, "-P", "-m", "pibridge"]
    spellings = (shutil.which("pibridge", path=folder) for folder in os.get_exec_path())
    same = [path for path in spellings if path and os.path.samefile(path, script)]
    return [os.path.abspath(next(filter(os.path.islink, [*same, script]), script))]


def is_disposable() -> bool:
    """Whether pibridge runs from a cache, as it does under `uvx` and `pipx run`."""
    return any((folder / "CACHEDIR.TAG").exists() for folder in Path(sys.prefix).parents)


def lasting_path() -> str:
    """This shell's PATH for a desktop app, whose own lacks Pi, Node and the verify commands."""
    # An activated environment belongs to one project, and the entry serves them all.
    activated = os.environ.get("VIRTUAL_ENV")
    needed = {os.path.dirname(path) for name in ("pi", "node") if (path := shutil.which(name))}
    folders = [
        # fnm makes a link for each shell, and removes it with the shell.
        os.path.realpath(folder) if "fnm_multishells" in folder else folder
        for folder in [*os.get_exec_path(), *SYSTEM_PATH.split(os.pathsep)]
        if os.path.isabs(folder) and os.path.isdir(folder)
        if folder in needed or not (activated and Path(folder).is_relative_to(activated))
    ]
    return os.pathsep.join(dict.fromkeys(folders))


def credential_variables() -> list[str]:
    """What Pi's built-in providers read, and what the user's own settings refer to."""
    names = [f"{provider}_API_KEY" for provider in _PROVIDERS_WITH_A_KEY.split()]
    names += [*_PROVIDER_SETTINGS.split(), *_referred_to()]
    return [name for name in dict.fromkeys(names) if name not in (*OF_ONE_TASK, "HOME", "PATH")]


def forwarded_variables() -> list[str]:
    return list(dict.fromkeys([*PLACES, *_TOOL_SETTINGS.split(), *credential_variables()]))


def place_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in PLACES if os.environ.get(name)}


def _referred_to() -> list[str]:
    agent, names = paths.pi_agent_dir(), set()
    for path in (agent / "models.json", agent / "auth.json", paths.config_file()):
        with suppress(UsageError):  # `doctor` reports a file that cannot be read
            text = files.read_settings(path).replace("$$", "")
            # A name in the middle of a word could be a piece of a literal key.
            found = re.findall(r"\$\{(\w+)\}|(?<!\w)\$([A-Z_][A-Z0-9_]*)\b", text, re.ASCII)
            names |= {braced or bare for braced, bare in found}
    return sorted(names)


def lacks_startup_wait(host: Host, document: Document) -> bool:
    return host.startup_wait_key is not None and host.startup_wait_key not in document.data


def with_startup_wait(host: Host, document: Document, inherited: Document) -> Document:
    """`inherited` is the file whose settings `document` overrides: the user's value there holds."""
    assert host.startup_wait_key
    if not lacks_startup_wait(host, without_startup_wait(host, inherited)):
        return without_startup_wait(host, document)
    if lacks_startup_wait(host, document):
        return document.put_with_comment((host.startup_wait_key,), WAIT_MS, _MARK)
    return document


def without_startup_wait(host: Host, document: Document) -> Document:
    key = host.startup_wait_key
    if key and document.get((key,)) == WAIT_MS and document.comment_on((key,)) == _MARK:
        return document.drop((key,))
    return document


def startup_wait_hint(host: Host) -> str:
    """For an entry that is pasted. As a live line, it would fall into the table above it."""
    key = host.startup_wait_key
    return f"# Above the file's first table, also put: {key} = {WAIT_MS}\n" if key else ""
