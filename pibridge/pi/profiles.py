"""What a profile adds to a worker's Pi. Every task imports this, so the rest loads on demand."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pibridge.model.profile import Profile
from pibridge.model.request import Mode
from pibridge.pi import install, models
from pibridge.system import files, paths

_OF_THE_WEB_PACKAGE = ("web_search", "source_check", "fetch_content", "get_search_content")


class ProfileExtras(NamedTuple):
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
    from pibridge.pi import profile_setup

    return [
        *(
            f"{package} is not installed (run `pibridge profiles install {name}`)"
            if install.is_from_npm(package)
            else f"{package} does not exist (correct the path in config.toml)"
            for package in profile.packages
            if not install.package_location(package).exists()
        ),
        *profile_setup.mcp_lacks(profile.mcp),
    ]


@contextmanager
def prepared(profile: Profile, mode: Mode, model: str, task_id: str) -> Iterator[ProfileExtras]:
    """The extras, for as long as the worker runs. What its packages store goes when it ends."""
    if not (profile.packages or profile.mcp or profile.tools or install.users_pi_has_adapter()):
        yield ProfileExtras(uncounted=bool(profile.command))
        return
    from pibridge.pi import profile_setup

    folder = paths.task_dir(task_id) / "profile"
    files.remove(folder)
    try:
        added = _assemble(profile, mode, model, files.private_dir(folder))
        with profile_setup.saving_back(folder / "agent"):
            yield added
    finally:
        files.remove(folder)


def _assemble(profile: Profile, mode: Mode, model: str, folder: Path) -> ProfileExtras:
    from pibridge.pi import profile_setup

    locations = list(dict.fromkeys(map(install.package_location, profile.packages)))
    names = [install.package_name_at(location) for location in locations]
    agent = folder / "agent"
    # Pi will not start with two copies of a package, and these two need confining.
    withheld = {*filter(None, names), install.ADAPTER, install.SUBAGENTS}
    settings = profile_setup.mirror_agent_dir(agent, withheld)
    loads, tools = [*models.extension("profile")], list(profile.tools)
    env = {"PI_CODING_AGENT_DIR": str(agent)}
    env["PIBRIDGE_PACKAGES"] = json.dumps([os.path.realpath(place) for place in locations])

    through_adapter = install.ADAPTER in names
    if through_adapter or profile.mcp:
        env |= profile_setup.configure_mcp(agent, profile.mcp, through_adapter)
        tools += ["mcp"] if through_adapter else profile_setup.TOOLS
        loads += [] if through_adapter else models.extension("servers")
    if install.SUBAGENTS in names:
        package = locations[names.index(install.SUBAGENTS)]
        env |= profile_setup.configure_subagents(agent, package, mode, model)
        settings["subagents"] = profile_setup.SETTINGS
        loads += models.extension("subagents")
    profile_setup.write_json(agent / "settings.json", settings)
    profile_setup.copy_for_tools(agent, folder / "agent-for-tools")

    counted = {install.ADAPTER, install.SUBAGENTS, install.WEB}
    return ProfileExtras(
        ("--no-mcp", *loads, *(word for path in locations for word in ("-e", str(path)))),
        tuple(tools),
        env,
        profile_setup.mcp_secrets(profile.mcp),
        (folder,),
        tuple(locations),
        tuple(profile_setup.mcp_addresses(profile.mcp)),
        _OF_THE_WEB_PACKAGE if install.WEB in names else (),
        # Any other package may call models by itself, and Pi would not know.
        uncounted=bool(profile.command) or not counted.issuperset(names),
    )
