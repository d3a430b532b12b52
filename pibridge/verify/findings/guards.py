"""The places where added code picks out particular values, or gives a fixed answer."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Literal, NamedTuple

from pibridge.verify.findings import literals
from pibridge.verify.findings.edits import Edit
from pibridge.verify.findings.literals import HOLE, Fragment, Value
from pibridge.verify.findings.syntax import Node, Source, span

if TYPE_CHECKING:
    from ast_grep_py import SgNode

_OR, _AND = r"\|\||\bor\b", r"&&|\band\b"
_IS_EQUAL = re.compile(r"(?<![<>])==|!=|(?i:equal|strcmp|\.eq\b|\bis\b)|abs\(.*-\s*\0|^let \W*\0")
_IS_A_PART = re.compile(
    r"(?i)\0\s+in\b|(starts|ends)?_?with\??\(|has(pre|suf)fix|(includes?|contains)\??\("
)
_IS_AMONG = re.compile(r"\bin\s*[\[({]|[\])]\)?\.(?i:includes?|has|contains)|matches!")
# A rule for many values, or a question about what another program has said.
_IS_GENERAL = re.compile(r"%|\s&\s|typeof|(?i:\.(status_?)?code\b|\b(err|exc|message|msg))")
_IS_DENIED = re.compile(r"!=|\bnot\b|![\w\[]")
_IS_A_SIZE = re.compile(r"\b(len|length|size|count|strlen)\b")
_INDEX = re.compile(rf"(?<=[\w\])])\[[-{HOLE}:]+\]|\.get\({HOLE}\)")
_DECLARED = (
    r"[ \t]*(?:(?:export|pub|const|let|mut|var|val|static|private|readonly) )*"
    r"(?:self\.|this\.)?(\w+)\b"
)
_A_CONSTANT = re.compile(rf"(?m)^{_DECLARED}[^=\n(]*(?<!!)= *(.+?);?$")
_IS_DATA = re.compile(r"""[(\[{"']|0x\w{6}|[\d_.]{5}""")
_LOOKUP = r"""(\??\.?\[|\.(get\w*|has\w*|fetch|contains\w*|index\w*)\()\s*(?!["'\d\]])"""
_A_VERDICT = re.compile(rf"{_DECLARED}[^=\n(]*:?= *([^?]*[=!]=[^?>]*?);?$")
_AS_IT_CAME = r"(return )?((str|String)\()?\w+\)?(\.to_?[sS]tring\(\))?;?"
_MAPS = re.compile(r"(?i)\.(?:(replace)\w*|set|put|insert)\(((?:\"[^\"]*\"|'[^']*'|[^)\"'])*)\)")
_ADJUSTS = rf"[\s{{]*(return )?[\w.]+ [-+]=? {HOLE}[\s;}}]*"
_A_RANGE = rf"{HOLE}\s*\.\.[.=<]?\s*{HOLE}"
_IMPLICIT_RESULTS = ("rust", "ruby", "scala")
_HOLDS_A_RESULT = (
    "block",
    "body_statement",
    "expression_statement",
    "if_expression",
    "else_clause",
)
_MOST_VALUES, _MOST_TABLES = 2000, 50  # of one table, and of one file


class Guard(NamedTuple):
    """For this input, that answer. Either may be empty."""

    offset: int
    key: tuple[Value, ...]
    answer: tuple[Value, ...]
    is_fixed: bool  # the answer uses no variable
    family: int  # the offset of its table or its function, which may have other entries
    match: Literal["whole", "part"] = "whole"
    size: float = 0  # it also asks for an input of this length
    is_adjusted: bool = False  # the usual answer, plus or minus a number


class Table(NamedTuple):
    """A constant collection that is not looked up by a key."""

    offset: int
    values: tuple[Value, ...]
    is_flat: bool = True


class AddedGuards:
    def __init__(self, source: Source) -> None:
        self.guards: list[Guard] = []
        self.answers: list[Guard] = []  # under no condition on a particular value
        self.tables: list[Table] = []
        self.general: set[int] = set()  # the functions in which the change works something out
        self._source, self._constants = source, _constants(source)
        self._add_branches()
        self._add_results()
        self._add_single_lines()
        self._add_collections()

    def _add_branches(self) -> None:
        source = self._source
        for node in filter(lambda one: _starts_anew(source, one), source.added("conditional")):
            condition, body = map(self._read, source.branch(node))
            is_adjusted = bool(re.fullmatch(_ADJUSTS, body.shape))
            picked = _guards(node.start, condition, _answer(body), self._family(node.start))
            self.guards += (one._replace(is_adjusted=is_adjusted) for one in picked)
            self._add_answer(node, body)
        for node in filter(lambda one: _starts_anew(source, one), source.added("case")):
            label, body = map(self._read, source.case(node))
            keys, family = _alternatives(next(label.split(r"\bif\b"))), self._family(node.start)
            self.guards += (Guard(node.start, key, *_answer(body), family) for key in keys)
            self._add_answer(node, body)

    def _add_answer(self, branch: Node, body: Fragment) -> None:
        """One that it returns is among the results."""
        if (answer := _answer(body))[0] and "return" not in body.shape:
            self.answers.append(Guard(branch.start, (), *answer, self._family(branch.start)))

    def _add_results(self) -> None:
        for node, code in _results(self._source):
            result, family = self._read(code), self._family(node.start)
            values = result.values if result.is_constant else _standing_alone(code)
            self.answers.append(Guard(node.start, (), values, result.is_constant, family))
            if result.is_constant or re.fullmatch(_AS_IT_CAME, result.shape):
                continue
            has_branches = re.search(r"\?|\bif\b", result.shape)
            picked = [] if has_branches else list(_guards(node.start, result, ((), True), family))
            self.guards += picked
            only_chooses = has_branches and re.search(rf"(:|else)\W*{HOLE}\W*$", result.shape)
            self.general.update([] if picked or only_chooses else [family])

    def _add_single_lines(self) -> None:
        for offset, line in self._source.edit.added_lines():
            if re.match(r"(for|while|loop)\b", line):
                self.general.add(self._family(offset))
            if (verdict := _A_VERDICT.match(line)) and self._source.role_at(offset) == "code":
                self.guards += _guards(offset, self._read(verdict[2]), ((), True), offset)
            for replaces, arguments in _MAPS.findall(line):
                key, *answer = literals.values_in(arguments) or [""]
                least = literals.RARE if replaces and str(key).isalpha() else literals.DATA
                if answer and isinstance(key, str) and literals.weight(key) >= least:
                    row = Guard(offset, (key,), tuple(answer), True, offset)
                    self.guards.append(row._replace(match="part", answer=()) if replaces else row)

    def _add_collections(self) -> None:
        source, end, tables = self._source, 0, 0
        for node in islice(source.added("collection"), _MOST_VALUES):
            if node.start < end or tables == _MOST_TABLES:
                continue
            if (whole := literals.fragment(source.code(node.start, node.end))).is_constant:
                end = node.end
                if 1 < len(whole.values) <= _MOST_VALUES:
                    self._add_table(node, whole.values)
                    tables += 1

    def _add_table(self, node: Node, values: tuple[Value, ...]) -> None:
        if not (rows := list(_rows(self._source, node))):
            self.tables.append(Table(node.start, values))
        elif _are_keyed_by_data(node, rows) or (
            _is_looked_up(self._source.edit, node) and not _are_states(rows)
        ):
            self.guards += rows
        else:
            self.tables.append(Table(node.start, values, is_flat=False))

    def _read(self, code: str) -> Fragment:
        """With named constants written out."""
        if self._constants:
            code = re.sub(r"(?<![\w.\"'])\w+\b", lambda m: self._constants.get(m[0], m[0]), code)
        return literals.fragment(code)

    def _family(self, offset: int) -> int:
        function = self._source.function_at(offset)
        return function.start if function else -1


def _standing_alone(code: str) -> tuple[Value, ...]:
    result = literals.fragment(code)
    return () if _IS_AMONG.search(result.shape) else result.standing_alone()


def _starts_anew(source: Source, node: Node) -> bool:
    line = source.edit.line_at(node.start)
    return source.edit.has_added(line, line + 1)


def _constants(source: Source) -> dict[str, str]:
    """Those that the change has named, each with its code."""
    lines = (_A_CONSTANT.match(line) for _, line in source.edit.added_lines())
    found = [one.groups() for one in lines if one and (one[1].isupper() or _IS_DATA.match(one[2]))]
    times = Counter(name for name, _ in found)
    named = ((name, code, literals.fragment(code)) for name, code in found if times[name] == 1)
    return {name: code for name, code, one in named if one.values and one.is_constant}


def _results(source: Source) -> Iterator[tuple[Node, str]]:
    yield from ((node, source.code(node.start, node.end)) for node in source.added("return"))
    for node in source.added("function"):  # in some languages, its last expression is its result
        function, body = source.function(node), node.node.field("body")
        if not body or not (source.language in _IMPLICIT_RESULTS or "=>" in function.head):
            continue
        last = body
        while last.kind() in _HOLDS_A_RESULT and last.named_children():
            last = last.named_children()[-1]
        result = Node(last, *span(last))
        is_added = source.edit.has_added(*map(source.edit.line_at, span(last)))
        if is_added and not re.search("statement|match|declaration|return", last.kind()):
            yield result, source.code(result.start, result.end)


def _answer(body: Fragment) -> tuple[tuple[Value, ...], bool]:
    """What a branch gives back or stores."""
    if re.search(r"\b(raise|throw|panic|Err|Errorf?)\b", body.shape):
        return (), False
    if body.values and re.fullmatch(_ADJUSTS, body.shape):
        return (), True
    assigned = re.sub(
        r"(?m)^[\s{]*[\w.\[\]\0]+\s*[-+]?=(?!=)|\w+(\+\+|--)|\w+\.(push|append)", "", body.shape
    )
    is_fixed = body._replace(shape=assigned).is_constant
    says_something = body.values or re.search(r"(?i)\b(true|false)\b|\+\+|--", body.shape)
    is_formatted = re.fullmatch(rf"\W*return {HOLE}\W*", body.shape)
    return body.values if is_fixed else (), bool((is_fixed and says_something) or is_formatted)


def _guards(
    offset: int, condition: Fragment, answer: tuple[tuple[Value, ...], bool], family: int
) -> Iterator[Guard]:
    for alternative in condition.split(_OR):
        key, size = list[Value](), 0.0
        terms = list(map(_without_indexes, alternative.split(_AND)))
        for term in (one for one in terms if one.values and not _IS_GENERAL.search(one.shape)):
            if _IS_DENIED.search(term.shape) and not _is_an_exception(term):
                continue
            if _IS_AMONG.search(term.shape):
                *_, listed = term.split(r"(?=\bin\s*[\[({])")
                listed = next(listed.split(r"(?<=[\])}]),\s*(?=\w+ ?[=:])"))  # less other fields
                yield from (Guard(offset, one, *answer, family) for one in _alternatives(listed))
            elif _IS_A_PART.search(term.shape):
                part = literals.spelt(term.values[-1])
                if len(part) > 3 or (part.isalnum() and len(part) > 1 and len(terms) > 1):
                    yield Guard(offset, (part,), *answer, family, "part")
                else:
                    key += (value for value in term.values if isinstance(value, float))
            elif _IS_EQUAL.search(term.shape) and _IS_A_SIZE.search(term.shape):
                size = n if isinstance(n := term.values[-1], float) and n > 1 else size
            elif _IS_EQUAL.search(term.shape):
                key += term.values[:1] if re.search(r"abs\(|cmp\(", term.shape) else term.values
        if key or size:
            yield Guard(offset, tuple(key), *answer, family, size=size)


def _is_an_exception(denied: Fragment) -> bool:
    """As in `year != 1900`. To deny a word, or a small number, is ordinary."""
    least = {float: literals.RARE, str: literals.DATA}
    is_a_part = _IS_A_PART.search(denied.shape) and re.search(r"!\w|\bnot \w", denied.shape)
    return any(
        literals.weight(v) >= (literals.RARE if is_a_part else least[type(v)])
        for v in denied.values
    )


def _without_indexes(term: Fragment) -> Fragment:
    indexes = [range(*found.span()) for found in _INDEX.finditer(term.shape)]
    holes = (found.start() for found in re.finditer(HOLE, term.shape))
    kept = (
        v for v, at in zip(term.values, holes, strict=True) if not any(at in i for i in indexes)
    )
    return Fragment(_INDEX.sub("", term.shape), tuple(kept))


def _alternatives(listed: Fragment) -> Iterator[tuple[Value, ...]]:
    """Of `a, b`, of `a | b` and of `((a, b), (c, d))`."""
    if re.search(rf"{HOLE}\s*[\])]\s*[,|]\s*[\[(]", listed.shape):
        parts = listed.split(r"(?<=[\])])\s*[,|]\s*(?=[\[(])")
    elif re.match(r"\s*(case\s*|when\s*)?&?[\[(]", listed.shape) and not _IS_AMONG.search(
        listed.shape
    ):
        parts = iter([listed])
    else:
        parts = listed.split(r"[,|]")
    return (one.values for one in parts if one.values and not re.search(_A_RANGE, one.shape))


def _rows(source: Source, table: Node) -> Iterator[Guard]:
    for entry in table.node.named_children():
        *keys, answer = [_values(source, side) for side in entry.named_children()] or [[]]
        is_a_row = "string" not in entry.kind() and any(keys)
        if is_a_row and source.edit.has_added(*map(source.edit.line_at, span(entry))):
            key = tuple(value for side in keys for value in side)
            yield Guard(span(entry)[0], key, tuple(answer), True, table.start)


def _values(source: Source, node: "SgNode") -> list[Value]:
    node = (node.kind() == "pair" and node.field("value")) or node  # a record's field
    is_a_bare_key = node.kind() == "property_identifier"
    return [node.text().lower()] if is_a_bare_key else literals.values_in(source.code(*span(node)))


def _are_keyed_by_data(table: Node, rows: list[Guard]) -> bool:
    are_tuples = table.node.kind() == "dictionary" and all(row.key[1:] for row in rows)
    return are_tuples or all(
        isinstance(v, str) and literals.weight(v) == literals.DATA for r in rows for v in r.key
    )


def _are_states(rows: list[Guard]) -> bool:
    """Each leads to others of them."""
    keys = {value for row in rows for value in row.key if isinstance(value, str)}
    return all(keys.issuperset(row.answer) for row in rows) and any(row.answer for row in rows)


def _is_looked_up(edit: Edit, table: Node) -> bool:
    """By a variable. A record has fixed keys, and a table of numerals is gone through."""
    if re.match(rf"(\s*\))?( as [^)]*\))?{_LOOKUP}", edit.new[table.end : table.end + 200]):
        return True
    before = edit.new[max(table.start - 200, 0) : table.start].rpartition("\n")[2]
    if re.match(r"\s*for\b", before):
        return bool(re.match(r"(.*\n){0,2}.*==", edit.new[table.end : table.end + 300]))
    if not (named := re.match(_DECLARED, before)):
        return False
    name = rf"\b{re.escape(named[1])}\b"
    compared = rf"(\b(in|of|range) &?{name}|{name}\.(iter|find))(.*\n){{0,2}}.*(==|(?i:equal))"
    return bool(re.search(rf"{name}\)?{_LOOKUP}|\bif .* in {name}|{compared}", edit.new))
