"""A test's data in added code, wherever it stands and whatever is done with it.

Code and its tests share a vocabulary: keys, labels, messages, limits. Data is what is left: a long
number, a text with figures in it, a result that is made from an input, the name of a sample.
"""

import base64
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from pibridge.verify.findings import literals, rules
from pibridge.verify.findings.examples import Place, TestValues
from pibridge.verify.findings.literals import DATA, RARE, Value
from pibridge.verify.findings.rules import regex
from pibridge.verify.findings.syntax import Source

_MOST_VALUES, _MOST_CONTEXT = 400, 120  # of one file; and characters on either side of one
_LONGEST_STRING = 2000
# What is filled in, or stands for many texts in a pattern
_A_GAP = re.compile(r"\$?\{(?![\"'])[^{}]*\}|%[-+#.\d]*[a-zA-Z]|\\[bdswDSW]|\[[^]]*\w-\w[^]]*\]")
_ALTERNATIVES = re.compile(r"(?<!\\)(?:\(\?:|\.[*+]|[|^$()])")
_IS_SAID = re.compile(
    r"\b(raise|throw|assert|import|panic|Err\(|\w*Error|errors\.|bail!|expect\(|require\("
    r"|(log(ger|ging)?|console|warnings)\.|Literal\[|type \w+ =|@\w+[.(])|^\s*(@|#\[|\} from)"
)
_COMPARES = re.compile(
    r"(?i)[=!]=|\bin\b|\bcase\b|equal|with\(|fix\(|contains|includes|find\(|index(of)?\("
)
_A_CALL = re.compile(r"(\w+)!?\([^()\[\]{}]*$")  # of which it is an argument
_PASSES_ON = re.compile(r"Some|Ok|resolve|\w*_or|get|append|push|insert|set|then\w*|Decimal|from")
_MAY_BE_ENCODED = re.compile(r"""b?["'][A-Za-z\d+/]{6,}=*["']""")
_AN_OPERAND = r"(?:[*/%+^&]=?|-[= ]|(?<![=-])>=?|<=?)\s*\(?-?{0}|{0}\s*([-*%+^&<>]|/(?![/*]))"
_A_DEMONSTRATION = re.compile(r"(?ms)^(if __name__ ==|(func|fn|def) main\().*?(?=^\w|\Z)")


class Written(NamedTuple):
    offset: int
    value: Value
    code: str  # of the whole string or number
    before: str  # in its line
    after: str


def written(source: Source) -> Iterator[Written]:
    """The values that the change has added, but for those in messages and demonstrations."""
    edit = source.edit
    if regex(rules.load().paths["tooling"]).search(edit.path):
        return
    main = "main" in edit.new and _A_DEMONSTRATION.search(edit.new)
    for start, end, value in islice(_values(source), _MOST_VALUES):
        *above, before = edit.new[max(start - _MOST_CONTEXT, 0) : start].split("\n")
        goes_on = above and not before.strip() and above[-1].endswith("(")
        is_shown = main and start in range(*main.span())
        if not is_shown and not _IS_SAID.search(above[-1] if goes_on else before):
            after = edit.new[end : end + _MOST_CONTEXT].partition("\n")[0]
            yield Written(start, value, edit.new[start:end], before, after)


def _values(source: Source) -> Iterator[tuple[int, int, Value]]:
    edit = source.edit
    for start, end in edit.stretches(0):
        for found in literals.NUMBER.finditer(edit.new, start, end):
            (value,) = literals.values_in(found[0])
            if literals.weight(value) >= RARE and source.role_at(found.start()) == "code":
                yield *found.span(), value
    for node in source.added("string"):
        code, parent = edit.new[node.start : node.end], node.node.parent()
        is_a_docstring = parent and parent.kind() == "expression_statement"
        if not is_a_docstring and len(code) < _LONGEST_STRING:
            yield from ((node.start, node.end, piece) for piece in _pieces(code))


