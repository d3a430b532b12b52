"""pibridge's own settings, as `setup` first writes them, and the ladder in them.

Local models go at the ladder's foot, and a trial may replace it whole.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from msgspec.structs import replace

from pibridge.config import Settings, legacy, load_settings
from pibridge.config.project import PROJECT_FILE
from pibridge.errors import UsageError
from pibridge.installer import records
from pibridge.installer.changes import EditResult, FileEdit, on_document
from pibridge.installer.formats import Document
from pibridge.installer.records import LadderRecord
from pibridge.pi import models
from pibridge.system import paths

_EXPLAINED = {
    "pi": "The Pi to run, if not the one on PATH.",
    "default_model": "For tasks that name none: an alias, or provider/id. Unset, Pi's default.",
    "escalation": "When a task fails its check, rework climbs this list.",
    "reviewer": "A model that reads each change that has passed, and must approve it.",
    "learn": "Skip or reorder the rungs that do not pay in a repository.",
    "fallback": "Tried when a model is unreachable or degraded.",
    "max_workers": "Workers at once.",
    "max_local": "Workers at once on local models: Ollama, llama.cpp, LM Studio and `local`.",
    "local": "More providers that count against max_local.",
    "timeout": "For each attempt. A bare number is milliseconds.",
    "verify_timeout": "For each run of a verify command.",
    "verify_shell": "The shell for verify commands, if not the platform's.",
    "sandbox": 'Or "require", or "off".',
}
_EXAMPLES = {
    "pi": "/path/to/pi",
    "default_model": "provider/id",
    "reviewer": "provider/id",
    "verify_shell": "bash",
}
_TABLES = {
    "models": ("Aliases.", 'small = "provider/id"'),
    "routing": ("Kinds of work that a task can give as its model.", 'review = "small"'),
}

_DEFAULT, _LADDER = ("default_model",), ("escalation",)


def config_text(settings: Mapping[str, Any]) -> str:
    lines = ["# pibridge's settings. `pibridge doctor` checks them."]
    for key, explanation in _EXPLAINED.items():
        value = settings.get(key) or _EXAMPLES.get(key) or getattr(Settings(), key)
        line = tomlkit.dumps({key: value}).strip()
        lines += ["", f"# {explanation}", line if settings.get(key) else f"# {line}"]
    for key, (explanation, example) in _TABLES.items():
        body = tomlkit.dumps(settings.get(key, {})).strip() or f"# {example}"
        lines += ["", f"# {explanation}", f"[{key}]", body]
    return "\n".join(lines) + "\n"


def config_change(settings: Mapping[str, Any], local: Sequence[str]) -> FileEdit:
    """`local` are the models that the same plan adds to Pi."""
    default = settings.get("default_model")
    record = LadderRecord(default if default in local else None, tuple(local)) if local else None

    def decide(content: bytes | None) -> EditResult:
        if content is not None:
            return EditResult(
                content, note=f"Kept {paths.config_file()}, which appeared meanwhile."
            )
        return EditResult(config_text(settings).encode(), record)

    return FileEdit(paths.config_file(), "config", decide, private=True)


def project_change(root: Path, commands: Mapping[str, str]) -> FileEdit:
    def decide(content: bytes | None, document: Document) -> EditResult:
        for key, command in commands.items():
            document = document.put((key,), command)
        return EditResult(document.encode())

    file = root / PROJECT_FILE
    return FileEdit(file, "config", on_document(file, "toml", decide))


def reviewer_change(model: str) -> FileEdit:
    def decide(content: bytes | None, document: Document) -> EditResult:
        record = records.load().files.get(str(file))
        return EditResult(document.put(("reviewer",), model).encode(), record)

    file = paths.config_file()
    return FileEdit(file, "config", on_document(file, "toml", decide), private=True)


def add_to_ladder(models: Sequence[str]) -> FileEdit:
    settings, file = load_settings(), paths.config_file()

    def decide(content: bytes | None, document: Document) -> EditResult:
        record, now = _record(), document.data
        if content is None and (old := legacy.legacy_file()):
            now = legacy.read_legacy(old)[0]
        rungs, new = _ladder_with(models, now, settings)
        if not new:
            return EditResult(content, record)
        default = now.get("default_model") or rungs[0]
        values = {"default_model": default, "escalation": rungs if rungs[1:] else None}
        record = replace(record, rungs=(*record.rungs, *new))
        if "default_model" not in now:
            record = replace(record, default=default)
        if "escalation" not in now or now["escalation"] == record.made_list:
            record = replace(record, made_list=rungs)
        note = _advice(settings.model_id(default), [*map(settings.model_id, rungs)], new[0])
        if content is None:
            return EditResult(config_text(now | values).encode(), record, note)
        if now.get("escalation"):
            for model in new:
                document = document.insert_word(_LADDER, rungs.index(model), model)
        elif rungs[1:]:
            document = document.put(_LADDER, rungs)
        return EditResult(document.put(_DEFAULT, default).encode(), record, note)

    return FileEdit(file, "config", on_document(file, "toml", decide), private=True)


def replace_ladder(models: Sequence[str]) -> FileEdit:
    """The whole ladder, as a trial suggests it."""
    file, values = paths.config_file(), {"default_model": models[0], "escalation": list(models)}

    def decide(content: bytes | None, document: Document) -> EditResult:
        old = legacy.legacy_file() if content is None else None
        now = legacy.read_legacy(old)[0] if old else document.data
        is_short = now.get("rework", len(models)) < len(models) - 1
        note = "Your `rework` keeps tasks from reaching the top: take it out." * is_short
        record = records.load().files.get(str(file))
        if content is None:
            return EditResult(config_text(now | values).encode(), record, note)
        for key, value in values.items():
            document = document.put((key,), value)
        return EditResult(document.encode(), record, note)

    return FileEdit(file, "config", on_document(file, "toml", decide), private=True)


def remove_from_ladder(models: Collection[str]) -> FileEdit:
    """Only what `setup` put there. A ladder that names a model which Pi lacks stops every task."""
    file = paths.config_file()

    def decide(content: bytes | None, document: Document) -> EditResult:
        record = _record()
        is_ours_gone = record.default in models or record.default not in record.rungs
        if record.default and is_ours_gone and document.get(_DEFAULT) == record.default:
            document = document.drop_keeping_comment(_DEFAULT)
        rungs = document.get(_LADDER) or []
        if rungs and rungs == record.made_list and {*record.rungs} <= {*models}:
            document = document.drop_keeping_comment(_LADDER)
        else:
            for model in (one for one in record.rungs if one in models and one in rungs):
                document = document.drop_word(_LADDER, document.get(_LADDER).index(model))
        named = ", ".join(model for model in models if repr(model) in repr(document.data))
        note = f"{file} still names {named}, which Pi no longer has. Take that out."
        return EditResult(content and document.encode(), None, note if named else "")

    return FileEdit(file, "config", on_document(file, "toml", decide))


def _ladder_with(
    models: Sequence[str], now: dict[str, Any], settings: Settings
) -> tuple[list[str], list[str]]:
    """The whole ladder, and the models that are new on it. They go above the local ones that it
    has, and below the others. The model that did the work so far stays on it."""
    rungs = list(
        now.get("escalation") or filter(None, [now.get("default_model") or _pis_default()])
    )
    new = [model for model in models if model not in map(settings.model_id, rungs)]
    is_local = [settings.is_local(settings.model_id(rung)) for rung in rungs]
    at = [*is_local, False].index(False)
    return [*rungs[:at], *new, *rungs[at:]], new


def _pis_default() -> str | None:
    with suppress(UsageError):  # `doctor` reports settings that cannot be read
        return models.chosen_default()
    return None


def _advice(default: str, rungs: list[str], new: str) -> str:
    file = paths.config_file()
    if default not in rungs or rungs.index(default) > rungs.index(new):
        return f'{file} keeps your default. To start with {new}, set `default_model = "{new}"`.'
    if not rungs[1:]:
        return f"No stronger model follows {new}. List some in `escalation` in {file}."
    return ""


def _record() -> LadderRecord:
    found = records.load().files.get(str(paths.config_file()))
    return found if isinstance(found, LadderRecord) else LadderRecord()
