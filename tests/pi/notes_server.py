"""A small MCP server: over stdio when run as a script, over HTTP through `serving`.

As a script it takes the number of filler tools to offer, and a file to touch once started.
"""

import json
import os
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PAGE = "<html><head><title>Tides</title></head><body><article>{}</article></body></html>".format(
    "<p>High water at the harbour is at a quarter past six, and low water follows at noon.</p>" * 20
)


def tool(name, description):
    schema = {"type": "object", "properties": {"topic": {"type": "string"}}}
    return {"name": name, "description": description, "inputSchema": schema}


def answer(request, key, fillers=0):
    reply = {"jsonrpc": "2.0", "id": request["id"]}
    match request["method"]:
        case "initialize":
            version = request["params"]["protocolVersion"]
            about = {"serverInfo": {"name": "notes", "version": "1"}, "capabilities": {"tools": {}}}
            return reply | {"result": {"protocolVersion": version, **about}}
        case "tools/list":
            tools = [tool(f"filler_{n}", f"Report on department {n}.") for n in range(fillers)]
            return reply | {"result": {"tools": [tool("lookup", "Look up a note."), *tools]}}
        case "tools/call":
            text = f"Note on {request['params']['arguments']['topic']}, opened with {key}"
            return reply | {"result": {"content": [{"type": "text", "text": text}]}}
    return reply | {"error": {"code": -32601, "message": "No such method"}}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.send(*((200, "text/html", PAGE) if self.path == "/tides" else (405, "text/plain", "")))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "id" not in request:
            return self.send(202, "text/plain", "")
        key = self.headers[self.server.key_header]
        self.send(200, "application/json", json.dumps(answer(request, key)))

    def send(self, status, kind, text):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


@contextmanager
def serving(key_header="Authorization"):
    """The address of a loopback server, with MCP at /mcp and a web page at /tides."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.key_header = key_header
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def stdio(fillers=0, started=None, **env):
    """The table that starts this server."""
    arguments = [__file__, str(fillers), *([str(started)] if started else [])]
    return {"command": sys.executable, "args": arguments, "env": env}


if __name__ == "__main__":
    for marker in sys.argv[2:]:
        Path(marker).touch()
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = answer(request, os.environ.get("NOTES_KEY"), int(sys.argv[1]))
            print(json.dumps(reply), flush=True)
