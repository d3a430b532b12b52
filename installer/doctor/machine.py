"""The checks that concern no host: programs, settings, sandbox, disk, Pi and models.

Those of the models include the local servers behind them. The chat and the cluster are checked for
a user who has set them. For the chat, nothing is opened or sent.
"""

import os
import shutil
import socket
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from pibridge.cluster import machines
from pibridge.cluster.machines import Roster
from pibridge.config import Settings, legacy, load_project, load_settings, parsing
from pibridge.config.chat import PATH, Chat
from pibridge.config.project import PROJECT_FILE
from pibridge.config.settings import settings_file
from pibridge.errors import PibridgeError, Refused, StoreBusy, UsageError
from pibridge.git.command import require_git
from pibridge.installer import local_models, local_servers, models_json
from pibridge.installer.doctor.result import Diagnosis, from_error
from pibridge.installer.local_servers import LocalModel, LocalServer
from pibridge.pi import models
from pibridge.report.formatting import count
from pibridge.store.tasks import trouble
from pibridge.supervisor import chat_requests, cluster, maintenance
from pibridge.system import files, paths
from pibridge.system.text import listing
from pibridge.workspace import pool_entries
from pibridge.workspace.sandbox import self_test

MUCH_STATE = 5_000_000_000
LITTLE_SPACE = 1_000_000_000

CONNECT_SECONDS = 3

_SHORT_TOKEN = 16


def examine(announce_trial: Callable[[str], object] | None) -> Iterator[Diagnosis]:
    yield git()
    try:
        settings = load_settings()
        yield from _config()
    except PibridgeError as error:
        settings = Settings()
        yield from_error("config", error)
    yield from _project()
    usable: list[str] = []
    roster = cluster.look() if settings.cluster else None
    yield from examine_models(settings, usable, roster.models if roster else ())
    yield from _search_tools()
    support = self_test.self_test(paths.enclosing_checkout(Path.cwd()))
    yield _sandbox(settings, support)
    yield from _examine_cluster(settings, roster) if roster else ()
    if settings.chat is not None:
        has_sandbox = support.sandbox.confines_tools and settings.sandbox != "off"
        yield from _examine_chat(settings, has_sandbox=has_sandbox)
    yield _disk()
    yield from _store()
    if announce_trial and usable:
        from pibridge.installer.doctor import model_test

        announce_trial(f"This spends tokens: one tiny task each for {listing(usable, 30)}.")
        yield from model_test.examine(settings, usable)


def git() -> Diagnosis:
    try:
        return Diagnosis("ok", "git", ".".join(map(str, require_git())))
    except PibridgeError as error:
        return from_error("git", error)


def _config() -> Iterator[Diagnosis]:
    path = settings_file()
    yield Diagnosis("ok", "config", str(path or "no file, so the defaults apply"))
    if path and path != paths.config_file() and (unused := legacy.read_legacy(path)[1]):
        message = f"{path} has keys that pibridge does not use: {listing(unused, 40)}"
        yield Diagnosis("warning", "config", message, "Remove them, unless pi-bridge still runs.")


def _project() -> Iterator[Diagnosis]:
    if not (root := paths.enclosing_checkout(Path.cwd())):
        return
    try:
        verify = load_project(root).verify
    except PibridgeError as error:
        yield from_error("project", error)
        return
    none = f"no `verify` in {PROJECT_FILE}, so each task must name its own"
    yield Diagnosis("ok", "project", f"verify: {verify}" if verify else none)


def _search_tools() -> Iterator[Diagnosis]:
    # Pi also looks among the programs that it downloaded itself.
    places = (models.pi_environment()["PATH"], str(paths.pi_agent_dir() / "bin"))
    for names in (("rg",), ("fd", "fdfind")):
        found = (shutil.which(name, path=place) for place in places for name in names)
        if program := next(filter(None, found), None):
            yield Diagnosis("ok", names[0], program)
        else:
            fix = "Install it, or run `pibridge runtime install`."
            yield Diagnosis("warning", names[0], "not found, so explore tasks cannot search", fix)


def _sandbox(settings: Settings, support: self_test.SandboxSupport) -> Diagnosis:
    sandbox, passed = support.sandbox, f"{support.program} passed its self-test"
    if settings.sandbox == "off":
        verdict = passed if sandbox.confines_tools else support.problem
        return Diagnosis(
            "ok", "sandbox", f"switched off, so the workspace level is none; {verdict}"
        )
    level = f"the workspace level is {sandbox.level}"
    if not support.problem:
        return Diagnosis("ok", "sandbox", f"{passed}; {level}")
    message = f"{support.problem}, so {level}: {sandbox.drawback}"
    if sandbox.confines_tools:
        return Diagnosis("warning", "sandbox", f"{passed}, but {message}", support.remedy)
    fix = f'{support.remedy} Or set sandbox = "off" in config.toml.'
    if settings.sandbox == "require":
        return Diagnosis("problem", "sandbox", f"{support.problem}, so no task can run", fix)
    return Diagnosis("warning", "sandbox", message, fix)


