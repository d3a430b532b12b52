"""`watch` and `review` under Textual's pilot."""

import asyncio
import time
from contextlib import asynccontextmanager

from textual.events import Key

from pibridge.cli.watch_screen import WatchApp
from pibridge.report.status import status_reply


class Screen:
    def __init__(self, pilot):
        self.app, self._pilot = pilot.app, pilot

    async def press(self, *keys):
        """The pilot's own waits after each key until the process is idle, for up to a second."""
        for key in keys:
            self.app.post_message(Key(key, key if len(key) == 1 else None))
            await self._pilot.pause(0.01)

    @property
    def text(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def until(self, condition):
        deadline = time.monotonic() + 90
        while not condition():
            assert time.monotonic() < deadline, self.text
            await asyncio.sleep(0.05)

    async def shows(self, *texts):
        await self.until(lambda: all(text in self.text for text in texts))

    async def reaches(self, status):
        await self.until(lambda: self.app.selected and status_reply(self.app.selected) == status)

    async def hides(self, text):
        await self.until(lambda: text not in self.text)

    async def writes(self, question, text):
        await self.shows(question)
        self.app.screen.query_one("TextArea").text = text
        await self.press("enter")
        await self.hides(question)

    async def types(self, question, text):
        await self.shows(question)
        self.app.screen.query_one("Input").value = text
        await self.press("enter")


@asynccontextmanager
async def watching(root, size=(80, 24), kind=WatchApp):
    app = kind(root and str(root))
    app.animation_level = "none"
    async with app.run_test(size=size, notifications=True) as pilot:
        yield Screen(pilot)
