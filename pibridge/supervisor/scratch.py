"""Running tasks apart from the user's: in a repository and a store that are gone afterwards."""

import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import tomlkit

from pibridge.config import legacy
from pibridge.git.command import Git
from pibridge.model.views import GroupView, tasks_of
from pibridge.pi import install
from pibridge.supervisor import queries, steer_cancel
from pibridge.system import files, paths, processes

_STOP_SECONDS = 30


@contextmanager
def home(settings: Mapping[str, object], variables: Mapping[str, str]) -> Iterator[Path]:
    """For the while, this process has the folder that is yielded as its PIBRIDGE_HOME."""
    with ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix="pibridge-scratch-")).resolve()
        stack.callback(files.remove, folder)
        (folder / "config.toml").write_text(tomlkit.dumps(settings), encoding="utf-8")
        if install.runtime_command():
            files.link_folder(folder / "data", paths.data_dir())
        own = {"PIBRIDGE_HOME": str(folder), "GIT_CONFIG_GLOBAL": os.devnull}
        stack.enter_context(_environment({**own, **variables}))
        stack.callback(_stop_tasks)
        yield folder


def repository(root: Path, contents: Mapping[str, str], subject: str) -> Path:
    root.mkdir()
    for name, text in contents.items():
        (root / name).write_text(text, encoding="utf-8")
    git = Git(root)
    git.run("init", "--quiet", "--initial-branch=main")
    git.run("add", "--all")
    git.run("update-ref", "HEAD", git.commit(git.write_tree(), None, subject))
    return root


@contextmanager
def _environment(changes: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    for name in legacy.VARIABLES:
        os.environ.pop(name, None)
    os.environ.update(changes)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _stop_tasks() -> None:
    """Runners outlive us by design, and tidy up after their task ends: let them finish first."""
    subjects = [steer_cancel.cancel(subject.id) for subject in queries.listing(None)]
    pids = [view.task.run.pid for view in tasks_of(subjects)]
    pids += [subject.group.run.pid for subject in subjects if isinstance(subject, GroupView)]
    stopped, deadline = time.time(), time.monotonic() + _STOP_SECONDS
    while time.monotonic() < deadline and any(
        pid and processes.is_starting(pid, stopped) for pid in pids
    ):
        time.sleep(0.02)
