"""Finding out by trying which of many things are needed, when each try may be slow."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

_MOST_TRIES = 60  # after which those that have not been ruled out count as needed


def fewest(candidates: Sequence[T], are_enough: Callable[[list[T]], bool]) -> list[T] | None:
    """For when none of them is not enough. Give the likeliest first. None if nothing helps.

    Short runs of the likeliest are tried first, so one that does harm matters only if it is early.
    """
    needed, rest, tries = list[T](), list(candidates), 0

    def suffice(count: int) -> bool:
        nonlocal tries
        tries += 1
        return are_enough([*needed, *rest[:count]])

    while rest and tries < _MOST_TRIES:
        too_few, enough = 0, 1
        while not (needed and enough == len(rest)) and not suffice(enough):
            if enough == len(rest):
                return None
            too_few, enough = enough, min(2 * enough, len(rest))
        *rest, last = rest[: bisect_left(range(enough), True, too_few + 1, key=suffice)]
        needed.append(last)
        if rest and suffice(0):
            return needed
    return [*needed, *rest] or None
