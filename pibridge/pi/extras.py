"""What a profile adds to a worker's Pi. Every task imports this, so the rest loads on demand."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pibridge.pi import catalog, packages
from pibridge.profile import Profile
from pibridge.request import Mode
from pibridge.system import files, paths

_OF_THE_WEB_PACKAGE = ("web_search", "source_check", "fetch_content", "get_search_content")


class Extras(NamedTuple):
    arguments: tuple[str, ...] = ("--no-mcp",)
    tools: tuple[str, ...] = ()  # allowed beyond the mode's own
    env: Mapping[str, str] = {}
    secrets: Mapping[str, str] = {}  # by name; kept out of the store and the logs
    folders: tuple[
        Path, ...
    ] = ()  # for what its packages keep, with the stand-in for Pi's agent folder
    programs: tuple[Path, ...] = ()  # its packages
    servers: tuple[str, ...] = ()  # their URLs, commands and arguments
    online: tuple[str, ...] = ()  # tools that keep off the user's own network by themselves
    uncounted: bool = False  # whether Pi's usage figures may leave some of the work out


def lacks(name: str | None, profile: Profile) -> list[str]:
    """What is missing before a task can use the profile, each with its remedy."""
    if not profile.packages and not profile.mcp:
        return []
    from pibridge.pi import extras_mcp

    return [
        *(
            f"{package} is not installed (run `pibridge profiles install {name}`)"
            if packages.is_from_npm(package)
            else f"{package} does not exist (correct the path in config.toml)"
            for package in profile.packages
            if not packages.location(package).exists()
        ),
        *extras_mcp.lacks(profile.mcp),
    ]


@contextmanager
def prepared(profile: Profile, mode: Mode, model: str, task_id: str) -> Iterator[Extras]:
    """The extras, for as long as the worker runs. What its packages store goes when it ends."""
    if not (profile.packages or profile.mcp or profile.tools or packages.users_pi_has_adapter()):
        yield Extras(uncounted=bool(profile.command))
        return
    from pibridge.pi import extras_agent

    folder = paths.task_dir(task_id) / "profile"
    files.remove(folder)
    try:
        added = _assemble(profile, mode, model, files.private_dir(folder))
        with extras_agent.saving_back(folder / "agent"):
            yield added
    finally:
        files.remove(folder)


def _assemble(profile: Profile, mode: Mode, model: str, folder: Path) -> Extras:
    from pibridge.pi import extras_agent, extras_mcp, extras_subagents

    locations = list(dict.fromkeys(map(packages.location, profile.packages)))
    names = [packages.name_at(location) for location in locations]
    agent = folder / "agent"
    # Pi will not start with two copies of a package, and these two need confining.
    withheld = {*filter(None, names), packages.ADAPTER, packages.SUBAGENTS}
    settings = extras_agent.mirror(agent, withheld)
    loads, tools = [*catalog.extension("profile")], list(profile.tools)
    env = {"PI_CODING_AGENT_DIR": str(agent)}
    env["PIBRIDGE_PACKAGES"] = json.dumps([os.path.realpath(place) for place in locations])

    through_adapter = packages.ADAPTER in names
    if through_adapter or profile.mcp:
        env |= extras_mcp.configure(agent, profile.mcp, through_adapter)
        tools += ["mcp"] if through_adapter else extras_mcp.TOOLS
        loads += [] if through_adapter else catalog.extension("servers")
    if packages.SUBAGENTS in names:
        package = locations[names.index(packages.SUBAGENTS)]
        env |= extras_subagents.configure(agent, package, mode, model)
        settings["subagents"] = extras_subagents.SETTINGS
        loads += catalog.extension("subagents")
    extras_agent.write_json(agent / "settings.json", settings)
    extras_agent.copy_for_tools(agent, folder / "agent-for-tools")

    counted = {packages.ADAPTER, packages.SUBAGENTS, packages.WEB}
    return Extras(
        ("--no-mcp", *loads, *(word for path in locations for word in ("-e", str(path)))),
        tuple(tools),
        env,
        extras_mcp.secrets(profile.mcp),
        (folder,),
        tuple(locations),
        tuple(extras_mcp.addresses(profile.mcp)),
        _OF_THE_WEB_PACKAGE if packages.WEB in names else (),
        # Any other package may call models by itself, and Pi would not know.
        uncounted=bool(profile.command) or not counted.issuperset(names),
    )
