"""Turning a request into a plan, or refusing it before anything runs.

The names of models become ids that some machine has.
"""

import math
import os
import posixpath
import re
import shutil
import time
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.cluster.machines import Roster
from pibridge.config import Settings, load_project, parse_duration
from pibridge.errors import GitError, UsageError
from pibridge.git.checkout import Checkout
from pibridge.git.command import require_git
from pibridge.model.profile import Profile
from pibridge.model.request import MAX_REWORK, NO_REVIEWER, Check, Plan, Request, Where
from pibridge.pi import models, profiles
from pibridge.system import paths, shell, templates
from pibridge.system.text import listing, storable
from pibridge.workspace import hiding

MAX_TEXT_BYTES = 1_000_000
MAX_COMMAND_BYTES = 100_000  # Linux takes no longer argument
MAX_PATHS = 1000
MAX_PATH_BYTES = 4096
_COMMANDS = ("verify", "suite", "holdout", "format", "setup", "cluster_setup")
# Spaces and invisible marks, and a dash or a curly quote at the start of a word.
_TYPESET = r"[\xa0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]|(?<= )[\u2013\u2014\u2018\u201c]"
_NOT_THE_INDEX = {"--cached", "--staged", "--no-index"}
_ASKS_WHAT_CHANGED = {"--name-only", "--quiet", "--exit-code"}

_FRESH_SECONDS = 10


def refuse_bad_text(name: str, text: str, limit: int = MAX_TEXT_BYTES) -> None:
    if not text.strip():
        raise UsageError(f"The {name} is empty. Say what you want done.")
    if len(text) > limit or len(storable(text).encode()) > limit:
        raise UsageError(f"The {name} is over {limit:,} bytes. Put the bulk in a file and name it.")
    if "\0" in text or storable(text) != text:
        raise UsageError(f"The {name} holds bytes that are not UTF-8 text. Remove them.")


def refuse_bad_command(name: str, command: str) -> None:
    refuse_bad_text(name, command, MAX_COMMAND_BYTES)
    _refuse_blind_diff(name, command)
    for found in islice(re.finditer(_TYPESET, command), 20):
        if not shell.enclosing_quote(command[: found.start()], "sh"):
            what = f"U+{ord(found[0]):04X}, {unicodedata.name(found[0]).lower()}"
            raise UsageError(
                f"The {name} holds {what}, as text pasted from a page does. A shell takes that for "
                "part of a word. Type the command again, or quote the word if it is meant."
            )


def _refuse_blind_diff(name: str, command: str) -> None:
    """The change is staged while it is verified, so there a plain `git diff` shows nothing."""
    is_first = not re.search(r"[;&\n]", command.partition("git diff")[0])
    for words in shell.simple_commands(command) if "git diff" in command else ():
        options = set(takewhile("--".__ne__, words[2:]))
        is_plain = (
            all(re.match(r"-|\.$|.*/$", word) for word in options) and not options & _NOT_THE_INDEX
        )
        # Later in a command, it may be asking what an earlier step has rewritten.
        judges = "--check" in options or (options & _ASKS_WHAT_CHANGED and is_first)
        if words[:2] == ["git", "diff"] and is_plain and judges:
            raise UsageError(
                f"In the {name}, `git diff` would see no change, since that is staged while it is "
                "verified. Write `git diff HEAD`."
            )


