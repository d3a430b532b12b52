"""Putting local models at the foot of the ladder in config.toml, and taking them off again."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from pibridge.config import legacy, load_settings
from pibridge.errors import Refused
from pibridge.installer import starter
from pibridge.installer.changes import Change, Outcome
from pibridge.installer.formats import Document, Unreadable
from pibridge.system import paths

Values = dict[str, Any]  # None for a key that is to go


def add(models: Sequence[str]) -> Change:
    settings = load_settings()

    def with_them(now: Values) -> tuple[Values, str]:
        default = now.get("default_model")
        above = list(now.get("escalation") or filter(None, [default]))
        new = [model for model in models if model not in map(settings.model_id, above)]
        ladder = [*new, *above]
        if not new:
            return {}, ""
        if default:
            advice = f'To start tasks with {new[0]}, set `default_model = "{new[0]}"` there.'
            return {"escalation": ladder}, f"{paths.config_file()} keeps your default. {advice}"
        if not ladder[1:]:
            advice = f"List models in `escalation` in {paths.config_file()}, weakest first."
            return {"default_model": new[0]}, f"No stronger model follows {new[0]}. {advice}"
        return {"default_model": new[0], "escalation": ladder}, ""

    return _change(with_them)


def remove(models: Collection[str]) -> Change:
    """A ladder that names a model which Pi lacks would stop every task."""

    def without_them(now: Values) -> tuple[Values, str]:
        values: Values = {"default_model": None} if now.get("default_model") in [*models] else {}
        if (ladder := now.get("escalation") or []) != (
            rest := [m for m in ladder if m not in [*models]]
        ):
            values["escalation"] = rest if rest[1:] or rest != [now.get("default_model")] else None
        elsewhere = repr({k: v for k, v in now.items() if k not in ("default_model", "escalation")})
        named = ", ".join(model for model in models if repr(model) in elsewhere)
        return values, named and f"{paths.config_file()} still names {named}. Take that out."

    return _change(without_them)


def _change(edit: Callable[[Values], tuple[Values, str]]) -> Change:
    def decide(content: bytes | None) -> Outcome:
        if content is None:
            carried = legacy.read_legacy(old)[0] if (old := legacy.legacy_file()) else {}
            values, note = edit(carried)
            text = starter.config_text(carried | values).encode()
            return Outcome(text if values else None, note=note)
        try:
            edited = document = Document.load("toml", content)
            values, note = edit(document.data)
            for key, value in values.items():
                edited = edited.put((key,), value) if value else edited.drop((key,))
        except Unreadable as error:
            raise Refused(f"{paths.config_file()} {error}. Correct that, and try again.") from None
        if edited.comments != document.comments:
            wanted = ", ".join(f"{k} = {v!r}" if v else f"no {k}" for k, v in values.items())
            note = f"To keep your comments, {paths.config_file()} was left. It needs {wanted}."
            return Outcome(content, note=note)
        return Outcome(edited.encode(), note=note)

    return Change(paths.config_file(), "config", decide, private=True)
