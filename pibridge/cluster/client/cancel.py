"""Stopping an attempt whose machine is out of reach, so that it spends no more than it must.

A detached process keeps trying, until the attempt is past its own time limit.
"""

import os
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from pibridge.cluster import protocol
from pibridge.cluster.client.connection import Connection
from pibridge.config import load_settings
from pibridge.errors import OutOfReach, PibridgeError
from pibridge.model.task import Task
from pibridge.system import files, paths
from pibridge.system.detach import launch_detached
from pibridge.system.locks import try_lock

_AGAIN_SECONDS = 1


def start(task: Task) -> None:
    """One that is trying already makes this one leave."""
    assert task.away
    deadline = (task.run.ended or time.time()) + task.plan.timeout
    if (join_file := load_settings().join_file) and time.time() < deadline:
        words = (str(join_file), task.away.machine_id, task.away.job, str(deadline))
        log = files.private_dir(paths.cluster_dir()) / "recall.log"
        env = os.environ | paths.absolute_variables()
        launch_detached([sys.executable, "-P", "-m", __name__, *words], env, log)


def main(join_file: str, machine_id: str, job: str, deadline: str) -> None:
    if not (lock := try_lock(claim := paths.cluster_dir() / f"{job}.recall")):
        return
    with suppress(PibridgeError), closing(Connection(Path(join_file))) as connection:
        while time.time() < float(deadline) and claim.parent.exists():
            with suppress(OutOfReach):
                connection.call(machine_id, "put", job, protocol.CANCEL, 0, b"", True)
                break
            time.sleep(_AGAIN_SECONDS)
    lock.release()
    claim.unlink(missing_ok=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
