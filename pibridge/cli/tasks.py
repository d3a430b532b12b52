"""The commands that start tasks and act on them."""

import sys
from typing import Any, get_args

import click

from pibridge.cli import options, output
from pibridge.cli.options import DURATION, PATH, TASK_ID, TEXT, DispatchCommand
from pibridge.model.request import MergeMode, Mode, Request, Thinking, Where
from pibridge.model.views import TaskView
from pibridge.report import next_step
from pibridge.runner.fork import forked
from pibridge.supervisor import dispatch, follow_up, queries, steer_cancel


@click.command("exec", cls=DispatchCommand)
@click.argument("task", type=TEXT, required=False)
@click.option(
    "--dir", "workdir", default=".", type=PATH, metavar="DIR", help="Where to work. Default: here."
)
@click.option(
    "--each",
    multiple=True,
    metavar="ITEM",
    help="A task for each item, as one group. {} stands for the item.",
)
@click.option(
    "--each-from",
    type=PATH,
    metavar="FILE",
    help="The items, one on a line. `-` is standard input.",
)
@click.option(
    "--plan",
    type=PATH,
    metavar="FILE",
    help="Different tasks as one group, in JSON or TOML. TASK is then their background.",
)
@click.option(
    "--best-of", type=int, metavar="N", help="2 to 5 tries at once. The first to pass is merged."
)
@click.option("--title", metavar="TEXT", help="For lists and commit subjects.")
@click.option("--mode", type=click.Choice(get_args(Mode)), help="explore is read-only.")
@click.option("--model", metavar="MODEL", help="An alias, a routing key or provider/id.")
@click.option(
    "--thinking",
    type=click.Choice(get_args(Thinking)),
    metavar="LEVEL",
    help=", ".join(get_args(Thinking)) + ".",
)
@click.option("--file", "files", multiple=True, type=PATH, help="A file to start from.")
@click.option("--constraints", metavar="TEXT", help="Rules for the worker.")
@click.option("--verify", metavar="CMD", help="The command that must pass before a merge.")
@click.option("--suite", metavar="CMD", help="A broad check that must not get worse.")
@click.option("--holdout", metavar="CMD", help="A second check, which no worker sees.")
@click.option("--hide", multiple=True, type=PATH, help="A path for --holdout and --suite alone.")
@click.option("--reproduce", is_flag=True, help="The worker must add a test that fails before.")
@click.option("--reviewer", metavar="MODEL", help="It must approve the change. Or `none`.")
@click.option("--scope", multiple=True, type=PATH, help="A path that may change.")
@click.option("--rework", type=int, metavar="N", help="Retries after a failure, 0 to 3.")
@click.option("--escalate/--no-escalate", default=True, help="Rework on the next stronger model.")
@click.option(
    "--merge",
    type=click.Choice(get_args(MergeMode)),
    default="apply",
    help="Default: apply, as uncommitted edits.",
)
@options.edit_tests
@click.option("--after", multiple=True, type=TASK_ID, help="A task or group to be merged first.")
@click.option("--profile", metavar="NAME", help="Extra tools; see `pibridge profiles`.")
@click.option(
    "--where",
    type=click.Choice(get_args(Where)),
    default="auto",
    help="Default: auto, here first and then on the cluster.",
)
@click.option(
    "--max-cost", type=float, metavar="USD", help="Stop at this cost in all. Default: 5 a task."
)
@click.option("--timeout", type=DURATION, help="For each attempt. Default: 10m.")
@click.option(
    "--context/--no-context",
    "include_context",
    default=True,
    help="Pass on the repository's brief.",
)
@options.detach
@options.wait
@options.as_json
def exec_command(
    task: str | None,
    timeout: float | None,
    plan: str | None,
    each: tuple[str, ...],
    each_from: str | None,
    detach: bool,
    wait: float | None,
    as_json: bool,
    **fields: Any,
) -> None:
    """Hand TASK to a worker, verify its change and merge it. `-` reads TASK from standard input."""
    if task is None and plan is None:
        raise click.UsageError("Missing argument 'TASK'.")
    timeout_ms = None if timeout is None else round(timeout * 1000)
    request, tasks = Request(task or "", timeout_ms=timeout_ms, **fields), None
    if plan is not None:
        from pibridge.cli import plan_file

        tasks = plan_file.read(plan)
    items = [*each, *(options.lines_of(each_from) if each_from is not None else ())]
    with forked() as spare:
        has_items = items or each_from is not None
        started = dispatch.start(request, items if has_items else None, tasks, spare)
    output.see_through(started, detach, wait, as_json)


@click.command("result")
@click.argument("ids", metavar="ID...", nargs=-1, required=True, type=TASK_ID)
@options.wait
@options.as_json
def result_command(ids: tuple[str, ...], wait: float | None, as_json: bool) -> None:
    """Report on tasks or groups as they stand, or once they have ended."""
    subjects = queries.with_presence(output.wait_for(ids, wait or 0, quiet=as_json))
    output.show_tasks(subjects, as_json, as_list=len(ids) > 1, is_poll=wait is not None)
    sys.exit(output.exit_status(subjects))


@click.command("continue", cls=DispatchCommand)
@options.task_id
@click.argument("message", type=TEXT, default="")
@click.option("--model", metavar="MODEL", help="Default: the task's last model.")
@click.option("--verify", metavar="CMD", help="In place of its check. Alone, it is run first.")
@click.option("--scope", multiple=True, type=PATH, help="In place of its scope.")
@options.detach
@options.wait
@options.as_json
def continue_command(
    task_id: str,
    message: str,
    model: str | None,
    verify: str | None,
    scope: tuple[str, ...],
    detach: bool,
    wait: float | None,
    as_json: bool,
) -> None:
    """Follow up an ended task, or a group's failed and paused members."""
    with forked() as spare:
        correction = follow_up.Correction(verify, scope)
        started = follow_up.resume(task_id, message, model, correction, spare)
    output.see_through(started, detach, wait, as_json)


@click.command("retry", cls=DispatchCommand)
@options.task_id
@click.option("--model", metavar="MODEL", help="Default: as when the task first started.")
@options.detach
@options.wait
@options.as_json
def retry_command(
    task_id: str, model: str | None, detach: bool, wait: float | None, as_json: bool
) -> None:
    """Start an ended task again, from a clean tree and an empty conversation."""
    with forked() as spare:
        started = follow_up.retry(task_id, "", model, spare=spare)
    output.see_through(started, detach, wait, as_json)


@click.command("steer")
@options.task_id
@click.argument("message", type=TEXT)
@options.as_json
def steer_command(task_id: str, message: str, as_json: bool) -> None:
    """Correct a running task."""
    task = steer_cancel.steer(task_id, message)
    if as_json:
        output.show_tasks([TaskView(task)], as_json)
    else:
        output.show(next_step.after_steering(task))


@click.command("cancel")
@options.task_id
@click.option("--discard", is_flag=True, help="Also drop the task's changes.")
@options.as_json
def cancel_command(task_id: str, discard: bool, as_json: bool) -> None:
    """Stop a task or a group. Its changes so far are kept."""
    subject = steer_cancel.cancel(task_id, discard)
    output.show_tasks(queries.with_presence([subject]), as_json)
    sys.exit(subject.live)
