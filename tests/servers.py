"""A loopback server that answers some routes with JSON, and chats as the scripted model does."""

import json
from urllib.parse import urlsplit

from pibridge.demo.scripted_model import ScriptedModel, _Handler


class Server(ScriptedModel):
    """A route's answer is a value, or a function of the request's body. None is an error."""

    def __init__(self, routes, model=None):
        super().__init__(model)
        self.RequestHandlerClass, self.routes, self.requests = _Routing, routes, []
        self.url = self.url.removesuffix("/v1")


class _Routing(_Handler):
    def do_GET(self, body=None):
        self.server.requests.append(route := urlsplit(self.path).path)
        answer = self.server.routes.get(route)
        answer = answer(body) if callable(answer) else answer
        self._send(404 if answer is None else 200, "application/json", [json.dumps(answer)])

    def do_POST(self):
        if self.path == "/v1/chat/completions":
            return super().do_POST()
        return self.do_GET(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
