"""A scripted model for the hosts, in the two APIs that they speak.

It calls one tool of the pibridge server, and says "Done." once it has seen the result. It takes
the tool as the host offers it: in Codex's code mode, that is from a script, which it then polls.
"""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def offered_tools(request):
    """The names of the tools in a request. Codex puts them in its input, and in namespaces."""
    parts = [request, *request.get("input", [])]
    tools = [tool for part in parts for tool in part.get("tools") or []]
    return [inner.get("name", "") for tool in tools for inner in tool.get("tools", [tool])]


def codex_item(request, tool, arguments):
    call = {"type": "function_call", "call_id": f"c{len(request['input'])}"}
    if tool in offered_tools(request):
        return call | {"namespace": "mcp__pibridge", "name": tool, "arguments": arguments}
    if tool:
        script = f"text(await tools.mcp__pibridge__{tool}({arguments}))"
        return call | {"type": "custom_tool_call", "name": "exec", "input": script}
    outputs = [item["output"] for item in request["input"] if "output" in item]
    if cell := re.search(r"Script running with cell ID (\w+)", json.dumps(outputs[-1:])):
        return call | {"name": "wait", "arguments": json.dumps({"cell_id": cell[1]})}
    text = [{"type": "output_text", "text": "Done."}]
    return {"type": "message", "id": "m", "role": "assistant", "content": text}


def openai_responses(request, tool, arguments):
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    yield {"type": "response.created", "response": {"id": "r"}}
    yield {"type": "response.output_item.done", "item": codex_item(request, tool, arguments)}
    yield {"type": "response.completed", "response": {"id": "r", "usage": usage}}


def anthropic_messages(request, tool, arguments):
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    if tool:
        # Claude Code leaves a tool out of the request until the model asks for it.
        as_offered = (name for name in offered_tools(request) if name.endswith(tool))
        name = next(as_offered, f"mcp__pibridge__{tool}")
        block = {"type": "tool_use", "id": "c", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": arguments}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"m{len(request['messages'])}", "type": "message", "role": "assistant"}
    message |= {"content": [], "model": request["model"], "usage": usage}
    yield {"type": "message_start", "message": message}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    ending = {"stop_reason": "tool_use" if tool else "end_turn"}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


APIS = {"responses": openai_responses, "messages": anthropic_messages}


class HostModel(ThreadingHTTPServer):
    def __init__(self, tool, arguments):
        super().__init__(("127.0.0.1", 0), Handler)
        self.tool, self.arguments, self.requests = tool, json.dumps(arguments), []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        api = APIS.get(self.path.partition("?")[0].rpartition("/")[2])
        if not api:
            return self.send_error(404)
        request, tool = json.loads(body), None
        if offered_tools(request):  # a request for a title has none
            tool = None if self.server.requests else self.server.tool
            self.server.requests.append(body)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in api(request, tool, self.server.arguments):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())
