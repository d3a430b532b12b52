"""Running the project's `format` command on the files that a worker changed."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pibridge.git import trees
from pibridge.git.trees import SUBMODULE, SYMLINK
from pibridge.model.request import Check
from pibridge.system import templates
from pibridge.system.text import one_line
from pibridge.workspace.workspace import Workspace

_WEB = "js jsx mjs cjs ts tsx mts cts json jsonc css vue svelte graphql"
# A formatter takes any file that it is given for its own language: ruff makes Python of JSON.
_SUFFIXES = {
    **dict.fromkeys(("ruff", "black", "isort", "yapf", "autopep8"), "py pyi"),
    **dict.fromkeys(("gofmt", "gofumpt", "goimports"), "go"),
    "rustfmt": "rs",
    "prettier": f"{_WEB} scss less html md mdx yaml yml",
    "biome": _WEB,
    "eslint": "js jsx mjs cjs ts tsx mts cts vue svelte",
    "clang-format": "c h cc cpp cxx hh hpp m mm cu proto",
    "google-java-format": "java",
    "ktlint": "kt kts",
    "rubocop": "rb rake",
    "shfmt": "sh bash",
    "stylua": "lua",
}
_A_FORMATTER = rf"(?<![\w.-])({'|'.join(_SUFFIXES)})(?![\w/-])"
_ENDS_A_COMMAND = r"(&&|[;|()\n])"
_NOTHING = " cd . "  # in any shell
_MOST_CHARACTERS = 7000  # of names in one command, since cmd takes 8,191 in all


class Formatted(NamedTuple):
    tree: str
    notes: tuple[str, ...] = ()


def formatted(workspace: Workspace, tree: str) -> Formatted:
    """If the command fails, as it does on a syntax error, the tree stays as it was."""
    return workspace.persisting(lambda: _formatted(workspace, tree))


def _formatted(workspace: Workspace, tree: str) -> Formatted:
    plan, worktree, base = workspace.plan, workspace.worktree, workspace.base
    assert plan.format
    deltas = trees.deltas(worktree.checkout.git, base.tree, tree)
    names = [one.path for one in deltas if one.new and one.new.mode not in (SYMLINK, SUBMODULE)]
    if not (commands := list(_commands(plan.format, names, workspace.conditions.shell))):
        return Formatted(tree)
    place = workspace.prepare(tree, f"{base.commit}^", plan.hide).prepared_worktree
    env = workspace.environment(place, activate=True, directory="")
    for command in commands:
        ran = workspace.run(place, Check(command), env, workspace.conditions.verify_timeout)
        if (done := workspace.cleaned(ran.finished)).exit_code != 0:
            said = one_line(done.output.strip().rpartition("\n")[2], 200) or "no output"
            return Formatted(tree, (f"`format` failed, so the change is not formatted: {said}",))
    edited = set(workspace.provisioner.modified()).intersection(names)
    there = {name for name in edited if os.path.isfile(worktree.path / name)}
    return Formatted(workspace.hold(workspace.recorded(tree, there)))


def _commands(template: str, names: Sequence[str], shell: str | None) -> Iterator[str]:
    for batch in _batches(names) if templates.places(template) else [names]:
        parts = re.split(_ENDS_A_COMMAND, template)
        filled = [_filled(part, "".join(parts[:at]), batch, shell) for at, part in enumerate(parts)]
        if batch and any(part and part.strip() for part in filled[::2]):
            yield "".join(_NOTHING if part is None else part for part in filled)


def _filled(part: str, before: str, names: Sequence[str], shell: str | None) -> str | None:
    """None if it has no file to format. A formatter would then take all, or wait for input."""
    if not (own := _for_the_formatter(part, names)) and templates.places(part):
        return None
    return templates.filled(part, lambda at: templates.words(own, before + part[:at], shell))


def _for_the_formatter(command: str, names: Sequence[str]) -> list[str]:
    """One that is not known gets them all."""
    known = re.findall(_A_FORMATTER, command)
    suffixes = _SUFFIXES[known[0]].split() if known else None
    fitting = (n for n in names if not suffixes or posixpath.splitext(n)[1][1:] in suffixes)
    return [f"./{name}" if name.startswith(("-", "@")) else name for name in fitting]


def _batches(names: Sequence[str]) -> Iterator[list[str]]:
    batch, size = list[str](), 0
    for name in names:
        if batch and size + len(name) > _MOST_CHARACTERS:
            yield batch
            batch, size = [], 0
        batch.append(name)
        size += len(name) + 3
    yield batch
