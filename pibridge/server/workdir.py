"""Where a call works when it gives no absolute workdir.

Desktop apps start their servers in the home folder or in `/`. Neither is a project, and a worker
sent there by default could read all of the user's files.
"""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path

from pibridge.system import paths

AskForRoots = Callable[[], Awaitable[list[Path]]]

UNKNOWN = (
    "The server was not started in a project, and the host does not name one. "
    "Pass an absolute workdir."
)


async def choose(given: str, ask_for_roots: AskForRoots) -> str | None:
    """The folder that the call means, or None if there is no telling."""
    here = paths.current_dir()
    if os.path.isabs(os.path.expanduser(given)) or (here and not _is_too_wide(here)):
        return given or "."
    roots = set(await ask_for_roots())
    if len(roots) != 1:
        return None
    folder = roots.pop() / given
    return None if _is_too_wide(folder) else str(folder)


def _is_too_wide(folder: Path) -> bool:
    try:
        real = Path(os.path.realpath(folder))
    except ValueError:  # no path at all, which the supervisor will say
        return False
    return real in (real.parent, Path(os.path.realpath(os.path.expanduser("~"))))
