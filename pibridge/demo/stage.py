"""Where the demo plays: a repository, a store and settings of its own, all gone afterwards."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import tomlkit

from pibridge.config import legacy, load_settings
from pibridge.demo import tour
from pibridge.demo.model import ScriptedModel, provider, write_agent_dir
from pibridge.errors import UsageError
from pibridge.pi import catalog, runtime
from pibridge.repo.git import Git, require_git
from pibridge.supervisor import control, dispatch, reading
from pibridge.system import files, paths, processes
from pibridge.task import Request, Task

_PYTHON = Path(sys.executable)
_STOP_SECONDS = 30


class Stage(NamedTuple):
    repo: Path
    is_scripted: bool

    def start(self, job: tour.Job) -> Task:
        verify = f"{_PYTHON.name} -m unittest test_{job.module}"
        rework = int(bool(job.strong) or not self.is_scripted)
        return dispatch.execute(Request(job.task, str(self.repo), verify=verify, rework=rework))

    def changes(self) -> str:
        return Git(self.repo).text("diff", "--stat")


@contextmanager
def staged(model: str | None, say: Callable[[str], None]) -> Iterator[Stage]:
    """With no `model`, scripted ones. Of the user's settings, it reads only Pi and the aliases."""
    require_git()
    own = load_settings()
    if model and "/" not in own.model_id(model):
        raise UsageError(f"Unknown model {model[:100]!r}. Give provider/id, or an alias.")
    _provide_pi(own.pi, say)
    with ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix="pibridge-demo-")).resolve()
        stack.callback(files.remove, folder)
        env = {
            "PIBRIDGE_HOME": str(folder),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "PATH": os.pathsep.join([str(_PYTHON.parent), os.environ.get("PATH", os.defpath)]),
        }
        settings: dict[str, object] = {"pi": own.pi} if own.pi else {}
        if model:
            settings["default_model"] = own.model_id(model)
        else:
            endpoint = stack.enter_context(ScriptedModel(tour.reply))
            write_agent_dir(folder / "pi", {"scripted": provider(endpoint.url, tour.PRICES)})
            env |= {"PI_CODING_AGENT_DIR": str(folder / "pi"), "NO_PROXY": "127.0.0.1"}
            settings["escalation"] = [f"scripted/{name}" for name in tour.PRICES]
        (folder / "config.toml").write_text(tomlkit.dumps(settings), encoding="utf-8")
        if runtime.command():
            files.link_folder(folder / "data", paths.data_dir())
        stack.enter_context(_environment(env))
        stack.callback(_stop_tasks)
        yield Stage(_repository(folder / "shop"), is_scripted=not model)


def _provide_pi(configured: str | None, say: Callable[[str], None]) -> None:
    try:
        catalog.find_pi(configured, cached=False)
    except UsageError:
        if configured:
            raise
        say("There is no Pi on this machine that pibridge can use.")
        runtime.install(say)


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


def _repository(root: Path) -> Path:
    root.mkdir()
    for name, text in tour.FILES.items():
        (root / name).write_text(text, encoding="utf-8")
    git = Git(root)
    git.run("init", "--quiet", "--initial-branch=main")
    git.run("add", "--all")
    git.run("update-ref", "HEAD", git.commit(git.write_tree(), None, "Add a few bugs"))
    return root


def _stop_tasks() -> None:
    """Runners outlive us by design, and tidy up after their task ends: let them finish first."""
    tasks = [control.cancel(view.task.id) for view in reading.status(None)]
    deadline = time.monotonic() + _STOP_SECONDS
    while time.monotonic() < deadline and any(
        task.run.pid and processes.is_starting(task.run.pid, task.resumed) for task in tasks
    ):
        time.sleep(0.02)
