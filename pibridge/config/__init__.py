"""Settings: the user's `config.toml`, the repository's `.pibridge.toml`, and profiles."""

from pibridge.config.parsing import parse_duration
from pibridge.config.project import Project, load_project
from pibridge.config.settings import Settings, load_settings

__all__ = ["Project", "Settings", "load_project", "load_settings", "parse_duration"]
