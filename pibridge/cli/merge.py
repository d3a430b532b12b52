"""The commands for a task's result: merging, undoing, committing and trying it."""

import sys

import click

from pibridge.cli import options, output
from pibridge.cli.options import PATH, TASK_ID, TEXT, DispatchCommand
from pibridge.commit.message import commits_report
from pibridge.model.views import Subject
from pibridge.runner.fork import forked
from pibridge.supervisor import commit, diff, merge, queries, steer_cancel, try_task, undo
from pibridge.supervisor.ended_tasks import FileChoice
from pibridge.system import paths
from pibridge.system.text import printable


@click.command("merge", cls=DispatchCommand)
@options.task_id
@click.option("--only", multiple=True, type=PATH, help="Take only this file or folder.")
@click.option("--except", "without", multiple=True, type=PATH, help="Leave this one out.")
@click.option("--here", is_flag=True, help="On the branch, and in the worktree, that you are in.")
@click.option("--verify", metavar="CMD", help="Verify with this, in place of the task's own.")
@click.option("--suite", metavar="CMD", help="Replace the task's suite with this.")
@click.option("--holdout", metavar="CMD", help="Replace the task's holdout with this.")
@options.edit_tests
@options.detach
@options.wait
@options.as_json
def merge_command(
    task_id: str,
    only: tuple[str, ...],
    without: tuple[str, ...],
    here: bool,
    verify: str | None,
    suite: str | None,
    holdout: str | None,
    edit_tests: bool,
    detach: bool,
    wait: float | None,
    as_json: bool,
) -> None:
    """Verify an ended task, or a group's held members, with the checkout, and merge."""
    choice, place = (
        FileChoice(only, without, paths.current_dir()),
        merge.UserLocation(".") if here else None,
    )
    with forked() as spare:
        started = merge.merge(task_id, verify, edit_tests, choice, place, suite, holdout, spare)
    output.see_through(started, detach, wait, as_json)


@click.command("undo")
@options.task_id
@click.argument("more", metavar="[ID]... [PATH]...", nargs=-1, type=PATH)
@options.as_json
def undo_command(task_id: str, more: tuple[str, ...], as_json: bool) -> None:
    """Take merged tasks or groups back out, or only these files. Later edits are kept."""
    ids, only = diff.split_ids(more, queries.result([task_id])[0].task) if more else ([], [])
    choice, undone = FileChoice(only, (), paths.current_dir()), list[Subject]()
    try:
        for at, name in enumerate(ids := undo.in_order([task_id, *ids], is_undo=True), 1):
            with forked() as spare:
                started = undo.undo(name, choice, ids[at:], spare)
            (subject,) = output.wait_for([started.id], None, quiet=as_json)
            undone.append(steer_cancel.require_undone(subject))
            if subject.live:
                sys.exit(1)
    finally:
        if undone:
            output.show_tasks(queries.with_presence(undone), as_json, as_list=len(ids) > 1)


@click.command("commit")
@click.argument("ids", metavar="ID...", nargs=-1, required=True, type=TASK_ID)
@click.option("-m", "--message", type=TEXT, help="Make one commit of them all, with this message.")
@click.option("--branch", metavar="NAME", help="On a new branch from HEAD. Takes held tasks too.")
@click.option("--with", "own", multiple=True, type=PATH, help="Add your own version of this file.")
@options.as_json
def commit_command(
    ids: tuple[str, ...],
    message: str | None,
    branch: str | None,
    own: tuple[str, ...],
    as_json: bool,
) -> None:
    """Make a commit of each task's change, and of nothing else. It never pushes."""
    with forked() as spare:
        lead = commit.commit(ids, message, branch, FileChoice(own, (), paths.current_dir()), spare)
    if lead and not commit.has_own_report(lead := output.wait_for([lead.id], None, as_json)[0]):
        output.show_tasks(queries.with_presence([lead]), as_json)
        sys.exit(lead.live or output.exit_status([lead]))
    done = steer_cancel.commits_made(lead)
    if as_json:
        output.show_tasks(queries.with_presence(queries.look(ids)), as_json, as_list=len(ids) > 1)
    else:
        output.show(commits_report(done))
        output.say_where([lead] if lead else [])


@click.command("try")
@options.task_id
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1)
def try_command(task_id: str, command: tuple[str, ...]) -> None:
    """Open a shell, or run COMMAND, in a scratch copy of a task's tree, with your dependencies."""

    def say(text: str) -> None:
        click.echo(f"pibridge: {printable(text)}", err=True)

    sys.exit(try_task.try_out(task_id, command, say))
