"""What of the user's a worker's tools must not have, and what they need nonetheless."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pibridge.confinement import credentials, environment, registries
from pibridge.confinement.base import ToolNeeds
from pibridge.model.profile import EVERYTHING
from pibridge.workspace import beside
from pibridge.workspace.sandbox import bubblewrap
from pibridge.workspace.sandbox.base import WorkerView

_OF_AN_AGENT = re.compile(r"(?i)agent|keyring|wallet|credential|ssh|gnupg|1password|/bus$")


class OffLimits(NamedTuple):
    private: list[Path]  # temporary folders, and those in which sockets are kept
    needed: set[Path]  # the entries of those that hold something that the task needs
    programs: list[Path]  # which a hidden folder may hold
    secrets: set[Path]  # files, folders and sockets
    settings_files: dict[Path, Path]  # to be given without their logins, each to its real place
    open_sockets: set[Path]


def find(
    view: WorkerView, needs: ToolNeeds, setup: registries.PackageSetup, *, with_services: bool
) -> OffLimits:
    env, is_offline = needs.env, EVERYTHING not in needs.reach.network
    private = _private_folders(env, view.root, with_services=with_services)
    programs = _programs_on(needs.path, private) + list(needs.programs)
    withheld = environment.withheld_variables(env, needs.reach)
    values = [value for name, value in env.items() if name not in withheld]
    named = _paths_in([*values, *needs.texts, *needs.servers], private)
    needed = {
        place / path.parts[len(place.parts)]
        for path in (
            view.root,
            Path.home().resolve(),
            *programs,
            *named,
            *needs.reach.readable_paths,
        )
        for place in private
        if path != place and bubblewrap.is_inside(path, [place])
    }
    found = (*setup.files, *view.git_settings, *_git_settings(env))
    settings = {path: path.resolve() for path in found if not view.is_in_the_tree(path)}
    skipped = [*view.guarded, *beside.worktrees(view.root), *private, *settings.values()]
    stores = credentials.find(env, view.neighbours, skipped, programs)
    stores = [path for path in stores if not view.is_in_the_tree(path)]
    opened = _open_sockets(needs.reach.sockets, env, everything=not is_offline)
    linked = (path.resolve() for path in view.secrets if path.is_symlink() and path.is_file())
    linked = (path for path in linked if not path.is_relative_to(view.root))
    secrets = {*stores, *view.secrets, *linked, *bubblewrap.listening_sockets()}
    secrets -= {*opened, *settings.values()}
    return OffLimits(private, needed.difference(private), programs, secrets, settings, opened)


def _private_folders(env: Mapping[str, str], root: Path, *, with_services: bool) -> list[Path]:
    """The temporary folders, and those where services and agents keep their sockets."""
    named = [env.get("XDG_RUNTIME_DIR", "")]
    if sys.platform == "linux":
        named.append(f"/run/user/{os.getuid()}")
    named += [] if with_services else ["/run"]
    found = [Path(name).resolve() for name in named if os.path.isabs(name) and os.path.isdir(name)]
    found = [*bubblewrap.temporary_folders(), *found]
    others = (Path("/"), Path.home().resolve())
    return [f for f in dict.fromkeys(found) if f not in others and not f.is_relative_to(root)]


def _programs_on(path: str, private: Sequence[Path]) -> list[Path]:
    """The folders of a PATH. Of those that are temporary, also where their links lead."""
    folders = [Path(folder) for folder in path.split(os.pathsep) if os.path.isabs(folder)]
    entries = (entry for f in folders if bubblewrap.is_inside(f, private) for entry in f.glob("*"))
    return [*folders, *(one.resolve() for one in (*folders, *filter(Path.is_symlink, entries)))]


def _git_settings(env: Mapping[str, str]) -> list[Path]:
    """The user's git config files, where a remote's address may hold a token."""
    config = Path(env.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    named = env.get("GIT_CONFIG_GLOBAL") or Path.home() / ".gitconfig"
    found = [path for path in (Path(named), config / "git/config") if path.is_file()]
    for path in found[:]:
        included = re.findall(r'(?m)^\s*path\s*=\s*"?([^"\r\n]+)', registries.text_of(path))
        found += (path.parent / os.path.expanduser(name.strip()) for name in included)
    return found


def _paths_in(texts: Iterable[str], folders: Iterable[Path]) -> Iterator[Path]:
    """The places below these folders that the texts mention."""
    start = "|".join(re.escape(str(folder)) for folder in folders)
    for found in re.findall(rf"(?<![\w./-])(?:{start})/[^\s:;,\"'`=<>()|&]+", "\n".join(texts)):
        yield Path(os.path.normpath(found.rstrip(".?!")))


def _open_sockets(named: Iterable[str], env: Mapping[str, str], *, everything: bool) -> set[Path]:
    """With the whole network come the user's services, though not the agents that hold keys."""
    agent = Path(env.get("SSH_AUTH_SOCK", "/")).resolve()
    services = bubblewrap.listening_sockets() if everything else []
    found = {p for p in services if p != agent and not _OF_AN_AGENT.search("/".join(p.parts[-3:]))}
    return found.union(filter(Path.is_socket, (Path(name).resolve() for name in named)))
