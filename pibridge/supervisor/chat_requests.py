"""What a group chat may ask for, and the files that a task has made for its readers there.

All of a request but the words themselves comes from the settings. The readers cannot look at this
machine.
"""

import functools
import importlib.util
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from pibridge.config import Settings, load_project
from pibridge.config.chat import Chat, ChatGroup, read_chat
from pibridge.errors import Refused, UsageError
from pibridge.git import trees
from pibridge.git.checkout import Checkout
from pibridge.git.command import Git
from pibridge.model.request import ChatOrigin, Mode, Plan, Request
from pibridge.model.task import Task
from pibridge.model.views import TaskView
from pibridge.pi import images, prompts
from pibridge.store.tasks import id_prefix
from pibridge.supervisor import dispatch, planning, queries, steer_cancel
from pibridge.supervisor.follow_up import resume
from pibridge.system import paths
from pibridge.system.text import listing, storable

_GRANTED = ("model", "profile", "verify", "max_cost")  # a task keeps these for life

MOST_FILES, LARGEST_FILE = 5, 10_000_000
_Found = tuple[str, int, Callable[[], bytes]]  # a name, a size, and the way to read it


class ChatRequest(NamedTuple):
    text: str
    material: str = ""
    pictures: Sequence[bytes] = ()  # which the material names


def require_extra() -> None:
    if not importlib.util.find_spec("websockets"):
        raise UsageError(
            "The chat needs websockets. Install pibridge with its extra: pibridge[chat]."
        )


def settings_of(settings: Settings) -> Chat:
    if settings.chat is None:
        raise UsageError(
            f"There is no [chat] table in {paths.config_file()}. Add one with `token` and "
            "`owners`, and a [chat.groups.NUMBER] with `repo` for each group."
        )
    chat = read_chat(settings.chat)
    if not chat.groups:
        raise UsageError("The chat has no group. Add [chat.groups.NUMBER], with its `repo`.")
    return chat


def checkout_of(number: int, group: ChatGroup, settings: Settings) -> Path:
    """Questions need git too: it says which files they may read."""
    remedy = f"Correct `chat.groups.{number}.repo`."
    if not os.path.isdir(os.path.expanduser(group.repo)):
        raise UsageError(f"The repository {group.repo} does not exist. {remedy}")
    if not (root := paths.enclosing_checkout(planning.allowed_workdir(group.repo, settings))):
        raise UsageError(f"{group.repo} is not a git repository. {remedy}")
    return root


def planned(number: int, group: ChatGroup, mode: Mode, settings: Settings) -> Plan:
    """What a message would start. It is refused for whatever that would be."""
    return planning.make_plan(
        _request(group, ChatOrigin(number, ""), mode, ChatRequest("?")), settings
    )


def _folder(group: ChatGroup) -> Path:
    if not os.path.isdir(folder := os.path.expanduser(group.repo)):
        raise Refused("This group's repository is gone from its place. An owner must look into it.")
    return paths.real_folder(Path(folder))


def _request(
    group: ChatGroup, origin: ChatOrigin | None, mode: Mode, asked: ChatRequest
) -> Request:
    is_question, root = mode == "explore", queries.root_of(str(_folder(group)))
    if not is_question:
        verify = group.verify or load_project(Path(root)).verify
        if not (verify and verify.strip()):
            raise Refused(
                "No `verify` command is configured, so no change could be checked. Set one in the "
                "repository's .pibridge.toml, or in the group's settings."
            )
    return Request(
        task=asked.text,
        material=asked.material,
        origin=origin,
        workdir=group.repo,
        mode=mode,
        model=(is_question and group.question_model) or group.model,
        profile=group.question_profile if is_question else group.profile,
        verify=None if is_question else group.verify,
        merge="hold",
        max_cost=min(group.max_cost, group.daily_cost),
        where="local",  # neither a public copy nor images travel
    )


