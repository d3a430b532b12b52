"""The local models that `setup` offers, and what it says of them.

`ask_pi` lists Pi's models on behalf of a command that promises to write nothing.
"""

import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pibridge.config import load_settings
from pibridge.errors import UsageError
from pibridge.installer import records, settings
from pibridge.installer.changes import InstallPlan
from pibridge.installer.local_servers import LocalModel, LocalServer, find_servers, usual_addresses
from pibridge.installer.models_json import add_models, ids_in, provider_names, remove_models
from pibridge.pi.models import Catalog, Pi, load_catalog
from pibridge.system import paths
from pibridge.system.text import listing

# Pi's own prompt takes 1,500 tokens and Pi keeps 4,096 free. The rest holds a few source files.
SMALLEST_CONTEXT = 16_384

ALL = "all"
_TOOLS = {True: "calls tools", False: "cannot call tools", None: "may or may not call tools"}

_PLACEHOLDERS = ("auth.json", "models-store.json")


class ModelOffer(NamedTuple):
    provider: str
    server: LocalServer
    model: LocalModel

    @property
    def id(self) -> str:
        return f"{self.provider}/{self.model.id}"

    @property
    def lacks_tools(self) -> bool:
        """As far as its server says."""
        return self.model.calls_tools is False

    @property
    def description(self) -> str:
        return f"{self.server.kind.title}; {_TOOLS[self.model.calls_tools]}"


def find_offers(plan: InstallPlan) -> list[ModelOffer]:
    found = find_servers()
    for server, models, problem in found:
        if not models:
            plan.remarks.append(
                f"{server.kind.title} at {server.url} {problem or 'has no models'}."
            )
    names = provider_names([one.server for one in found])
    return [
        ModelOffer(names[one.server], one.server, model) for one in found for model in one.models
    ]


def named_offers(
    offers: Sequence[ModelOffer], names: Sequence[str], *, force: bool
) -> list[ModelOffer]:
    """A name may leave out the provider, and Ollama's `:latest`."""
    chosen = []
    for name in names:
        meant = [
            offer
            for offer in offers
            if {name, f"{name}:latest"} & {offer.id, offer.model.id}
            or (name == ALL and (force or not offer.lacks_tools))
        ]
        if not meant or (meant[1:] and name != ALL):
            raise UsageError(
                f"--local {name[:100]} does not single out a usable model. {_choices(offers)}"
            )
        if meant[0].lacks_tools and not force:
            raise UsageError(
                f"{meant[0].server.kind.title} says that {meant[0].id} cannot call tools, which a "
                "worker needs. Choose another model, or add it all the same with --force."
            )
        chosen += meant
    return list(dict.fromkeys(chosen))


def mention(plan: InstallPlan, offers: Sequence[ModelOffer]) -> None:
    if offers:
        plan.remarks.append(f"{_choices(offers)} `pibridge setup --local MODEL` adds one.")


def add_to_pi(
    plan: InstallPlan, chosen: Sequence[ModelOffer], say: Callable[[str], object]
) -> None:
    measured, settings = [], load_settings()
    for offer in chosen:
        if offer.server.must_load(offer.model):
            say(f"Loading {offer.id}, to see the context size that it gets")
            offer = offer._replace(model=offer.server.loaded(offer.model))
        measured.append(offer)
        if not offer.model.context:
            plan.remarks.append(
                f"{offer.server.kind.title} did not load {offer.id}, so its context size is "
                "unknown. Load it there, and run this again."
            )
        elif offer.model.context < SMALLEST_CONTEXT:
            plan.remarks.append(". ".join(too_small(offer.id, offer.server, offer.model)))
        if not settings.is_local(offer.id):
            plan.remarks.append(
                f'For `max_local` to count {offer.id}, add "{offer.provider}" to `local`.'
            )
    plan.add(add_models(measured, records.load()))
    plan.next_steps.append("`pibridge doctor --try-models` gives each model one tiny task.")


def too_small(name: str, server: LocalServer, model: LocalModel) -> tuple[str, str]:
    """The message, and the remedy."""
    message = (
        f"{server.kind.title} runs {name} with a context of {model.context:,} tokens, and a task "
        f"needs {SMALLEST_CONTEXT:,} or more"
    )
    fix = f"{server.kind.more_context}. Then run `pibridge setup --local {name}`."
    if (largest := model.largest_context) and largest < SMALLEST_CONTEXT:
        limit = f"This model takes {largest:,} at most, so for more than tiny tasks choose another."
        fix = limit if model.context == largest else f"{fix} {limit}"
    return message, fix


def take_out(plan: InstallPlan, known: records.InstallRecords) -> None:
    gone = []
    for file, record in known.files.items():
        if isinstance(record, records.ModelsRecord):
            plan.add(change := remove_models(Path(file), record))
            if change in plan.changes:
                gone += sorted({*record.ids} - ids_in(change.outcome.content))
    if gone and paths.config_file().exists():
        plan.add(settings.remove_from_ladder(gone))


def _choices(offers: Sequence[ModelOffer]) -> str:
    if not offers:
        places = listing(f"{server.kind.title} at {server.url}" for server in usual_addresses())
        return f"No local model was found ({places}). Start the server, and give it a model."
    return f"Local models: {listing((f'{o.id} ({o.description})' for o in offers), 50)}."


def ask_pi(pi: Pi) -> Catalog:
    """Pi makes two empty files merely by starting. Those that it makes now are taken back."""
    agent = paths.pi_agent_dir()
    absent = [agent / name for name in _PLACEHOLDERS if not (agent / name).exists()]
    folders = [folder for folder in (agent, *agent.parents) if not folder.exists()]
    try:
        return load_catalog(pi, cached=False)
    finally:
        with suppress(OSError):
            for path in absent:
                if path.is_file() and not path.is_symlink() and path.read_bytes() == b"{}":
                    path.unlink()
            for folder in folders:
                folder.rmdir()


def how_to_add(pi: Pi) -> str:
    return (
        f"Run `{shlex.join(pi.command)}` and use /login, export a provider's key, "
        "or start Ollama, llama.cpp or LM Studio and run `pibridge setup`."
    )
