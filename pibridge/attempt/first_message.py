"""Putting together what a model is told as its turn starts."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from pibridge.attempt.spec import AttemptSpec
from pibridge.pi import prompts, session

LARGEST_FILE, MOST_BYTES = 8000, 20_000  # of the files that come with a brief
_TOKENS_FOR_A_BYTE = 2  # so that they take about an eighth of a small model's context


def afresh(spec: AttemptSpec) -> str:
    """Set the conversation aside. Returns the attempt's message, with what the user said there."""
    said = session.set_aside(spec.history)
    message = prompts.with_follow_ups(spec.message, said)
    if prompts.follow_ups_in(message) and (asked := session.questions_set_aside(spec.history)):
        return f"{prompts.answered(asked)}\n\n{message}"
    return message


def brief(
    spec: AttemptSpec, top: Path, shown: Collection[str], masked: Callable[[str], str], context: int
) -> str:
    """`shown` are the files below `top` that the model may read. `context` is in tokens."""
    if spec.reviewers_brief:
        return masked(spec.reviewers_brief)
    room = min(MOST_BYTES, context // _TOKENS_FOR_A_BYTE or MOST_BYTES)
    names = [name for name in (*spec.plan.files, *spec.plan.brief) if name in shown]
    texts = {name: masked(text) for name, text in _small_files(top, names, room)}
    plan = replace(spec.plan, reproduce=spec.must_reproduce)
    return prompts.brief(spec.request, plan, spec.profile.instructions, texts)


def _small_files(top: Path, names: list[str], room: int) -> Iterator[tuple[str, str]]:
    """A link may lead anywhere."""
    for name in dict.fromkeys(names):
        path = top / name
        with suppress(OSError, UnicodeError):
            size = path.stat().st_size
            if path.resolve() == top.resolve() / name and 0 < size <= min(room, LARGEST_FILE):
                text = path.read_text(encoding="utf-8-sig")
                if "\0" not in text:
                    room -= size
                    yield name, text
