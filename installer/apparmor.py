"""The AppArmor profile by which Ubuntu lets bubblewrap make namespaces."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from pibridge.config import load_settings
from pibridge.errors import PibridgeError
from pibridge.system.text import printable
from pibridge.workspace.sandbox import self_test

PROFILES = "/etc/apparmor.d"
_BETTER = "Tasks would start sooner, and your own commands would be sandboxed too"

# Asks a question with a yes or no. There is none without a terminal, or in a dry run.
Confirm = Callable[[str], bool] | None


def offer(confirm: Confirm) -> str | None:
    """Returns what to tell the user afterwards."""
    if not _is_of_use():
        return None
    if not (found := self_test.bubblewraps()):
        return f"{_BETTER}, with bubblewrap. Run `pibridge runtime install`, and then setup again."
    bwrap = os.path.realpath(next(filter(self_test.has_overlays, found), found[0]))
    if not confirm:
        return f"{_BETTER}, with an AppArmor profile. Run `pibridge setup` in a terminal for it."
    text, path = profile(bwrap), _profile_file()
    commands = [["tee", str(path)], ["apparmor_parser", "--replace", str(path)]]
    print(f"Ubuntu keeps bubblewrap from making namespaces. {_BETTER}, with this profile:\n")
    print("\n".join(f"    {printable(line)}" for line in text.splitlines()), end="\n\n")
    if os.access(bwrap, os.W_OK):
        print("You can replace that program, so any program of yours could then make namespaces.")
    if not confirm(f"Install it? That runs {_shown(commands)}."):
        return None
    if failure := _as_root(commands, text):
        return f"The AppArmor profile is not in force: {failure}."
    return f"Installed {path}. The workspace level is now {self_test.self_test().level}."


def offer_removal(confirm: Confirm) -> str | None:
    if not (path := _profile_file()).exists():
        return None
    commands = [["apparmor_parser", "--remove", str(path)], ["rm", str(path)]]
    if not confirm or not confirm(f"Remove the AppArmor profile? That runs {_shown(commands)}."):
        return f"The AppArmor profile stays. To remove it, run {_shown(commands)}."
    _as_root(commands[:1])  # one that never came into force cannot be unloaded, and must still go
    failure = _as_root(commands[1:])
    return f"The AppArmor profile stays: {failure}." if failure else f"Removed {path}."


def profile(bwrap: str) -> str:
    # To AppArmor a path is a pattern. It takes any byte as an escape.
    path = re.sub(rb"[^\w/.+-]", lambda odd: b"\\x%02x" % odd[0][0], os.fsencode(bwrap)).decode()
    name = _profile_file().name
    return f'abi <abi/4.0>,\nprofile {name} "{path}" flags=(unconfined) {{\n  userns,\n}}\n'


def _is_of_use() -> bool:
    try:
        is_wanted = self_test.is_restricted_by_apparmor() and load_settings().sandbox != "off"
    except PibridgeError:  # which setup has reported
        return False
    return is_wanted and not self_test.self_test().sandbox.has_mounts


def _profile_file() -> Path:
    """Each user has one, since each may have a bubblewrap of their own."""
    user = 0
    if sys.platform != "win32":
        user = os.getuid()
    return Path(PROFILES, f"pibridge-bwrap-{user}")


def _shown(commands: Sequence[Sequence[str]]) -> str:
    return " and ".join(f"`sudo {shlex.join(command)}`" for command in commands)


def _as_root(commands: Sequence[Sequence[str]], text: str = "") -> str | None:
    """What went wrong, if anything did. `sudo` asks for its password on the terminal."""
    for command in commands:
        try:
            done = subprocess.run(
                ["sudo", *command], input=text.encode(), stdout=subprocess.DEVNULL
            )
        except OSError as error:
            return f"cannot run sudo ({error.strerror})"
        if done.returncode:
            return f"{_shown([command])} exited {done.returncode}"
    return None
