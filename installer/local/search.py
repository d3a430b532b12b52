"""Finding local servers at the addresses that their own clients would use."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import urlsplit

from pibridge.installer.local import api
from pibridge.installer.local.api import LocalModel, Server

# Pi's own prompt takes 1,500 tokens and Pi keeps 4,096 free. The rest holds a few source files.
SMALLEST_CONTEXT = 16_384
_LOOPBACK = "127.0.0.1"
_THIS_MACHINE = ("localhost", "0.0.0.0", "::")
_PLACES = (
    (api.OLLAMA, ("OLLAMA_HOST",), (11434,)),
    (api.LLAMA_CPP, ("LLAMA_BASE_URL",), (8080, 9931)),
    (api.LM_STUDIO, ("LMSTUDIO_BASE_URL", "LM_STUDIO_BASE_URL", "LM_STUDIO_API_BASE"), (1234,)),
)


class Found(NamedTuple):
    server: Server
    models: list[LocalModel]
    problem: str = ""


def addresses() -> Iterator[Server]:
    """A variable takes the place of its server's default ports."""
    for kind, variables, ports in _PLACES:
        named = [value for name in variables if (value := os.environ.get(name, "").strip(" \"'"))]
        host, port = (os.environ.get(f"LLAMA_ARG_{part}", "") for part in ("HOST", "PORT"))
        if kind is api.LLAMA_CPP and (host or port):
            named.append(f"{f'[{host}]' if ':' in host else host}:{port}")
        urls = (root_of(one, ports[0]) for one in named or [f":{usual}" for usual in ports])
        yield from (Server(kind, url) for url in dict.fromkeys(urls) if url)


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


def everywhere() -> list[Found]:
    with ThreadPoolExecutor() as pool:
        return list(filter(None, pool.map(look_at, addresses())))


def identify(base_url: str) -> Found | None:
    """The server behind a provider of Pi's, whichever kind it is."""
    url = root_of(base_url)
    found = (look_at(Server(kind, url)) for kind in api.KINDS) if url else ()
    return next((one for one in found if one and one.models), None)


def look_at(server: Server) -> Found | None:
    kind = server.kind
    try:
        return Found(server, server.models())
    except HTTPError as error:
        if error.code == 503:
            return Found(server, [], "is still loading. Try again in a moment")
        if error.code != 401:
            return None
        # The key goes only to a server that asks for one.
        if os.environ.get(kind.key_variable) and not server.needs_key:
            return look_at(server._replace(needs_key=True))
        return Found(server, [], f"wants a key. Put it in {kind.key_variable}")
    except api.NOT_AS_EXPECTED:
        return None
