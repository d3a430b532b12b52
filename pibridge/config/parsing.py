"""Parsing configuration, with errors that name the file and the key.

An address to listen on is written as HOST:PORT.
"""

import os
import re
from pathlib import Path
from typing import Any, TypeVar, get_args

import msgspec

from pibridge.errors import UsageError
from pibridge.system.files import read_settings

T = TypeVar("T", bound=msgspec.Struct)

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
MAX_SECONDS = 3650 * 86400


def parse_duration(value: str | int) -> float:
    """Seconds, from `90s`, `5m`, `2h`, `7d` or bare milliseconds. `6M` might mean months."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)?", str(value).strip())
    if not found:
        raise UsageError(f"{value!r} is not a time. Write it as 90s, 5m, 2h, 7d or milliseconds.")
    number, unit = float(found[1]), found[2]
    if not unit and 0 < number < 1000:
        raise UsageError(
            f"A bare {value} means milliseconds, which is probably a slip. "
            f"Write {value}s or {value}ms."
        )
    seconds = number * _UNITS[unit or "ms"]
    if seconds > MAX_SECONDS:
        raise UsageError(f"{value} is more than ten years. Give a shorter time.")
    return seconds


def read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(read_settings(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Correct that line.") from None


def bad_value(source: object, key: str, problem: object) -> UsageError:
    return UsageError(f"{source}: bad value for `{key}`: {problem}")


def refuse_relative_path(source: object, key: str, path: str) -> None:
    if "\0" in path or not os.path.isabs(os.path.expanduser(path)):
        raise bad_value(source, key, f"{path!r} must be an absolute path, or start with ~/.")


def convert(data: object, kind: type[T], source: object, prefix: str = "") -> T:
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"{source}: {explain(error, kind, prefix)}") from None


def explain(
    error: msgspec.ValidationError, kind: type[msgspec.Struct], prefix: str = "", noun: str = "key"
) -> str:
    problem, _, place = str(error).partition(" - at `$")
    key = (prefix + place.rstrip("`")).lstrip(".")
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        name = f"{key}.{unknown[1]}" if key else unknown[1]
        if place:
            return f"unknown {noun} `{name}`. Remove it."
        known = ", ".join(kind.__struct_encode_fields__)
        return f"unknown {noun} `{name}`. The known ones are {known}."
    if problem.startswith("Invalid enum value"):
        fields = [
            field.type
            for field in msgspec.structs.fields(kind)
            if field.encode_name == re.sub(r"^\.|(\[\d+\])?`$", "", place)
        ]
        problem += f". Use one of: {', '.join(_choices(fields[0]))}" if fields else ""
    problem = problem.replace("Object missing", "missing").replace(" | null", "")
    return f"bad value for `{key}`: {problem}." if key else f"{problem}."


def _choices(kind: object) -> list[str]:
    return (
        [kind] if isinstance(kind, str) else [c for part in get_args(kind) for c in _choices(part)]
    )


def host_and_port(address: str, usual_host: str = "0.0.0.0") -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]{0,253})):(\d{1,5})", address, re.ASCII)
    if not found or int(found[3]) > 65535:
        raise UsageError(f"{address[:100]!r} is no address. Write HOST:PORT, as in 10.0.0.5:8786.")
    return found[1] or found[2] or usual_host, int(found[3])


def address_of(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def cannot_listen(address: str, cause: BaseException) -> UsageError:
    return UsageError(
        f"Cannot listen on {address}: {cause}. Give an address of this machine, with a port that "
        "is free."
    )
