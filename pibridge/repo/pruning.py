"""Setting a ref while `git gc --prune=now` may be running.

It takes whatever no ref led to when it looked, so a ref that is set meanwhile can end up leading
nowhere. That would break git for the user, most of all if the ref is their branch.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from pibridge.errors import GitError
from pibridge.repo.checkout import Checkout
from pibridge.system import waits

if TYPE_CHECKING:
    from pibridge.system.holders import Holder

_AT_ONCE = {"--prune=now", "--prune=all"}


@contextmanager
def safe_from(checkout: Checkout, commit: str, take_back: Callable[[], None]) -> Iterator[None]:
    """For a block that sets the first ref to `commit`. If this raises, make the commit again."""
    if _outwait(checkout):
        _require_whole(checkout, commit)
    yield
    if _outwait(checkout):
        try:
            _require_whole(checkout, commit)
        except GitError:
            take_back()
            raise


def _require_whole(checkout: Checkout, commit: str) -> None:
    """With the commits before it, which may be as new."""
    checkout.git.require_objects("-3", commit)


def _outwait(checkout: Checkout) -> bool:
    """Whether one was running."""
    if not _pruners(checkout):
        return False
    with waits.Wait("`git gc --prune=now`", lambda: _pruners(checkout)) as wait:
        while _pruners(checkout):
            wait.go_on()
            time.sleep(0.01)
    return True


def _pruners(checkout: Checkout) -> list["Holder"]:
    """Any other `git gc` spares new objects, and may take long."""
    with suppress(OSError, ValueError):
        pid = int((checkout.common_dir / "gc.pid").read_bytes().partition(b" ")[0])
        from pibridge.system import holders  # slow to import, and seldom needed

        return [one for one in holders.of_pids([pid]) if _AT_ONCE.intersection(one.words)]
    return []
