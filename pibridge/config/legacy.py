"""The file and variables of the Node `pi-bridge`, translated to the keys of `config.toml`."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from pibridge.config.parsing import convert
from pibridge.errors import UsageError
from pibridge.system.files import read_settings

VARIABLES = (
    *("PI_BRIDGE_CONFIG", "PI_EXE", "PI_BRIDGE_ALIASES", "PI_BRIDGE_CONCURRENCY"),
    "PI_WORKER_ALLOWED_ROOTS",
)


class _Alias(Struct):
    provider: str
    model: str


class _File(Struct, rename="camel"):
    pi_exe: str | None = None
    aliases: dict[str, _Alias | str] = {}
    routing: dict[str, str] = {}
    max_concurrent: Annotated[int, Meta(ge=1)] | None = None
    timeout_ms: Annotated[int, Meta(ge=1000)] | None = None
    verify_shell: str | None = None


def legacy_file() -> Path | None:
    if named := os.environ.get("PI_BRIDGE_CONFIG"):
        return Path(named).expanduser()
    usual = Path.home() / ".pi-bridge" / "config.json"
    return usual if usual.exists() else None


def read_legacy(path: Path) -> tuple[dict[str, Any], list[str]]:
    """The file's settings under their new names, and the keys that have none."""
    data = _parse(read_settings(path), path)
    old = convert(data, _File, path)
    settings = {
        "pi": None if old.pi_exe in ("pi", "pi.exe") else old.pi_exe,  # its defaults
        "default_model": old.routing.get("coding"),
        "max_local": old.max_concurrent,
        "timeout": old.timeout_ms,
        "verify_shell": old.verify_shell,
        "models": _models(old),
        "routing": old.routing,
    }
    unused = [key for key in data if key not in _File.__struct_encode_fields__]
    return {key: value for key, value in settings.items() if value}, unused


def overrides() -> dict[str, Any]:
    found: dict[str, Any] = {}
    if pi := os.environ.get("PI_EXE"):
        found["pi"] = pi
    if aliases := os.environ.get("PI_BRIDGE_ALIASES"):
        data = {"aliases": _parse(aliases, "PI_BRIDGE_ALIASES")}
        found["models"] = _models(convert(data, _File, "PI_BRIDGE_ALIASES"))
    if count := os.environ.get("PI_BRIDGE_CONCURRENCY", "").strip():
        if not count.isdecimal() or int(count) < 1:
            raise UsageError(f"PI_BRIDGE_CONCURRENCY is {count!r}. Set it to 1 or more.")
        found["max_local"] = int(count)
    if roots := os.environ.get("PI_WORKER_ALLOWED_ROOTS"):
        found["allowed_roots"] = tuple(filter(None, map(str.strip, roots.split(os.pathsep))))
    return found


def _models(old: _File) -> dict[str, str]:
    return {
        name: alias if isinstance(alias, str) else f"{alias.provider}/{alias.model}"
        for name, alias in old.aliases.items()
    }


def _parse(text: str, source: object) -> Any:
    def without_comments(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {key: value for key, value in pairs if not key.startswith("$comment")}

    try:
        return json.loads(text, object_pairs_hook=without_comments)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{source} is not valid JSON: {error.msg} at line {error.lineno}. "
            "Correct it; JSON allows neither comments nor trailing commas."
        ) from None
