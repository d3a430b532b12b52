"""The checks that concern no host: programs, settings, models, sandbox and disk."""

import shutil
import socket
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from pibridge.config import Settings, legacy, load_project, load_settings
from pibridge.config.project import PROJECT_FILE
from pibridge.config.settings import settings_file
from pibridge.errors import PibridgeError
from pibridge.installer import models
from pibridge.installer.doctor.findings import Finding, from_error
from pibridge.pi import catalog
from pibridge.repo.git import require_git
from pibridge.state import database
from pibridge.system import files, paths
from pibridge.system.text import listing
from pibridge.workspace import levels

CONNECT_SECONDS = 3
MUCH_STATE = 5_000_000_000
LITTLE_SPACE = 1_000_000_000


def examine() -> Iterator[Finding]:
    yield git()
    try:
        settings = load_settings()
        yield from _config()
    except PibridgeError as error:
        settings = Settings()
        yield from_error("config", error)
    yield from _project()
    yield from pi_and_models(settings)
    yield from _search_tools()
    yield _sandbox(settings)
    yield _disk()
    yield from _store()


def git() -> Finding:
    try:
        return Finding("ok", "git", ".".join(map(str, require_git())))
    except PibridgeError as error:
        return from_error("git", error)


def _config() -> Iterator[Finding]:
    path = settings_file()
    yield Finding("ok", "config", str(path or "no file, so the defaults apply"))
    if path and path != paths.config_file() and (unused := legacy.read_legacy(path)[1]):
        message = f"{path} has keys that pibridge does not use: {listing(unused, 40)}"
        yield Finding("warning", "config", message, "Remove them, unless pi-bridge still runs.")


def _project() -> Iterator[Finding]:
    if not (root := paths.enclosing_checkout(Path.cwd())):
        return
    try:
        verify = load_project(root).verify
    except PibridgeError as error:
        yield from_error("project", error)
        return
    none = f"no `verify` in {PROJECT_FILE}, so each task must name its own"
    yield Finding("ok", "project", f"verify: {verify}" if verify else none)


def pi_and_models(settings: Settings) -> Iterator[Finding]:
    subject = "pi"
    try:
        pi = catalog.find_pi(settings.pi, cached=False)
        yield Finding("ok", subject, f"{pi.version} at {pi.command[-1]}")
        subject = "models"
        available = models.ask(pi)
        if not available.models:
            yield Finding("problem", subject, "Pi has none", models.how_to_add(pi))
            return
        default = settings.default_model or catalog.default_model(available)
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
        if model not in by_id:
            fix = f"Name one that it has ({listing(by_id, 5)}), or give Pi that provider's key."
            yield Finding("problem", subject, f"Pi does not offer {label}", fix)
            continue
        yield Finding("ok", subject, label)
        if settings.is_local(model) or _on_loopback(by_id[model].base_url):
            endpoints.setdefault(by_id[model].base_url, []).append(name)
    for url, names in endpoints.items():
        yield _endpoint(url, names, needed=any(name in always for name in names))


def _on_loopback(url: str) -> bool:
    return url.partition("://")[2].startswith(("localhost:", "localhost/", "127.0.0.1", "[::1]"))


def _endpoint(url: str, names: list[str], *, needed: bool) -> Finding:
    """Only a connection is made: a request could cost tokens, or load a model."""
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
        fix = (
            f"Start that server, or correct its baseUrl in {paths.pi_agent_dir() / 'models.json'}."
        )
        return Finding("problem" if needed else "warning", "endpoint", message, fix)
    return Finding("ok", "endpoint", f"{place} is listening")


def _search_tools() -> Iterator[Finding]:
    # Pi also looks among the programs that it downloaded itself.
    places = (catalog.environment()["PATH"], str(paths.pi_agent_dir() / "bin"))
    for names in (("rg",), ("fd", "fdfind")):
        found = (shutil.which(name, path=place) for place in places for name in names)
        if program := next(filter(None, found), None):
            yield Finding("ok", names[0], program)
        else:
            fix = "Install it, or run `pibridge runtime install`."
            yield Finding("warning", names[0], "not found, so explore tasks cannot search", fix)


def _sandbox(settings: Settings) -> Finding:
    support = levels.self_test(paths.enclosing_checkout(Path.cwd()))
    passed = f"{support.bwrap} passed its self-test"
    if settings.sandbox == "off":
        verdict = passed if support.bwrap else support.problem
        return Finding("ok", "sandbox", f"switched off, so the workspace level is none; {verdict}")
    level = f"the workspace level is {support.level}"
    if support.level == "overlay":
        return Finding("ok", "sandbox", f"{passed}; {level}")
    if support.level == "copy":
        message = f"{passed}, but {support.problem}, so {level}: ignored files are copied"
        return Finding("warning", "sandbox", message, support.remedy)
    fix = f'{support.remedy} Or set sandbox = "off" in config.toml.'
    if settings.sandbox == "require":
        return Finding("problem", "sandbox", f"{support.problem}, so no task can run", fix)
    message = f"{support.problem}, so {level}: workers' commands run unconfined"
    return Finding("warning", "sandbox", message, fix)


def _disk() -> Finding:
    state = paths.state_dir()
    apart = [top for top in paths.worktrees_dirs() if not top.is_relative_to(state)]
    used, downloaded = sum(map(files.disk_use, {state, *apart})), files.disk_use(paths.data_dir())
    free = shutil.disk_usage(next(p for p in (state, *state.parents) if p.exists())).free
    message = (
        f"{used / 1e6:,.0f} MB in {state}, {downloaded / 1e6:,.0f} MB of downloads, "
        f"{free / 1e9:,.1f} GB free"
    )
    if used > MUCH_STATE or free < LITTLE_SPACE:
        return Finding("warning", "disk", message, "Run `pibridge gc`, or free some space.")
    return Finding("ok", "disk", message)


def _store() -> Iterator[Finding]:
    if problem := database.damage():
        yield from_error("store", problem)
