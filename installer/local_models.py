"""Models on the user's own servers: Ollama, llama.cpp and LM Studio.

The servers are looked for at the addresses that their own clients would use, and each is asked what
it has. Nothing here asks a model for a token.

`setup` offers those models. The chosen ones are put into Pi's models.json, and taken out again if
they are still ours. `ask_pi` lists Pi's models on behalf of a command that promises to write
nothing.
"""

import json
import os
import re
import shlex
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit

from msgspec.structs import replace

from pibridge.config import load_settings
from pibridge.errors import Refused, UsageError
from pibridge.installer import records, settings
from pibridge.installer.changes import EditResult, FileEdit, InstallPlan, on_document, read
from pibridge.installer.formats import Document, Unreadable
from pibridge.installer.records import InstallRecords, ModelsRecord, OriginalSpacing
from pibridge.pi.models import Catalog, Pi, load_catalog
from pibridge.system import paths
from pibridge.system.text import listing

ANSWER_SECONDS, LOAD_SECONDS = 3, 180
_MOST_BYTES = 20_000_000
# Any program may be listening at a usual port, and answer with anything.
NOT_AS_EXPECTED = (OSError, HTTPException, ValueError, LookupError, TypeError, AttributeError)

# Pi's own prompt takes 1,500 tokens and Pi keeps 4,096 free. The rest holds a few source files.
SMALLEST_CONTEXT = 16_384
_LOOPBACK = "127.0.0.1"
_THIS_MACHINE = ("localhost", "0.0.0.0", "::")

ALL = "all"
_TOOLS = {True: "calls tools", False: "cannot call tools", None: "may or may not call tools"}

_TABLE = "providers"

_PLACEHOLDERS = ("auth.json", "models-store.json")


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


class ModelOffer(NamedTuple):
    provider: str
    server: LocalServer
    model: LocalModel

    @property
    def id(self) -> str:
        return f"{self.provider}/{self.model.id}"

    @property
    def lacks_tools(self) -> bool:
        """As far as its server says."""
        return self.model.calls_tools is False

    @property
    def description(self) -> str:
        return f"{self.server.kind.title}; {_TOOLS[self.model.calls_tools]}"


def find_offers(plan: InstallPlan) -> list[ModelOffer]:
    found = find_servers()
    for server, models, problem in found:
        if not models:
            plan.remarks.append(
                f"{server.kind.title} at {server.url} {problem or 'has no models'}."
            )
    names = provider_names([one.server for one in found])
    return [
        ModelOffer(names[one.server], one.server, model) for one in found for model in one.models
    ]


def named_offers(
    offers: Sequence[ModelOffer], names: Sequence[str], *, force: bool
) -> list[ModelOffer]:
    """A name may leave out the provider, and Ollama's `:latest`."""
    chosen = []
    for name in names:
        meant = [
            offer
            for offer in offers
            if {name, f"{name}:latest"} & {offer.id, offer.model.id}
            or (name == ALL and (force or not offer.lacks_tools))
        ]
        if not meant or (meant[1:] and name != ALL):
            raise UsageError(
                f"--local {name[:100]} does not single out a usable model. {_choices(offers)}"
            )
        if meant[0].lacks_tools and not force:
            raise UsageError(
                f"{meant[0].server.kind.title} says that {meant[0].id} cannot call tools, which a "
                "worker needs. Choose another model, or add it all the same with --force."
            )
        chosen += meant
    return list(dict.fromkeys(chosen))


def mention(plan: InstallPlan, offers: Sequence[ModelOffer]) -> None:
    if offers:
        plan.remarks.append(f"{_choices(offers)} `pibridge setup --local MODEL` adds one.")


def add_to_pi(
    plan: InstallPlan, chosen: Sequence[ModelOffer], say: Callable[[str], object]
) -> None:
    measured, settings = [], load_settings()
    for offer in chosen:
        if offer.server.must_load(offer.model):
            say(f"Loading {offer.id}, to see the context size that it gets")
            offer = offer._replace(model=offer.server.loaded(offer.model))
        measured.append(offer)
        if not offer.model.context:
            plan.remarks.append(
                f"{offer.server.kind.title} did not load {offer.id}, so its context size is "
                "unknown. Load it there, and run this again."
            )
        elif offer.model.context < SMALLEST_CONTEXT:
            plan.remarks.append(". ".join(too_small(offer.id, offer.server, offer.model)))
        if not settings.is_local(offer.id):
            plan.remarks.append(
                f'For `max_local` to count {offer.id}, add "{offer.provider}" to `local`.'
            )
    plan.add(add_models(measured, records.load()))
    plan.next_steps.append("`pibridge doctor --try-models` gives each model one tiny task.")


