"""The base of what is stored as JSON, where a new field needs a default."""

from typing import dataclass_transform

from msgspec import Struct


@dataclass_transform(frozen_default=True)
class Value(Struct, frozen=True, omit_defaults=True):
    """Immutable, and stored without its defaults: never change the default of a field."""
