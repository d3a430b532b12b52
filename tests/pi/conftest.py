import os

import pytest
from filelock import FileLock
from harness import network_env
from profile_kit import ADAPTER


@pytest.fixture
def equip(world, tmp_path_factory):
    """`equip("team")` gives the world that profile's packages, and returns their folder."""
    base = tmp_path_factory.getbasetemp()
    shared = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "profile-packages"
    shared.mkdir(exist_ok=True)
    folder = shared / "data" / "packages"

    def install(*names):
        with FileLock(shared / "lock"):
            (shared / "config.toml").write_text(f'[profiles.adapter]\npackages = ["{ADAPTER}"]\n')
            env = network_env() | {"PIBRIDGE_HOME": str(shared)}
            done = world.cli("profiles", "install", *names, env=env, timeout=600)
        assert done.returncode == 0, done.stderr
        data = world.home / ".local" / "share" / "pibridge" / "data"
        data.mkdir(parents=True)
        (data / "packages").symlink_to(folder)
        return folder

    return install