def too_small(name: str, server: LocalServer, model: LocalModel) -> tuple[str, str]:
    """The message, and the remedy."""
    message = (
        f"{server.kind.title} runs {name} with a context of {model.context:,} tokens, and a task "
        f"needs {SMALLEST_CONTEXT:,} or more"
    )
    fix = f"{server.kind.more_context}. Then run `pibridge setup --local {name}`."
    if (largest := model.largest_context) and largest < SMALLEST_CONTEXT:
        limit = f"This model takes {largest:,} at most, so for more than tiny tasks choose another."
        fix = limit if model.context == largest else f"{fix} {limit}"
    return message, fix


def take_out(plan: InstallPlan, known: records.InstallRecords) -> None:
    gone = []
    for file, record in known.files.items():
        if isinstance(record, records.ModelsRecord):
            plan.add(change := remove_models(Path(file), record))
            if change in plan.changes:
                gone += sorted({*record.ids} - ids_in(change.outcome.content))
    if gone and paths.config_file().exists():
        plan.add(settings.remove_from_ladder(gone))


def _choices(offers: Sequence[ModelOffer]) -> str:
    if not offers:
        places = listing(f"{server.kind.title} at {server.url}" for server in usual_addresses())
        return f"No local model was found ({places}). Start the server, and give it a model."
    return f"Local models: {listing((f'{o.id} ({o.description})' for o in offers), 50)}."


def models_file() -> Path:
    return paths.pi_agent_dir() / "models.json"


def provider_names(servers: Sequence[LocalServer]) -> dict[LocalServer, str]:
    """The provider that Pi has for each server already, or else a free name."""
    try:
        taken = {**(Document.load("jsonc", read(models_file())).get((_TABLE,)) or {})}
    except (Unreadable, Refused, TypeError):
        taken = {}  # the change says what is wrong
    names = {}
    for server in servers:
        own = (name for name, provider in taken.items() if _url(provider) == server.url)
        usual = server.kind.provider
        free = (name for n in count(1) if (name := usual + f"-{n}" * (n > 1)) not in taken)
        names[server] = next(own, None) or next(free)
        taken.setdefault(names[server], {})
    return names


def add_models(
    chosen: Sequence[tuple[str, LocalServer, LocalModel]], known: InstallRecords
) -> FileEdit:
    """Each of `chosen` has its provider's name first."""

    def decide(content: bytes | None, document: Document) -> EditResult:
        record = known.files.get(str(models_file()))
        if not isinstance(record, ModelsRecord):
            record = ModelsRecord(made_file=content is None)
        original, notes = _without_ours(document, record), []
        for name, server, model in chosen:
            document, record = _with_provider(document, record, name, server)
            document, record, note = _with_model(document, record, name, model)
            notes.append(note)
        bare = _bare(document, record).encode()
        seam = None if original is None else OriginalSpacing.between(bare, original)
        is_spacing = seam and not re.search(rb"[^\s,{}\[\]]", seam.original)
        record = replace(record, seam=seam if is_spacing else None)
        return EditResult(document.encode(), record, " ".join(filter(None, notes)))

    return _change(models_file(), decide)


def remove_models(file: Path, record: ModelsRecord) -> FileEdit:
    def decide(content: bytes | None, document: Document) -> EditResult:
        rest = _without_ours(document, record)
        left = ids_in(rest)
        kept = [name for name in record.ids if name in left]
        note = f"Left {', '.join(kept)} in {file}, since you changed the entry." if kept else ""
        return EditResult(rest if content is not None else None, None, note)

    return _change(file, decide)


def recorded_context(model: str) -> int | None:
    provider, _, name = model.partition("/")
    with suppress(Refused):  # `doctor` reports damaged records
        if isinstance(record := records.load().files.get(str(models_file())), ModelsRecord):
            ours = record.models.get(provider, [])
            return next((one.get("contextWindow") for one in ours if one["id"] == name), None)
    return None


def ids_in(content: bytes | None) -> set[str]:
    providers = Document.load("jsonc", content).get((_TABLE,)) or {}
    return {
        f"{name}/{model.get('id')}"
        for name, provider in providers.items()
        for model in _models(provider)
        if isinstance(model, dict)
    }


