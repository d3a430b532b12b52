"""Where pibridge keeps things. Nothing here creates a folder.

Its own folders are given with links resolved, since the sandbox cannot mount on a link.
"""

import functools
import os
import sys
import zlib
from contextlib import suppress
from pathlib import Path

_VARIABLES = ("PIBRIDGE_HOME", "PI_BRIDGE_CONFIG", "PI_CODING_AGENT_DIR")


def absolute_variables() -> dict[str, str]:
    """For a runner, which has a directory of its own, where a relative path means another place."""
    given = {name: value for name in _VARIABLES if (value := os.environ.get(name))}
    return {name: os.path.abspath(os.path.expanduser(value)) for name, value in given.items()}


def _folder(kind: str) -> Path:
    if home := os.environ.get("PIBRIDGE_HOME"):
        return Path(home).expanduser()
    return _usual_folder(kind, os.environ.get("HOME"), os.environ.get(f"XDG_{kind.upper()}_HOME"))


@functools.lru_cache(maxsize=8)
def _usual_folder(kind: str, *variables: str | None) -> Path:
    """`variables` are those that the answer depends on."""
    import platformdirs

    folder: Path = getattr(platformdirs, f"user_{kind}_path")("pibridge", appauthor=False)
    return folder


def config_file() -> Path:
    return _folder("config").resolve() / "config.toml"


def state_dir() -> Path:
    """Tasks and worktrees. On macOS and Windows all three kinds share a parent, hence the leaf."""
    return _resolved(_folder("state").absolute(), "state")


@functools.lru_cache(maxsize=1)
def _resolved(parent: Path, name: str) -> Path:
    """A task asks a hundred times, and each answer costs a system call for each level."""
    return (parent / name).resolve()


def data_dir() -> Path:
    """What pibridge downloaded: the private runtime and the packages of profiles."""
    return (_folder("data") / "data").resolve()


def worktrees_dirs() -> list[Path]:
    """Where worktrees may lie; new ones go in the first.

    Many build scripts break on a space, and macOS has one in the path of the state folder.
    """
    usual = state_dir() / "worktrees"
    elsewhere = f".pibridge-worktrees-{zlib.crc32(os.fsencode(usual)):08x}"
    places = [usual, *(parent / elsewhere for parent in (Path.home().resolve(), *usual.parents))]
    for place in places:
        if " " not in str(place) and (place == usual or os.access(place.parent, os.W_OK)):
            return list(dict.fromkeys([place, usual]))
    return [usual]


def cluster_dir() -> Path:
    return state_dir() / "cluster"


def chat_dir() -> Path:
    return state_dir() / "chat"


def store_file() -> Path:
    return state_dir() / "tasks.sqlite"


def task_dir(task_id: str) -> Path:
    return state_dir() / "tasks" / task_id


def task_lock(task_id: str) -> Path:
    """Held by the task's runner for as long as it lives."""
    return task_dir(task_id) / "lock"


def turn_dir(task_id: str) -> Path:
    """Holds a worker's temporary folders, for as long as it runs."""
    return task_dir(task_id) / "turn"


def temporary_turns() -> Path:
    """How the path starts of a turn's folder that must be short, and have no space."""
    import tempfile

    top = "/tmp" if sys.platform == "darwin" else tempfile.gettempdir()
    return Path(top, f"pibridge-{zlib.crc32(os.fsencode(state_dir())):08x}-")


def runner_log(task_id: str) -> Path:
    return task_dir(task_id) / "runner.log"


def task_comments(task_id: str) -> Path:
    """Those that a reviewer has written, and not yet sent."""
    return task_dir(task_id) / "comments.json"


def task_patch(task_id: str) -> Path:
    """A copy of the task's change, which outlasts its repository."""
    return task_dir(task_id) / "change.patch"


def owner_note(repository: Path, task_id: str) -> Path:
    """Lies in the git directory for as long as the task has refs there, and names its folder."""
    return repository / "pibridge" / "tasks" / task_id


def current_dir() -> Path | None:
    """None if it has been deleted, as a repository can be."""
    try:
        return Path.cwd()
    except FileNotFoundError:
        return None


def pi_agent_dir() -> Path:
    """The user's own Pi set-up."""
    return Path(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent").expanduser().absolute()


def real_folder(folder: Path) -> Path:
    """The folder as git names it. macOS takes any case, and `resolve` keeps the one it is given."""
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                name = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024))
            finally:
                os.close(descriptor)
            return Path(os.fsdecode(name.partition(b"\0")[0]))
    return folder.resolve()


def enclosing_checkout(directory: Path) -> Path | None:
    """The root of the checkout around `directory`, found without the cost of starting git."""
    directory = real_folder(directory)
    return next((d for d in (directory, *directory.parents) if (d / ".git").exists()), None)
