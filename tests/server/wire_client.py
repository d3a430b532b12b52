"""`pibridge serve`, spoken to byte by byte, as the official client never would."""

import json
import queue
import subprocess
import threading
import uuid
from contextlib import contextmanager

HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "t", "version": "1"},
}


def request(request_id, method="ping", **params):
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})


class Wire:
    def __init__(self, process):
        self.process, self._lines = process, queue.SimpleQueue()
        self.early, self._in_progress = {}, set()
        threading.Thread(target=lambda: [*map(self._lines.put, process.stdout)]).start()

    def send(self, line):
        self.process.stdin.write((line if isinstance(line, bytes) else line.encode()) + b"\n")
        self.process.stdin.flush()

    def receive(self, seconds=150):
        return json.loads(self._lines.get(timeout=seconds))

    def greet(self):
        self.send(request("hello", "initialize", **HELLO))
        assert "result" in self.receive()
        self.send('{"jsonrpc": "2.0", "method": "notifications/initialized"}')

    def call(self, request_id, tool, meta=None, **arguments):
        more = {"_meta": meta} if meta else {}
        self.send(request(request_id, "tools/call", name=tool, arguments=arguments, **more))

    def call_that_waits(self, request_id, tool, **arguments):
        """Returns once it tells of progress, which it does only while it waits."""
        self.call(request_id, tool, {"progressToken": (token := uuid.uuid4().hex)}, **arguments)
        while token not in self._in_progress:
            self._hear()
            assert request_id not in self.early, self.early

    def reply(self, request_id):
        """Those to other calls are kept in `early` until they are asked for."""
        while request_id not in self.early:
            self._hear()
        return self.early.pop(request_id)

    def text(self, request_id):
        return self.reply(request_id)["result"]["content"][0]["text"]

    def _hear(self):
        if "id" in (message := self.receive()):
            self.early[message["id"]] = message
        else:
            self._in_progress.add(message["params"]["progressToken"])


@contextmanager
def served(world, command=None, wait="120s"):
    log = world.folder / "server.log"
    arguments = ["serve", "--max-wait", wait]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with log.open("wb") as errors:
        if command:
            place = {"cwd": world.repo, "env": world.env}
            process = subprocess.Popen([*command, *arguments], stderr=errors, **place, **pipes)
        else:
            process = world.spawn(*arguments, stderr=errors, **pipes)
    try:
        yield Wire(process)
        process.stdin.close()
        assert process.wait(30) == 0
    finally:
        process.kill()
    assert "Traceback" not in log.read_text()
