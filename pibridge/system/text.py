"""Making text from models and commands safe to store and to show."""

import re
from collections.abc import Iterable

_ESCAPES = r"\x1b\[[0-?]*[ -/]*[@-~]"
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
# What differs between two runs that fail for one reason: times, addresses and made-up names.
_NOISE = (
    r"\d+(\.\d+)? ?(m?s|sec\w*)\b|\d+\.\d+|0x[0-9a-f]+|\b[0-9a-f]{8,}\b|\d{4,}|(?<=[:_-])\d+"
    r"|(?<=line )\d+|/tmp/\S+"
)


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
