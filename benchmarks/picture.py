"""Draw `watch` and `review` on the demo's real tasks. `python benchmarks/picture.py`."""

import asyncio
import re
from pathlib import Path

from pibridge.cli.review_screen import ReviewApp
from pibridge.cli.watch_screen import WatchApp
from pibridge.demo import tour
from pibridge.demo.tour import demo_project
from pibridge.model.status import Status
from pibridge.supervisor import queries

DOCS = Path(__file__).parent.parent / "docs"
COMMENT = "Divide by 1024, whatever the size."


async def draw_watch(stage):
    *scenes, group = tour.SCENES
    *ended, running, escalated = [job for scene in scenes for job in scene.jobs]
    queries.result([one.id for one in stage.start_scene(group)], wait=120)
    queries.result([stage.start(job).id for job in (*ended, escalated)], wait=120)
    async with WatchApp(str(stage.repo)).run_test(size=(112, 22)) as pilot:
        await pilot.pause(1)
        await pilot.press("2")
        task_id = stage.start(running).id
        while queries.one(task_id).task.live:
            await pilot.pause(0.1)
            if "[thinking]" in (svg := pilot.app.export_screenshot(simplify=True)):
                return svg
    raise SystemExit("The last task was never seen at work. Try again.")


async def draw_review(stage):
    """Two merged tasks are approved, and the flagged one gets a comment."""
    jobs = [job for scene in tour.SCENES[:-1] for job in scene.jobs if not job.strong]
    for wanted in (Status.MERGED, Status.FLAGGED):
        queries.result([stage.start(job).id for job in jobs if job.ends is wanted], wait=120)
    async with ReviewApp(str(stage.repo)).run_test(size=(96, 24)) as pilot:
        for key in ("a", "a", "right", "end", "enter"):
            await pilot.pause(1)
            await pilot.press(key)
        await pilot.press(*COMMENT, "enter")
        await pilot.pause(1)
        return pilot.app.export_screenshot(simplify=True)


for name, draw in {"watch": draw_watch, "review": draw_review}.items():
    with demo_project(None, print) as stage:
        svg = asyncio.run(draw(stage))
    # The reader's own monospaced font will do, in place of one fetched from elsewhere.
    svg = re.sub(r"(?s)@font-face \{.*?\}", "", svg)
    (DOCS / f"{name}.svg").write_text(svg, encoding="utf-8")
