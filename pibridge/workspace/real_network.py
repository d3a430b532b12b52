"""Commands that use the machine's own network take turns, so that none answers for another.

Nor do two then use the user's test database at once.
"""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pibridge.git.checkout import Checkout
from pibridge.model.request import Check
from pibridge.system import files, paths
from pibridge.system.locks import locked

_REMEMBERED_SECONDS = 24 * 3600  # one wrong change may have been all that needed it
_WHAT = "its turn on the network"


def is_needed(checkout: Checkout, check: Check) -> bool:
    return _is_recent(_note(checkout, check))


def is_needed_for_a_service(checkout: Checkout, check: Check) -> bool:
    return _is_recent(_note(checkout, check).with_suffix(".service"))


def note_need(checkout: Checkout, check: Check, *, for_a_service: bool) -> None:
    note = _note(checkout, check)
    for other in files.private_dir(note.parent).iterdir():
        if not _is_recent(other):
            other.unlink(missing_ok=True)
    if for_a_service:
        note.with_suffix(".service").touch(0o600)
    note.touch(0o600)


@contextmanager
def turn(checkout: Checkout) -> Iterator[None]:
    """The first lock is for all projects, and the second for all of one project's stores."""
    with (
        locked(files.private_dir(paths.state_dir()) / "network.lock", _WHAT),
        locked(checkout.own_dir / "network.lock", _WHAT),
    ):
        yield


def _note(checkout: Checkout, check: Check) -> Path:
    digest = hashlib.sha256(ascii((checkout.root, check.directory, check.command)).encode())
    return paths.state_dir() / "networked" / digest.hexdigest()


def _is_recent(note: Path) -> bool:
    with suppress(OSError):
        return note.stat().st_mtime > time.time() - _REMEMBERED_SECONDS
    return False
