"""What all reports format in the same way: times, tokens, prices and the colours of statuses.

`fitted` cuts the sections of a report to a number of characters.
"""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pibridge.model.change import FileChange
from pibridge.model.results import Usage
from pibridge.model.status import HELD, LIVE, SUCCESS, Status
from pibridge.model.views import Subject, TaskView
from pibridge.system.text import head, printable, tail


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{max(seconds, 0):.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def known_cost(usage: Usage) -> float | None:
    """None where all that was used came from models without a price."""
    return None if usage.unpriced and not usage.cost else usage.cost


def dollars(amount: float) -> str:
    if 0 < amount < 0.00005:
        return "<$0.0001"
    return f"${amount:.2f}" if amount >= 0.1 or not amount else f"${amount:.4f}"


def cost(usage: Usage, unknown: str = "cost unknown") -> str:
    if (amount := known_cost(usage)) is None:
        return unknown
    return dollars(amount) + "+" * (usage.unpriced or usage.incomplete)


def tokens(usage: Usage) -> str:
    return f"{usage.tokens:,} tokens" + " (incomplete)" * usage.incomplete


def spent(usage: Usage) -> tuple[str, str]:
    return tokens(usage), cost(usage)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def file_change(file: FileChange) -> str:
    name = f"{file.old_path} → {file.path}" if file.old_path else file.path
    kind = {"added": " (new)", "deleted": " (deleted)"}.get(file.change, "")
    return f"{name}{kind} " + ("binary" if file.added is None else f"+{file.added} -{file.removed}")


def activity(view: TaskView) -> str:
    """What a live task is doing, with its place in line if it waits."""
    progress = view.progress
    if progress.position:
        waiting = progress.activity.startswith("waiting")
        return f"{progress.activity if waiting else 'waiting'}, position {progress.position}"
    return progress.activity


def colour(status: Status) -> str:
    if status in LIVE:
        return "cyan"
    if status in SUCCESS:
        return "green"
    if status in HELD:
        return "yellow"
    return "white" if status in (Status.UNDONE, Status.DISCARDED, Status.CANCELLED) else "red"


def colour_of(subject: Subject) -> str:
    """A group has the colour of its live members, or else of those that did worst."""
    found = {colour(view.task.status) for view in subject.members}
    return next((name for name in ("cyan", "red", "yellow", "green") if name in found), "white")


class Section(NamedTuple):
    text: str
    weight: int = 1  # its share of the room, when there is too little
    keeps_end: bool = False


def fitted(first: str, parts: Iterable[Section], last: str, limit: int | None, rest: str) -> str:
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


def _cut(parts: Sequence[Section], room: int) -> Iterator[str]:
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
