"""The environment in which a host starts an entry."""

import os
import re
import sys

from pibridge.installer import entry, launcher
from pibridge.installer.hosts import Host

_ALWAYS_PASSED = """
    HOME USER LOGNAME SHELL LANG LC_ALL TMPDIR
    APPDATA COMSPEC LOCALAPPDATA PATHEXT SYSTEMDRIVE SYSTEMROOT TEMP USERNAME USERPROFILE
"""


def expanded(host: Host, value: str) -> str:
    if not host.reference:
        return value

    def lookup(found: re.Match[str]) -> str:
        default = found[0][:-1].partition(":-")[2]
        return os.environ.get(found[1]) or default

    return re.sub(host.reference, lookup, value)


def environment(host: Host, found: entry.Entry) -> dict[str, str]:
    """A desktop host is taken to be started from its icon, and the others from this shell."""
    passed = _ALWAYS_PASSED.split()
    if host.environment == "inherited":
        passed = list(os.environ)
    elif host.environment == "listed":
        passed += ["PATH", "TERM", *(n for n in entry.listed_names(found) if isinstance(n, str))]
    env = {"PATH": launcher.SYSTEM_PATH} | {n: os.environ[n] for n in passed if n in os.environ}
    for name, value in entry.table_of(found, host.env_key).items():
        env[name.upper() if sys.platform == "win32" else name] = expanded(host, str(value))
    return env
