"""Where the demo plays: a repository, a store and settings of its own, all gone afterwards."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.config import load_settings
from pibridge.demo import tour
from pibridge.demo.model import ScriptedModel, provider, write_agent_dir
from pibridge.errors import UsageError
from pibridge.pi import catalog, runtime
from pibridge.repo.git import Git, require_git
from pibridge.request import Request
from pibridge.supervisor import dispatch, scratch
from pibridge.views import Subject, TaskView

_PYTHON = Path(sys.executable)


class Stage(NamedTuple):
    repo: Path
    is_scripted: bool

    def start(self, job: tour.Job) -> TaskView:
        return dispatch.execute(self._request(job.task, job.module, bool(job.strong)))

    def start_scene(self, scene: tour.Scene) -> list[Subject]:
        if not scene.template:
            return [self.start(job) for job in scene.jobs]
        request = self._request(scene.template.task, "{}", False)
        request = replace(request, suite=f"{_PYTHON.name} {scene.template.suite}")
        return [dispatch.execute_each(request, [job.module for job in scene.jobs])]

    def _request(self, task: str, module: str, is_reworked: bool) -> Request:
        verify = f"{_PYTHON.name} -m unittest test_{module}"
        rework = int(is_reworked or not self.is_scripted)
        return Request(task, str(self.repo), verify=verify, rework=rework)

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
    settings: dict[str, object] = {"pi": own.pi} if own.pi else {}
    env = {"PATH": os.pathsep.join([str(_PYTHON.parent), os.environ.get("PATH", os.defpath)])}
    with ExitStack() as stack:
        if model:
            settings["default_model"] = own.model_id(model)
        else:
            endpoint = stack.enter_context(ScriptedModel(tour.reply))
            agent = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pibridge-demo-")))
            write_agent_dir(agent, {"scripted": provider(endpoint.url, tour.PRICES)})
            env |= {"PI_CODING_AGENT_DIR": str(agent), "NO_PROXY": "127.0.0.1"}
            settings["escalation"] = [f"scripted/{name}" for name in tour.PRICES]
        folder = stack.enter_context(scratch.home(settings, env))
        repo = scratch.repository(folder / "shop", tour.FILES, "Add a few bugs")
        yield Stage(repo, is_scripted=not model)


def _provide_pi(configured: str | None, say: Callable[[str], None]) -> None:
    try:
        catalog.find_pi(configured, cached=False)
    except UsageError:
        if configured:
            raise
        say("There is no Pi on this machine that pibridge can use.")
        runtime.install(say)
