"""Times, tokens and prices, written the same way everywhere."""

from pibridge.change import FileChange
from pibridge.task import Usage
from pibridge.views import TaskView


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
