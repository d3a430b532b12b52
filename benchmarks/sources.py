"""Source releases and toolchains, fetched with each registry's own client into one folder."""

import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

from rig import harness

from pibridge.pi import install
from pibridge.system.locks import locked

PLAIN_PYTHON = Path(sys.executable).resolve()  # outside the environment that holds pibridge
QUIET = {
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "VIRTUALENV_NO_PERIODIC_UPDATE": "1",
    "YARN_ENABLE_TELEMETRY": "0",
    "npm_config_audit": "false",
    "npm_config_fund": "false",
    "npm_config_update_notifier": "false",
}


class Unavailable(Exception):
    """A project could not be fetched or set up, which says nothing about pibridge."""


class Package(NamedTuple):
    registry: str  # pypi, npm, conda, debian-source or debian-dev
    name: str
    version: str  # upstream's: Debian's revisions of it come and go

    @property
    def slug(self):
        return f"{self.name.replace('/', '-')}-{self.version}"


class Depot:
    def __init__(self, folder):
        self.folder = folder
        (folder / "home").mkdir(parents=True, exist_ok=True)
        self.env = harness.network_env() | QUIET | {"HOME": str(folder / "home")}

    def unpack(self, release, target):
        source = self._once(f"source-{release.slug}", lambda place: self._source(release, place))
        # A clone's files are as young as the clone, whereas npm dates all of them 1985.
        shutil.copytree(source, target, copy_function=shutil.copy, dirs_exist_ok=True)

    def programs(self, tool):
        """The folder that holds the tool's programs."""
        return self._once(f"tool-{tool.slug}", lambda place: self._install(tool, place)) / "bin"

    def _once(self, name, fill):
        place, ready = self.folder / name, self.folder / f"{name}.ready"
        with locked(self.folder / f"{name}.lock", "another download", 3600):
            if not ready.exists():
                shutil.rmtree(place, ignore_errors=True)
                fill(place)
                ready.touch()
        return place

    def _run(self, *command, cwd=None):
        words = [str(word) for word in command]
        env = self.env | {"PATH": install.with_node(os.environ["PATH"])}
        if not shutil.which(words[0], path=env["PATH"]):
            raise Unavailable(f"{words[0]} is not installed")
        done = subprocess.run(
            words, cwd=cwd or self.folder, env=env, input="", capture_output=True, text=True
        )
        if done.returncode:
            raise Unavailable(f"`{' '.join(words)}` failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def _install(self, tool, place):
        registry, name, version = tool
        if registry == "pypi":
            self._run(PLAIN_PYTHON, "-m", "venv", "--without-pip", place)
            pip = [sys.executable, "-m", "pip", "--python", place / "bin" / "python"]
            self._run(*pip, "install", f"{name}=={version}")
        elif registry == "npm":
            self._run("npm", "install", "--global", "--prefix", place, f"{name}@{version}")
        else:
            places = ["--root-prefix", self.folder / "mamba", "--prefix", place]
            channel = ["--override-channels", "--channel", "conda-forge"]
            self._run("micromamba", "create", "--yes", *places, *channel, f"{name}={version}")

    def _source(self, release, place):
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            archive, unpacked = self._download(release, Path(name)), Path(name) / "unpacked"
            if archive.suffix == ".deb":
                self._run("dpkg-deb", "--extract", archive, unpacked)
                libraries = ["usr/share/cargo/registry/*", "usr/share/gocode/src/*/*/*"]
                (root,) = (path for pattern in libraries for path in unpacked.glob(pattern))
            else:
                with tarfile.open(archive) as tar:
                    tar.extractall(unpacked, filter="data")
                (root,) = unpacked.iterdir()
            root.rename(place)

    def _download(self, release, folder):
        registry, name, version = release
        if registry == "pypi":
            pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", name]
            self._run(*pip, f"{name}=={version}", cwd=folder)
            pattern = "*.tar.gz"
        elif registry == "npm":
            self._run("npm", "pack", f"{name}@{version}", cwd=folder)
            pattern = "*.tgz"
        elif registry == "debian-source":
            self._run(*self._apt(), "source", "--download-only", name, cwd=folder)
            pattern = f"{name}_{version}.orig.tar.?z"
        else:
            self._run(*self._apt(), "download", name, cwd=folder)
            pattern = f"{name}_{version}-*.deb"
        if not (archive := next(folder.glob(pattern), None)):
            raise Unavailable(f"wanted {name} {version}, and got {', '.join(os.listdir(folder))}")
        return archive

    def _apt(self):
        """apt-get with lists of its own, so that it needs no root and changes nothing."""
        return _private_apt(self._once("apt", self._update_apt))

    def _update_apt(self, place):
        for name in ("lists/partial", "parts", "cache"):
            (place / name).mkdir(parents=True)
        suite = platform.freedesktop_os_release().get("VERSION_CODENAME")
        query = ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
        mirrors = self._run("apt-get", *query, f"Release: {suite}", "Component: main").split()
        if not mirrors:
            raise Unavailable(f"apt has no source for {suite}")
        lines = [f"{kind} {mirrors[0]} {suite} main\n" for kind in ("deb", "deb-src")]
        (place / "sources.list").write_text("".join(lines))
        self._run(*_private_apt(place), "update", "--error-on=any")


def _private_apt(place):
    options = {
        "Dir::Etc::SourceList": "sources.list",
        "Dir::Etc::SourceParts": "parts",
        "Dir::State::Lists": "lists",
        "Dir::Cache": "cache",
    }
    return ["apt-get", *(f"-o{option}={place / name}" for option, name in options.items())]