def _with_provider(
    document: Document, record: ModelsRecord, name: str, server: LocalServer
) -> tuple[Document, ModelsRecord]:
    if document.get((_TABLE,)) is None:
        document, record = document.put((_TABLE,), {}), replace(record, made_table=True)
    if document.get((_TABLE, name)) is None:
        settings = {
            "baseUrl": f"{server.url}/v1",
            "api": "openai-completions",
            # Pi offers no model without a key, though the server may ignore it.
            "apiKey": f"${server.kind.key_variable}" if server.needs_key else "none",
            "compat": {"supportsDeveloperRole": False},
        }
        # Last, since Pi's default may be the first model that it has.
        document = document.append((_TABLE,), settings | {"models": []}, name)
        record = replace(record, providers=record.providers | {name: settings})
    elif document.get((_TABLE, name, "models")) is None:
        document = document.append((_TABLE, name), [], "models")
        record = replace(record, made_lists=(*record.made_lists, name))
    return document, record


def _with_model(
    document: Document, record: ModelsRecord, name: str, model: LocalModel
) -> tuple[Document, ModelsRecord, str]:
    keys, ours = (_TABLE, name, "models"), record.models.get(name, [])
    entry: dict[str, Any] = {"id": model.id}
    entry |= {"contextWindow": model.context} if model.context else {}
    for at, found in enumerate(_models(document.get(keys[:2]))):
        if not isinstance(found, dict) or found.get("id") != model.id:
            continue
        if not model.context or found.get("contextWindow") == model.context:
            return document, record, ""
        if found not in ours:
            advice = f'Its server uses {model.context:,} tokens: set its "contextWindow" to that.'
            return document, record, f"Kept your own entry for {name}/{model.id}. {advice}"
        document = document.replace_item(keys, at, entry)
        break
    else:
        document = document.append(keys, entry)
    written = [*(one for one in ours if one["id"] != model.id), entry]
    return document, replace(record, models=record.models | {name: written}), ""


def _without_ours(document: Document, record: ModelsRecord) -> bytes | None:
    rest = _bare(document, record)
    if record.made_file and not rest.data and not rest.comments:
        return None
    return record.seam.mend(rest.encode()) if record.seam else rest.encode()


def _bare(document: Document, record: ModelsRecord) -> Document:
    """A provider of ours whose settings the user changed is theirs now, with its models."""

    def unless_commented(smaller: Document) -> Document:
        return smaller if smaller.comments == document.comments else document

    for name, ours in record.models.items():
        provider, keys = document.get((_TABLE, name)), (_TABLE, name, "models")
        settings = isinstance(provider, dict) and {
            k: provider[k] for k in provider.keys() - {"models"}
        }
        if record.providers.get(name, settings) != settings:
            continue
        for at, model in reversed(list(enumerate(_models(provider)))):
            if model in ours:
                document = unless_commented(document.drop_item(keys, at))
        if provider and document.get(keys) == []:
            if name in record.providers:
                document = unless_commented(document.drop(keys[:2]))
            elif name in record.made_lists:
                document = unless_commented(document.drop(keys))
    if record.made_table and document.get((_TABLE,)) == {}:
        document = unless_commented(document.drop((_TABLE,)))
    return document


def _url(provider: object) -> str | None:
    return root_of(str(provider.get("baseUrl"))) if isinstance(provider, dict) else None


def _models(provider: object) -> list[Any]:
    models = provider.get("models") if isinstance(provider, Mapping) else None
    return models if isinstance(models, list) else []


def _change(file: Path, decide: Callable[[bytes | None, Document], EditResult]) -> FileEdit:
    def checked(content: bytes | None, document: Document) -> EditResult:
        document.get((_TABLE, ""))  # refuses a `providers` that is no table
        return decide(content, document)

    return FileEdit(file, "models", on_document(file, "jsonc", checked), private=True)


def ask_pi(pi: Pi) -> Catalog:
    """Pi makes two empty files merely by starting. Those that it makes now are taken back."""
    agent = paths.pi_agent_dir()
    absent = [agent / name for name in _PLACEHOLDERS if not (agent / name).exists()]
    folders = [folder for folder in (agent, *agent.parents) if not folder.exists()]
    try:
        return load_catalog(pi, cached=False)
    finally:
        with suppress(OSError):
            for path in absent:
                if path.is_file() and not path.is_symlink() and path.read_bytes() == b"{}":
                    path.unlink()
            for folder in folders:
                folder.rmdir()


def how_to_add(pi: Pi) -> str:
    return (
        f"Run `{shlex.join(pi.command)}` and use /login, export a provider's key, "
        "or start Ollama, llama.cpp or LM Studio and run `pibridge setup`."
    )
