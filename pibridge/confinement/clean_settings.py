"""Copies of the user's settings files without their logins, where none can be mounted in place."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path

from pibridge.confinement import registries
from pibridge.system import files
from pibridge.workspace.sandbox.base import WorkerView
from pibridge.workspace.sandbox.bubblewrap import is_inside


def write(
    names: Mapping[Path, Path], view: WorkerView, readable: Collection[Path], folder: Path
) -> dict[Path, Path]:
    """`names` leads from each file to its real place. Returns, for those that cannot be given as
    they are, the copy in `folder`, by both. The project's own are also replaced in the worktree."""
    texts = {
        real: registries.text_of(real) for real in names.values() if not is_inside(real, readable)
    }
    clean = {real: registries.without_logins(text) for real, text in texts.items()}
    copies = {real: folder / str(at) / real.name for at, real in enumerate(texts)}
    with_logins = {name: real for name, real in names.items() if clean.get(real) != texts.get(real)}
    written: dict[Path, Path] = {}
    for name, real in ((name, real) for name, real in names.items() if real in texts):
        text = clean[real]
        for other, its_place in with_logins.items():  # git's settings may include another file
            text = text.replace(str(other), str(copies[its_place]))
        if text != texts[real]:
            _write(copies[real], text)
            written |= dict.fromkeys([name, real], copies[real])
        if (text != texts[real] or name in view.withheld) and (place := _in_the_tree(view, name)):
            _write(place, text)
    return written


def for_node(copies: Mapping[Path, Path], root: Path, env: Mapping[str, str]) -> dict[str, str]:
    """The variables that load clean_settings.js, if a file above the project needs it."""
    above = {str(name): str(copy) for name, copy in copies.items() if name.parent in root.parents}
    if not any(Path(name).name.startswith((".npmrc", ".yarnrc")) for name in above):
        return {}
    script = json.dumps(str(Path(__file__).with_suffix(".js")), ensure_ascii=False)
    options = f"{env.get('NODE_OPTIONS', '')} --require {script}"
    return {"NODE_OPTIONS": options.strip(), "PIBRIDGE_SETTINGS": json.dumps(above)}


def _in_the_tree(view: WorkerView, path: Path) -> Path | None:
    """The task's copy of an ignored file, unless an earlier attempt has put a link on the way."""
    if not view.tree or not path.is_relative_to(view.root):
        return None
    name = path.relative_to(view.root)
    place = view.tree / name
    is_ignored = name.as_posix() not in view.tracked and name.parts[0] != ".git"
    is_given = place.exists() or path in view.withheld
    return place if is_ignored and is_given and place.parent.resolve() == place.parent else None


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_atomically(path, text.encode("utf-8", "surrogateescape"))
