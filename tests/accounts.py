"""Who runs pibridge, root or an ordinary user, and whether their Pi has plain keys or a login."""

import json
import os
import sys
from pathlib import Path

from harness import PIBRIDGE

import pibridge

NOBODY = 65534
ACCESS_TOKEN = "made-up-access-token-1"
LOGIN = """
export default (pi) => pi.registerProvider("mock", { oauth: {
  name: "mock", login() {}, getApiKey: ({ access }) => access,
  refreshToken: async () => ({ access: "%s", refresh: "next", expires: 4e12 }),
}});
"""


def as_nobody(world):
    """Options that run a command as an ordinary user, who can reach what the test needs."""
    linked = [link.resolve().parents[1] for link in world.programs.iterdir() if link.is_symlink()]
    pi = Path((world.programs / "pi").read_text().split()[-2]).parents[4]
    needed = [sys.prefix, sys.base_prefix, Path(pibridge.__file__).parents[1], *linked, pi]
    needed = {Path(path).resolve() for path in (*needed, world.programs, world.folder)}
    on_the_way = {parent for path in needed for parent in path.parents}
    closed = {folder for folder in on_the_way if not folder.stat().st_mode & 0o001}
    options = []
    for path in sorted(needed | on_the_way):
        if path in closed:
            options += ["--tmpfs", path]
        elif closed & {*path.parents}:
            options += ["--bind", path, path] if path in needed else ["--dir", path]
    world.programs.chmod(0o755)
    world.env["NODE_COMPILE_CACHE"] = str(world.folder / "compile-cache")
    world.run("chown", "-R", f"{NOBODY}:{NOBODY}", world.folder)
    return [*options, "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


def log_in(world):
    """The login has expired, so Pi must refresh it and write its own files."""
    (world.agent / "extensions").mkdir()
    (world.agent / "extensions" / "login.js").write_text(LOGIN % ACCESS_TOKEN)
    expired = {"type": "oauth", "access": "old", "refresh": "first", "expires": 1}
    (world.agent / "auth.json").write_text(json.dumps({"mock": expired}))


def become(world, user):
    """From here on, `pibridge` runs as "root" or as "ordinary"."""
    if (user == "root") == (os.getuid() == 0):
        return
    run, world.preloaded = world.run, None
    world.env |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory"}
    world.env["GIT_CONFIG_VALUE_0"] = "*"

    def as_the_user(*command, **options):
        if command[0] == PIBRIDGE and user == "root":
            command = "unshare", "--map-root-user", *command
        elif command[0] == PIBRIDGE:
            command = world.programs / "bwrap", "--dev-bind", "/", "/", *as_nobody(world), *command
        return run(*command, **options)

    world.run = as_the_user