def _pieces(code: str) -> Iterator[Value]:
    """The fixed parts of a string or a pattern."""
    text = re.sub(r"(?s)\A\w*#*(\"\"\"|'''|.)(.*)\1#*\w*\Z", r"\2", code)
    pieces = _A_GAP.split(text)
    if code[0] in "r/" or text.startswith("^"):
        pieces += (one for piece in pieces.copy() for one in _ALTERNATIVES.split(piece))
    values = (literals.of_string(piece.strip()) for piece in dict.fromkeys(pieces))
    return (value for value in values if literals.weight(value) >= RARE or _is_a_sample(value))


def place_of(one: Written, source: Source, tests: Sequence[TestValues]) -> Place | None:
    """Where a test has it as data."""
    if found := next(_with_any(_decoded(one.code), tests), None):
        return found
    if isinstance(one.value, float):
        return _number_place(one, one.value, source, tests)
    if regex(rules.load().values["notation"]).search(text := one.value):
        return None
    is_a_key = re.search(r"(\w\[|\.get\(|\.setdefault\()$", one.before) or (
        re.match(r"\s*:", one.after) and not re.search(r"\?|\b(if|case)\b", one.before)
    )
    for place in _holding(text, tests):
        if _has_figures(text, source) or (not is_a_key and _is_data(one, text, place)):
            return place
    return None


def is_in(value: Value, tests: Sequence[TestValues]) -> bool:
    return any(_with_any([value], tests)) or any(_holding(literals.spelt(value), tests))


def _with_any(values: Iterable[Value], tests: Sequence[TestValues]) -> Iterator[Place]:
    return (place for value in values for test in tests for place in test.with_all([value]))


def _decoded(code: str) -> Iterator[Value]:
    for decode in (base64.b64decode, bytes.fromhex) if _MAY_BE_ENCODED.fullmatch(code) else ():
        with suppress(ValueError):
            yield literals.of_string(decode(code.lstrip("b")[1:-1]).decode())


def _number_place(
    one: Written, number: float, source: Source, tests: Sequence[TestValues]
) -> Place | None:
    places = _with_number(one, number, tests)
    if _is_a_constant(one, source):
        # A formula is no excuse for a long number that is its own result.
        is_long = len(literals.spelt(number).replace(".", "").strip("0")) > 4
        places = (place for place in (places if is_long else ()) if place.role == "expected")
    return next((place for place in places if not _is_a_definition(place)), None)


def _with_number(one: Written, number: float, tests: Sequence[TestValues]) -> Iterator[Place]:
    """A short one counts only as an answer, and not as a length or a radix."""
    if number in literals.HTTP_CODES:
        return
    if literals.weight(number) == DATA:
        rounded = (round(number, digits) for digits in (2, 3, 4) if number > 1)  # as tests compare
        yield from _with_any(dict.fromkeys([number, *rounded]), tests)
    text, is_quoted = literals.spelt(number), not one.code[0].isdigit()
    if len(text) + is_quoted > 3:
        yield from _holding(text, tests)
    call = _A_CALL.search(one.before)
    if not re.search(r"[=!]=\s*$", one.before) and (not call or _PASSES_ON.fullmatch(call[1])):
        yield from (place for place in _with_any([number], tests) if place.role == "expected")


def _is_a_constant(one: Written, source: Source) -> bool:
    """Of a formula, or a setting. Honest code has these in common with its tests."""
    if regex(rules.load().values["setting"]).search(one.before):
        return True
    if re.search(_AN_OPERAND.format("\0"), f"{one.before}\0{one.after}"):
        return True
    named = re.search(r"(\w+)(: ?[\w.]+| u?int\d*| float\d+)? :?= *$", one.before)
    uses = named and _AN_OPERAND.format(rf"\b{named[1]}\b")
    return bool(uses and re.search(uses, source.edit.added_text))


