"""Making text from models and commands safe to store and to show."""

import functools
import os
import re
from collections.abc import Callable, Container, Iterable, Mapping

from pibridge.system import secret_values

_ESCAPES = r"\x1b\[[0-?]*[ -/]*[@-~]"
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
# What differs between two runs that fail for one reason: times, addresses and made-up names.
_NOISE = (
    r"\d+(\.\d+)? ?(m?s|sec\w*)\b|\d+\.\d+|0x[0-9a-f]+|\b[0-9a-f]{8,}\b|\d{4,}|(?<=[:_-])\d+"
    r"|(?<=line )\d+|/tmp/\S+"
)
MASK = "[redacted "  # then the secret's name, and a bracket
_SHORTEST_SECRET = 8
_SHORTEST_FILE_SECRET = 6


def storable(text: str) -> str:
    """`text` without the lone surrogates that stand for bytes which are not UTF-8."""
    return text.encode("utf-8", "backslashreplace").decode()


def printable(text: str) -> str:
    """`text` with every character that could steer a terminal spelled out."""
    text = text.replace("\r\n", "\n")
    while found := re.search(_CONTROLS, text):  # once for each kind, however many there are of it
        text = text.replace(found[0], found[0].encode("unicode_escape").decode())
    return text


def uncoloured(text: str) -> str:
    return re.sub(_ESCAPES, "", text)


def without_noise(output: str) -> str:
    return re.sub(_NOISE, "#", output)


def head(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def tail(text: str, limit: int) -> str:
    return text if len(text) <= limit else "…" + text[len(text) - limit + 1 :]


def one_line(text: str, limit: int) -> str:
    return head(printable(" ".join(text[: limit * 4].split())), limit)


def listing(names: Iterable[str], most: int = 8) -> str:
    names = [storable(name) for name in names]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


class Redactor:
    """Replaces the values of secret-looking variables, and any others given, with their names."""

    def __init__(
        self,
        more: Mapping[str, str] | None = None,
        from_files: Iterable[tuple[str, str]] = (),
        is_ordinary: Callable[[str], bool] = lambda value: False,
        env: Mapping[str, str] = os.environ,
    ) -> None:
        """`more` is by name. `from_files` holds values, each with a name that others may share.
        `is_ordinary` spares a value, and is asked only about those that turn up."""
        self._is_ordinary = functools.cache(is_ordinary)
        # A variable such as SSH_KEY_FILE names a secret without being one.
        named = [(v, k) for k, v in env.items() if secret_values.may_be_secret(k, v)]
        named = [(v, k) for v, k in named if not os.path.exists(v)]
        named += [*secret_values.in_variables(env), *((v, k) for k, v in (more or {}).items())]
        found = [(v, k) for v, k in named if len(v) >= _SHORTEST_SECRET]
        found += [(v, k) for v, k in from_files if len(v) >= _SHORTEST_FILE_SECRET]
        self.secrets = sorted(dict.fromkeys(found), key=lambda pair: -len(pair[0]))

    def __call__(self, text: str, only: Container[str] | None = None) -> str:
        return storable(self.masked(text, only))

    def masked(self, text: str, only: Container[str] | None = None) -> str:
        for value, name in self.secrets:
            if value in text and (only is None or value in only) and not self._is_ordinary(value):
                text = text.replace(value, f"{MASK}{name}]")
        return text
