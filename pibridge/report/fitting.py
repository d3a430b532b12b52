"""Fitting the parts of a report to a number of characters."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pibridge.system.text import head, printable, tail


class Part(NamedTuple):
    text: str
    weight: int = 1  # its share of the room, when there is too little
    keeps_end: bool = False


def fitted(first: str, parts: Iterable[Part], last: str, limit: int | None, rest: str) -> str:
    """The first and last lines are never cut. `rest` says where to find what is."""
    shown = [part._replace(text=printable(part.text)) for part in parts if part.text]
    whole = "\n".join(filter(None, [first, *(part.text for part in shown), last]))
    if not limit or len(whole) <= limit:
        return whole
    ending = f"Cut short; the rest: {rest}.\n{last}".rstrip()
    return "\n".join([first, *_cut(shown, limit - len(f"{first}\n{ending}")), ending])


def indented(text: str) -> str:
    """So that no line of a worker's or a command's can pass for one of ours."""
    return textwrap.indent(text, "  ")


def _cut(parts: Sequence[Part], room: int) -> Iterator[str]:
    wanted, weights = [len(part.text) + 1 for part in parts], [part.weight for part in parts]
    for part, share in zip(parts, divided(room, wanted, weights), strict=True):
        if share > len(part.text):
            yield part.text
        elif share > 12:
            yield (
                "  " + tail(part.text, share - 3) if part.keeps_end else head(part.text, share - 1)
            )


def divided(room: int, wanted: Sequence[int], weights: Sequence[int]) -> list[int]:
    """Divide `room` by weight. What one does not want goes to the others."""
    shares, weight_left = [0] * len(wanted), sum(weights)
    for index in sorted(range(len(wanted)), key=lambda index: wanted[index] / weights[index]):
        shares[index] = min(wanted[index], max(room, 0) * weights[index] // weight_left)
        room, weight_left = room - shares[index], weight_left - weights[index]
    return shares
