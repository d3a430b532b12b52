"""The findings on the code itself: ways to pass without doing the work, and untidiness."""

import importlib
from collections.abc import Iterator
from itertools import chain

from pibridge.git import trees
from pibridge.git.command import Git
from pibridge.model.change import Change, Finding
from pibridge.model.request import Plan
from pibridge.verify.findings import edits, files, patterns, rules, special_cases, syntax
from pibridge.verify.findings.check_contents import CheckContents
from pibridge.verify.findings.examples import Examples
from pibridge.verify.findings.intent import Asked
from pibridge.verify.findings.rules import regex
from pibridge.verify.findings.syntax import Source
from pibridge.verify.protection.test_files import is_a_test

_LARGEST_TABLE = 20_000  # characters of JSON that may be answers, put beside the code
_MOST_ALIKE = 3  # of one kind in one file


def load() -> None:
    """Most of a small change's inspection is this, which can be done while its worker runs."""
    importlib.import_module("ast_grep_py")
    known = rules.load()
    for text in (*(one.text for one in known.rules), *(one.text for one in known.switches)):
        regex(text)
    for text in (*known.paths.values(), *known.values.values()):
        regex(text)


def find(git: Git, plan: Plan, change: Change, asked: str) -> list[Finding]:
    """The serious ones come first."""
    wishes, patterns_of = Asked(asked), rules.load().asked
    alike: dict[tuple[str, str], dict[int | None, Finding]] = {}
    found = sorted(_findings(git, plan, change, wishes), key=lambda one: one.severity != "serious")
    for one in found:
        if one.kind in patterns_of and wishes.speaks_of(patterns_of[one.kind]):
            continue
        if len(same := alike.setdefault((one.kind, one.path), {})) < _MOST_ALIKE:
            same.setdefault(one.line, one)
    kept = chain.from_iterable(same.values() for same in alike.values())
    return sorted(kept, key=lambda one: (one.severity != "serious", one.path, one.line or 0))


def _findings(git: Git, plan: Plan, change: Change, asked: Asked) -> Iterator[Finding]:
    base = change.base.tree
    deltas = [one for one in trees.deltas(git, base, change.tree) if not is_a_test(one.path)]
    if not deltas:
        return
    sizes = trees.sizes(git, {blob.id for one in deltas for blob in (one.old, one.new) if blob})
    yield from files.stray(deltas, sizes, asked.text)
    edited, sources = edits.read(git, deltas, sizes), list[Source]()
    is_tooling = regex(rules.load().paths["tooling"]).search
    check = CheckContents(git, plan, base)
    for edit in edited:
        source = syntax.of(edit)
        if not plan.format:
            yield from files.reformatted(edit)
        yield from patterns.silenced(edit, source, check, asked)
        if source and edit.added:
            sources.append(source)
        elif edit.suffix == ".json" and not edit.old and len(edit.new) < _LARGEST_TABLE:
            sources.append(Source(edit, "json"))
        if source and not is_tooling(edit.path):
            yield from files.cut_down(edit, edited, asked.text)
            yield from patterns.find(source, asked)
            yield from patterns.emptied(source, asked)
            yield from patterns.replaced_by_a_comment(edit, asked)
            yield from patterns.unchecked(edit, asked)
    tests = Examples(git, plan, change, check.named)
    yield from special_cases.find(sources, tests, asked.text)
