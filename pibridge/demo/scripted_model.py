"""A scripted model: an OpenAI-compatible endpoint on loopback that real Pi can talk to.

It stands in for a language model in the demo, the tests and the benchmarks. It decides nothing:
a function of the request gives each reply.
"""

import json
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self


@dataclass(frozen=True)
class Reply:
    text: str = ""
    tool: str | None = None
    arguments: Mapping[str, Any] | None = None
    http_status: int = 200
    delay: float = 0.0
    usage: tuple[int, int] | None = (100, 20)
    is_cut_off: bool = False  # at the token limit
    hangs_up: bool = False  # without any answer


def say(text: str, **options: Any) -> Reply:
    return Reply(text, **options)


def call(tool: str, arguments: Mapping[str, Any], **options: Any) -> Reply:
    return Reply(tool=tool, arguments=arguments, **options)


def write(path: object, content: str, **options: Any) -> Reply:
    return call("write", {"path": str(path), "content": content}, **options)


def edit(path: object, old: str, new: str, **options: Any) -> Reply:
    return call("edit", {"path": str(path), "edits": [{"oldText": old, "newText": new}]}, **options)


def bash(command: str, **options: Any) -> Reply:
    return call("bash", {"command": command}, **options)


@dataclass(frozen=True)
class ModelRequest:
    """One request from Pi."""

    body: dict[str, Any]
    key: str = ""

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    def tools(self) -> list[str]:
        return [tool["function"]["name"] for tool in self.body.get("tools") or []]

    def texts(self, *roles: str) -> list[str]:
        contents = [m.get("content") or "" for m in self.body["messages"] if m["role"] in roles]
        return [
            content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
            for content in contents
        ]

    @property
    def step(self) -> int:
        """How many replies the model has given since the last user message."""
        roles = [message["role"] for message in reversed(self.body["messages"])]
        return roles[: roles.index("user")].count("assistant")


class ScriptedModel(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, script: Callable[[ModelRequest], Reply]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedModel
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        self._send(200, "application/json", ['{"object": "list", "data": []}'])

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        asked = ModelRequest(body, self.headers.get("Authorization", "").removeprefix("Bearer "))
        reply = self.server.script(asked)
        time.sleep(reply.delay)
        if reply.hangs_up:
            return
        if reply.http_status == 200:
            events = (f"data: {data}\n\n" for data in _stream(asked, reply))
            self._send(200, "text/event-stream", events)
        else:
            error = json.dumps({"error": {"message": reply.text}})
            self._send(reply.http_status, "application/json", [error])

    def _send(self, status: int, kind: str, parts: Iterable[str]) -> None:
        with suppress(ConnectionError):  # the worker was stopped
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            for part in parts:
                self.wfile.write(part.encode())


def _stream(asked: ModelRequest, reply: Reply) -> Iterator[str]:
    def chunk(delta: object, finish: str | None = None, **more: object) -> str:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return json.dumps({"id": "scripted", "model": asked.model, "choices": choices, **more})

    for start in range(0, len(reply.text), 1 << 16):
        yield chunk({"role": "assistant", "content": reply.text[start : start + (1 << 16)]})
    if reply.tool:
        function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
        made = {"index": 0, "id": uuid.uuid4().hex[:12], "type": "function", "function": function}
        yield chunk({"role": "assistant", "tool_calls": [made]})
    usage = reply.usage and {"prompt_tokens": reply.usage[0], "completion_tokens": reply.usage[1]}
    finish = "tool_calls" if reply.tool else "stop"
    yield chunk({}, "length" if reply.is_cut_off else finish, usage=usage)
    yield "[DONE]"


def provider(url: str, prices: Mapping[str, float]) -> dict[str, Any]:
    """A provider entry for Pi, given each model's dollars per million input tokens."""
    models = [
        {"id": name, "cost": {"input": price, "output": 2 * price, "cacheRead": 0, "cacheWrite": 0}}
        for name, price in prices.items()
    ]
    return {"baseUrl": url, "api": "openai-completions", "apiKey": "scripted", "models": models}


def write_agent_dir(folder: Path, providers: Mapping[str, dict[str, Any]]) -> None:
    """A Pi set-up with these providers, whose first model is the default."""
    name, first = next(iter(providers.items()))
    settings = {"defaultProvider": name, "defaultModel": first["models"][0]["id"]}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "models.json").write_text(json.dumps({"providers": providers}), encoding="utf-8")
    (folder / "settings.json").write_text(json.dumps(settings), encoding="utf-8")
