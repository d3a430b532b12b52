"""Disks that really fill up: each is a small tmpfs, in a user and mount namespace of its own.

A process that only waits holds the namespace. So this needs no root, mounts nothing where the rest
of the machine would see it, and leaves nothing behind when its caller dies. Linux only.

    with state_on_small_disk(world) as disk:
        task_id = world.start(...)
        disk.fill()
        ...
        disk.free()
"""

import errno
import os
import pickle
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from harness import missing

HOLD = 'for folder; do mount -t tmpfs -o "size=$0" small "$folder" || exit; done; echo; exec cat'
QUERY = """import pickle, sqlite3, sys
rows = sqlite3.connect(sys.argv[1], timeout=60).execute(sys.argv[2]).fetchall()
print(pickle.dumps(rows).hex())"""


class SmallDisk(NamedTuple):
    folder: Path
    holder: int

    def inside(self, *command, cwd="/"):
        """The command line that runs `command` where `folder` is the small disk."""
        enter = ["nsenter", f"--target={self.holder}", "--user", "--mount"]
        # nsenter's own --wd would look the folder up before it has entered.
        return [*enter, "--preserve-credentials", "env", f"--chdir={cwd}", *map(str, command)]

    def seen(self, path):
        """The name by which a process outside reaches `path`. Resolving it leads back out."""
        return Path(f"/proc/{self.holder}/root{path}")

    def fill(self, leaving=0):
        """Take all free space but `leaving` bytes. Call again to take what was freed since."""
        with open(self.seen(self.folder / "filler"), "ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            filler.truncate(max(0, os.fstat(filler.fileno()).st_size - leaving))

    def free(self):
        self.seen(self.folder / "filler").unlink(missing_ok=True)


@contextmanager
def small_disks(*folders, megabytes=32):
    """Yields an empty disk at each folder, all in one namespace, in which the caller is root."""
    if not all(map(shutil.which, ("unshare", "nsenter"))):
        missing("unshare and nsenter")
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    unshare = ["unshare", "--map-root-user", "--mount"]
    with subprocess.Popen(
        [*unshare, "sh", "-c", HOLD, f"{megabytes}m", *folders],
        env={"PATH": os.environ["PATH"]},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as holder:
        if not holder.stdout.readline():
            missing(f"user namespaces: {holder.stderr.read().decode().strip()}")
        yield [SmallDisk(folder, holder.pid) for folder in folders]


@contextmanager
def state_on_small_disk(world, megabytes=32):
    """Within the block, the world's commands and `world.stored` find the state on a small disk.

    Enter it before the first task. The test itself finds a file at `disk.seen(world.state / ...)`.
    """
    assert not world.preloaded, "forks of the preloaded command are outside: mark it `all_real`"
    assert not world.state.exists(), "the disk would hide the state that is there already"
    run_outside = world.run
    with small_disks(world.state.parent, megabytes=megabytes) as (disk,):

        def run(*command, cwd=None, **options):
            return run_outside(*disk.inside(*command, cwd=cwd or world.repo), cwd="/", **options)

        def stored(query):
            """SQLite resolves the links in a path, so it cannot look in from outside."""
            store = world.state / "tasks.sqlite"
            rows = world.must(sys.executable, "-ISc", QUERY, store, query, cwd="/")
            return pickle.loads(bytes.fromhex(rows))

        with mock.patch.multiple(world, run=run, stored=stored):
            yield disk
