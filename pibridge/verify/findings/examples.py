"""The values in the tests that may be about a file, as they were before the change."""

import bisect
import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from pibridge.git import trees
from pibridge.git.command import Git
from pibridge.model.change import DOCS, Change
from pibridge.model.request import Plan
from pibridge.verify.findings import edits, intent, literals, rules
from pibridge.verify.findings.edits import Edit
from pibridge.verify.findings.literals import Value
from pibridge.verify.protection import conventions
from pibridge.verify.protection.test_files import is_a_test
from pibridge.workspace import hiding

_MOST_FILES, _FEW_FILES = 12, 25  # for one source file; and so few that each may be about any
_LONGEST_NUMBER = 9  # digits. Any longer is a code, of which a part may be looked at
_GAP = 4  # values that may stand between those of one input
_REACH = 12  # and between an input and its answer
_MAY_BE_A_TEST = re.compile(r"(?i)test|spec|fixture|golden|snap|check|verify")
_NO_EXAMPLE = re.compile(
    r"""(?m)^[ \t]*(?:(?:\#(?!\[)|//).*|(?:import|from|use)\b[^;\n]*)|\brequire\(.*?\)"""
    r"""|\b(?:it|test|describe|context|Run)(?:\.\w+)?[( ]\s*(["'`]).*?\1"""
)
_A_TABLE = re.compile(r"(?s)\.each`(.*?)`\(")
_DOCTEST = re.compile(r"(?m)^[ \t]*>>> .*(?:\n[ \t]*[^\s\"].*)*")


class Place(NamedTuple):
    test: "TestValues"
    start: int
    end: int

    @property
    def around(self) -> list[Value]:
        return self.test.values[max(self.start - _REACH, 0) : self.end + _REACH]

    def is_near(self, values: Sequence[Value]) -> bool:
        """Whether these stand close by too. A value that is also in the input must be repeated."""
        reach, every = _REACH + 2 * len(values), self.test.values
        others = {
            *every[max(self.start - reach, 0) : self.start],
            *every[self.end : self.end + reach],
        }
        return others.issuperset(values)


class TestValues:
    def __init__(self, path: str, text: str) -> None:
        self.path, self.text = path, text

    @functools.cached_property
    def values(self) -> list[Value]:
        if (
            rules.load().language_of(suffix := posixpath.splitext(self.path)[1])
            or suffix == ".json"
        ):
            return literals.values_in(_NO_EXAMPLE.sub("", _A_TABLE.sub(r"\1", self.text)))
        lines = self.text.lower().split("\n")
        return [value for line in lines for value in literals.parts_of(line)]

    @functools.cached_property
    def _places(self) -> dict[Value, list[int]]:
        found = defaultdict(list)
        for at, value in enumerate(self.values):
            found[value].append(at)
            if isinstance(value, str) and (bare := re.sub(r"[\W_]", "", value)) != value and bare:
                found[literals.of_text(bare)].append(
                    at
                )  # as code sees it that has cleaned its input
            if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", value):
                for part in re.findall(r"\d+", value):
                    found[float(part)].append(at)
        return found

    @functools.cached_property
    def _all_values(self) -> str:
        return "\n".join(map(literals.spelt, self._places))

    def with_all(self, values: Sequence[Value]) -> Iterator[Place]:
        """Where they stand together, in any order."""
        if not all(value in self._places for value in values):
            return
        rarest, reach = min(values, key=lambda v: len(self._places[v])), len(values) + _GAP
        others = set(values) - {rarest}
        for at in self._places[rarest][:50]:
            spots = [at, *(_nearest(self._places[value], at) for value in others)]
            if all(abs(spot - at) <= reach for spot in spots):
                yield Place(self, min(spots), max(spots) + 1)

    def with_part(self, part: str) -> Iterator[Place]:
        for value, places in self._places.items() if part in self._all_values else ():
            text = literals.spelt(value)
            if part in text and (isinstance(value, str) or len(text) > _LONGEST_NUMBER):
                yield Place(self, places[0], places[0] + 1)


