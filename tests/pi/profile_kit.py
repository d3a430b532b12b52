"""What the profile tests share: setting up the user's Pi, and a few checks."""

import json

ADAPTER = "npm:pi-mcp-adapter@2.36.0"


def give_to_users_pi(world, folder, *names):
    """Set the fetched packages up in the user's own Pi, as `pi install npm:NAME` would."""
    modules = world.agent / "npm" / "node_modules"
    modules.mkdir(parents=True)
    for name in names:
        (prefix,) = folder.glob(f"{name}@*")
        (modules / name).symlink_to(prefix / "node_modules" / name)
    add_pi_settings(world, packages=[f"npm:{name}" for name in names])


def add_pi_settings(world, **settings):
    path = world.agent / "settings.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def explore(world, task, profile, *flags, **options):
    return world.exec(task, "--mode", "explore", "--profile", profile, *flags, verify="", **options)


def contents(folder):
    """Every file but those of `{}` that Pi itself makes on its first run."""
    found = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    return {path: content for path, content in found.items() if content != b"{}"}


def holding(world, secret):
    """The files of pibridge's store and logs that have `secret` in them."""
    stored = contents(world.state)
    assert stored
    return [path for path, content in stored.items() if secret.encode() in content]