def start(group: ChatGroup, origin: ChatOrigin, mode: Mode, asked: ChatRequest) -> Task:
    return dispatch.execute(_request(group, origin, mode, asked), None, asked.pictures).task


def follow_up(group: ChatGroup, task: Task, asked: ChatRequest) -> Task:
    """Steer the task if it was live when last seen, or else continue it."""
    today = _request(group, None, task.plan.mode, asked)
    if any(getattr(today, key) != getattr(task.request, key) for key in _GRANTED):
        raise Refused(
            f"This group's settings have changed since {task.id} began. Start a new task."
        )
    images.keep(task.id, asked.pictures)
    message = prompts.with_material(asked.text, asked.material)
    if task.live:
        return steer_cancel.steer(task.id, message)
    return resume(task.id, message).members[0].task


def tasks_of(number: int, group: ChatGroup) -> list[TaskView]:
    """Oldest first. Those from a `repo` that the group no longer has are not its own any more."""
    folder = _folder(group)

    def is_its_own(request: Request) -> bool:
        is_from_there = request.origin is not None and request.origin.group == number
        return is_from_there and Path(request.workdir) == folder

    return [v for v in queries.status(queries.root_of(group.repo)) if is_its_own(v.task.request)]


def find(number: int, group: ChatGroup, written: str) -> TaskView:
    """Another group's task is refused in the same words as one that does not exist."""
    start = id_prefix(written)
    found = [
        view for view in tasks_of(number, group) if start != "t-" and view.id.startswith(start)
    ]
    if len(found) > 1:
        raise UsageError(f"That fits {listing(view.id for view in found)}. Give more of the id.")
    if not found:
        raise UsageError(f"This group has no task with the id {written[:40]!r}.")
    return found[0]


class OutputFile(NamedTuple):
    name: str
    content: bytes | None  # None for one that is past the limits


def output_files(task: Task, tree_before: str | None) -> Iterator[OutputFile]:
    """Its last run's outputs and pictures, and the files of its change that its answer links to."""
    room = MOST_FILES
    for name, size, read in (*_outputs(task), *_changed(task, tree_before)):
        fits = room > 0 and size <= LARGEST_FILE
        room -= fits
        yield OutputFile(name, read() if fits else None)


def _outputs(task: Task) -> Iterator[_Found]:
    """Those of this run: a follow-up keeps the earlier ones."""
    for top in map(Path, task.worker.outputs):
        for path in (top, *sorted(top.rglob("*"))):
            if path.is_file() and (status := path.stat()).st_mtime >= task.run.started:
                yield storable(path.name), status.st_size, path.read_bytes


def _changed(task: Task, tree_before: str | None) -> Iterator[_Found]:
    """From git, so that no path or link which the worker names can lead anywhere else."""
    if not task.change or not task.change.files:
        return
    linked = {
        unquote(link) for link in re.findall(r"\]\(<?([^()<>\n]{1,500})>?\)", task.worker.answer)
    }
    linked = {posixpath.normpath(posixpath.join(task.plan.directory, link)) for link in linked}
    git, wanted = Checkout.at(task.plan.root).git, {}
    start = tree_before if tree_before and git.has(tree_before) else task.change.base.tree
    of_this_run = {delta.path for delta in trees.deltas(git, start, task.change.tree)}
    for path, _, new in trees.deltas(git, task.change.base.tree, task.change.tree):
        is_a_file = new and new.mode not in (trees.SYMLINK, trees.SUBMODULE)
        is_linked = not linked.isdisjoint([path, f"{task.plan.root}/{path}"])
        is_a_new_picture = path in of_this_run and images.is_named_like_one(path)
        if new and is_a_file and (is_linked or is_a_new_picture):
            wanted[path] = new.id
    sizes = trees.sizes(git, wanted.values()) if wanted else {}
    for path, blob in wanted.items():
        read = functools.partial(_blob, git, blob)
        yield storable(posixpath.basename(path)), sizes[blob], read


def _blob(git: Git, name: str) -> bytes:
    return trees.contents(git, [name])[name]
