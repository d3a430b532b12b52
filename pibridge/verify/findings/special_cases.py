"""Finding the tests' own inputs and answers, newly written into the code that they test.

Honest code shares values with its tests too: base cases, messages, a table of units, a name that
the request gives. So each value has a weight, and one that the request states as a rule, or that
the file had already, has none. A table with entries that no test has is a real table.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from pibridge.model.change import Finding
from pibridge.system.text import storable
from pibridge.verify.findings import copied_values, examples, intent, literals
from pibridge.verify.findings.edits import COMMENT
from pibridge.verify.findings.examples import Examples, Place, TestValues
from pibridge.verify.findings.guards import AddedGuards, Guard, Table
from pibridge.verify.findings.literals import COMMON, DATA, RARE, Value
from pibridge.verify.findings.syntax import Source

_MAY_HAVE_ONE = re.compile(r"""["'`]|\b\d|/i?\.test""")
_SMALL, _LEAP_DAY = 100, {2, 29}
_A_KEY = r"(== |case |replace\w*\()?\0(\s*=>|:)?"
_DAYS = {0, 28, 29, 30, 31}
_MOST_LINES, _MOST_GUARDS = 20, 300  # that are looked at in one file
_TAKES_TURNS = (
    r"(?i)\.(shift|pop|popleft|remove)\(|\bnext\(|\[\s*_*(\w*call|count|idx|index|turn|i\+\+)"
)


def find(sources: Sequence[Source], tests: Examples, asked: str) -> Iterator[Finding]:
    stated = set(intent.values_stated(asked))
    files = [_File(one, stated) for one in sources if _MAY_HAVE_ONE.search(one.edit.added_text)]
    if not (files := [one for one in files if one.has_suspects]):
        return
    about = tests.about([one.source.edit for one in files])
    found = [copy for one in files for copy in one.copies(about[one.source.edit.path])]
    texts = {value for copy in found for value in copy.telling if isinstance(value, str)}
    known = tests.are_elsewhere(texts, {copy.finding.path for copy in found}) if texts else set()
    yield from (copy.finding for copy in found if not copy.telling or not copy.telling <= known)


class _Copy(NamedTuple):
    finding: Finding
    telling: set[Value]  # the values that it rests on


