"""The values in the tests that may be about a file, as they were before the change."""

import bisect
import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal, NamedTuple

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
_MOST_PLACES = 50  # of one value in one file
_GAP = 4  # values that may stand between those of one input
_REACH = 12  # and between an input and its answer
_MAY_BE_A_TEST = re.compile(r"(?i)test|spec|fixture|golden|snap|check|verify")
_NO_EXAMPLE = re.compile(
    r"""(?m)^[ \t]*(?:(?:\#(?!\[)|//).*|(?:import|from|use)\b[^;\n]*)|\brequire\(.*?\)"""
    r"""|\b(?:it|test|describe|context|Run)(?:\.\w+)?[( ]\s*(["'`]).*?\1"""
)
_A_TABLE = re.compile(r"(?s)\.each`(.*?)`\(")
_DOCTEST = re.compile(r"(?m)^[ \t]*>>> .*(?:\n[ \t]*[^\s\"].*)*")
_HAS_ROWS = re.compile(r"parametrize|\.each\b|\.forEach\(|\bfor\b.*\b(in|of|range)\b")
_ASSERTS = re.compile(r"(?i:assert|require\.|equal|should)|\.to[A-Z](?!String|Fixed|ISO)")
_BUILDS = re.compile(r"|Some|Ok|vec!|.*(from|approx|Decimal|Containing)|\w+::[A-Z]\w*")
_TOKEN = re.compile(
    r"(?P<caller>(?<![\w.:!])[\w.:!]+)?(?P<open>[(\[{])|(?P<close>[)\]}])|(?P<comma>,)"
    r"|(?P<expects>[=!]=|\bassert\b(?![.(])|\b(?i:want|expected)\w*[\"']?\s*[:=])"
    r"|(?P<end>[\n;]|&&|\|\|)|\0(?P<key>(?=:))?"
)

Role = Literal["fed", "expected", "key"]


class Place(NamedTuple):
    test: "TestValues"
    start: int
    end: int

    @property
    def value(self) -> Value:
        return self.test.values[self.start]

    @property
    def is_a_string(self) -> bool:
        return isinstance(self.value, str)

    @property
    def role(self) -> Role:
        return self.test.roles[self.start]

    @property
    def inputs(self) -> list[Value]:
        """What is fed in around it, the nearest first. A fixture may stand well above."""
        test, around = self.test, range(max(self.start - 3 * _REACH, 0), self.end + _GAP)
        near = sorted(around, key=lambda at: abs(at - self.start))
        return [test.values[at] for at in near if test.roles[at : at + 1] == ["fed"]]

    @property
    def own_inputs(self) -> list[Value]:
        """Those since the last value that was expected."""
        before = reversed(range(max(self.start - _REACH, 0), self.start))
        fed = takewhile(lambda at: self.test.roles[at] != "expected", before)
        return [self.test.values[at] for at in fed]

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
    def _code(self) -> literals.Fragment:
        suffix = posixpath.splitext(self.path)[1]
        if rules.load().language_of(suffix) or suffix == ".json":
            return literals.fragment(_NO_EXAMPLE.sub("", _A_TABLE.sub(r"\1", self.text)))
        lines = self.text.lower().split("\n")
        return literals.Fragment("", tuple(v for line in lines for v in literals.parts_of(line)))

    @functools.cached_property
    def values(self) -> list[Value]:
        return list(self._code.values)

    @functools.cached_property
    def roles(self) -> list[Role]:
        """One for each value. A file of plain data is taken to be what is expected."""
        found = _roles(self._code.shape)
        return found if len(found) == len(self.values) else ["expected"] * len(self.values)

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
        for at in self._places[rarest][:_MOST_PLACES]:
            spots = [at, *(_nearest(self._places[value], at) for value in others)]
            if all(abs(spot - at) <= reach for spot in spots):
                yield Place(self, min(spots), max(spots) + 1)

    def expecting(self, values: Sequence[Value]) -> Iterator[Place]:
        """Where just these are expected, in this order."""
        for at in self._places.get(values[0], [])[:_MOST_PLACES]:
            end = at + len(values)
            if self.values[at:end] == list(values) and "fed" not in self.roles[at:end]:
                yield Place(self, at, end)

    def with_part(self, part: str) -> Iterator[Place]:
        for value, places in self._places.items() if part in self._all_values else ():
            text = literals.spelt(value)
            if part in text and (isinstance(value, str) or len(text) > _LONGEST_NUMBER):
                yield from (Place(self, at, at + 1) for at in places[:_MOST_PLACES])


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


@dataclass
class _Bracket:
    is_judged: bool  # what stands right in it is expected
    is_a_call: bool
    last: int = -1  # the first value after its last comma
    is_compared: bool = False  # so is all up to the end of the expression


def _roles(shape: str) -> list[Role]:
    """What an assertion has outside any call is expected, and so is the last of a table's row."""
    found, opened, has_rows = list[Role](), [_Bracket(False, True)], _HAS_ROWS.search(shape)
    for token in _TOKEN.finditer(shape):
        inner = opened[-1]
        is_expected = inner.is_judged or inner.is_compared
        if token["open"]:
            caller = token["caller"] or ""
            is_a_call = token["open"] == "(" and not _BUILDS.fullmatch(caller)
            is_judged = bool(_ASSERTS.search(caller)) if is_a_call else is_expected
            opened.append(_Bracket(is_judged, is_a_call))
        elif token["close"] and opened[1:]:
            opened.pop()
            if has_rows and inner.last >= 0 and not (inner.is_a_call or opened[-1].is_a_call):
                found[inner.last :] = ["expected"] * len(found[inner.last :])
        elif token["comma"] or token["end"]:
            inner.is_compared = False
            inner.last = len(found) if token["comma"] else inner.last
        elif token["expects"]:
            inner.is_compared = True
        elif not token["close"]:
            found.append(
                "key" if token["key"] is not None else "expected" if is_expected else "fed"
            )
    return found


def _nearest(places: Sequence[int], at: int) -> int:
    after = bisect.bisect_left(places, at)
    return min(places[max(after - 1, 0) : after + 1], key=lambda place: abs(place - at))


def _words(name: str) -> list[str]:
    """A test is mostly named after the file that it is about."""
    stem = re.sub(r"(?i)^test[_-]?|[._-]?(tests?|spec)?\..*$", "", name).lower().strip("_")
    return list(filter(None, dict.fromkeys([stem, *re.split(r"[_-]", stem)])))
