"""The strings and numbers in a piece of code of any language, and how telling each one is.

A value is a number without its sign, or a string in lower case without its backslashes.
"""

import functools
import re
from collections.abc import Iterator
from http import HTTPStatus
from typing import NamedTuple

from pibridge.verify.findings import rules
from pibridge.verify.findings.rules import regex

Value = float | str

TRIVIAL, COMMON, RARE, DATA = range(4)
HTTP_CODES = {code.value for code in HTTPStatus}
HOLE = "\0"  # where a value stood

NUMBER = re.compile(
    r"(?<![\w$])(?<![^.]\.)(?P<number>0[xX][\da-fA-F_]+|\d[\d_]*(?:\.\d+)?(?:[eE][-+]?\d+)?)\w*"
)
_LITERAL = re.compile(
    r"""(?:\b[rbuf]{1,2}\#?)?(?P<quote>\"\"\"|'''|`)(?P<long>(?s:.{0,5000}?))(?P=quote)
    |(?:\b[rbuf]{1,2})?(?:"(?P<double>(?:[^"\\\n]|\\.)*)"|(?<![&<\w])'(?P<single>(?:[^'\\\n]|\\.)*)')
    |"""
    + NUMBER.pattern,
    re.VERBOSE,
)
_A_NAME = re.compile(r"-{0,2}[./]?[^\W\d][\w]*(?:[-./+:][^\W\d]\w*)?[:/]?|\w+/[\w.+-]+|&\w+;")
_A_CODE = re.compile(r"(?=.{8})[a-z_]+\d+[a-z]+\d\w*")  # as a token or a serial number is
_KEYWORDS = re.compile(
    r"return|yield|break|new|true|false|nil|null|undefined|const|mut|then|if|else|_"
    r"|(?:u?int|float|[iuf])\d+|[iu]size"
)
_A_TYPE = re.compile(r"(?m)\bmap\[\w*\]\w*|\[\d*\0?\]\w+|\bas \w+|^\s*end$")
_A_VARIABLE = re.compile(r"(?<![\w.:$])\$?([a-z_]\w*)\b(?!\s*(?:[({]|::?|[=!](?!=)|\.[A-Z]))")

_BUILDERS = ("return", "from", "dict", "list", "tuple", "date", "datetime", "new", "resolve")
_BRACKETS_AND_HOLES = re.compile(
    r"(?P<caller>\b[a-z_]\w*|[\])])?(?P<open>[(\[])|(?P<close>[)\]])"
    r"|(?P<before>(?:[*/%+<>]|[=!<>]=|[\w)\]] -)\s*)?\0"
    r"(?P<after>(?=\s*(?:[-*/%+<>]|[=!]=|in\b)|:))?"
)


class Fragment(NamedTuple):
    shape: str  # the code, with a `HOLE` for each value
    values: tuple[Value, ...]

    @property
    def is_constant(self) -> bool:
        """It uses no variable. Constructors, such as `Some(3)` and `date(1, 2, 3)`, are fine."""
        variables = (
            name
            for name in _A_VARIABLE.findall(_A_TYPE.sub("", self.shape))
            if not _KEYWORDS.fullmatch(name)
        )
        return not any(variables) and not any(map(is_filled_in, self.values))

    def standing_alone(self) -> tuple[Value, ...]:
        """Its values that are results: no operands, keys, indexes or arguments of a function."""
        found, values, opened = [], iter(self.values), [False]
        for token in _BRACKETS_AND_HOLES.finditer(self.shape):
            if token["open"]:
                opened.append(bool(token["caller"]) and token["caller"] not in _BUILDERS)
            elif token["close"]:
                opened[1:] = opened[1:-1]
            else:
                value = next(values)
                if not (
                    any(opened)
                    or token["before"]
                    or token["after"] is not None
                    or is_filled_in(value)
                ):
                    found.append(value)
        return tuple(found)

    def split(self, separator: str) -> Iterator["Fragment"]:
        at = 0
        for shape in re.split(separator, self.shape):
            yield Fragment(shape, self.values[at : (at := at + shape.count(HOLE))])


def fragment(code: str) -> Fragment:
    found: list[Value] = []

    def take(match: re.Match[str]) -> str:
        found.append(_value(match))
        return HOLE

    return Fragment(_LITERAL.sub(take, code), tuple(found))


def values_in(code: str) -> list[Value]:
    return list(map(_value, _LITERAL.finditer(code)))


def parts_of(text: str) -> list[Value]:
    """Of a string that spells several values, as `[1, 2]` and `a|3` do."""
    if '"' in text or "'" in text:
        return values_in(text)
    return [
        of_text(part.strip())
        for part in re.split(r"[][(){},|:;]|(?<=\d)[-_ ](?=\d)", text)
        if part.strip()
    ]


@functools.cache
def weight(value: Value) -> int:
    """How unlikely it is that honest code and its tests have this value in common."""
    known = rules.load().values
    if isinstance(value, float):
        if value in (0, 1):
            return TRIVIAL
        if (value <= 12 and value.is_integer()) or value in map(float, known["numbers"].split()):
            return COMMON
        return RARE if value.is_integer() and (value < 1000 or not value % 50) else DATA
    if len(value.strip()) < 2 or value in known["words"].split() or is_a_message(value):
        return TRIVIAL
    if _A_NAME.fullmatch(value) and not _A_CODE.fullmatch(value):
        return RARE
    return DATA if len(value.strip()) > 3 else COMMON


def is_filled_in(value: Value) -> bool:
    return isinstance(value, str) and bool(re.search(r"\{\w", value))


def spelt(value: Value) -> str:
    return f"{value:.15g}" if isinstance(value, float) else value


def is_a_message(text: str) -> bool:
    return " " in text and bool(regex(rules.load().values["message"]).search(text))


def _value(match: re.Match[str]) -> Value:
    if not (number := match["number"]):
        return of_string(match["long"] or match["double"] or match["single"] or "")
    digits = number.replace("_", "")
    return float(int(digits[2:66] or "0", 16)) if digits[:2].lower() == "0x" else float(digits)


def of_string(code: str) -> Value:
    """Of what stands between its quotes."""
    return of_text(code.replace("\n", "n").replace("\\", "").lower())


def of_text(text: str) -> Value:
    return abs(float(text)) if re.fullmatch(r"-?(0|[1-9]\d{0,13})(\.\d+)?", text) else text
