"""Asking the user's own model servers what they have: Ollama, llama.cpp and LM Studio.

They are looked for at the addresses that their own clients would use. Nothing here asks a model for
a token.
"""

import json
import os
import re
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit

ANSWER_SECONDS, LOAD_SECONDS = 3, 180
_MOST_BYTES = 20_000_000
# Any program may be listening at a usual port, and answer with anything.
NOT_AS_EXPECTED = (OSError, HTTPException, ValueError, LookupError, TypeError, AttributeError)
_LOOPBACK = "127.0.0.1"
_THIS_MACHINE = ("localhost", "0.0.0.0", "::")


class LocalModel(NamedTuple):
    id: str
    calls_tools: bool | None  # None where the server does not say
    context: int | None  # the tokens that the server runs it with; None until it is loaded
    largest_context: int | None = None  # that the model could have


class ServerKind(NamedTuple):
    title: str
    provider: str  # its name in Pi's models.json
    models: Callable[["LocalServer"], Iterator[LocalModel]]
    load: Callable[["LocalServer", str], object]
    key_variable: str
    more_context: str  # how a user gets that


class LocalServer(NamedTuple):
    kind: ServerKind
    url: str  # without /v1
    needs_key: bool = False

    def ask(self, route: str, body: object = None, seconds: float = ANSWER_SECONDS) -> Any:
        request = urllib.request.Request(
            self.url + route, headers={"Content-Type": "application/json"}
        )
        request.data = None if body is None else json.dumps(body).encode()
        if self.needs_key:
            key = os.environ.get(self.kind.key_variable, "")
            request.add_unredirected_header("Authorization", f"Bearer {key}")
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with without_proxy.open(request, timeout=seconds) as answer:
            return json.loads(answer.read(_MOST_BYTES))

    def ask_or_empty(self, route: str, body: object = None) -> dict[str, Any]:
        """For routes that only some versions have. A refusal for want of a key is passed on."""
        try:
            return {**self.ask(route, body)}
        except NOT_AS_EXPECTED as error:
            if isinstance(error, HTTPError) and error.code == 401:
                raise
            return {}

    def models(self) -> list[LocalModel]:
        return [model for model in self.kind.models(self) if isinstance(model.id, str)]

    def must_load(self, model: LocalModel) -> bool:
        """Ollama may be running it with the size that another client asked for."""
        return not model.context or self.kind is OLLAMA

    def loaded(self, model: LocalModel) -> LocalModel:
        """With its context size, which a server settles only as it loads the model."""
        with suppress(*NOT_AS_EXPECTED):
            self.kind.load(self, model.id)
            return next((now for now in self.models() if now.id == model.id), model)
        return model


def _size(value: object) -> int | None:
    return int(str(value)) or None if re.fullmatch(r"[0-9]{1,9}", str(value)) else None


def _ollama(server: LocalServer) -> Iterator[LocalModel]:
    listed = server.ask("/api/tags")["models"]
    running = {m.get("name"): m for m in server.ask_or_empty("/api/ps").get("models") or []}
    for name in (model["name"] for model in listed if not model.get("remote_host")):
        shown = server.ask_or_empty("/api/show", {"model": name})
        can = shown.get("capabilities")
        if can and "completion" not in can and "tools" not in can:
            continue  # it makes embeddings or images
        facts = (shown.get("model_info") or {}).items()
        largest = next((_size(v) for key, v in facts if key.endswith(".context_length")), None)
        context = _size(running.get(name, {}).get("context_length"))
        if not context and (
            fixed := re.search(r"(?m)^num_ctx +(\d+)", shown.get("parameters", ""))
        ):
            context = min(filter(None, (_size(fixed[1]), largest)), default=None)
        yield LocalModel(name, "tools" in can if can else None, context, largest)


def _llama_cpp(server: LocalServer) -> Iterator[LocalModel]:
    listed, general = server.ask("/v1/models")["data"], server.ask_or_empty("/props")
    if "default_generation_settings" not in general and not any(
        model.get("owned_by") == "llamacpp" or "status" in model for model in listed
    ):
        raise ValueError("another program")
    for model in listed:
        props, meta, status = general, model.get("meta") or {}, model.get("status")
        if status:  # a router, which would load a model that it is asked about
            route = f"/props?model={quote(model['id'])}"
            props = server.ask_or_empty(route) if status.get("value") == "loaded" else {}
        context = (props.get("default_generation_settings") or {}).get("n_ctx") or meta.get("n_ctx")
        calls_tools = (props.get("chat_template_caps") or {}).get("supports_tools")
        yield LocalModel(model["id"], calls_tools, _size(context), _size(meta.get("n_ctx_train")))


