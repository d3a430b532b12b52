"""Listing the worker profiles, and fetching their packages."""

from collections.abc import Callable, Sequence

from pibridge.config import load_settings
from pibridge.pi import extras, packages
from pibridge.profile import Profile
from pibridge.value import Value


class Summary(Value):
    """What may be shown of a profile. Its servers' settings may hold secrets."""

    name: str
    description: str
    mode: str | None
    model: str | None
    packages: tuple[str, ...]
    tools: tuple[str, ...]
    servers: tuple[str, ...]
    ready: bool
    lacks: tuple[str, ...]


def summaries() -> list[Summary]:
    return [_summary(name, profile) for name, profile in load_settings().all_profiles().items()]


def install(names: Sequence[str], say: Callable[[str], None]) -> list[Summary]:
    """Fetch the npm packages that these profiles lack, and return how they stand then."""
    settings = load_settings()
    profiles = {name: settings.profile(name) for name in names}
    for profile in profiles.values():
        for package in filter(packages.is_from_npm, profile.packages):
            if not packages.location(package).exists():
                say(f"Fetching {package} into {packages.home()}")
                packages.install(package)
    return [_summary(name, profile) for name, profile in profiles.items()]


def _summary(name: str, profile: Profile) -> Summary:
    lacks = tuple(extras.lacks(name, profile))
    return Summary(
        name=name,
        description=profile.description,
        mode=profile.mode,
        model=profile.model,
        packages=profile.packages,
        tools=profile.tools,
        servers=tuple(profile.mcp),
        ready=not lacks,
        lacks=lacks,
    )