def _disk() -> Diagnosis:
    state = paths.state_dir()
    apart = [top for top in paths.worktrees_dirs() if not top.is_relative_to(state)]
    used, downloaded = sum(map(files.disk_use, {state, *apart})), files.disk_use(paths.data_dir())
    free = shutil.disk_usage(next(p for p in (state, *state.parents) if p.exists())).free
    message = (
        f"{used / 1e6:,.0f} MB in {state}, {downloaded / 1e6:,.0f} MB of downloads, "
        f"{free / 1e9:,.1f} GB free"
    )
    if used > MUCH_STATE or free < LITTLE_SPACE:
        return Diagnosis("warning", "disk", message, "Run `pibridge gc`, or free some space.")
    return Diagnosis("ok", "disk", message)


def _store() -> Iterator[Diagnosis]:
    if problem := trouble():
        finding = from_error("store", problem)
        yield finding._replace(level="warning") if isinstance(problem, StoreBusy) else finding
    elif paths.store_file().exists() or any(pool_entries.every()):
        try:
            sentences = maintenance.out_of_place()
        except PibridgeError as error:
            yield from_error("store", error)
            return
        for sentence in sentences:
            yield from_error("kept work", PibridgeError(sentence))._replace(level="warning")


def examine_models(
    settings: Settings, usable: list[str], remote: Collection[str]
) -> Iterator[Diagnosis]:
    """`usable` is filled with the configured models that Pi offers. A cluster has the `remote`."""
    subject = "pi"
    try:
        pi = models.find_pi(settings.pi, cached=False)
        yield Diagnosis("ok", subject, f"{pi.version} at {pi.command[-1]}")
        subject = "models"
        available = local_models.ask_pi(pi)
        if available.problem:
            fix = f"Correct {models_json.models_file()}, or start the server that it names."
            yield Diagnosis("warning", subject, f"Pi says: {available.problem}", fix)
        if not available.models and not (settings.default_model and remote):
            yield Diagnosis("problem", subject, "Pi has none", local_models.how_to_add(pi))
            return
        default = settings.default_model or models.default_model(available)
    except PibridgeError as error:
        yield from_error(subject, error)
        return
    of_profiles = [profile.model for profile in settings.all_profiles().values() if profile.model]
    always = [default, *settings.escalation]
    by_id = {model.id: model for model in available.models}
    endpoints: dict[str, list[str]] = {}
    for name in dict.fromkeys([*always, *settings.fallback, *settings.model_names(), *of_profiles]):
        model = settings.model_id(name)
        label = (name if name == model else f"{name} = {model}") + " (default)" * (name == default)
        if model not in by_id and model in remote:
            yield Diagnosis("ok", subject, f"{label}, on the cluster only")
            continue
        if model not in by_id:
            fix = f"Name one that it has ({listing(by_id, 5)}), or give Pi that provider's key."
            yield Diagnosis("problem", subject, f"Pi does not offer {label}", fix)
            continue
        yield Diagnosis("ok", subject, label)
        usable += [model] * (model not in usable)
        if settings.is_local(model) or _on_loopback(by_id[model].base_url):
            endpoints.setdefault(by_id[model].base_url, []).append(name)
    for url, names in endpoints.items():
        yield (reached := _endpoint(url, names, needed=any(name in always for name in names)))
        served = [by_id[model] for model in dict.fromkeys(map(settings.model_id, names))]
        if reached.level == "ok" and (found := local_servers.identify_server(url)):
            for known in served:
                yield from _on_server(known, found)


def _on_server(known: models.Model, found: local_servers.FoundServer) -> Iterator[Diagnosis]:
    name, title = known.id.partition("/")[2], found.server.kind.title
    model = next((one for one in found.models if one.id in (name, f"{name}:latest")), None)
    if not model:
        return  # a server with one model answers to any name
    if model.calls_tools is False:
        fix = "Choose a model that is marked for tools, or give this one a template that has them."
        yield Diagnosis("warning", "tools", f"{title} says that {known.id} cannot call tools", fix)
    yield _context(known, found.server, model)


def _context(known: models.Model, server: LocalServer, model: LocalModel) -> Diagnosis:
    """A model that is not loaded stays so. Its size is then the one that `setup` saw, if it did."""
    title, setup = server.kind.title, f"Run `pibridge setup --local {known.id}`"
    real = model.context or models_json.recorded_context(known.id)
    if not real:
        message = f"{known.id} is not loaded, and {title} may give it as little as 4,096 tokens"
        return Diagnosis("warning", "context", message, f"{server.kind.more_context}. {setup}.")
    if real < local_models.SMALLEST_CONTEXT:
        message, fix = local_models.too_small(known.id, server, model._replace(context=real))
        return Diagnosis("warning", "context", message, fix)
    if known.context > real or known.context < local_models.SMALLEST_CONTEXT:
        message = f"{title} runs {known.id} with {real:,} tokens; Pi counts on {known.context:,}"
        fix = f'{setup}, or set its "contextWindow" in {models_json.models_file()}.'
        return Diagnosis("warning", "context", message, fix)
    when = "" if model.context else ", as of `setup`"
    return Diagnosis("ok", "context", f"{known.id} has {real:,} tokens{when}")