def make_plan(request: Request, settings: Settings) -> Plan:
    _refuse_bad_values(request)
    profile = settings.profile(request.profile)
    mode = request.mode or profile.mode or "implement"
    confined = mode == "explore" and request.origin is not None
    throwaway = bool(profile.command or (profile.collect and mode == "explore")) and not confined
    workdir = allowed_workdir(request.workdir, settings)
    checkout = _checkout(workdir) if mode == "implement" or throwaway else None
    root = checkout.root if checkout else paths.enclosing_checkout(workdir) or workdir
    directory = "/".join(workdir.relative_to(root).parts)
    spellings = _spellings(request.workdir, root)
    project = load_project(root)
    for key, command in ((key, getattr(project, key)) for key in _COMMANDS):
        if command and command.strip():
            refuse_bad_command(f"`{key}` of .pibridge.toml", command)

    templates.refuse_unquotable(
        "`format` of .pibridge.toml", project.format or "", settings.verify_shell
    )

    is_judged = bool(checkout) and not throwaway
    hide = (*hiding.of_project(project), *_hidden(request, root, directory))
    plan = Plan(
        root=str(root),
        mode=mode,
        model="",
        timeout=parse_duration(
            f"{request.timeout_ms}ms" if request.timeout_ms else settings.timeout
        ),
        pi=(),
        spellings=spellings,
        directory=directory,
        branch=checkout.branch() if checkout else None,
        check=_check(request.verify, project.verify, directory, hide) if is_judged else None,
        holdout=_holdout(request.holdout, project.holdout, directory) if is_judged else None,
        hide=hide,
        reproduce=request.reproduce and is_judged,
        format=(project.format or "").strip() or None,
        suite=_check(request.suite, project.suite, directory) if is_judged else None,
        scope=_all_from_root("scope", request.scope, root, directory),
        files=_all_from_root("files", request.files, root, directory),
        brief=project.brief if request.include_context else (),
        protect=project.protect,
        allow=project.allow,
        setup=project.setup,
        cluster_setup=project.cluster_setup,
        setup_inputs=project.setup_inputs,
        exclude=project.exclude,
        collect=_all_from_root("collect", profile.collect, root, directory),
        throwaway=throwaway,
        confined=confined,
        repository=storable(str(checkout.common_dir)) if checkout else None,
    )
    _refuse_idle_checks(plan, request)
    return with_models(plan, request, settings, request.model or profile.model)


def plan_like(plan: Plan, first: Request, request: Request) -> Plan:
    """For a member of a group, which differs from the `first` only where its item stands."""
    _refuse_bad_values(request)
    root, directory = Path(plan.root), plan.directory
    of_the_project = plan.hide[: len(plan.hide) - len(_hidden(first, root, directory))]
    hide = (*of_the_project, *_hidden(request, root, directory))
    check = plan.check and (_check(request.verify, None, directory) or plan.check)
    return replace(
        plan,
        check=check and replace(check, without=hide),
        holdout=plan.holdout and (_holdout(request.holdout, None, directory) or plan.holdout),
        hide=hide,
        scope=_all_from_root("scope", request.scope, root, directory),
        files=_all_from_root("files", request.files, root, directory),
    )


def corrected(plan: Plan, verify: str | None, scope: Sequence[str]) -> Plan:
    """With another check, another scope, or both."""
    if plan.mode == "explore" or plan.throwaway:
        raise UsageError("This kind of task merges nothing, so it has no check and no scope.")
    if len(scope) > MAX_PATHS:
        raise UsageError(f"`scope` has more than {MAX_PATHS:,} entries. Give fewer.")
    if verify and verify.strip():
        refuse_bad_command("verify command", verify)
        _refuse_hidden_from_verify(plan := replace(plan, check=plan.check_of(verify)))
    paths = _all_from_root("scope", scope, Path(plan.root), plan.directory)
    return replace(plan, scope=paths or plan.scope)


def with_models(plan: Plan, request: Request, settings: Settings, model_name: str | None) -> Plan:
    """`plan` with the Pi and the models that will do the work, all checked to be at hand."""
    _refuse_unready_profile(request.profile, settings.profile(request.profile))
    refuse_unusable_settings(settings)
    pi = models.find_pi(settings.pi)
    model, ladder, fallback, elsewhere = resolve_models(pi, settings, model_name, request.where)
    if plan.mode == "implement" and not plan.throwaway:
        plan = replace(plan, reviewer=_reviewer(pi, settings, request))
    rungs_above = len(ladder) - ladder.index(model) - 1 if model in ladder else 0
    choices = (request.rework, settings.rework, min(rungs_above, MAX_REWORK))
    rework = next(choice for choice in choices if choice is not None)
    ladder = ladder if request.escalate else ()
    has_a_choice = bool(ladder and rungs_above and rework and plan.check and not model_name)
    plan = replace(plan, learns=settings.learn and has_a_choice, route=None, elsewhere=elsewhere)
    return replace(
        plan, pi=pi.command, model=model, ladder=ladder, fallback=fallback, rework=rework
    )


