"""Which files are tests, or what tests use, going by their names."""

import functools
import re
from collections.abc import Callable

from pibridge.verify.protection import conventions


def is_a_test(path: str) -> bool:
    return bool(re.search(conventions.CAMEL_CASE_TESTS, path)) or _matcher()(path.lower())


@functools.cache
def _matcher() -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec  # slow to import

    return GitIgnoreSpec.from_lines(conventions.TESTS).match_file
