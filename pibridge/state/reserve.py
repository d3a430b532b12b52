"""Room that is kept on the state folder's disk, so that a full disk can be put right."""

import os
from contextlib import suppress

from pibridge.system import files, paths

NAME = "reserve"
_BYTES = 2_000_000


def renew() -> None:
    state = paths.state_dir()
    with suppress(OSError):
        if not (state / NAME).exists() and not files.is_full(state):
            files.write_atomically(state / NAME, os.urandom(_BYTES))  # zeros might be compressed


def release_if_full() -> None:
    """Call once whatever was filling the disk has been stopped."""
    if files.is_full(state := paths.state_dir()):
        (state / NAME).unlink(missing_ok=True)