def _lm_studio(server: LocalServer) -> Iterator[LocalModel]:
    if "models" in (listed := server.ask_or_empty("/api/v1/models")):
        for model in (one for one in listed["models"] if one.get("type") == "llm"):
            running = [one.get("config") or {} for one in model.get("loaded_instances") or []]
            yield LocalModel(
                model["key"],
                (model.get("capabilities") or {}).get("trained_for_tool_use"),
                _size(running[0].get("context_length")) if running else None,
                _size(model.get("max_context_length")),
            )
        return
    for model in server.ask("/api/v0/models")["data"]:  # before LM Studio 0.4
        if model.get("type") != "embeddings":
            sizes = (_size(model.get(f"{which}_context_length")) for which in ("loaded", "max"))
            yield LocalModel(model["id"], "tool_use" in (model.get("capabilities") or ()), *sizes)


def _load_in_llama_cpp(server: LocalServer, name: str) -> None:
    server.ask(f"/props?model={quote(name)}", seconds=LOAD_SECONDS)


OLLAMA = ServerKind(
    "Ollama",
    "ollama",
    _ollama,
    lambda server, name: server.ask("/api/generate", {"model": name}, LOAD_SECONDS),
    "OLLAMA_API_KEY",
    "Restart Ollama with OLLAMA_CONTEXT_LENGTH=32768, or set num_ctx in the model's Modelfile",
)
LLAMA_CPP = ServerKind(
    "llama.cpp",
    "llama-cpp",
    _llama_cpp,
    _load_in_llama_cpp,
    "LLAMA_API_KEY",
    "Restart llama.cpp with --ctx-size 32768",
)
LM_STUDIO = ServerKind(
    "LM Studio",
    "lmstudio",
    _lm_studio,
    lambda server, name: server.ask("/api/v1/models/load", {"model": name}, LOAD_SECONDS),
    "LM_API_TOKEN",
    "In LM Studio, set the model's context length to 32768 and load it again",
)
KINDS = (LLAMA_CPP, OLLAMA, LM_STUDIO)  # llama.cpp imitates some of Ollama's routes

_PLACES = (
    (OLLAMA, ("OLLAMA_HOST",), (11434,)),
    (LLAMA_CPP, ("LLAMA_BASE_URL",), (8080, 9931)),
    (LM_STUDIO, ("LMSTUDIO_BASE_URL", "LM_STUDIO_BASE_URL", "LM_STUDIO_API_BASE"), (1234,)),
)


class FoundServer(NamedTuple):
    server: LocalServer
    models: list[LocalModel]
    problem: str = ""


def usual_addresses() -> Iterator[LocalServer]:
    """A variable takes the place of its server's default ports."""
    for kind, variables, ports in _PLACES:
        named = [value for name in variables if (value := os.environ.get(name, "").strip(" \"'"))]
        host, port = (os.environ.get(f"LLAMA_ARG_{part}", "") for part in ("HOST", "PORT"))
        if kind is LLAMA_CPP and (host or port):
            named.append(f"{f'[{host}]' if ':' in host else host}:{port}")
        urls = (root_of(one, ports[0]) for one in named or [f":{usual}" for usual in ports])
        yield from (LocalServer(kind, url) for url in dict.fromkeys(urls) if url)


def root_of(address: str, default_port: int = 80) -> str | None:
    """One spelling for `:11434`, `0.0.0.0`, `http://localhost:11434/v1/` and their like."""
    try:
        parts = urlsplit(address if "://" in address else f"http://{address}")
        port = parts.port
    except ValueError:
        return None
    if port is None and "://" not in address:
        port = default_port
    if port == 0 or parts.scheme not in ("http", "https"):
        return None
    host = parts.hostname or _LOOPBACK
    host = _LOOPBACK if host in _THIS_MACHINE else f"[{host}]" if ":" in host else host
    path = parts.path.rstrip("/").removesuffix("/v1")
    return f"{parts.scheme}://{host}{f':{port}' if port else ''}{path}"


def find_servers() -> list[FoundServer]:
    with ThreadPoolExecutor() as pool:
        return list(filter(None, pool.map(look_at, usual_addresses())))


def identify_server(base_url: str) -> FoundServer | None:
    """The server behind a provider of Pi's, whichever kind it is."""
    url = root_of(base_url)
    found = (look_at(LocalServer(kind, url)) for kind in KINDS) if url else ()
    return next((one for one in found if one and one.models), None)


def look_at(server: LocalServer) -> FoundServer | None:
    kind = server.kind
    try:
        return FoundServer(server, server.models())
    except HTTPError as error:
        if error.code == 503:
            return FoundServer(server, [], "is still loading. Try again in a moment")
        if error.code != 401:
            return None
        # The key goes only to a server that asks for one.
        if os.environ.get(kind.key_variable) and not server.needs_key:
            return look_at(server._replace(needs_key=True))
        return FoundServer(server, [], f"wants a key. Put it in {kind.key_variable}")
    except NOT_AS_EXPECTED:
        return None
