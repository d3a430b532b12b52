"""A file's syntax tree, seen through the few roles that all languages have.

`rules.toml` says which kinds of node play each role.
"""

import bisect
import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from pibridge.verify.findings import rules
from pibridge.verify.findings.edits import Edit
from pibridge.verify.findings.rules import Role

if TYPE_CHECKING:
    from ast_grep_py import Rule, SgNode

_ENDS_A_LABEL = (":", "=>", "->", "then")
_NOT_PARAMETERS = {"self", "cls", "this", "mut", "final", "const", "ctx"}


class Node(NamedTuple):
    node: "SgNode"
    start: int  # offsets in the file
    end: int


class Function(NamedTuple):
    name: str
    parameters: list[str]
    head: str  # from the lines of its decorators to its body
    body: str  # without comments, a docstring, or the braces around it
    line: int
    start: int
    end: int


class Source:
    """It is parsed only when something is asked of it."""

    def __init__(self, edit: Edit, language: str) -> None:
        self.edit, self.language = edit, language
        self._functions: dict[int, Function] = {}

    def added(self, role: Role) -> Iterator[Node]:
        """Those that have an added line."""
        edit = self.edit
        if not edit.added:
            return iter(())
        first, last = edit.offset_of(edit.added[0]), edit.offset_of(edit.added[-1] + 1)
        nodes = (n for n in self._nodes.get(role, ()) if n.end > first and n.start < last)
        return (n for n in nodes if edit.has_added(edit.line_at(n.start), edit.line_at(n.end - 1)))

    def role_at(self, offset: int) -> Role:
        if self._is_in("interpolation", offset):
            return "code"
        roles: tuple[Role, ...] = ("comment", "string")
        return next((role for role in roles if self._is_in(role, offset)), "code")

    def code(self, start: int, end: int) -> str:
        """That part of the file, without its comments."""
        comments, parts = self._nodes.get("comment", []), []
        for at in range(bisect.bisect_left(comments, start, key=_start), len(comments)):
            if comments[at].start >= end:
                break
            parts.append(self.edit.new[start : comments[at].start])
            start = max(start, comments[at].end)
        return "".join([*parts, self.edit.new[start:end]]).strip()

    def around(self, role: Role, offset: int) -> Node | None:
        """The outermost."""
        return next((n for n in self._nodes.get(role, ()) if n.start <= offset < n.end), None)

    def function_at(self, offset: int) -> Function | None:
        """The innermost that has a name."""
        functions = self._nodes.get("function", [])
        for at in reversed(range(bisect.bisect_right(functions, offset, key=_start))):
            if offset < functions[at].end and (found := self.function(functions[at])).name:
                return found
            if self.edit.new[functions[at].start - 1] == "\n":
                break  # it stands in the first column, so nothing is around it
        return None

    def function(self, one: Node) -> Function:
        if one.start not in self._functions:
            self._functions[one.start] = self._function(one)
        return self._functions[one.start]

    def _function(self, one: Node) -> Function:
        node, text = one.node, self.edit.new
        body = node.field("body") or node.named_children()[-1]
        inner = node.field("declarator") or node
        parent = node.parent()
        name = inner.field("name") or inner.field("declarator") or (parent and parent.field("name"))
        listed = inner.field("parameters") or node.field("parameter")
        names = (_parameter(p) for p in (listed.named_children() or [listed] if listed else ()))
        start, end = span(body)
        line = self.edit.line_at(one.start)
        code = re.sub(r"(?s)\A\{(.*)\}\Z", r"\1", self.code(start, end))
        code = re.sub(r"(?s)\Ar?(\"\"\"|''').*?\1", "", code).strip()
        above = _decorators(self.edit.lines, line)
        return Function(
            name=name.text() if name else "",
            parameters=[name for name in names if name and name not in _NOT_PARAMETERS],
            head="\n".join([*above, text[one.start : start]]),
            body=code,
            line=line,
            start=one.start,
            end=one.end,
        )

    def branch(self, one: Node) -> tuple[str, str]:
        """The condition of a conditional, and what it does if that holds."""
        node, parts = one.node, one.node.named_children()
        if node.kind() == "conditional_expression" and self.language == "python":
            parts = [parts[1], parts[0]]
        condition = node.field("condition") or parts[0]
        body = node.field("consequence") or node.field("body") or parts[min(1, len(parts) - 1)]
        return self.code(*span(condition)), self.code(*span(body))

    def case(self, one: Node) -> tuple[str, str]:
        """The label of a case, and what it does."""
        for part in one.node.children():
            if part.kind() in _ENDS_A_LABEL or part.kind() == "switch_label":
                start, end = span(part)
                start = end if part.kind() == "switch_label" else start
                return self.code(one.start, start), self.code(end, one.end).lstrip(":->")
        return "", ""

    def _is_in(self, role: Role, offset: int) -> bool:
        nodes = self._nodes.get(role, [])
        at = bisect.bisect_right(nodes, offset, key=_start)
        return at > 0 and offset < nodes[at - 1].end

    @functools.cached_property
    def _nodes(self) -> dict[Role, list[Node]]:
        """Each list is in the order of the file."""
        from ast_grep_py import SgRoot

        roles = _roles(self.language)
        kinds: list[Rule] = [{"kind": kind} for kind in roles]
        found: dict[Role, list[Node]] = {}
        for node in SgRoot(self.edit.new, self.language).root().find_all(any=kinds):
            if node.is_named():
                found.setdefault(roles[node.kind()], []).append(Node(node, *span(node)))
        return found


def of(edit: Edit) -> Source | None:
    language = rules.load().language_of(edit.suffix)
    return Source(edit, language) if language else None


def span(node: "SgNode") -> tuple[int, int]:
    found = node.range()
    return found.start.index, found.end.index


def _start(node: Node) -> int:
    return node.start


def _parameter(node: "SgNode") -> str:
    named = node.field("name") or node.field("pattern") or node.field("declarator") or node
    found = re.search(r"[A-Za-z_]\w*", named.text())
    return found[0] if found and "comment" not in node.kind() else ""


def _decorators(lines: list[str], line: int) -> list[str]:
    first = line
    while first and lines[first - 1].lstrip().startswith(("@", "#[")):
        first -= 1
    return lines[first:line]


@functools.cache
def _roles(language: str) -> dict[str, Role]:
    """Of the kinds that this language has. ast-grep refuses a rule with any other."""
    from ast_grep_py import SgRoot

    empty, found = SgRoot("", language).root(), dict[str, Role]()
    for role, kinds in rules.load().roles.items():
        for kind in kinds.split():
            try:
                empty.matches(kind=kind)
            except RuntimeError:
                continue
            found[kind] = role
    return found
