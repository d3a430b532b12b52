"""When `pibridge watch` rings the terminal's bell, and what it puts in the window's title."""

from collections.abc import Sequence

from pibridge.model.views import GroupView, Subject

# A terminal keeps a stack of titles. One that has none shows its default for an empty title.
SAVE_TITLE = "\x1b[22;2t"
RESTORE_TITLE = "\x1b]2;\a\x1b[23;2t"

# An id, and when its run ended: a task that is sent back and fails again is a new need.
_Need = tuple[str, float | None]


def set_title(count: int, command: str) -> str:
    """No text of a user's or a model's may get into the sequence."""
    prefix = f"{count} need{'s' if count == 1 else ''} you - " if count else ""
    return f"\x1b]2;{prefix}{command}\a"


def needs_a_person(subject: Subject) -> bool:
    """A group counts once, and not while it is at work."""
    if subject.live:
        return subject.is_stopped
    return any(view.needs_attention for view in subject.members)


class KnownNeeds:
    """What the user has been rung for, or could see at the start."""

    def __init__(self) -> None:
        self._known: set[_Need] | None = None

    def update(self, subjects: Sequence[Subject]) -> bool:
        """Whether something newly needs a person."""
        due = {need for one in subjects if needs_a_person(one) for need in _needs(one)}
        is_news = self._known is not None and not due <= self._known
        # Merging one member sets its group to work again. The others are no news after that.
        lasting = {need for one in subjects for need in _needs(one)}
        self._known = due | (lasting & (self._known or set()))
        return is_news


def _needs(subject: Subject) -> list[_Need]:
    needs = [(view.id, view.task.run.ended) for view in subject.members if view.needs_attention]
    if isinstance(subject, GroupView) and subject.is_stopped:
        needs.append((subject.id, None))
    return needs