def using_models_of(other: Plan, plan: Plan) -> Plan:
    """`plan` with what `with_models` has put into another."""
    names = ("pi", "model", "ladder", "fallback", "rework", "learns", "route", "elsewhere")
    return replace(plan, **{name: getattr(other, name) for name in (*names, "reviewer")})


def allowed_workdir(written: str, settings: Settings) -> Path:
    if not os.path.isdir(workdir := os.path.expanduser(written)):
        raise UsageError(f"The workdir {written[:300]} is no directory. Give an existing one.")
    resolved = paths.real_folder(Path(workdir))
    refuse_bad_text("workdir", str(resolved), MAX_PATH_BYTES)
    roots = [paths.real_folder(Path(os.path.expanduser(root))) for root in settings.allowed_roots]
    if roots and not any(map(resolved.is_relative_to, roots)):
        raise UsageError(
            f"The workdir {resolved} is outside allowed_roots ({listing(map(str, roots))}). "
            "Work inside one, or add it in config.toml."
        )
    return resolved


def refuse_unusable_settings(settings: Settings) -> None:
    """Refuse if commands could not be run as the settings ask."""
    if settings.verify_shell and not shutil.which(settings.verify_shell):
        raise UsageError(
            f"`verify_shell` is {settings.verify_shell!r}, which is no program. "
            "Name a shell, without arguments."
        )
    if settings.sandbox == "require":
        from pibridge.workspace.sandbox.self_test import self_test

        if not (support := self_test()).sandbox.confines_tools:
            raise UsageError(
                f'config.toml has sandbox = "require", but {support.problem}. '
                f'{support.remedy} Or set it to "auto".'
            )


def _refuse_bad_values(request: Request) -> None:
    refuse_bad_text("task", request.task)
    optional = (
        ("text of constraints", request.constraints, MAX_TEXT_BYTES),
        ("background", request.background, MAX_TEXT_BYTES),
        ("title", request.title, MAX_PATH_BYTES),
    )
    for name, text, limit in optional:
        if text and text.strip():
            refuse_bad_text(name, text, limit)
    commands = {"verify command": request.verify, "suite command": request.suite}
    for name, command in (*commands.items(), ("holdout", request.holdout)):
        if command and command.strip():
            refuse_bad_command(name, command)
    for name in ("files", "scope", "after", "hide"):
        if len(getattr(request, name)) > MAX_PATHS:
            raise UsageError(f"`{name}` has more than {MAX_PATHS:,} entries. Give fewer.")
    if request.rework is not None and not 0 <= request.rework <= MAX_REWORK:
        raise UsageError(f"`rework` is {request.rework}. Give 0 to {MAX_REWORK}.")
    refuse_bad_limit(request.max_cost)
    if request.timeout_ms is not None and request.timeout_ms <= 0:
        raise UsageError("The timeout (`timeoutMs`) must be more than 0. Give more, or none.")


def refuse_bad_limit(dollars: float | None) -> None:
    if dollars is not None and not 0 < dollars < math.inf:
        raise UsageError(
            f"The cost limit (`maxCost`) is {dollars:g}. "
            "Give more than 0 dollars, or leave it out for `max_cost` of config.toml."
        )


def _refuse_unready_profile(name: str | None, profile: Profile) -> None:
    if missing := profiles.lacks(name, profile):
        raise UsageError(f"The profile {name} is not ready: {'; '.join(missing)}.")


def _checkout(workdir: Path) -> Checkout:
    require_git()
    try:
        return Checkout.around(workdir)
    except GitError as error:
        if "not a git repository" not in str(error):
            raise UsageError(str(error)) from None
        raise UsageError(
            f"{workdir} is not in a git repository, which a write task needs. "
            "Run `git init` there, give another workdir, or use mode explore."
        ) from None


