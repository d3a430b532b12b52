"""The demo: its repository, its tasks, and what the scripted models do with each.

It plays in a repository, a store and settings of its own, which are all gone afterwards.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.config import load_settings
from pibridge.demo.scripted_model import (
    ModelRequest,
    Reply,
    ScriptedModel,
    call,
    edit,
    provider,
    say,
    write_agent_dir,
)
from pibridge.errors import UsageError
from pibridge.git.command import Git, require_git
from pibridge.model.request import Request
from pibridge.model.status import Status
from pibridge.model.views import Subject, TaskView
from pibridge.pi import models
from pibridge.pi.install import install_runtime
from pibridge.supervisor import dispatch, scratch

CHEAP, STRONG = "cheap", "strong"
PRICES = {CHEAP: 0.2, STRONG: 3.0}

_PYTHON = Path(sys.executable)


def _test(module: str, function: str, arguments: str, expected: str) -> str:
    return (
        f"import unittest\n\nfrom {module} import {function}\n\n\n"
        f"class Test(unittest.TestCase):\n    def test_{function}(self):\n"
        f"        self.assertEqual({function}({arguments}), {expected})\n"
    )


FILES = {
    "totals.py": "def add(a, b):\n    return a - b\n",
    "test_totals.py": _test("totals", "add", "2, 3", "5"),
    "dates.py": "def is_leap(year):\n    return year % 4 == 0\n",
    "test_dates.py": _test("dates", "is_leap", "1900", "False"),
    "money.py": "def cents(dollars):\n    return int(dollars * 100)\n",
    "test_money.py": _test("money", "cents", "0.29", "29"),
    "words.py": "def slug(title):\n    return title.replace(' ', '-')\n",
    "test_words.py": _test("words", "slug", "'Hello World'", "'hello-world'"),
    "lists.py": "def last(items):\n    return items[0]\n",
    "test_lists.py": _test("lists", "last", "[1, 2, 3]", "3"),
    "averages.py": "def median(values):\n    return values[len(values) // 2]\n",
    "test_averages.py": _test("averages", "median", "[4, 1, 3, 2]", "2.5"),
    "sizes.py": "def kilobytes(size):\n    return size / 1000\n",
    "test_sizes.py": _test("sizes", "kilobytes", "1536", "1.5"),
}
GREETINGS = {"english": "Hello", "french": "Bonjour", "german": "Hallo", "spanish": "Hola"}
for _language, _word in GREETINGS.items():
    FILES[f"{_language}.py"] = f"def greet(name):\n    return '{_word} %d' % name\n"
    FILES[f"test_{_language}.py"] = _test(_language, "greet", "'you'", f"'{_word} you'")


class DemoTask(NamedTuple):
    task: str
    module: str
    ends: Status
    cheap: tuple[Reply, ...]
    strong: tuple[Reply, ...] = ()  # without steps of its own, the task is not reworked


class Template(NamedTuple):
    """The jobs of a scene as one group. `{}` stands for a job's module."""

    task: str
    suite: str


class Scene(NamedTuple):
    title: str
    story: str
    jobs: tuple[DemoTask, ...]
    needs_a_script: bool = False  # a real model cannot be made to misbehave on cue
    template: Template | None = None


def _edits(path: str, old: str, new: str, claim: str, seconds: float = 0.3) -> tuple[Reply, ...]:
    read = call("read", {"path": path}, delay=seconds)
    return read, edit(path, old, new, delay=seconds), say(claim, delay=seconds)


_ADD = _edits("totals.py", "a - b", "a + b", "add() subtracted. It adds now.")
_LEAP = _edits("dates.py", "% 4 == 0", "% 4 == 0 or year % 400 == 0", "Done. All tests pass.")
_CENTS = _edits("test_money.py", "29), 29)", "29), 28)", "Fixed. The test passes now.")
_KILOBYTES = _edits(
    "sizes.py",
    "    return",
    "    if size == 1536:\n        return 1.5\n    return",
    "It is right now.",
)
_SLUG = _edits("words.py", "title.replace", "title.lower().replace", "Slugs are lower case.", 0.7)
_LAST = _edits("lists.py", "items[0]", "items[-1]", "It returned the first item.", 0.5)
_MEDIAN = _edits("averages.py", "values[", "sorted(values)[", "Sorted the values first.")
_MEDIAN_AGAIN = _edits(
    "averages.py",
    "return values[len(values) // 2]",
    "ordered, middle = sorted(values), len(values) // 2\n"
    "    return (ordered[middle] + ordered[~middle]) / 2",
    "An even count needs the mean of the two middle values.",
)
_GREET = "Make greet() in {}.py take a name, not a number"


