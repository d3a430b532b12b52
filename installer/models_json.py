"""Putting local models into Pi's models.json, and taking them out again if they are still ours."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pibridge.errors import Refused
from pibridge.installer import records
from pibridge.installer.changes import EditResult, FileEdit, on_document, read
from pibridge.installer.formats import Document, Unreadable
from pibridge.installer.local_servers import LocalModel, LocalServer, root_of
from pibridge.installer.records import InstallRecords, ModelsRecord, OriginalSpacing
from pibridge.system import paths

_TABLE = "providers"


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
