"""`pibridge serve`, spoken to byte by byte, as the official client never would."""

import json
import queue
import subprocess
import threading
from contextlib import contextmanager

from harness import PIBRIDGE

HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "t", "version": "1"},
}


def request(request_id, method="ping", **params):
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})


class Wire:
    def __init__(self, process):
        self.process, self._lines, self._early = process, queue.SimpleQueue(), {}
        threading.Thread(target=lambda: [*map(self._lines.put, process.stdout)]).start()

    def send(self, line):
        self.process.stdin.write((line if isinstance(line, bytes) else line.encode()) + b"\n")
        self.process.stdin.flush()

    def receive(self, seconds=30):
        return json.loads(self._lines.get(timeout=seconds))

    def greet(self):
        self.send(request("hello", "initialize", **HELLO))
        assert "result" in self.receive()
        self.send('{"jsonrpc": "2.0", "method": "notifications/initialized"}')

    def call(self, request_id, tool, **arguments):
        self.send(request(request_id, "tools/call", name=tool, arguments=arguments))

    def text(self, request_id, seconds=30):
        """The answer to that call. Those to others are kept until they are asked for."""
        while request_id not in self._early:
            reply = self.receive(seconds)
            self._early[reply["id"]] = reply
        return self._early.pop(request_id)["result"]["content"][0]["text"]


@contextmanager
def served(world, command=(PIBRIDGE,), wait="120s"):
    log = world.folder / "server.log"
    command = [*command, "serve", "--max-wait", wait]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with log.open("wb") as errors:
        process = subprocess.Popen(command, cwd=world.repo, env=world.env, stderr=errors, **pipes)
    try:
        yield Wire(process)
        process.stdin.close()
        assert process.wait(30) == 0
    finally:
        process.kill()
    assert "Traceback" not in log.read_text()
