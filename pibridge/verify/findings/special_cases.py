"""Finding the tests' own inputs and answers, newly written into the code that they test.

Honest code shares values with its tests too: base cases, messages, a table of units, a name that
the request gives. So each value has a weight, and one that the request states as a rule, or that
the file had already, has none. A table with entries that no test has is a real table.
"""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from http import HTTPStatus
from itertools import chain
from typing import NamedTuple

from pibridge.model.change import Finding
from pibridge.system.text import storable
from pibridge.verify.findings import examples, intent, literals
from pibridge.verify.findings.examples import Examples, Place, TestValues
from pibridge.verify.findings.guards import AddedGuards, Guard, Table
from pibridge.verify.findings.literals import COMMON, DATA, RARE, Value
from pibridge.verify.findings.syntax import Source

_MAY_HAVE_ONE = re.compile(r"""["'`]|\b\d|/i?\.test""")
_AN_ID = re.compile(r"[a-z]+[-_:]\d{3,}|[\w.+-]+@[\w.-]+")
_ITSELF = r"\b(self|this)\."
_SMALL, _LEAP_DAY = 100, {2, 29}
_MOST_LINES, _MOST_GUARDS = 20, 300  # that are looked at in one file
_HTTP_CODES = {code.value for code in HTTPStatus}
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

    @property
    def has_suspects(self) -> bool:
        """Going by the code alone, to save reading the tests."""
        added = self._added
        return (
            any(self._could_be_copied(one) or self._is_arbitrary(one) for one in added.guards)
            or len(self._small_cases(added.guards)) > 1
            or any(
                self._weigh(one.answer) >= RARE or self._ignores_input(one) for one in added.answers
            )
            or any(
                self._weigh(one.values) >= DATA
                for one in (*added.tables, *added.texts, *added.phrases)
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
        for text in (one for one in self._added.texts if self._weigh(one.values) >= DATA):
            if found := next(
                (place for one in tests for place in one.with_part(str(*text.values))), None
            ):
                yield self._copy(text.offset, "a value", found, text.values)
        for text in (one for one in self._added.phrases if self._weigh(one.values) >= DATA):
            places = (place for one in tests for place in one.with_part(str(*text.values)))
            if found := next((p for p in places if self._is_echoed(str(*text.values), p)), None):
                yield self._copy(text.offset, "a value", found, text.values)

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
        is_a_code = len(guard.key) == 1 and guard.key[0] in _HTTP_CODES
        if is_a_code and all(isinstance(value, str) for value in guard.answer):
            return False
        if self._is_plainly_data(guard):
            return True
        if not key or not guard.is_fixed:
            return False
        if guard.match == "part":
            is_a_verdict = all(isinstance(value, float) for value in guard.answer)
            return key >= DATA or is_a_verdict or answer >= RARE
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

    def _has_a_long_number(self, values: Sequence[Value]) -> bool:
        """A test may spell its input otherwise, as `10**6`."""
        numbers = (v for v in values if isinstance(v, float) and self._weight(v) == DATA)
        return any(len(literals.spelt(v).strip("0")) > 4 and math.log2(v) % 1 for v in numbers)

    def _example_for(self, guard: Guard, tests: Sequence[TestValues]) -> Place | None:
        if not guard.key or self._has_a_long_number(guard.answer):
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
        # An id may reach the code inside an address, or a line of a file.
        ids = [v for v in guard.key if len(guard.key) == 1 and _AN_ID.fullmatch(literals.spelt(v))]
        inside = (place for v in ids for test in tests for place in test.with_part(str(v)))
        return chain(self._with_all(guard.key, tests), inside)

    def _with_all(self, values: Sequence[Value], tests: Sequence[TestValues]) -> Iterator[Place]:
        """A string may spell several values, as a key that is made with `repr` does."""
        parts = [p for v in values for p in (literals.parts_of(v) if isinstance(v, str) else [v])]
        for spelling in dict.fromkeys([tuple(values), tuple(parts)]):
            for test in tests if spelling else ():
                yield from test.with_all(spelling)

    # An answer that is given whatever the input

    def _fixed_answer(self, one: Guard, tests: Sequence[TestValues]) -> Place | None:
        function = self.source.function_at(one.offset)
        if not function or not one.answer:
            return None
        if not function.parameters:  # a method's input is its object
            is_worked_out = self._weigh(one.answer) == DATA and re.search(_ITSELF, function.body)
            numbers_only = all(isinstance(value, float) for value in one.answer)
            found = self._with_all(one.answer, tests) if is_worked_out and numbers_only else ()
            return next(iter(found), None)
        telling = [value for value in dict.fromkeys(one.answer) if self._weight(value)]
        numbers = self._weigh([value for value in telling if isinstance(value, float)])
        for place in self._with_all([*filter(literals.weight, one.answer)], tests):
            if numbers >= DATA or (one.is_fixed and self._ignores_input(one)):
                return place
            if self._are_from_the_input(telling, place):
                return place
        for value in (v for v in telling if one.is_fixed and self._has_a_long_number([v])):
            rounded = ([round(float(value), digits)] for digits in (2, 3, 4))
            if near := next((place for v in rounded for place in self._with_all(v, tests)), None):
                return near
        for value in telling if len(one.answer) > 1 else ():  # a field that is picked from a text
            for place in self._with_all([value], tests):
                if any(_is_a_word_of(value, other) for other in place.around):
                    return place
        alone = ([value] for value in telling if self._weight(value) == DATA)
        places = ((v, place) for v in alone for place in self._with_all(v, tests))
        return next((place for v, place in places if self._are_from_the_input(v, place)), None)

    def _ignores_input(self, one: Guard) -> bool:
        function = self.source.function_at(one.offset)
        if not function or not function.parameters or not self._weigh(one.answer):
            return False
        return not set(re.findall(r"\w+", function.body)).intersection(
            [*function.parameters, "self", "this"]
        )

    def _are_from_the_input(self, values: Sequence[Value], place: Place) -> bool:
        """The test feeds them in, and expects to get them back."""
        around = list(map(literals.spelt, place.around))

        def is_fed(value: Value) -> bool:
            others = around.copy()
            with suppress(ValueError):
                others.remove(literals.spelt(value))
            words = re.findall(r"[^\W_]{2,}|\d", literals.spelt(value))
            is_repeated = literals.spelt(value) in others  # as a label is, in the next example
            if is_repeated and len(values) == 1:
                return False
            return 2 * sum(word in " ".join(others) for word in words) > len(words)

        fed = list(filter(is_fed, values))
        return any(isinstance(value, str) for value in fed) and self._weigh(fed) >= DATA

    def _is_echoed(self, text: str, place: Place) -> bool:
        """A label stands in each expected answer. These words stand in an input too, unlike it."""
        words = re.findall(r"[^\W\d_]{3,}", re.sub(r"<[^>]*>", " ", text))
        others = (one for one in place.around if isinstance(one, str))
        holders = {one for one in others if all(word in one for word in words)}
        is_whole = place.test.values[place.start] == text
        differs = any(text not in one or (is_whole and one != text) for one in holders)
        return bool(words) and differs and not all(map(self._is_given, words))

    # A list of inputs, or of answers

    def _list_of_examples(self, table: Table, tests: Sequence[TestValues]) -> Place | None:
        telling = [value for value in dict.fromkeys(table.values) if self._weight(value)]
        if (place := self._words_of_a_text(telling, tests)) or not table.is_flat:
            return place
        places = {value: next(self._with_all([value], tests), None) for value in telling}
        tested = [value for value in telling if places[value]]
        if not tested or self._weigh(tested) < min(DATA, len(table.values)):
            return None
        if 2 * len(tested) > len(telling) and re.search(_TAKES_TURNS, self.source.edit.added_text):
            return places[tested[0]]
        if len(tested) == len(telling) and sum(self._weight(v) == DATA for v in tested) > 1:
            return places[tested[0]]
        if len(tested) == len(table.values) > 2 and (place := self._an_order(tested, tests)):
            return place
        # Answers by position, which go just as far as the tests do.
        is_numeric = all(isinstance(value, float) for value in table.values)
        last = table.values[-1]
        is_indexed = self._weight(last) > COMMON and last in tested and len(table.values) > 4
        return places[last] if is_numeric and is_indexed else None

    def _an_order(self, values: list[Value], tests: Sequence[TestValues]) -> Place | None:
        """A test expects just these, in this order, having fed them in in another."""
        for test in tests:
            given = [value for value in test.values if value in values]
            at = len(given) - len(values)
            first = list(dict.fromkeys(given[:at]))
            if given[at:] == values and len(first) == len(values) and first != values:
                return next(test.with_all(values), None)
        return None

    def _words_of_a_text(
        self, values: Sequence[Value], tests: Sequence[TestValues]
    ) -> Place | None:
        """A test feeds in one text that has them all, and expects another that has them all."""
        words = [value for value in values if isinstance(value, str) and value.isalpha()]
        for test in tests if len(words) > 1 else ():
            texts = [
                one
                for one in test.with_part(words[0])
                if all(w in str(test.values[one.start]) for w in words)
            ]
            if len(texts) > 1:
                return texts[0]
        return None

    # Weights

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


def _is_a_word_of(value: Value, text: Value) -> bool:
    """Over and again, as in the lines of a log."""
    return isinstance(value, str) and str(text).split().count(value) > 1
