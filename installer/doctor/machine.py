"""The checks that concern no host: programs, settings, sandbox and disk."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from pibridge.config import Settings, legacy, load_project, load_settings
from pibridge.config.project import PROJECT_FILE
from pibridge.config.settings import settings_file
from pibridge.errors import PibridgeError, StoreBusy
from pibridge.installer.doctor import chat, cluster, models
from pibridge.installer.doctor.findings import Finding, from_error
from pibridge.pi import catalog
from pibridge.repo.git import require_git
from pibridge.state.store import trouble
from pibridge.supervisor import machines, removal
from pibridge.system import files, paths
from pibridge.system.text import listing
from pibridge.workspace import entries, levels

MUCH_STATE = 5_000_000_000
LITTLE_SPACE = 1_000_000_000


def examine(announce_trial: Callable[[str], object] | None) -> Iterator[Finding]:
    yield git()
    try:
        settings = load_settings()
        yield from _config()
    except PibridgeError as error:
        settings = Settings()
        yield from_error("config", error)
    yield from _project()
    usable: list[str] = []
    roster = machines.look() if settings.cluster else None
    yield from models.examine(settings, usable, roster.models if roster else ())
    yield from _search_tools()
    support = levels.self_test(paths.enclosing_checkout(Path.cwd()))
    yield _sandbox(settings, support)
    yield from cluster.examine(settings, roster) if roster else ()
    if settings.chat is not None:
        has_sandbox = support.sandbox.confines_tools and settings.sandbox != "off"
        yield from chat.examine(settings, has_sandbox=has_sandbox)
    yield _disk()
    yield from _store()
    if announce_trial and usable:
        from pibridge.installer.doctor import trying

        announce_trial(f"This spends tokens: one tiny task each for {listing(usable, 30)}.")
        yield from trying.examine(settings, usable)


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


def _sandbox(settings: Settings, support: levels.Support) -> Finding:
    sandbox, passed = support.sandbox, f"{support.program} passed its self-test"
    if settings.sandbox == "off":
        verdict = passed if sandbox.confines_tools else support.problem
        return Finding("ok", "sandbox", f"switched off, so the workspace level is none; {verdict}")
    level = f"the workspace level is {sandbox.level}"
    if not support.problem:
        return Finding("ok", "sandbox", f"{passed}; {level}")
    message = f"{support.problem}, so {level}: {sandbox.drawback}"
    if sandbox.confines_tools:
        return Finding("warning", "sandbox", f"{passed}, but {message}", support.remedy)
    fix = f'{support.remedy} Or set sandbox = "off" in config.toml.'
    if settings.sandbox == "require":
        return Finding("problem", "sandbox", f"{support.problem}, so no task can run", fix)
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
    if problem := trouble():
        finding = from_error("store", problem)
        yield finding._replace(level="warning") if isinstance(problem, StoreBusy) else finding
    elif paths.store_file().exists() or any(entries.every()):
        try:
            sentences = removal.out_of_place()
        except PibridgeError as error:
            yield from_error("store", error)
            return
        for sentence in sentences:
            yield from_error("kept work", PibridgeError(sentence))._replace(level="warning")
