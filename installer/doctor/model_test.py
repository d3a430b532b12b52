"""Giving each configured model one tiny real task, to see whether it can use tools at all."""

from collections.abc import Iterator, Sequence

import msgspec

from pibridge.config import Settings
from pibridge.errors import PibridgeError
from pibridge.installer.doctor.result import Diagnosis, from_error
from pibridge.model.request import Request
from pibridge.model.status import Status
from pibridge.model.task import Task
from pibridge.report import formatting
from pibridge.supervisor import dispatch, queries, scratch
from pibridge.system.text import one_line

_TASK = "Use the write tool to create the file hello.txt with the content: hello"
_CHECK = "git grep -qi --untracked hello -- hello.txt"
_MOST_DOLLARS = 0.5
_KEPT_SETTINGS = ("pi", "timeout", "sandbox", "writable", "verify_shell")
_ANOTHER = "Choose a model that is marked for tools, and check its chat template."


def examine(settings: Settings, models: Sequence[str]) -> Iterator[Diagnosis]:
    kept = {key: value for key in _KEPT_SETTINGS if (value := getattr(settings, key))}
    with scratch.home(msgspec.to_builtins(kept), {}) as folder:
        for number, model in enumerate(models):
            try:
                root = scratch.repository(folder / f"try-{number}", {"README.md": ""}, "Start")
                request = Request(
                    _TASK, str(root), model=model, verify=_CHECK, max_cost=_MOST_DOLLARS
                )
                task = dispatch.execute(request)
                yield _finding(queries.result([task.id], float("inf"))[0].task)
            except PibridgeError as error:
                yield from_error("trial", error)


def _finding(task: Task) -> Diagnosis:
    spent = ", ".join([formatting.duration(task.seconds), *formatting.spent(task.usage)])
    if task.status is Status.MERGED:
        return Diagnosis("ok", "trial", f"{task.model} used tools and did the task ({spent})")
    why = one_line(task.reason, 400)
    if task.context_full:
        fix = "Give it a larger context, and run `pibridge setup` again."
        return Diagnosis("problem", "trial", f"{task.model} has no room for a task: {why}", fix)
    if any(entry.kind == "tool" for entry in queries.log(task.id)[0]):
        message = f"{task.model} used tools, but ended {task.status} ({spent})"
        return Diagnosis(
            "warning", "trial", message, "Put a stronger model after it in `escalation`."
        )
    if task.status in (Status.NO_CHANGES, Status.DEGRADED, Status.GAVE_UP):
        return Diagnosis("problem", "trial", f"{task.model} cannot use tools: {why}", _ANOTHER)
    fix = f"Check that `pi -p hello --model {task.model}` answers."
    return Diagnosis("problem", "trial", f"{task.model} ended {task.status}: {why}", fix)
