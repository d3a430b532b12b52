"""`pibridge demo`."""

import textwrap
import time
from typing import TYPE_CHECKING

import click

from pibridge.cli import output
from pibridge.errors import Refused
from pibridge.model.views import GroupView, tasks_of
from pibridge.report import next_step, status, task
from pibridge.supervisor import queries

if TYPE_CHECKING:
    from pibridge.demo.tour import DemoProject, Scene

_SCRIPTED = (
    "The models in this demo are SCRIPTED: a local server plays back fixed replies, with made-up\n"
    "token counts and prices. Pi, git, the worktrees and the tests are real."
)
_TRY_IT = """\
Try it in a repository of your own:

    pibridge exec "Fix the failing test" --verify "pytest -q"

`pibridge setup` lets Codex, Zed, OpenCode or Claude do the delegating."""


@click.command("demo")
@click.option("--model", metavar="MODEL", help="Use this real model, and pay for its tokens.")
def demo_command(model: str | None) -> None:
    """Run real tasks in a scratch repository, with a scripted model."""
    from pibridge.demo import tour
    from pibridge.demo.tour import demo_project

    with demo_project(model, click.echo) as stage:
        output.show(_SCRIPTED if stage.is_scripted else f"This demo uses the real model {model}.")
        output.show(f"A scratch repository with ten failing tests is in {stage.repo}")
        scenes = [scene for scene in tour.SCENES if stage.is_scripted or not scene.needs_a_script]
        surprises = [
            surprise
            for number, scene in enumerate(scenes, 1)
            for surprise in _play(stage, number, scene)
        ]
        output.show(click.style("\nWhat reached the checkout, as uncommitted edits", bold=True))
        output.show(textwrap.indent(stage.changes() or " Nothing.", "  "))
    output.show(f"\nThe scratch repository is gone again. {_TRY_IT}")
    if surprises:
        raise Refused(f"The demo did not go as planned: {'; '.join(surprises)}.")


def _play(stage: "DemoProject", number: int, scene: "Scene") -> list[str]:
    """Run a scene's tasks, show their reports, and return what did not end as it should."""
    output.show(click.style(f"\n{number}. {scene.title}", bold=True) + f"\n   {scene.story}\n")
    subjects = output.follow([one.id for one in stage.start_scene(scene)], None, quiet=True)
    for subject in subjects:
        (subject,) = queries.with_presence([subject], just_merged=True)
        report = status.subject_report(subject, next_step.CLI, time.time(), task.FAILURE_CHARACTERS)
        # The next step leads nowhere once the demo has ended.
        lines = output.with_coloured_status(report.partition("\nNext: ")[0], subject)
        if isinstance(subject, GroupView):
            items = ", ".join(job.module for job in scene.jobs)
            output.show(f'   Group: "{subject.group.title}", for each of {items}')
        else:
            output.show(f'   Task: "{subject.task.title}"')
        output.show(textwrap.indent(lines, "   │ ", bool))
    return [
        f"{job.task!r} ended as {view.task.status}, not {job.ends}"
        for job, view in zip(scene.jobs, tasks_of(subjects), strict=True)
        if view.task.status is not job.ends
    ]
