"""Editing a configuration file so that only the intended keys change, in bytes and in meaning."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from pibridge.installer.formats import jsonc, toml
from pibridge.installer.formats.splicing import Keys, Unreadable

__all__ = ["Document", "Keys", "Syntax", "Unreadable"]

Syntax = Literal["json", "jsonc", "toml"]

BOM = "\ufeff"


class _Editor(Protocol):
    MAX_MEGABYTES: int

    def parse(self, text: str) -> dict[str, Any]: ...
    def comments(self, text: str) -> list[str]: ...
    def put(self, text: str, keys: Keys, value: object) -> str: ...
    def drop(self, text: str, keys: Keys) -> str: ...


_EDITORS: dict[Syntax, _Editor] = {"json": jsonc, "jsonc": jsonc, "toml": toml}


@dataclass(frozen=True)
class Document:
    syntax: Syntax
    text: str
    bom: str = ""
    data: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        try:
            data = _EDITORS[self.syntax].parse(self.text)
        except (RecursionError, ValueError):
            raise Unreadable("holds a value that is too deeply nested or too long") from None
        object.__setattr__(self, "data", data)

    @classmethod
    def load(cls, syntax: Syntax, content: bytes | None) -> "Document":
        limit = _EDITORS[syntax].MAX_MEGABYTES
        if len(content or b"") > limit * 1_000_000:
            raise Unreadable(f"is over {limit} MB")
        try:
            text = (content or b"").decode()
        except UnicodeDecodeError:
            raise Unreadable("is not saved as UTF-8") from None
        return cls(syntax, text.removeprefix(BOM), BOM if text.startswith(BOM) else "")

    def encode(self) -> bytes:
        return (self.bom + self.text).encode()

    @property
    def comments(self) -> list[str]:
        return _EDITORS[self.syntax].comments(self.text)

    @property
    def too_lax(self) -> bool:
        """Whether it has comments or trailing commas, although its reader allows none."""
        return self.syntax == "json" and not jsonc.is_strict(self.text)

    def get(self, keys: Keys) -> Any:
        """The value, or None where there is none."""
        value: Any = self.data
        for depth, key in enumerate(keys):
            if not isinstance(value, dict):
                raise Unreadable(f"has a `{'.'.join(keys[:depth])}` that is not a table of keys")
            if key not in value:
                return None
            value = value[key]
        return value

    def put(self, keys: Keys, value: object) -> "Document":
        """Set a value. Of a table that is already there, only the differences are written."""
        old = self.get(keys)
        if old == value:
            return self
        if isinstance(old, dict) and isinstance(value, dict):
            edited = self
            for key in value:
                if key not in old or old[key] != value[key]:
                    edited = edited.put((*keys, key), value[key])
            for key in old.keys() - value.keys():
                edited = edited.drop((*keys, key))
            return edited
        text = _EDITORS[self.syntax].put(self.text, keys, value)
        return self._confirmed(text, keys, value)

    def append(self, keys: Keys, value: object, key: str | None = None) -> "Document":
        """For JSON: add a last item to a list or, given a `key`, a last member to a table."""
        if not isinstance(old := self.get(keys), dict if key else list):
            raise Unreadable(f"has a `{'.'.join(keys)}` that is not a {'table' if key else 'list'}")
        text = jsonc.append(self.text, keys, value, key)
        return self._confirmed(text, keys, {**dict(old), key: value} if key else [*old, value])

    def replace_item(self, keys: Keys, index: int, value: object) -> "Document":
        items = self.get(keys)
        wanted = [*items[:index], *([] if value is None else [value]), *items[index + 1 :]]
        return self._confirmed(jsonc.edit_item(self.text, keys, index, value), keys, wanted)

    def drop_item(self, keys: Keys, index: int) -> "Document":
        return self.replace_item(keys, index, None)

    def put_with_comment(self, keys: Keys, value: object, comment: str) -> "Document":
        assert self.syntax == "toml"
        text = toml.add_comment(self.put(keys, value).text, keys, comment)
        return self._confirmed(text, keys, value)

    def insert_word(self, keys: Keys, index: int, word: str) -> "Document":
        assert self.syntax == "toml"
        words, text = self.get(keys), toml.insert_word(self.text, keys, index, word)
        return self._confirmed(text, keys, [*words[:index], word, *words[index:]])

    def drop_word(self, keys: Keys, index: int) -> "Document":
        assert self.syntax == "toml"
        words, text = self.get(keys), toml.drop_word(self.text, keys, index)
        return self._confirmed(text, keys, [*words[:index], *words[index + 1 :]])

    def drop_keeping_comment(self, keys: Keys) -> "Document":
        assert self.syntax == "toml"
        return self._confirmed(toml.drop_keeping_comment(self.text, keys), keys, None)

    def comment_on(self, keys: Keys) -> str:
        assert self.syntax == "toml"
        return toml.comment_on(self.text, keys)

    def drop(self, keys: Keys) -> "Document":
        text = _EDITORS[self.syntax].drop(self.text, keys)
        return self._confirmed(text, keys, None)

    def _confirmed(self, text: str, keys: Keys, value: object) -> "Document":
        try:
            edited = Document(self.syntax, text, self.bom)
            if edited.get(keys) == value and edited._rest(keys) == self._rest(keys):
                return edited
        except Unreadable:
            pass
        raise Unreadable(f"is laid out so that `{'.'.join(keys)}` cannot be edited safely")

    def _rest(self, keys: Keys) -> str:
        """The meaning of all but `keys`, as text: NaN must equal itself, and 1 differ from true."""
        return json.dumps(_without(self.data, keys), sort_keys=True, default=repr)


def _without(table: dict[str, Any], keys: Keys) -> dict[str, Any]:
    """Tables that this leaves empty go too, since TOML's exist only through their keys."""
    rest = {key: value for key, value in table.items() if key != keys[0]}
    inner = _without(table.get(keys[0], {}), keys[1:]) if keys[1:] else None
    return rest | {keys[0]: inner} if inner else rest
