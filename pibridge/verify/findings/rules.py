"""The form of `rules.toml`."""

import functools
import re
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from pibridge.model.change import FindingKind

# "code" is whatever is in no comment and no string.
Role = Literal[
    "code",
    "comment",
    "string",
    "interpolation",
    "function",
    "handler",
    "conditional",
    "case",
    "collection",
    "return",
]


class Rule(Struct, frozen=True, forbid_unknown_fields=True):
    kind: FindingKind
    severity: Literal["serious", "minor", "serious in the task's own code"]
    message: str
    on: Role
    text: str
    languages: str = ""
    replaces: str = ""
    unless: str = ""
    unless_asked: str = ""
    unless_path: str = ""
    only_around_old_code: bool = False
    only_if_code_is_lost: bool = False
    unless_a_fallback_is_asked: bool = False
    unless_usual: bool = False


class Switch(Struct, frozen=True, forbid_unknown_fields=True):
    checkers: str
    text: str
    on: Role = "comment"
    is_ordinary: bool = False


class Rules(Struct, frozen=True, forbid_unknown_fields=True):
    languages: dict[str, str]
    roles: dict[Role, str]
    asked: dict[FindingKind, str]
    paths: dict[str, str]
    values: dict[str, str]
    rules: list[Rule]
    switches: list[Switch]

    def language_of(self, suffix: str) -> str | None:
        return next((name for name, own in self.languages.items() if suffix in own.split()), None)


@functools.cache
def load() -> Rules:
    return msgspec.toml.decode(Path(__file__).with_name("rules.toml").read_bytes(), type=Rules)


@functools.cache
def regex(text: str) -> re.Pattern[str]:
    return re.compile(text, re.VERBOSE | re.MULTILINE)
