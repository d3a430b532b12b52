"""Keeping commands from programs outside the sandbox that would open the checkout for them.

To a container engine or a build daemon, the checkout's path means the user's own files. So the
sandbox has a listener of ours in place of theirs. A command that calls it is stopped, and run
again at the worktree's own path, which means the same on both sides.
"""

import json
import os
import re
import select
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pibridge.errors import Cancelled
from pibridge.system.sockets import free_port
from pibridge.workspace.sandbox import bubblewrap

# Known by the last parts of their socket's path. Databases and agents take no paths.
_TAKES_PATHS = re.compile(
    r"docker|podman|containerd|buildkit|crio|colima|lima|rancher|orbstack|lxd|incus|libvirt"
    r"|watchman|dmypy|turbod|bloop|sbt|buck|pants|nix/daemon|tmux-|\bnx\b|/d\.sock$"
    r"|(^|/|build.?)(daemon|engine)\b"
)
_ADDRESSES = ("DOCKER_HOST", "CONTAINER_HOST", "BUILDKIT_HOST", "WATCHMAN_SOCK")
# These daemons are found through files in the home folder. Without them, a task starts its own.
DAEMON_REGISTRIES = (".gradle/daemon", ".m2/mvnd/registry", ".local/share/kotlin/daemon")


class EngineCalled(Cancelled):
    """A command must be run again, at the worktree's own path."""


class Decoys(NamedTuple):
    mounts: list[bubblewrap.Mount]
    variables: dict[str, str]
    listeners: list[socket.socket]

    def raise_if_called(self) -> None:
        """A command that has connected is still waiting, since a decoy never answers."""
        if self.listeners and select.select(self.listeners, [], [], 0)[0]:
            raise EngineCalled


@contextmanager
def decoys(env: Mapping[str, str], sockets: Iterable[Path]) -> Iterator[Decoys]:
    """`sockets` are the machine's listening ones."""
    with ExitStack() as stack:
        registries = filter(
            Path.is_dir, (Path.home().resolve() / name for name in DAEMON_REGISTRIES)
        )
        found = Decoys(list(map(bubblewrap.emptied, registries)), {}, [])
        places = {
            *_named(env),
            *(p for p in sockets if _TAKES_PATHS.search("/".join(p.parts[-3:]))),
        }
        if places and sys.platform == "linux":
            ours, listener = stack.enter_context(decoy_socket())
            found.listeners.append(listener)
            found.mounts.extend(bubblewrap.written_through(ours, at=place) for place in places)
        for name in _ADDRESSES:
            if local := re.match(
                r"(\w+)://(localhost|127\.[\d.]+|\[::1\]|0\.0\.0\.0)\b", env.get(name, "")
            ):
                listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
                found.listeners.append(listener)
                found.variables[name] = f"{local[1]}://127.0.0.1:{listener.getsockname()[1]}"
        if shutil.which(
            "sccache", path=env.get("PATH")
        ):  # on a free port, it starts its own server
            found.variables["SCCACHE_SERVER_PORT"] = str(free_port())
        yield found


@contextmanager
def decoy_socket() -> Iterator[tuple[Path, socket.socket]]:
    """A listener that never answers, and its file, to mount in the place of another."""
    if sys.platform == "win32":
        raise OSError("there is no sandbox to mount it in")
    # A socket's path must be short, and the state folder's need not be.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        path = Path(folder, "socket")
        with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
            yield path, listener


def _named(env: Mapping[str, str]) -> list[Path]:
    """The sockets that variables and Docker's contexts lead to, whatever they are called."""
    addresses = [env.get(name, "") for name in _ADDRESSES]
    docker = Path(env.get("DOCKER_CONFIG") or Path.home() / ".docker")
    for context in docker.glob("contexts/meta/*/meta.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            addresses.append(json.loads(context.read_bytes())["Endpoints"]["docker"]["Host"])
    named = [address.removeprefix("unix://") for address in addresses]
    usual = ("/var/run/docker.sock", "/run/podman/podman.sock")
    places = (Path(os.path.realpath(n)) for n in (*named, *usual) if os.path.exists(n))
    return [place for place in places if place.is_socket()]
