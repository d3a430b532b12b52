"""Reading Pi's JSON lines in bounded memory, however long they are."""

import json
import re
import time
from collections.abc import Iterator
from typing import IO, Any

Record = dict[str, Any]

CHUNK = 1 << 18
LONGEST_STRING = 1 << 18

# These repeat what other events say, and make up nearly all of the stream.
_NOISE = re.compile(
    rb'\{"type":"(message_update|message_start|tool_execution_update|turn_end|agent_end)"'
)
# One piece of a JSON string. Pieces are short, and never end inside an escape.
_PIECE = re.compile(rb'(?:[^"\\]{1,256}|\\u[0-9a-fA-F]{4}|\\[^u]){1,64}')


def records(stream: IO[bytes]) -> Iterator[Record]:
    """Of a reply as it streams in, only a bare `message_update` now and then: a sign of life."""
    next_sign = 0.0
    while line := stream.readline(CHUNK):
        rest = _rest_of_line(line, stream)
        if noise := _NOISE.match(line):
            for _ in rest:
                pass
            if noise[1] == b"message_update" and time.monotonic() >= next_sign:
                next_sign = time.monotonic() + 0.5
                yield {"type": "message_update"}
            continue
        if not line.endswith(b"\n"):
            line = _abridged(line, rest)
        try:
            record = json.loads(line.decode(errors="replace"))
        except json.JSONDecodeError:
            continue  # an extension printed something
        if isinstance(record, dict):
            yield record


def text_of(message: Record) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "".join(block.get("text", "") for block in content if block.get("type") == "text")


def _rest_of_line(chunk: bytes, stream: IO[bytes]) -> Iterator[bytes]:
    while not chunk.endswith(b"\n") and (chunk := stream.readline(CHUNK)):
        yield chunk


def _abridged(pending: bytes, rest: Iterator[bytes]) -> bytes:
    """The line, with each string cut short once it passes `LONGEST_STRING` bytes."""
    kept = bytearray()
    length: int | None = None  # of the string being read; None between strings
    while True:
        at = 0
        while at < len(pending):
            if length is None:
                quote = pending.find(b'"', at)
                end, length = (len(pending), None) if quote < 0 else (quote + 1, 0)
                kept += pending[at:end]
            elif piece := _PIECE.match(pending, at):
                end = piece.end()
                if length <= LONGEST_STRING:
                    kept += piece[0]
                length += end - at
            elif pending.startswith(b'"', at):
                kept += b' [cut]"' if length > LONGEST_STRING else b'"'
                end, length = at + 1, None
            elif len(pending) - at < 6:
                break  # an escape that the next chunk completes
            else:
                end = at + 1  # a broken escape
            at = end
        if (chunk := next(rest, None)) is None:
            return bytes(kept)
        pending = pending[at:] + chunk
