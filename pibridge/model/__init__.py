"""The values that all packages share. Most are stored as JSON, so a new field needs a default."""

from typing import dataclass_transform

from msgspec import Struct


@dataclass_transform(frozen_default=True)
class Value(Struct, frozen=True, omit_defaults=True):
    """Immutable, and stored without its defaults: never change the default of a field."""
