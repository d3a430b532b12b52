"""Listing the worker profiles, and fetching their packages."""

from collections.abc import Callable, Sequence

from pibridge.config import load_settings
from pibridge.model import Value
from pibridge.model.profile import Profile
from pibridge.pi import profiles
from pibridge.pi.install import install_packages, is_from_npm, package_location, packages_home


class ProfileSummary(Value):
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


def summaries() -> list[ProfileSummary]:
    return [_summary(name, profile) for name, profile in load_settings().all_profiles().items()]


def install(names: Sequence[str], say: Callable[[str], None]) -> list[ProfileSummary]:
    """Fetch the npm packages that these profiles lack, and return how they stand then."""
    settings = load_settings()
    profiles = {name: settings.profile(name) for name in names}
    for profile in profiles.values():
        for package in filter(is_from_npm, profile.packages):
            if not package_location(package).exists():
                say(f"Fetching {package} into {packages_home()}")
                install_packages(package)
    return [_summary(name, profile) for name, profile in profiles.items()]


def _summary(name: str, profile: Profile) -> ProfileSummary:
    lacks = tuple(profiles.lacks(name, profile))
    return ProfileSummary(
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