def _on_loopback(url: str) -> bool:
    return url.partition("://")[2].startswith(("localhost:", "localhost/", "127.0.0.1", "[::1]"))


def _endpoint(url: str, names: list[str], *, needed: bool) -> Diagnosis:
    """A bare connection costs no token, and loads no model."""
    place = "its baseUrl"
    try:
        parts = urlsplit(url)
        place = parts.netloc.rpartition("@")[2] or place  # without any password
        address = (parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))
        if not parts.hostname:
            raise ValueError(url)
        socket.create_connection(address, CONNECT_SECONDS).close()
    except (OSError, ValueError):
        message = f"nothing listens at {place}, for {listing(names)}"
        fix = f"Start that server, or correct its baseUrl in {models_json.models_file()}."
        return Diagnosis("problem" if needed else "warning", "endpoint", message, fix)
    return Diagnosis("ok", "endpoint", f"{place} is listening")


def _examine_chat(settings: Settings, *, has_sandbox: bool) -> Iterator[Diagnosis]:
    try:
        chat_requests.require_extra()
    except PibridgeError as error:
        yield from_error("chat", error)
    try:
        chat = chat_requests.settings_of(settings)
    except PibridgeError as error:
        yield from_error("chat", error)
        return
    yield from _access(chat)
    for number in chat.groups:
        try:
            yield from _group(settings, chat, number)
        except PibridgeError as error:
            found = from_error("chat", error)
            yield found._replace(message=f"group {number}: {found.message}")
    if not has_sandbox and any(map(chat.owners_of, chat.groups)):
        message = "with no sandbox, the worker of a `do` can write whatever you can"
        yield Diagnosis("warning", "chat", message, "Mind whose words you quote to it.")


def _access(chat: Chat) -> Iterator[Diagnosis]:
    host, port = chat.address
    try:
        token = chat.actual_token()
    except PibridgeError as error:
        yield from_error("chat", error)
        return
    yield Diagnosis("ok", "chat", f"the bot is to dial ws://{parsing.address_of(host, port)}{PATH}")
    if host not in ("localhost", "::1") and not host.startswith("127."):
        message = f"other machines can reach {chat.listen}, and the token travels unencrypted"
        yield Diagnosis("warning", "chat", message, "Listen on 127.0.0.1, and use a tunnel.")
    if len(token) < _SHORT_TOKEN:
        fix = f"Use {_SHORT_TOKEN} random characters or more."
        yield Diagnosis("warning", "chat", "the token is short enough to guess", fix)
    is_shared = os.name == "posix" and paths.config_file().stat().st_mode & 0o044
    if is_shared and not chat.token_variables():
        message = f"other users can read the token in {paths.config_file()}"
        yield Diagnosis("warning", "chat", message, "Run `chmod 600` on it, or name a variable.")


def _group(settings: Settings, chat: Chat, number: int) -> Iterator[Diagnosis]:
    group, subject = chat.groups[number], f"group {number}"
    root = chat_requests.checkout_of(number, group, settings)
    question = chat_requests.planned(number, group, "explore", settings)
    yield Diagnosis("ok", "chat", f"{subject}: questions on {root} go to {question.model}")
    if not chat.owners_of(number):
        yield Diagnosis(
            "warning", "chat", f"{subject} has no owner", "Set `owners` to allow changes."
        )
        return
    try:
        change = chat_requests.planned(number, group, "implement", settings)
    except Refused as error:
        found = from_error("chat", error)
        yield found._replace(level="warning", message=f"{subject}: {found.message}")
    else:
        yield Diagnosis("ok", "chat", f"{subject}: changes go to {change.model}, and are held")


def _examine_cluster(settings: Settings, roster: Roster) -> Iterator[Diagnosis]:
    path = settings.join_file
    assert path
    if os.name == "posix" and path.is_file() and path.stat().st_mode & 0o077:
        yield Diagnosis(
            "problem", "cluster", f"other users can read {path}", "Run `chmod 600` on it."
        )
    if path.is_file() and paths.enclosing_checkout(path.resolve().parent):
        message = f"{path} is inside a git checkout, where tasks can read it"
        yield Diagnosis(
            "warning", "cluster", message, "Move it, and set `cluster` to the new place."
        )
    if roster.is_refused:
        yield from_error("cluster", UsageError(roster.problem))
    elif roster.problem:
        remedy = "Run `pibridge cluster start` on its machine. Until then, tasks run here."
        yield Diagnosis("warning", "cluster", roster.problem.rstrip("."), remedy)
    elif not roster.machines:
        yield from_error("cluster", UsageError(machines.NOBODY))._replace(level="warning")
    for one in roster.having(None):
        facts = (
            f"{one.name}: {count(one.slots, 'slot')}, {one.busy} busy, {machines.models_of(one)}"
        )
        if one.workspace == "none" and settings.sandbox != "off":
            remedy = "Run `pibridge doctor` there."
            yield Diagnosis("warning", "cluster", f"{facts}; it has no sandbox", remedy)
        else:
            yield Diagnosis("ok", "cluster", facts)
