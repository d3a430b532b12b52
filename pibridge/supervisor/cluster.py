"""Running a cluster, and looking at it. Dask is imported only when one of these is called."""

import math
import os
import re
from collections.abc import Callable
from pathlib import Path

from pibridge.cluster.client import connection
from pibridge.cluster.join_file import require_extra
from pibridge.cluster.machines import Machine, Roster
from pibridge.config import load_settings
from pibridge.errors import OutOfReach, UsageError
from pibridge.model.run import refuse_recursion


def start(listen: str, join_file: str, ready: Callable[[str, Path], None]) -> None:
    """Run the scheduler until this process is ended."""
    refuse_recursion()
    require_extra()
    from pibridge.cluster import scheduler

    path = _absolute(join_file)
    scheduler.run_scheduler(listen, path, lambda address: ready(address, path))


def join(
    join_file: str,
    slots: int,
    name: str | None,
    listen: str | None,
    gigabytes: float,
    say: Callable[[str], None],
) -> None:
    """Take jobs until this process is ended."""
    refuse_recursion()
    require_extra()
    if name is not None and not re.fullmatch(r"\w[\w.-]{0,62}", name):
        raise UsageError("Name the machine with up to 63 letters, digits, dots, _ and -.")
    if math.isnan(gigabytes):
        raise UsageError("Give --disk a number of gigabytes.")
    from pibridge.cluster.join import JoinOptions, join_cluster

    options = JoinOptions(_absolute(join_file), slots, name, listen, int(gigabytes * 1e9))
    join_cluster(options, load_settings(), say)


def look() -> Roster | None:
    """None without the setting."""
    join_file = load_settings().join_file
    return connection.fetch_roster_once(join_file) if join_file else None


def present() -> list[Machine]:
    if not (found := look()):
        raise UsageError(
            "There is no cluster. Set `cluster` in config.toml to the file that "
            "`pibridge cluster start` wrote."
        )
    if found.is_refused:
        raise UsageError(found.problem)
    if found.problem:
        raise OutOfReach(f"{found.problem} Check that `pibridge cluster start` is running there.")
    return list(found.machines)


def _absolute(written: str) -> Path:
    return Path(os.path.expanduser(written)).resolve()
