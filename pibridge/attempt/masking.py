"""Which secrets are masked where, during one turn of a worker."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pibridge.attempt.order import Order
from pibridge.pi import session
from pibridge.system import secret_values
from pibridge.system.text import Redactor
from pibridge.workspace import secrets
from pibridge.workspace.vocabulary import Vocabulary


class SecretsFiles(NamedTuple):
    """The checkout's, from its root."""

    withheld: Sequence[str] = ()
    included: Sequence[str] = ()  # by `.worktreeinclude`
    unignored: Sequence[str] = ()


class Masks(NamedTuple):
    for_logs: Redactor
    for_the_model: Callable[[str], str]  # on what tools return
    for_the_conversation: Redactor  # as it is stored, and sent again in a later attempt


def masks(
    order: Order,
    files: SecretsFiles,
    known: Vocabulary,
    of_the_profile: Mapping[str, str],
    of_registries: Sequence[tuple[str, str]],
) -> Masks:
    root, asked = Path(order.plan.root), session.asked(order.task_id, order.request)
    included, withheld = (
        [pair for name in some for pair in secrets.values(root, name)]
        for some in (files.included, files.withheld)
    )
    opened = {name: value for name, value in os.environ.items() if order.reach.has_variable(name)}
    sure = [*secrets.sure_values(root, [*files.included, *files.unignored])]
    sure += secret_values.in_variables(opened)
    # The worker was not given these, so a word that equals one is just a word.
    others = [*secrets.sure_values(root, files.withheld), *of_registries]
    others += secret_values.in_variables(os.environ)
    sure += (pair for pair in others if not secret_values.is_a_word(pair[0]))
    ours = Redactor(of_the_profile, sure, lambda v: known.has(v) or v in asked(), env={})
    return Masks(
        Redactor(of_the_profile, [*included, *withheld, *sure], known.has_word),
        lambda text: _without_evident(ours(text), order, known),
        Redactor(of_the_profile, included, known.has),
    )


def _without_evident(text: str, order: Order, known: Vocabulary) -> str:
    """No search finds every store, so whatever looks like a key is masked, wherever it is from.
    A fixture of the project's stays, and so does what the conversation has had already."""
    if not (found := dict(secret_values.evident(text))):
        return text
    history = session.session_file(order.task_id)
    said = order.request.task
    with suppress(FileNotFoundError):
        said += history.read_text(encoding="utf-8", errors="replace")
    unknown = known.without(value for value in found if value not in said)
    return Redactor(from_files=[(value, found[value]) for value in unknown], env={})(text)
