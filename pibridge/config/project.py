"""The repository's own settings."""

import re
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from pibridge.config.parsing import convert, read_toml
from pibridge.errors import UsageError
from pibridge.model.change import FindingKind
from pibridge.model.profile import Permissions
from pibridge.system import paths

PROJECT_FILE = ".pibridge.toml"


class Project(Struct, frozen=True, forbid_unknown_fields=True):
    verify: str | None = None
    suite: str | None = None
    holdout: str | None = None
    hide: tuple[str, ...] = ()
    format: str | None = None
    setup: str | None = None
    cluster_setup: str | None = None
    setup_inputs: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    brief: tuple[str, ...] = ()
    allow: tuple[FindingKind, ...] = ()


def load_project(root: Path) -> Project:
    """Read from the user's checkout: a worker could have edited the copy in a worktree."""
    path = root / PROJECT_FILE
    written = read_toml(path) if path.exists() else {}
    if key := next((key for key in Permissions.__struct_fields__ if key in written), None):
        raise UsageError(
            f"{path}: a repository cannot set `{key}`. Move it to {paths.config_file()}."
        )
    project = convert(written, Project, path)
    patterns = {
        key: tuple(_pattern(written, key, path) for written in getattr(project, key))
        for key in ("setup_inputs", "exclude", "protect", "hide")
    }
    return replace(project, **patterns)


def _pattern(written: str, key: str, source: Path) -> str:
    from pathspec import GitIgnoreSpec

    pattern = re.sub(r"^(!?)\./", r"\1/", written)  # to git, ./name matches nothing
    try:
        GitIgnoreSpec.from_lines([pattern])
    except (ValueError, re.error):
        raise UsageError(
            f"{source}: bad value for `{key}`: {written!r} is no pattern. "
            "Write it as in .gitignore, with forward slashes."
        ) from None
    return pattern
