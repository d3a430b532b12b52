"""Which Pi to run, and the models that it has. Asking Pi takes half a second, so it is cached."""

import json
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from pibridge.errors import PiError, UsageError
from pibridge.model import Value
from pibridge.pi import install
from pibridge.system import files, paths
from pibridge.system.redaction import Redactor
from pibridge.system.text import one_line

T = TypeVar("T")

OLDEST = (1, 1, 0)
# A task never downloads, starts the user's MCP servers or runs a repository's extensions.
FLAGS = ("--mode", "rpc", "--offline", "--no-approve", "--no-skills", "--no-prompt-templates")
_INSTALL = "Run `pibridge runtime install`, or set `pi` in config.toml"
_CREDENTIAL = r"KEY|TOKEN|CREDENTIAL|^AWS_|^AZURE_|^GOOGLE_"
_NODE_SCRIPT = b"#!/usr/bin/env node"


class Pi(Value):
    command: tuple[str, ...]
    version: str


class Model(Value):
    """Prices are dollars per million tokens; Pi gives 0 for a price that it does not know."""

    id: str
    base_url: str = ""
    input_price: float = 0.0
    output_price: float = 0.0
    context: int = 0  # in tokens, as far as Pi knows


class Catalog(Value):
    models: tuple[Model, ...]
    default: str | None
    problem: str = ""  # with Pi's models, in its own words

    @property
    def ids(self) -> list[str]:
        return [model.id for model in self.models]


def extension(name: str) -> tuple[str, str]:
    """The arguments that load one of pibridge's own."""
    return "-e", str(Path(__file__).with_name(f"{name}.js"))


def is_discovered(model: str) -> bool:
    """Whether Pi may have to ask the model's server before it knows of the model."""
    return model.startswith("llama.cpp/")


def start_folder(command: Sequence[str]) -> Path:
    """Away from any project: a shim may choose Node, and Pi with it, by the current folder."""
    return Path(command[0]).parent


def pi_environment(base: Mapping[str, str] = os.environ) -> dict[str, str]:
    return {
        **base,
        "PATH": install.search_path(base.get("PATH", os.defpath)),
        "PI_SKIP_VERSION_CHECK": "1",
        # Without this, a pi-mcp-adapter of the user's starts the repository's .mcp.json.
        "PI_MCP_CONFIG_MODE": "exclusive",
    }


def find_pi(configured: str | None, *, cached: bool = True) -> Pi:
    """The configured Pi; or else the one on PATH if it will do; or else the private runtime."""
    own = shutil.which(os.path.expanduser(configured or "pi"))
    if configured and not own:
        raise UsageError(f"Pi is set to {configured}, which is no program. Correct `pi` or PI_EXE.")
    problem = "Pi is not installed"
    if own:
        program = os.path.abspath(own)
        key = [program, _stamp(own), _stamp(shutil.which("node") or "")]
        try:
            found = _cached("pi", key, Pi, lambda: _started(program), cached)
            if not os.path.exists(found.command[0]):
                found = _started(program)
            if tuple(map(int, found.version.split("."))) >= OLDEST:
                return found
            problem = f"{own} is Pi {found.version}, and pibridge needs 1.1.0 or later"
        except PiError as error:
            problem = str(error)
    if configured:
        raise UsageError(f"{problem}. Update it, or correct `pi` or PI_EXE.")
    if private := install.runtime_command():
        return Pi(private, install.PI_VERSION)
    raise UsageError(f"{problem}. {_INSTALL}.")


def load_catalog(pi: Pi, *, cached: bool = True, refresh: bool = False) -> Catalog:
    agent = paths.pi_agent_dir()
    # Pi's first run leaves an auth.json of `{}`, which brings no model.
    has_logins = (agent / "auth.json").exists() and (agent / "auth.json").stat().st_size > 2
    sources = ["models.json", "settings.json", "extensions", *["auth.json"] * has_logins]
    key = [
        *(pi.command, pi.version, str(agent), os.environ.get("LLAMA_BASE_URL")),
        *(_stamp(agent / name) for name in sources),
        # Hosts differ in the keys that they pass on, and so in the models that Pi offers.
        sorted(name for name in os.environ if re.search(_CREDENTIAL, name)),
    ]
    return _cached("models", key, Catalog, lambda: _ask_for_models(pi), cached, refresh)


