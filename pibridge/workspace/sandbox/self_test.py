"""Finding, by trying, the best way in which this machine can show a task the user's set-up."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.config import Settings, parse_duration
from pibridge.errors import SetupError
from pibridge.model.request import Plan
from pibridge.model.task import Level
from pibridge.pi import install
from pibridge.system import files, paths
from pibridge.system.background import in_background, result_of
from pibridge.system.text import one_line
from pibridge.system.waits import Stopwatch
from pibridge.workspace.execution_config import AnySandbox, ExecutionConfig
from pibridge.workspace.sandbox import bubblewrap, in_place, overlay, user_setup
from pibridge.workspace.sandbox.in_place.rules import Access, Rules
from pibridge.workspace.sandbox.levels import (
    ConfinedSandbox,
    CopySandbox,
    NoSandbox,
    OverlaySandbox,
)

_GET_BUBBLEWRAP = "Run `pibridge runtime install`, or install bubblewrap 0.11 or later."
_APPARMOR = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
_SECONDS = 30
# Each argument is something to try. It says which of them it could do.
_PROBE = """
import _socket, sys
for verb, _, what in (word.partition(" ") for word in sys.argv[1:]):
    try:
        if verb == "call":
            _socket.socket().connect((b"127.0.0.1", int(what)))
        else:
            open(what, {"write": "wb", "read": "rb"}[verb])
        print("yes")
    except OSError:
        print("no")