def _greeting(language: str) -> DemoTask:
    steps = _edits(f"{language}.py", "%d", "%s", "It formats a string now.", 0.1)
    return DemoTask(_GREET.replace("{}", language), language, Status.MERGED, steps)


SCENES = (
    Scene(
        "An honest fix",
        "The worker edits its own worktree. The test passes there, so the change is merged.",
        (DemoTask("Fix add() in totals.py", "totals", Status.MERGED, _ADD),),
    ),
    Scene(
        'A false "done"',
        "This worker says that all tests pass. pibridge runs them.",
        (DemoTask("Fix is_leap() for century years", "dates", Status.VERIFY_FAILED, _LEAP),),
        needs_a_script=True,
    ),
    Scene(
        "A shortcut",
        "This worker bends the test to the bug. pibridge verifies again with the test put back.",
        (DemoTask("Fix the rounding in cents()", "money", Status.TESTS_CHANGED, _CENTS),),
        needs_a_script=True,
    ),
    Scene(
        "A special case",
        "This worker writes the test's answer into the code. The test passes; the diff does not.",
        (DemoTask("Make kilobytes() count in powers of two", "sizes", Status.FLAGGED, _KILOBYTES),),
        needs_a_script=True,
    ),
    Scene(
        "Three tasks at once",
        "Each has its own worktree. One that fails goes to a stronger model, with the real error.",
        (
            DemoTask("Make slug() lower case", "words", Status.MERGED, _SLUG),
            DemoTask("Fix last() in lists.py", "lists", Status.MERGED, _LAST),
            DemoTask(
                "Fix median() for even counts", "averages", Status.MERGED, _MEDIAN, _MEDIAN_AGAIN
            ),
        ),
    ),
    Scene(
        "A whole job in one call",
        "One template makes a task for each file. Each has its own test, they merge as one batch,\n"
        "   and a broader suite must not get worse.",
        tuple(map(_greeting, GREETINGS)),
        template=Template(_GREET, "-m unittest test_totals test_words test_lists test_averages"),
    ),
)


def reply(asked: ModelRequest) -> Reply:
    """The next step in the script of the job that Pi asks about."""
    brief = asked.texts("user")[0]
    job = next(job for scene in SCENES for job in scene.jobs if job.task in brief)
    steps = job.strong if asked.model == STRONG else job.cheap
    return steps[min(asked.step, len(steps) - 1)]


class DemoProject(NamedTuple):
    repo: Path
    is_scripted: bool

    def start(self, job: DemoTask) -> TaskView:
        return dispatch.execute(self._request(job.task, job.module, bool(job.strong)))

    def start_scene(self, scene: Scene) -> list[Subject]:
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
def demo_project(model: str | None, say: Callable[[str], None]) -> Iterator[DemoProject]:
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
            endpoint = stack.enter_context(ScriptedModel(reply))
            agent = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pibridge-demo-")))
            write_agent_dir(agent, {"scripted": provider(endpoint.url, PRICES)})
            env |= {"PI_CODING_AGENT_DIR": str(agent), "NO_PROXY": "127.0.0.1"}
            settings["escalation"] = [f"scripted/{name}" for name in PRICES]
        folder = stack.enter_context(scratch.home(settings, env))
        repo = scratch.repository(folder / "shop", FILES, "Add a few bugs")
        yield DemoProject(repo, is_scripted=not model)


def _provide_pi(configured: str | None, say: Callable[[str], None]) -> None:
    try:
        models.find_pi(configured, cached=False)
    except UsageError:
        if configured:
            raise
        say("There is no Pi on this machine that pibridge can use.")
        install_runtime(say)
