"""Lines that are no message get an answer, and the server goes on."""

from wire_client import request, served

PARSE_ERROR, INVALID_REQUEST = -32700, -32600
SERVED, IGNORED = [(7, None)], []


def with_value(text):
    return request(7, value="?").encode().replace(b'"?"', text)


# Each line, with the id and the error code of its answers.
LINES = {
    "truncated": (request(7)[:-9], [(None, PARSE_ERROR)]),
    "prose": ("Content-Length: 52", [(None, PARSE_ERROR)]),
    "two on a line": (request(7) * 2, [(None, PARSE_ERROR)]),
    "binary": (b"\xff\xfe\x00\x80", [(None, PARSE_ERROR)]),
    "Latin-1 in a string": (with_value(b'"caf\xe9"'), [(7, PARSE_ERROR)]),
    "endless nesting": ("[" * 100_000, [(None, PARSE_ERROR)]),
    "endless digits": ("9" * 10_000, [(None, PARSE_ERROR)]),
    "huge and malformed": ("x" * 5_000_000, [(None, PARSE_ERROR)]),
    "number": ("42", [(None, INVALID_REQUEST)]),
    "null": ("null", [(None, INVALID_REQUEST)]),
    "empty object": ("{}", [(None, INVALID_REQUEST)]),
    "empty batch": ("[]", [(None, INVALID_REQUEST)]),
    "batch": (f"[{request(7)}]", [(None, INVALID_REQUEST)]),
    "no method": ('{"jsonrpc": "2.0", "id": "a"}', [("a", INVALID_REQUEST)]),
    "no version": ('{"id": 0, "method": "ping"}', [(0, INVALID_REQUEST)]),
    "half a response": (
        '{"jsonrpc": "2.0", "id": 7, "method": 1, "result": {}}',
        [(7, INVALID_REQUEST)],
    ),
    "null id": (request(None), [(None, INVALID_REQUEST)]),
    "true as id": (request(True), [(None, INVALID_REQUEST)]),
    "surrogate in the id": (request("\ud83d"), [(None, INVALID_REQUEST)]),
    "surrogate in the method": (request(7, "\ud83d"), [(7, INVALID_REQUEST)]),
    "surrogate in a string": (request(7, value="\ud83d"), [(7, INVALID_REQUEST)]),
    "deep nesting": (with_value(b"[" * 500 + b"]" * 500), [(7, INVALID_REQUEST)]),
    # Its id is one of the server's. The client may have a call of its own with the same.
    "bad response": ('{"jsonrpc": "2.0", "id": 7, "result": 1}', [(None, INVALID_REQUEST)]),
    "BOM": ("\ufeff" + request(7), SERVED),
    "CRLF": (request(7) + "\r", SERVED),
    "CR between tokens": (request(7).replace(" ", "\r"), SERVED),
    "huge": (request(7, value="x" * 5_000_000), SERVED),
    "blank": ("\n \t\r\n\ufeff", IGNORED),
    "notification with a null id": (request(None, "notifications/initialized"), IGNORED),
    "error": ('{"jsonrpc": "2.0", "id": null, "error": {"code": 1, "message": ""}}', IGNORED),
}


def answers(wire, line):
    wire.send(line)
    wire.send(request("next"))
    replies = iter(wire.receive, {"jsonrpc": "2.0", "id": "next", "result": {}})
    return [(reply["id"], reply.get("error", {}).get("code")) for reply in replies]


def test_every_line_gets_the_answer_that_it_is_due(world):
    with served(world) as wire:
        wire.send("{")
        assert wire.receive(10)["error"]["code"] == PARSE_ERROR  # before the handshake too
        wire.greet()
        found = {name: answers(wire, line) for name, (line, _) in LINES.items()}
        assert found == {name: due for name, (_, due) in LINES.items()}
        wire.call(1, "pi_status")
        assert wire.text(1).startswith("No tasks here.")
        wire.process.stdin.write(b'{"cut short')
    assert wire.receive()["error"]["code"] == PARSE_ERROR
