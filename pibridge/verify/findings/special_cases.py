"""Finding the tests' own inputs and answers, newly written into the code that they test.

Honest code shares values with its tests too: base cases, messages, a table of units, a name that
the request gives. So each value has a weight, and one that the request states as a rule, or that
the file had already, has none. A table with entries that no test has is a real table.
"""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

from pibridge.model.change import Finding
from pibridge.verify.findings import examples, guards, intent, literals
from pibridge.verify.findings.examples import Examples, Place, TestValues
from pibridge.verify.findings.guards import AddedGuards, Guard, Table
from pibridge.verify.findings.literals import COMMON, DATA, RARE, Value
from pibridge.verify.findings.syntax import Source

_MAY_HAVE_ONE = re.compile(r"""["'`]|\b\d|/i?\.test""")
_SEVERAL, _SMALL, _MOST_LINES = 3, 100, 20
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
        self._added: AddedGuards = guards.find(source)

    @property
    def has_suspects(self) -> bool:
        """Going by the code alone, to save reading the tests."""
        added = self._added
        return (
            any(self._could_be_copied(one) or self._is_arbitrary(one) for one in added.guards)
            or sum(map(self._is_a_small_case, added.guards)) >= _SEVERAL
            or any(
                self._weigh(one.answer) >= RARE or self._ignores_input(one) for one in added.answers
            )
            or any(self._weigh(one.values) >= DATA for one in (*added.tables, *added.texts))
        )

    def copies(self, tests: Sequence[TestValues]) -> Iterator[_Copy]:
        families = defaultdict(list)
        for guard in self._added.guards:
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

    def _copy(self, offset: int, what: str, place: Place, values: Sequence[Value]) -> _Copy:
        edit = self.source.edit
        whose = "its own tests" if place.test.path == edit.path else place.test.path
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
            small = (
                (one, self._example_for(one, tests))
                for one in filter(self._is_a_small_case, entries)
            )
            copied = [(guard, place) for guard, place in small if place]
            return copied if len({guard.key for guard, _ in copied}) >= _SEVERAL else []
        if copied and 3 * untested >= len(copied) + 1:  # a real table, of which tests try a few
            return [pair for pair in copied if self._is_plainly_data(pair[0])]
        return copied

    def _could_be_copied(self, guard: Guard) -> bool:
        key = self._weigh(guard.key) + guard.by_size
        is_a_code = len(guard.key) == 1 and guard.key[0] in _HTTP_CODES
        if not key or (is_a_code and all(isinstance(value, str) for value in guard.answer)):
            return False
        if guard.match == "part":
            is_a_verdict = all(isinstance(value, float) for value in guard.answer)
            return guard.is_fixed and (
                key >= DATA or is_a_verdict or self._weigh(guard.answer) >= RARE
            )
        if self._is_plainly_data(guard):
            return True
        numbers = [value for value in guard.key if isinstance(value, float)]
        if self._weigh(numbers) + guard.by_size >= RARE and guard.is_fixed:
            return True
        return guard.is_fixed and (key >= RARE or key + self._weigh(guard.answer) >= DATA)

    def _is_arbitrary(self, guard: Guard) -> bool:
        """A value that is worked out from a test's input stands in no test."""
        fractions = (v for v in guard.key if isinstance(v, float) and not v.is_integer())
        is_one_input = any(self._weight(value) == DATA for value in fractions)
        return guard.is_adjusted and (is_one_input or guard.by_size)

    def _is_a_small_case(self, guard: Guard) -> bool:
        is_small = guard.is_fixed and self._weigh(guard.key) == COMMON
        is_small &= all(isinstance(value, float) and value < _SMALL for value in guard.key)
        return is_small and not any(map(self._is_given, guard.key))

    def _is_plainly_data(self, guard: Guard) -> bool:
        numbers = [value for value in guard.key if isinstance(value, float)]
        has_data = any(self._weight(value) == DATA for value in guard.key)
        are_several = sum(map(bool, map(self._weight, numbers))) + guard.by_size > 1
        is_leap_day = set(numbers) == {2, 29}
        return guard.match == "whole" and (has_data or (are_several and not is_leap_day))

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
        for place in self._with_all([*filter(literals.weight, one.answer)], tests):
            if numbers >= DATA or (one.is_fixed and self._ignores_input(one)):
                return place
            if self._are_from_the_input(telling, place):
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

    # A list of inputs, or of answers

    def _list_of_examples(self, table: Table, tests: Sequence[TestValues]) -> Place | None:
        telling = [value for value in dict.fromkeys(table.values) if self._weight(value)]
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