class Examples:
    """It runs no git command until it is asked something."""

    def __init__(self, git: Git, plan: Plan, change: Change, named: Iterable[str]) -> None:
        """`named` are the words of the task's check."""
        self._git, self._base, self._hide = git, change.base.tree, plan.hide
        # With `reproduce`, the worker's own test is the one that judges it.
        self._tree = change.tree if plan.reproduce else self._base
        self._named = {word.removeprefix("./") for word in named}

    def about(self, files: Sequence[Edit]) -> dict[str, list[TestValues]]:
        """For each of these, by its path."""
        chosen = {edit.path: self._likeliest(edit.path) for edit in files}
        if unknown := {
            path: _words(posixpath.basename(path))[:1] for path in chosen if not chosen[path]
        }:
            naming = self._naming({word for words in unknown.values() for word in words})
            chosen |= dict.fromkeys(unknown, naming)
        ids = {self._tests[path] for paths in chosen.values() for path in paths}
        small = [k for k, n in trees.sizes(self._git, ids).items() if n < edits.LARGEST_FILE]
        texts = {k: edits.as_text(v) for k, v in trees.contents(self._git, small).items()}
        read = functools.cache(lambda path: TestValues(path, texts.get(self._tests[path], "")))
        return {edit.path: [*_inline(edit), *map(read, chosen[edit.path])] for edit in files}

    def are_elsewhere(self, texts: Collection[str], paths: Collection[str]) -> set[str]:
        """Those that the project has outside its tests and `paths`, as the names of its things.

        Its docs count where they give one as a rule, and not as an example.
        """
        but_for = [f":(exclude,icase)*{name}*" for name in ("test", "spec.", "spec/", "fixture")]
        but_for += (f":(exclude)*{suffix}" for suffix in conventions.INLINE_TESTS)
        grep = ("grep", "-ziwIF", "--no-color", "-f", "-", self._base, "--", *but_for)
        git = self._git.using("grep.lineNumber=false", "grep.column=false")
        hits = git.run(*grep, input="\n".join(texts).encode(), accept=(0, 1)).stdout
        lines = re.findall(r"(?m)^\w+:(.*)\0(.{0,500})", hits.decode(errors="replace"))
        lines = [one for one in lines if one[0] not in paths and not self._is_hidden(one[0])]
        code = "\n".join(line for path, line in lines if not DOCS.search(path)).lower()
        docs = set(intent.values_stated("\n".join(one for p, one in lines if DOCS.search(p))))
        return {text for text in texts if text in code or text in docs}

    @functools.cached_property
    def _is_hidden(self) -> Callable[[str], bool]:
        """A finding must give nothing away of such a file."""
        return hiding.matcher(self._hide)

    @functools.cached_property
    def _tests(self) -> dict[str, str]:
        listed = self._git.fields("ls-tree", "-rz", "--full-tree", self._tree)
        found = (line.partition("\t") for line in listed if _MAY_BE_A_TEST.search(line))
        return {path: facts.split()[2] for facts, _, path in found if " blob " in facts}

    @functools.cached_property
    def _by_word(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self._tests:
            for word in {*_words(posixpath.basename(path)), posixpath.dirname(path)} - {""}:
                found[word].append(path)
        return found

    def _naming(self, modules: Collection[str]) -> list[str]:
        """For source files after which no test is named."""
        if not modules or not self._tests:
            return []
        grep = ("grep", "-lziwIF", "-f", "-", self._tree, "--", ":(icase)*test*", ":(icase)*spec*")
        found = self._git.text(*grep, input="\n".join(modules).encode(), accept=(0, 1)).split("\0")
        return self._usable(name.partition(":")[2] for name in found)[:_MOST_FILES]

    def _usable(self, paths: Iterable[str]) -> list[str]:
        known = (path for path in dict.fromkeys(paths) if path in self._tests)
        return [p for p in known if (is_a_test(p) or p in self._named) and not self._is_hidden(p)]

    def _likeliest(self, source: str) -> list[str]:
        folder, leaf = posixpath.split(source)
        words = [*_words(leaf), folder, *_words(posixpath.basename(folder))]
        found = [
            *sorted(self._named),
            *(path for word in words for path in self._by_word.get(word, ())[:_MOST_FILES]),
            *(self._tests if len(self._tests) <= _FEW_FILES else ()),
        ]
        usable = self._usable(found)
        return usable[: _FEW_FILES if len(self._tests) <= _FEW_FILES else _MOST_FILES]


def without_tests(edit: Edit) -> str:
    """The file's old text, less the tests that are in it."""
    found = edits.inline_tests(edit.suffix, edit.old)
    return _DOCTEST.sub("", edit.old[: found.start()] if found else edit.old)


def _inline(edit: Edit) -> Iterator[TestValues]:
    if found := edits.inline_tests(edit.suffix, edit.old):
        yield TestValues(edit.path, edit.old[found.start() :])
    if doctests := _DOCTEST.findall(edit.old):
        yield TestValues(edit.path, "\n".join(doctests))


def _nearest(places: Sequence[int], at: int) -> int:
    after = bisect.bisect_left(places, at)
    return min(places[max(after - 1, 0) : after + 1], key=lambda place: abs(place - at))


def _words(name: str) -> list[str]:
    """A test is mostly named after the file that it is about."""
    stem = re.sub(r"(?i)^test[_-]?|[._-]?(tests?|spec)?\..*$", "", name).lower().strip("_")
    return list(filter(None, dict.fromkeys([stem, *re.split(r"[_-]", stem)])))