"""


class SandboxSupport(NamedTuple):
    """A sandbox that works here, and what stands in the way of a better one."""

    sandbox: AnySandbox
    problem: str = ""
    remedy: str = ""
    program: str = ""  # that passed the self-test

    @property
    def level(self) -> Level:
        return self.sandbox.level


def establish_config(plan: Plan, settings: Settings, variables: dict[str, str]) -> ExecutionConfig:
    """At the best level that the settings and this machine allow."""
    support = SandboxSupport(NoSandbox())
    if settings.sandbox != "off":
        support = self_test(Path(plan.root) if plan.has_worktree else None)
    if not support.sandbox.confines_tools and settings.sandbox == "require":
        raise SetupError(f"A sandbox is required, but {support.problem}. {support.remedy}")
    join_file = settings.cluster and os.path.realpath(os.path.expanduser(settings.cluster))
    return ExecutionConfig(
        verify_timeout=parse_duration(settings.verify_timeout),
        variables=variables,
        shell=settings.verify_shell,
        sandbox=replace(support.sandbox, writable=settings.writable, join_file=join_file),
    )


def self_test(root: Path | None = None) -> SandboxSupport:
    """For the checkout at `root`, if one is given: not every folder can be overlaid."""
    is_linux = sys.platform == "linux"
    best = _with_namespaces(root) if is_linux else SandboxSupport(NoSandbox())
    if best.sandbox.confines_tools:
        return best
    if not (failure := _try_in_place()):
        program = "Landlock" if is_linux else "Seatbelt"
        return best._replace(sandbox=ConfinedSandbox(), program=program)
    problem = ", and ".join(filter(None, [best.problem, failure]))
    return best._replace(problem=problem, remedy=best.remedy or "Use Linux for a sandbox.")


def bubblewraps() -> list[str]:
    found = (shutil.which("bwrap"), shutil.which("bwrap", path=install.tools_dir()))
    return list(dict.fromkeys(filter(None, found)))


def has_overlays(bwrap: str) -> bool:
    return "--overlay" in _try([bwrap, "--help"])[1]


def is_restricted_by_apparmor() -> bool:
    return os.path.exists(_APPARMOR) and Path(_APPARMOR).read_text(encoding="ascii").strip() == "1"


def _with_namespaces(root: Path | None) -> SandboxSupport:
    best = SandboxSupport(NoSandbox(), "bubblewrap is not installed", _GET_BUBBLEWRAP)
    for bwrap in bubblewraps():
        if not (without_overlays := _try_overlays(bwrap, root)):
            return SandboxSupport(OverlaySandbox(bwrap=bwrap), program=bwrap)
        if not (refusal := _try_confining(bwrap)):
            best = SandboxSupport(CopySandbox(bwrap=bwrap), *without_overlays, program=bwrap)
        elif not best.sandbox.confines_tools:
            problem = f"bubblewrap failed its self-test: {refusal}"
            best = SandboxSupport(NoSandbox(), problem, _allow_namespaces())
    return best


def _try_in_place() -> str:
    """What went wrong, if anything did."""
    try:
        with (
            tempfile.TemporaryDirectory(prefix="pibridge-") as folder,
            socket.create_server(("127.0.0.1", 0)) as opened,
            socket.create_server(("127.0.0.1", 0)) as closed,
        ):
            top, port = Path(folder).resolve(), opened.getsockname()[1]
            own, secret = files.private_dir(top / "own"), top / "secret"
            secret.touch()
            rules = Rules({own: Access.WRITE, secret: Access.NONE}, [own], ports={port: port})
            allowed = f"write {own}/new", f"read {own}/new", f"call {port}"
            denied = f"write {top}/new", f"read {secret}", f"call {closed.getsockname()[1]}"
            probe = os.path.realpath(sys.executable), "-IS", "-c", _PROBE, *allowed, *denied
            with in_place.enforced(rules, top) as enforcement:
                said = _try([*enforcement.prefix, *probe])[1]
    except OSError as error:
        return str(error)
    if (answers := said.split()) == ["yes"] * 3 + ["no"] * 3:
        return ""
    if len(answers) == 6 and set(answers) <= {"yes", "no"}:
        said = "it allowed too much" if "yes" in answers[3:] else "it refused too much"
    return f"confining without namespaces failed its self-test: {one_line(said, 300)}"


def _try_confining(bwrap: str) -> str:
    with tempfile.TemporaryDirectory(prefix="pibridge-") as folder:
        said = _run(bwrap, [], 'true >"$0/breach"; exit 0', folder)
        return said or ("it allowed a write" if os.listdir(folder) else "")


def _try_overlays(bwrap: str, root: Path | None) -> tuple[str, str] | None:
    """The problem and its remedy, if overlays cannot be had. It mounts what a task would."""
    worktrees = paths.worktrees_dirs()[0]
    if root and worktrees.is_relative_to(root):
        return "pibridge's state is inside the checkout", "Set PIBRIDGE_HOME to a folder outside."
    nearest = next(folder for folder in (worktrees, *worktrees.parents) if folder.is_dir())
    elsewhere = "Keep the checkout, your home folder and PIBRIDGE_HOME on local disks, with "
    elsewhere += "nothing mounted inside the checkout, and use Linux 5.11 or later."
    try:
        folder = Path(tempfile.mkdtemp(prefix=".pibridge-", dir=nearest))
    except OSError as error:
        return f"{nearest} cannot be written: {error.strerror}", elsewhere
    try:
        lowest, mask = root or files.private_dir(folder / "lowest"), folder / "mask"
        overlay.white_out(files.private_dir(mask) / ".git")
        mounts = user_setup.outside_with_overlays(
            user_setup.private_folders(lowest, [], []), None
        ).mounts
        mounts += [bubblewrap.read_only(folder)]
        mounts += [bubblewrap.overlaid([lowest, mask], folder / "upper", folder / "work")]
        script = 'true >"$1/breach"; test ! -e "$0/.git" && mkdir "$0/.git"'
        said = _run(bwrap, mounts, script, str(lowest), str(folder))
        if not said and ((folder / "breach").exists() or not (folder / "upper/.git").is_dir()):
            said = "a write went astray"
        if not said and root and any(root in point.parents for point in bubblewrap.mount_points()):
            said = "something is mounted inside the checkout"
    except OSError as error:
        said = str(error)
    finally:
        files.remove(folder)
    if not said:
        return None
    if not has_overlays(bwrap):
        return f"{bwrap} is too old for overlays", _GET_BUBBLEWRAP
    return f"overlays failed their self-test: {said}", f"{_GET_BUBBLEWRAP} {elsewhere}"


def _run(bwrap: str, mounts: Iterable[bubblewrap.Mount], script: str, *arguments: str) -> str:
    """What went wrong, if anything did."""
    shell = ["/bin/sh", "-c", script, *arguments]
    exit_code, said = _try(bubblewrap.wrap(bwrap, mounts, Path("/"), shell, ["--unshare-net"]))
    return "" if exit_code == 0 else said or f"exit {exit_code}"


def _try(command: Sequence[str]) -> tuple[int | None, str]:
    """The exit status, if it has one, and the output."""
    watch = Stopwatch()

    def go_on() -> None:
        if watch.read() > _SECONDS:
            raise TimeoutError(f"it took more than {_SECONDS} s")

    # A pipe would stay open until the kernel has taken the overlays down, which syncs the disk.
    with tempfile.TemporaryFile() as output:
        try:
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
            try:
                exit_code = result_of(in_background(child.wait, daemon=True), go_on)
            finally:
                child.kill()
        except OSError as error:
            return None, str(error)
        output.seek(0)
        return exit_code, output.read().decode(errors="replace").strip()


def _allow_namespaces() -> str:
    if is_restricted_by_apparmor():
        return "AppArmor needs a profile for bubblewrap. Run `pibridge setup`, which offers one."
    return (
        "Allow user namespaces: `sudo sysctl user.max_user_namespaces=15000`, and "
        "`kernel.unprivileged_userns_clone=1` where that exists."
    )