def default_model(catalog: Catalog) -> str:
    """Pi's default. Where the user chose one that is gone, Pi would silently take another."""
    provider, model = _chosen()
    if provider and model:
        return f"{provider}/{model}"
    if model:
        return next((id for id in catalog.ids if id.partition("/")[2] == model), str(model))
    return catalog.default or catalog.ids[0]


def chosen_default() -> str | None:
    provider, model = _chosen()
    return f"{provider}/{model}" if provider and model else None


def _chosen() -> tuple[object, object]:
    path = paths.pi_agent_dir() / "settings.json"
    try:
        chosen = json.loads(files.read_settings(path)) if path.exists() else {}
        return chosen.get("defaultProvider"), chosen.get("defaultModel")
    except (json.JSONDecodeError, AttributeError):
        raise UsageError(f"{path} is not a JSON object. Correct it, or name a model.") from None


def _started(program: str) -> Pi:
    from pibridge.system.processes import run

    for command in _ways_to_start(program):
        try:
            done = run([*command, "--version"], start_folder(command), pi_environment(), timeout=60)
        except OSError as error:
            raise PiError(f"{command[0]} does not start: {error.strerror}") from None
        found = re.search(r"^\d+\.\d+\.\d+", done.output, re.MULTILINE)
        if done.exit_code == 0 and found:
            return Pi(command, found[0])
    raise PiError(f"{program} does not start (Pi needs Node 22.19 or later on PATH)")


def _ways_to_start(program: str) -> Iterator[tuple[str, ...]]:
    """As it is, then with each other Node: the first on PATH may be one that a project pins."""
    yield (program,)
    with open(program, "rb") as file:
        if file.read(len(_NODE_SCRIPT)) != _NODE_SCRIPT:
            return
    folders = [os.path.dirname(program), *os.get_exec_path(pi_environment())]
    nodes = filter(None, (shutil.which("node", path=folder) for folder in folders))
    yield from ((os.path.abspath(node), program) for node in dict.fromkeys(nodes))


def _ask_for_models(pi: Pi) -> Catalog:
    from pibridge.pi import profile_setup
    from pibridge.pi.rpc import Rpc

    command = [*pi.command, *FLAGS, "--no-mcp", "--no-session", *extension("discover")]
    try:
        with profile_setup.for_a_question() as agent:
            env = pi_environment() | {"PI_CODING_AGENT_DIR": str(agent)}
            with Rpc(command, start_folder(command), env) as rpc:
                listed = rpc.ask("get_available_models")["models"]
                current = rpc.ask("get_state").get("model") or {}
                problem = one_line(rpc.status("pibridge:problem"), 600)
    except PiError as error:
        raise UsageError(f"{error} Check that `pi` works on its own.") from None
    models = tuple(
        Model(
            f"{model['provider']}/{model['id']}",
            model.get("baseUrl", ""),
            model.get("cost", {}).get("input", 0.0),
            model.get("cost", {}).get("output", 0.0),
            int(model.get("contextWindow", 0)),
        )
        for model in listed
    )
    default = f"{current.get('provider')}/{current.get('id')}"
    is_offered = any(model.id == default for model in models)
    return Catalog(models, default if is_offered else None, Redactor()(problem))


def _stamp(path: str | Path) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return os.path.realpath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _cached(
    name: str, key: object, kind: type[T], ask: Callable[[], T], use: bool, refresh: bool = False
) -> T:
    if not use:
        return ask()
    stamp = msgspec.json.encode(key)
    # A few files per name: hosts with different keys do not keep evicting each other.
    path = paths.state_dir() / "cache" / f"{name}-{zlib.crc32(stamp) % 16}.json"
    with suppress(OSError, msgspec.MsgspecError):
        stored_stamp, _, stored = path.read_bytes().partition(b"\n")
        if stored_stamp == stamp and not refresh:
            return msgspec.json.decode(stored, type=kind)
    answer = ask()
    files.private_dir(path.parent)
    files.write_atomically(path, stamp + b"\n" + msgspec.json.encode(answer))
    return answer
