"""A Pi process in RPC mode."""

import json
import queue
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from pibridge.errors import PiError
from pibridge.pi.json_lines import Record, records
from pibridge.system.processes import OutputTail, ProcessTree
from pibridge.system.text import one_line, tail, uncoloured
from pibridge.system.waits import Stopwatch

START_SECONDS = 120
QUESTION = "pibridge:question"  # the title of a dialog that is for us, from review.js
_DIALOGS = ("select", "confirm", "input", "editor")


class Rpc:
    def __init__(self, command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
        try:
            self._child = ProcessTree(
                command, cwd, env, stdin=subprocess.PIPE, stderr=subprocess.PIPE
            )
        except OSError as error:
            raise PiError(f"Cannot start {command[0]}: {error.strerror}.") from None
        assert self._child.process.stderr
        with self._child.process.stderr as pipe:
            self._stderr = OutputTail(pipe.fileno())
        self._incoming: queue.Queue[Record | None] = queue.Queue(maxsize=8)
        self._outgoing: queue.SimpleQueue[Record | None] = queue.SimpleQueue()
        self._skipped: deque[Record] = deque(maxlen=200)
        self._sent = 0
        self._closed = False
        # Threads at both ends: a Pi that has stopped reading must not stop our time limits.
        threading.Thread(target=self._read, daemon=True).start()
        threading.Thread(target=self._write, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, kind: str, **fields: object) -> str:
        """Send a command, and return the id that its response will carry."""
        self._sent += 1
        self._outgoing.put({"id": str(self._sent), "type": kind, **fields})
        return str(self._sent)

    def answer(self, question: Record, value: object) -> None:
        reply = {"type": "extension_ui_response", "id": question["id"]}
        self._outgoing.put({**reply, "value": json.dumps(value)})

    def receive(self, timeout: float) -> Record | None:
        """The next record, or None if there is none within `timeout`."""
        return self._skipped.popleft() if self._skipped else self._take(timeout)

    def ask(
        self,
        kind: str,
        timeout: float = START_SECONDS,
        while_waiting: Callable[[], None] = lambda: None,
        **fields: object,
    ) -> Any:
        """Send a command and return its data. Events that come first wait for `receive`."""
        sent, watch = self.send(kind, **fields), Stopwatch()
        while watch.read() < timeout:
            record = self._take(0.05)
            if record is None:
                while_waiting()
            elif record.get("type") != "response" or record.get("id") != sent:
                self._skipped.append(record)
            elif record.get("success"):
                return record.get("data")
            else:
                raise PiError(f"Pi refused {kind}: {record.get('error')}")
        raise PiError(f"Pi did not answer {kind} within {timeout:.0f} s.")

    def status(self, key: str) -> str:
        """What one of our extensions reported under `key` while Pi started."""
        texts = [one.get("statusText") for one in self._skipped if one.get("statusKey") == key]
        return str(texts[-1] or "") if texts else ""

    def close(self, grace: float = 0.5) -> None:
        """End Pi and all that it started. The grace lets it release its locks."""
        if self._closed:
            return
        self._closed = True
        self._outgoing.put(None)
        deadline = time.monotonic() + grace
        while self._child.process.poll() is None and time.monotonic() < deadline:
            self._discard()
            time.sleep(0.003)
        self._child.end()
        self._discard()

    def _discard(self) -> None:
        while not self._incoming.empty():
            self._incoming.get()

    def _take(self, timeout: float) -> Record | None:
        try:
            record = self._incoming.get(timeout=timeout)
        except queue.Empty:
            return None
        if record is None:
            self._incoming.put(None)
            said = one_line(tail(uncoloured(self._stderr.text()), 500), 500)
            raise PiError(f"Pi exited unexpectedly: {said or 'it gave no reason'}")
        return record

    def _read(self) -> None:
        assert self._child.process.stdout
        with self._child.process.stdout as stream:
            for record in records(stream):
                is_dialog = record.get("type") == "extension_ui_request"
                if is_dialog and record["method"] in _DIALOGS and record.get("title") != QUESTION:
                    # Nobody is there to answer, and an open dialog blocks even `abort`.
                    reply = {"type": "extension_ui_response", "id": record["id"]}
                    self._outgoing.put({**reply, "cancelled": True})
                if not self._closed:
                    self._incoming.put(record)
        if not self._closed:
            self._incoming.put(None)

    def _write(self) -> None:
        assert self._child.process.stdin
        with suppress(OSError), self._child.process.stdin as stream:
            while (record := self._outgoing.get()) is not None:
                stream.write(json.dumps(record).encode() + b"\n")
                stream.flush()
