"""Asking Pi for its models on behalf of a command that promises to write nothing."""

import shlex
from contextlib import suppress

from pibridge.pi import catalog
from pibridge.system import paths

_PLACEHOLDERS = ("auth.json", "models-store.json")


def ask(pi: catalog.Pi) -> catalog.Catalog:
    """Pi makes two empty files merely by starting. Those that it makes now are taken back."""
    agent = paths.pi_agent_dir()
    absent = [agent / name for name in _PLACEHOLDERS if not (agent / name).exists()]
    folders = [folder for folder in (agent, *agent.parents) if not folder.exists()]
    try:
        return catalog.load_catalog(pi, cached=False)
    finally:
        with suppress(OSError):
            for path in absent:
                if path.is_file() and not path.is_symlink() and path.read_bytes() == b"{}":
                    path.unlink()
            for folder in folders:
                folder.rmdir()


def how_to_add(pi: catalog.Pi) -> str:
    return (
        f"Run `{shlex.join(pi.command)}` and use /login, export a provider's key, "
        "or start Ollama, llama.cpp or LM Studio and run `pibridge setup`."
    )
