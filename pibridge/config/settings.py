"""The user's settings."""

import functools
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from pibridge.config import legacy
from pibridge.config.parsing import (
    bad_value,
    convert,
    parse_duration,
    read_toml,
    refuse_relative_path,
)
from pibridge.errors import UsageError
from pibridge.model.profile import Permissions, Profile
from pibridge.model.request import MAX_REWORK, NO_REVIEWER
from pibridge.system import paths

Count = Annotated[int, Meta(ge=1, le=1000)]
Dollars = Annotated[float, Meta(gt=0)]  # TOML's `inf` is no limit

_LOCAL_SERVERS = r"(ollama|llama[._-]?(cpp|server)|lm[ _-]?studio)([_-].*)?"
_CLOUD = r"[:_-]cloud(/|$)"


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    pi: str | None = None
    default_model: str | None = None
    escalation: tuple[str, ...] = ()
    rework: Annotated[int, Meta(ge=0, le=MAX_REWORK)] | None = None
    reviewer: str | None = None
    learn: bool = False
    fallback: tuple[str, ...] = ()
    max_local: Count = 1
    local: tuple[str, ...] = ()
    max_workers: Count = 8
    max_verify: Count = 2
    max_waiting: Count = 100
    max_cost: Dollars = 5.0
    daily_cost: Dollars = 50.0
    max_turns: Annotated[int, Meta(ge=1)] = 150
    timeout: str | int = "10m"
    verify_timeout: str | int = "10m"
    verify_shell: str | None = None
    on_event: str | None = None
    sandbox: Literal["auto", "require", "off"] = "auto"
    writable: tuple[str, ...] = ()
    network: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    worker_variables: tuple[str, ...] = ()
    allowed_roots: tuple[str, ...] = ()
    cluster: str | None = None
    cluster_authoritative: bool = False
    cluster_patience: str | int = "1m"
    cluster_variables: tuple[str, ...] = ()
    models: dict[str, str] = {}
    routing: dict[str, str] = {}
    profiles: dict[str, dict[str, Any]] = {}  # as written; see `all_profiles`
    chat: dict[str, Any] | None = None  # as written; `config.chat` reads it, for the chat alone

    def model_id(self, name: str) -> str:
        """The `provider/id` behind an alias or a routing key; any other name as it is."""
        if name not in self.models:
            name = self.routing.get(name, name)
        return self.models.get(name, name)

    def is_local(self, model: str) -> bool:
        """Whether `model`, as `provider/id`, counts against `max_local`."""
        provider = model.partition("/")[0]
        if provider in self.local or model in map(self.model_id, self.local):
            return True
        is_known = bool(re.fullmatch(_LOCAL_SERVERS, provider, re.IGNORECASE))
        # Ollama also passes requests on to its own cloud.
        return provider.startswith("local-") or (is_known and not re.search(_CLOUD, model))

    @property
    def reach(self) -> Permissions:
        return Permissions(self.network, self.readable, self.worker_variables)

    @property
    def join_file(self) -> Path | None:
        return Path(os.path.expanduser(self.cluster)) if self.cluster else None

    def model_names(self) -> list[str]:
        return list({**self.models, **self.routing})

    def all_profiles(self) -> dict[str, Profile]:
        """The ready-made profiles and the user's, whose keys override theirs one by one."""
        ready = read_toml(Path(__file__).with_name("profiles.toml"))
        return {
            name: _profile(name, ready.get(name, {}) | self.profiles.get(name, {}))
            for name in ready | self.profiles
        }

    def profile(self, name: str | None) -> Profile:
        if name is None:
            return Profile()
        profiles = self.all_profiles()
        if name not in profiles:
            raise UsageError(f"Unknown profile {name!r}. Use one of: {', '.join(profiles)}.")
        return profiles[name]


def settings_file() -> Path | None:
    """The file that settings come from, if there is one."""
    own = paths.config_file()
    return own if own.exists() else legacy.legacy_file()


def load_settings() -> Settings:
    path = settings_file()
    if path is None:
        settings = Settings()
    else:
        data = read_toml(path) if path == paths.config_file() else legacy.read_legacy(path)[0]
        settings = convert(data, Settings, path)
    overrides = legacy.overrides()
    overrides["models"] = settings.models | overrides.get("models", {})
    settings = replace(settings, **overrides)
    _refuse_bad_values(settings, path or "The environment")
    return settings


def _refuse_bad_values(settings: Settings, source: object) -> None:
    bad = functools.partial(bad_value, source)
    for key in ("timeout", "verify_timeout", "cluster_patience"):
        try:
            seconds = parse_duration(getattr(settings, key))
        except UsageError as error:
            raise bad(key, error) from None
        if not seconds:
            raise bad(key, "it must be more than 0.")
    places = {"writable": settings.writable, "allowed_roots": settings.allowed_roots}
    places["cluster"] = (settings.cluster,) if settings.cluster else ()
    for key, folders in places.items():
        for folder in folders:
            refuse_relative_path(source, key, folder)
    if mistake := settings.reach.mistake():
        raise bad(*mistake)
    named = [
        *((f"models.{alias}", alias) for alias in settings.models),
        *((f"routing.{key}", key) for key in settings.routing),
        *(("escalation", name) for name in settings.escalation),
        *(("fallback", name) for name in settings.fallback),
        *([("default_model", settings.default_model)] if settings.default_model else []),
        *(("reviewer", name) for name in [settings.reviewer] if name and name != NO_REVIEWER),
    ]
    for key, name in named:
        if "/" not in (model := settings.model_id(name)):
            raise bad(key, f"{model!r} is neither provider/id nor an alias from [models].")
    if settings.profiles:
        settings.all_profiles()


def _profile(name: str, table: dict[str, Any]) -> Profile:
    profile = convert(table, Profile, paths.config_file(), f"profiles.{name}")
    where = f"{paths.config_file()}: bad value for `profiles.{name}"
    if mistake := profile.reach.mistake():
        raise UsageError(f"{where}.{mistake[0]}`: {mistake[1]}")
    for server in profile.mcp:
        if not re.fullmatch(r"[A-Za-z0-9_-]+", server):
            raise UsageError(f"{where}.mcp`: name {server!r} with letters, digits, _ and - only.")
    for folder in profile.collect:
        parts = Path(folder).parts
        if not parts or ".." in parts or ".git" in parts or Path(folder).anchor:
            raise UsageError(f"{where}.collect`: {folder!r} must be a path below the workdir.")
    return profile
