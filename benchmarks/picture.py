"""Draw the README's picture: `watch` on the demo's real tasks. `python benchmarks/picture.py`."""

import asyncio
import re
from pathlib import Path

from pibridge.cli.watch_screen import WatchApp
from pibridge.demo import tour
from pibridge.demo.tour import demo_project
from pibridge.supervisor import queries

PICTURE = Path(__file__).parent.parent / "docs" / "watch.svg"


async def draw(stage):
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


with demo_project(None, print) as stage:
    svg = asyncio.run(draw(stage))
# The reader's own monospaced font will do, in place of one fetched from elsewhere.
PICTURE.write_text(re.sub(r"(?s)@font-face \{.*?\}", "", svg), encoding="utf-8")