def _check(
    asked: str | None, of_project: str | None, directory: str, without: tuple[str, ...] = ()
) -> Check | None:
    if asked and asked.strip():
        return Check(asked, directory, without)
    return Check(of_project, "", without) if of_project and of_project.strip() else None


def _holdout(asked: str | None, of_project: str | None, directory: str) -> Check | None:
    check = _check(asked, of_project, directory)
    return check and replace(check, is_holdout=True)


def _hidden(request: Request, root: Path, directory: str) -> tuple[str, ...]:
    """A slip in a name would leave the file in plain sight. An earlier task may yet write it."""
    entries = _all_from_root("hide", request.hide, root, directory)
    for entry in entries:
        if not entry:
            raise UsageError("`hide` names the whole repository. Give the files to hide.")
        if not request.after and not hiding.exists(root, entry):
            raise UsageError(f"`hide` has {entry}, which does not exist. Correct the path.")
    return tuple(map(hiding.pattern_for, entries))


def _refuse_idle_checks(plan: Plan, request: Request) -> None:
    """They would hide nothing, or every model on the ladder would be paid to fail them."""
    if plan.holdout and request.holdout and not plan.check:
        raise UsageError("A holdout is a second check. Give a verify command too.")
    if inner := hiding.repository_around(Path(plan.root), plan.hide):
        raise UsageError(
            f"`hide` names a path in {inner}, which is a repository of its own. Hide all of that, "
            "or move the file out."
        )
    if plan.reproduce and not plan.check:
        raise UsageError("`reproduce` needs a verify command, which is to run the worker's test.")
    _refuse_hidden_from_verify(plan)


def _refuse_hidden_from_verify(plan: Plan) -> None:
    if plan.check and (named := hiding.named_by(plan.check)):
        raise UsageError(
            f"Verify names {named}, which is hidden from it. Run that with `holdout` instead."
        )


def _spellings(workdir: str, root: Path) -> tuple[str, ...]:
    """The other ways to write the root: through the caller's symlinks, and from their home."""
    written = [Path(os.path.abspath(os.path.expanduser(workdir))), Path(os.environ.get("PWD", ""))]
    folders = [folder for path in written if path.is_absolute() for folder in (path, *path.parents)]
    linked = [folder for folder in folders if folder != root and paths.real_folder(folder) == root]
    from_home = [
        f"{name}/{folder.relative_to(home).as_posix()}"
        for folder in (root, *linked)
        for home in (Path.home(), Path.home().resolve())
        if home in folder.parents
        for name in ("~", "$HOME", "${HOME}", '"$HOME"', '"${HOME}"')
    ]
    return tuple(dict.fromkeys([*map(str, linked), *from_home]))


def _all_from_root(
    name: str, entries: Iterable[str], root: Path, directory: str
) -> tuple[str, ...]:
    return tuple(_from_root(name, entry, root, directory) for entry in entries if entry)


def _from_root(name: str, entry: str, root: Path, directory: str) -> str:
    """A path as the caller wrote it, from the workdir or absolute, made relative to the root."""
    refuse_bad_text(f"entry of `{name}`", entry, MAX_PATH_BYTES)
    if entry.startswith("~/"):
        entry = os.path.expanduser(entry)
    if os.path.isabs(entry):
        written = Path(os.path.normpath(entry))
        for folder in (*reversed(written.parents), written):
            if paths.real_folder(folder) == root:
                return "/".join(written.relative_to(folder).parts)
    else:
        path = posixpath.normpath(posixpath.join(directory, entry.replace(os.sep, "/")))
        if path.split("/")[0] != "..":
            return "" if path == "." else path
    if name == "files":  # a file to read may lie anywhere
        return Path(os.path.normpath(root / directory / entry)).as_posix()
    raise UsageError(f"`{name}` has {entry}, which is outside {root}. Give a path inside it.")


class ResolvedModels(NamedTuple):
    first: str
    ladder: tuple[str, ...]
    fallback: tuple[str, ...]
    elsewhere: tuple[str, ...]  # those of them that only other machines have