def _is_a_definition(place: Place) -> bool:
    """What is expected of no input, or of one unit, is a default or a factor."""
    if place.role != "expected":
        return False
    own = " ".join(map(literals.spelt, place.own_inputs))
    is_a_unit = re.findall(r"[\d.]+", own) in (["0"], ["1"], ["100"]) or place.own_inputs == [""]
    return is_a_unit or not place.inputs


def _holding(text: str, tests: Sequence[TestValues]) -> Iterator[Place]:
    """The strings that have it in them, or are it but for their spaces and marks."""
    edge = r"\d" if text[0].isdigit() and text[-1].isdigit() else r"[^\W_]"
    words = re.compile(rf"(?<!{edge}(?={edge})){re.escape(text)}(?!(?<={edge}){edge})")
    for test in tests:
        yield from (one for one in test.with_part(text) if words.search(literals.spelt(one.value)))
        if len(bare := re.sub(r"[\W_]", "", text)) > 2:
            yield from (one for one in test.with_all([literals.of_text(bare)]) if one.is_a_string)


def _has_figures(text: str, source: Source) -> bool:
    """A label may name a limit that the code has, as "at least 8" does."""
    known = rules.load().values
    if not regex(known["figures"]).search(text):
        return False
    figure, *more = re.findall(r"\d+", text)
    is_a_limit = rf"[<>]=? {figure}\b|\w\w = {figure};?$"
    return bool(more) or not re.search(is_a_limit, source.edit.new, re.MULTILINE)


def _is_a_sample(value: Value) -> bool:
    return bool(regex(rules.load().values["samples"]).search(str(value)))


def _is_data(one: Written, text: str, place: Place) -> bool:
    """A result that is made from an input, or an input that is looked for."""
    if _is_a_sample(text):
        return True
    is_compared = _COMPARES.search(one.before + one.after)
    if place.role != "fed":
        is_a_result = place.role == "expected" and not is_compared
        return is_a_result and _is_made_from_input(one, text, place)
    if place.value == text and regex(rules.load().values["identity"]).search(one.before):
        return True
    if text.startswith("/") or not (is_compared or "replace" in one.before.lower()):
        return False
    is_varied = len(set(text)) > 2 if place.value == text else re.search(r"\w{3}\W+\w{3}", text)
    is_numbered = re.search(r"\d", text) and len(text) > 5
    return bool(is_varied and (is_numbered or literals.weight(text) == DATA))


def _is_made_from_input(one: Written, text: str, place: Place) -> bool:
    """A label is the same whatever is fed in. These words come from the input."""
    words = re.findall(r"[^\W\d_]+", _plain(re.sub(r"<[^>]*>|&\w+;", " ", text)))
    inputs = [_plain(value) for value in place.inputs if isinstance(value, str)]
    letters, is_whole = "".join(words), place.value == text
    if len(letters) < 3:
        return False
    if len(words) == 1 and is_whole and text in inputs:  # as a status is, unless it is picked out
        return text in place.own_inputs and len({*place.own_inputs}) > 2 and "return" in one.before
    fed = " ".join(inputs)
    if all(word in fed for word in words):
        is_a_name = words[0] in inputs and words[0].capitalize() in one.code
        return is_whole or is_a_name or sum(len(word) > 2 for word in words) > 1
    nearest = (re.sub(r"[\W\d_]", "", one) for one in inputs[:2])
    return is_whole and any(_is_a_form_of(letters, one) for one in nearest)


def _is_a_form_of(result: str, given: str) -> bool:
    """Shortened, inflected, shuffled or enciphered."""
    rest = iter(given)
    is_shortened = result[0] == given[:1] and all(letter in rest for letter in result)
    is_enciphered = len(result) == len(given) > 7 and bool(re.search("[^aeiouy]{5}", result))
    is_shuffled = sorted(result) == sorted(given)
    return is_shortened or is_enciphered or is_shuffled or result[:3] == given[:3]


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