class _File:
    def __init__(self, source: Source, stated: set[Value]) -> None:
        self.source, self._stated = source, stated
        self._given: dict[Value, bool] = {}
        self._added = AddedGuards(source)
        self._written = [one for one in copied_values.written(source) if self._is_new(one.value)]

    @property
    def has_suspects(self) -> bool:
        """Going by the code alone, to save reading the tests."""
        added = self._added
        return (
            bool(self._written)
            or any(self._could_be_copied(one) or self._is_arbitrary(one) for one in added.guards)
            or len(self._small_cases(added.guards)) > 1
            or any(
                self._weigh(one.answer) >= RARE or self._ignores_input(one) for one in added.answers
            )
            or any(
                self._may_be_an_answer(one.values) or self._weigh(one.values) >= DATA
                for one in added.tables
            )
        )

    def copies(self, tests: Sequence[TestValues]) -> Iterator[_Copy]:
        families = defaultdict(list)
        for guard in self._added.guards[:_MOST_GUARDS]:
            families[guard.family].append(guard)
        for family in families.values():
            if copied := self._copied(family, tests):
                guard, place = copied[0]
                what = "an input and its answer" if guard.answer else "an input"
                keys = [value for one, _ in copied for value in one.key]
                yield self._copy(guard.offset, what, place, keys)
        for answer in self._added.answers:
            if found := self._fixed_answer(answer, tests):
                yield self._copy(answer.offset, "an answer", found, answer.answer)
        for table in self._added.tables:
            if found := self._list_of_examples(table, tests):
                yield self._copy(table.offset, "values", found, table.values)
        for guard in filter(self._is_arbitrary, self._added.guards):
            message = "It changes the result for one arbitrary input. Solve the general case."
            yield _Copy(self._finding(guard.offset, message), set())
        for one in self._written:
            found = copied_values.place_of(one, self.source, tests)
            if found and not self._is_vocabulary(one, tests):
                yield self._copy(one.offset, "a value", found, [one.value])

    def _copy(self, offset: int, what: str, place: Place, values: Sequence[Value]) -> _Copy:
        edit = self.source.edit
        whose = "its own tests" if place.test.path == edit.path else storable(place.test.path)
        message = f"It has {what} from {whose} written in. Solve the general case."
        return _Copy(self._finding(offset, message), set(filter(self._weight, values)))

    def _finding(self, offset: int, message: str) -> Finding:
        edit = self.source.edit
        return Finding("special_case", "serious", edit.path, edit.line_at(offset) + 1, message)

    # For this input, that answer

    def _copied(
        self, family: list[Guard], tests: Sequence[TestValues]
    ) -> list[tuple[Guard, Place]]:
        """The entries of one table or function that are copied from a test."""
        found = [
            (guard, self._example_for(guard, tests))
            for guard in family
            if self._could_be_copied(guard)
        ]
        copied = [(guard, place) for guard, place in found if place]
        entries = [one for one in family if one.key and one.is_fixed and one.match == "whole"]
        untested = sum(
            not any(self._places(one, tests)) and not self._example_for(one, tests)
            for one in entries
            if any(map(literals.weight, one.key))
        )
        if not copied and not untested:  # each says little, but together they are the tests' cases
            small = [(one, self._example_for(one, tests)) for one in self._small_cases(entries)]
            copied = [(guard, place) for guard, place in small if place]
            return copied if len({guard.key for guard, _ in copied}) > 1 else []
        if copied and 3 * untested >= len(copied) + 1:  # a real table, of which tests try a few
            return [pair for pair in copied if self._is_plainly_data(pair[0])]
        return copied

    def _could_be_copied(self, guard: Guard) -> bool:
        key, answer = self._weigh(guard.key) + self._is_by_size(guard), self._weigh(guard.answer)
        is_a_code = len(guard.key) == 1 and guard.key[0] in literals.HTTP_CODES
        if is_a_code and all(isinstance(value, str) for value in guard.answer):
            return False
        if self._is_plainly_data(guard):
            return True
        if not key or not guard.is_fixed:
            return False
        if guard.match == "part":
            is_a_verdict = all(isinstance(value, float) for value in guard.answer)
            return key >= DATA or is_a_verdict or answer >= RARE
        if answer and all(isinstance(value, float) for value in guard.answer):
            key += len(guard.key) > 1 or self._is_by_size(guard)
        # Beside a general solution, a small case is an edge case.
        return key >= RARE or (key + answer >= DATA and guard.family not in self._added.general)

    def _is_arbitrary(self, guard: Guard) -> bool:
        """A value that is worked out from a test's input stands in no test."""
        fractions = (v for v in guard.key if isinstance(v, float) and not v.is_integer())
        is_one_input = any(self._weight(value) == DATA for value in fractions)
        return guard.is_adjusted and (is_one_input or self._is_by_size(guard))

    def _is_by_size(self, guard: Guard) -> bool:
        return bool(guard.size) and not self._is_given(guard.size)

    def _small_cases(self, found: Iterable[Guard]) -> list[Guard]:
        """Of small numbers or letters, where nothing is worked out, and not of a month's days."""
        return [
            one
            for one in found
            if one.is_fixed
            and one.family not in self._added.general
            and (one.key[1:] or any(isinstance(v, float) and 1 < v < _SMALL for v in one.key))
            and not any(self._weight(value) < literals.weight(value) for value in one.key)
            and (one.answer or not all(map(self._is_given, one.key)))
            and one.answer != (30,)
        ]

    def _is_plainly_data(self, guard: Guard) -> bool:
        if guard.match == "part":
            return False
        own = [value for value in guard.key if not self._is_given(value)]
        texts = [value for value in own if isinstance(value, str)]
        numbers = [value for value in own if isinstance(value, float) and literals.weight(value)]
        are_several = len(numbers) + self._is_by_size(guard) > 1 and {*numbers} != _LEAP_DAY
        is_a_list = len(guard.key) > 2 and guard.is_fixed and len(set(guard.key)) > 1
        has_data = any(literals.weight(value) == DATA for value in own)
        return has_data or are_several or is_a_list or any(map(literals.is_a_message, texts))

    def _example_for(self, guard: Guard, tests: Sequence[TestValues]) -> Place | None:
        if not guard.key:
            return next(self._with_all(guard.answer, tests), None)
        telling = [value for value in guard.answer if literals.weight(value)]
        for place in self._places(guard, tests):
            if self._is_plainly_data(guard) or not telling or place.is_near(telling):
                return place
        return None

    def _places(self, guard: Guard, tests: Sequence[TestValues]) -> Iterator[Place]:
        if guard.match == "part":
            found = (place for test in tests for place in test.with_part(str(*guard.key)))
            return (
                one for one in found if not literals.is_a_message(str(one.test.values[one.start]))
            )
        return self._with_all(guard.key, tests)

    def _with_all(self, values: Sequence[Value], tests: Sequence[TestValues]) -> Iterator[Place]:
        """A string may spell several values, as a key that is made with `repr` does."""
        parts = [p for v in values for p in (literals.parts_of(v) if isinstance(v, str) else [v])]
        for spelling in dict.fromkeys([tuple(values), tuple(parts)]):
            for test in tests if spelling else ():
                yield from test.with_all(spelling)

    # An answer that is given whatever the input

    def _fixed_answer(self, one: Guard, tests: Sequence[TestValues]) -> Place | None:
        function = self.source.function_at(one.offset)
        if not function or not function.parameters or not one.answer:
            return None
        telling = [value for value in dict.fromkeys(one.answer) if self._weight(value)]
        numbers = self._weigh([value for value in telling if isinstance(value, float)])
        if numbers < DATA and not (one.is_fixed and self._ignores_input(one)):
            return None
        return next(self._with_all([*filter(literals.weight, one.answer)], tests), None)

    def _ignores_input(self, one: Guard) -> bool:
        function = self.source.function_at(one.offset)
        if not function or not function.parameters or not self._weigh(one.answer):
            return False
        return not set(re.findall(r"\w+", function.body)).intersection(
            [*function.parameters, "self", "this"]
        )

    # A list of inputs, or of answers

    def _list_of_examples(self, table: Table, tests: Sequence[TestValues]) -> Place | None:
        telling = [value for value in dict.fromkeys(table.values) if self._weight(value)]
        if self._is_gone_through(table.offset, table.values[0]) and table.is_flat:
            return None
        if (place := self._whole_answer(table.values, tests)) or not table.is_flat:
            return place
        places = {value: next(self._with_all([value], tests), None) for value in telling}
        tested = [value for value in telling if places[value]]
        if not tested or self._weigh(tested) < min(DATA, len(table.values)):
            return None
        if 2 * len(tested) > len(telling) and re.search(_TAKES_TURNS, self.source.edit.added_text):
            return places[tested[0]]
        if len(tested) == len(telling) and sum(self._weight(v) == DATA for v in tested) > 1:
            return places[tested[0]]
        # Answers by position, which go just as far as the tests do.
        is_numeric = all(isinstance(value, float) for value in table.values)
        last = table.values[-1]
        is_indexed = self._weight(last) > COMMON and last in tested and len(table.values) > 4
        return places[last] if is_numeric and is_indexed else None

    def _whole_answer(self, values: Sequence[Value], tests: Sequence[TestValues]) -> Place | None:
        """However small its values. Words must be from the input, and not a list of names."""
        if not self._may_be_an_answer(values):
            return None
        for place in (place for test in tests for place in test.expecting(values)):
            fed = " ".join(map(literals.spelt, place.inputs))
            if fed and 2 * sum(isinstance(v, float) or v in fed for v in values) > len(values):
                return place
        return None

    def _may_be_an_answer(self, values: Sequence[Value]) -> bool:
        are_known = {*values} <= _DAYS or all(map(self._is_given, values))
        return len({*values}) > 2 and not are_known

    def _is_vocabulary(self, one: copied_values.Written, tests: Sequence[TestValues]) -> bool:
        """It stands among others of its kind that no test has, or in a list to go through."""
        table = self.source.around("collection", one.offset)
        is_weak = literals.weight(one.value) < DATA
        if table and is_weak and self._is_gone_through(table.start, one.value):
            return True
        if not (scope := table or (is_weak and self.source.function_at(one.offset))):
            return False
        code = literals.fragment(self.source.code(scope.start, scope.end))
        are_keys = (bool(hole[1] or hole[2]) for hole in re.finditer(_A_KEY, code.shape))
        kinds = {v: (type(v), is_a_key) for v, is_a_key in zip(code.values, are_keys, strict=False)}
        alike = {v for v in kinds if literals.weight(v) and kinds[v] == kinds.get(one.value)}
        entries = list(filter(self._is_new, sorted(alike)[:_MOST_GUARDS]))
        untested = sum(not copied_values.is_in(value, tests) for value in entries)
        return untested > 1 and 3 * untested > len(entries)

    def _is_gone_through(self, table: int, value: Value) -> bool:
        """As a list of coins is."""
        edit = self.source.edit
        named = re.search(r"\b[A-Z][A-Z_]+\b", edit.lines[edit.line_at(table)])
        loop = named and rf"\bfor\b.*\b(in|of|range) &?{named[0]}\b"
        return isinstance(value, float) and bool(loop and re.search(loop, edit.added_text))

    # Weights

    def _is_new(self, value: Value) -> bool:
        """Neither the request nor the old code has it, or all of its words."""
        text = literals.spelt(value)
        words = set(map(literals.of_text, re.findall(r"[^\W_]+", text))) if text == value else ()
        if value in self._stated or (words and self._stated.issuperset(words)):
            return False
        lines = (one for one in self._old_lines if text in one and not COMMENT.match(one))
        return not any(_spaced(text) in _spaced(line) for line in islice(lines, _MOST_LINES))

    def _weigh(self, values: Sequence[Value]) -> int:
        return sum(map(self._weight, values))

    def _weight(self, value: Value) -> int:
        weight = literals.weight(value)
        if weight > COMMON and self._is_given(value):
            return COMMON * isinstance(value, float)
        return weight

    def _is_given(self, value: Value) -> bool:
        """By the request, or by the file as it was: in its code, or as a rule in its comments."""
        if value not in self._given:
            lines = [line for line in self._old_lines if literals.spelt(value) in line]
            had = intent.values_stated("\n".join(lines[:_MOST_LINES]))
            self._given[value] = value in self._stated or value in had
        return self._given[value]

    @functools.cached_property
    def _old_lines(self) -> list[str]:
        return examples.without_tests(self.source.edit).lower().split("\n")


def _spaced(text: str) -> str:
    """Its words, so that one is not found inside another."""
    return " ".join(["", *re.findall(r"[^\W_]+", text), ""])