def resolve_models(
    pi: models.Pi, settings: Settings, name: str | None, where: Where
) -> ResolvedModels:
    if where == "cluster" and not settings.cluster:
        raise UsageError(
            "There is no cluster to run on. Set `cluster` in config.toml to a join file, or leave "
            "`where` out."
        )
    for known, roster in _sources(pi, settings, where):
        try:
            models = _resolved(known, roster.models, settings, name)
            if where == "cluster":
                _refuse_if_none_has(models.first, roster)
            return models
        except UsageError as error:
            refusal = error
    raise refusal


def _reviewer(pi: models.Pi, settings: Settings, request: Request) -> str | None:
    """It always works on this machine."""
    if (name := request.reviewer or settings.reviewer or NO_REVIEWER) == NO_REVIEWER:
        return None
    try:
        return resolve_models(pi, settings, name, "local").first
    except UsageError as error:
        raise UsageError(f"For `reviewer`: {error}") from None


def _sources(
    pi: models.Pi, settings: Settings, where: Where
) -> Iterator[tuple[models.Catalog, Roster]]:
    """Each takes longer to ask than the one before."""
    known = models.load_catalog(pi)
    if where != "cluster":
        yield known, Roster()
    if not settings.join_file or where == "local":
        yield models.load_catalog(pi, refresh=True), Roster()
        return
    from pibridge.cluster import join_file
    from pibridge.cluster.client import connection
    from pibridge.cluster.join_file import read_join_file

    if where == "cluster":
        join_file.require_extra()
        read_join_file(settings.join_file)
    if time.time() - (last := connection.last_roster()).at < _FRESH_SECONDS and not last.is_refused:
        yield known, last
    yield known, (now := connection.fetch_roster_once(settings.join_file))
    yield models.load_catalog(pi, refresh=True), now


def _refuse_if_none_has(model: str, roster: Roster) -> None:
    """A cluster that is away, or empty, is waited for."""
    if roster.is_refused:
        raise UsageError(roster.problem)
    if roster.having(None) and not roster.having(model):
        raise UsageError(
            f"No machine of the cluster has {model}. Give one of them its key, and start its "
            f"`cluster join` again; or use one of: {listing(sorted(roster.models), 30)}."
        )


def _resolved(
    known: models.Catalog, remote: Collection[str], settings: Settings, name: str | None
) -> ResolvedModels:
    pi_says = f"Pi says: {known.problem}\n" if known.problem else ""
    if not (ids := list(dict.fromkeys([*known.ids, *sorted(remote)]))):
        raise UsageError(
            f"{pi_says}Pi has no models. Set a provider's API key, log in with `pi`, or add a "
            f"local one to {paths.pi_agent_dir() / 'models.json'} with `pibridge setup`."
        )

    def resolved(name: str, source: str) -> str:
        if (model := settings.model_id(name)) not in ids:
            meant = f" ({model})" if model != name else ""
            provider = model.partition("/")[0] + "/"
            nearest = sorted(ids, key=lambda other: not other.startswith(provider))
            raise UsageError(
                f"{pi_says}Unknown model {name[:100]!r}{meant}{source}. "
                f"Use one of: {listing([*settings.model_names(), *nearest], 30)}."
            )
        return model

    if name:
        model = resolved(name, "")
    elif settings.default_model:
        model = resolved(settings.default_model, " in `default_model`")
    elif known.models:
        model = resolved(models.default_model(known), ", which is Pi's default")
    else:
        raise UsageError(f"Pi has no models here. Name one of the cluster's: {listing(ids, 30)}.")
    ladder = dict.fromkeys(resolved(rung, " in `escalation`") for rung in settings.escalation)
    fallback = dict.fromkeys(resolved(other, " in `fallback`") for other in settings.fallback)
    elsewhere = {model, *ladder, *fallback}.difference(known.ids)
    return ResolvedModels(model, tuple(ladder), tuple(fallback), tuple(sorted(elsewhere)))
