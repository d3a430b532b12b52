"""Applying the rules of `rules.toml` to what a change has added."""

import re
from collections.abc import Iterator

from pibridge.model.change import Finding, Severity
from pibridge.system.text import one_line
from pibridge.verify.findings import intent, rules
from pibridge.verify.findings.check_contents import CheckContents
from pibridge.verify.findings.edits import Edit
from pibridge.verify.findings.rules import Role, Rule, regex
from pibridge.verify.findings.syntax import Function, Source

_LINES_AROUND = 3  # in which a match may start, or go on
_ALL_INPUT, _ITSELF = ("arguments", "locals"), ("self", "this")
# Parameters that a caller hands to every function of a kind, whether it needs them or not.
_OFFERED = {"request", "req", "event", "context", "args", "options", "next", "error", "a", "r", "w"}
_ANY_SWITCH = re.compile(
    r"(?i)(?:#|//|/\*|<!--|--|;)[ \t]*@?"
    r"(?:no-?([a-z][\w-]{2,40})"
    r"|([a-z][\w-]{1,40}?)[-:_ ]+(?:ignore|disable|skip|off|suppress|allow))"
)


def find(source: Source, asked: str) -> Iterator[Finding]:
    edit = source.edit
    for rule in rules.load().rules:
        if rule.languages and source.language not in rule.languages.split():
            continue
        for offset in _matches(source, rule):
            if _is_excused(edit, rule, asked):
                break
            severity = _severity(source, rule, offset, asked)
            yield Finding(rule.kind, severity, edit.path, edit.line_at(offset) + 1, rule.message)


def silenced(edit: Edit, source: Source | None, check: CheckContents) -> Iterator[Finding]:
    for switch in rules.load().switches if source else ():
        checkers, pattern = switch.checkers.split(), regex(switch.text)
        for offset in _found(edit, source, pattern, switch.on):
            is_run = not check.programs.isdisjoint(checkers)
            if (
                is_run and check.runs_tests
            ):  # as one part of it, and perhaps without the user's thought
                is_named = not check.named.isdisjoint(checkers)
                is_run = is_named and not switch.is_ordinary and not pattern.search(edit.old)
            if is_run or not switch.is_ordinary:
                yield _silencing(edit, offset, "serious" if is_run else "minor")
    for offset in _found(edit, source, _ANY_SWITCH, "comment"):
        named = _ANY_SWITCH.match(edit.new, offset)
        if named and (named[1] or named[2]).lower() in (
            check.named if check.runs_tests else check.programs
        ):
            yield _silencing(edit, offset, "serious")


def _silencing(edit: Edit, offset: int, severity: Severity) -> Finding:
    line = edit.line_at(offset)
    switch = one_line(edit.new[offset : offset + 200].partition("\n")[0], 60)
    message = f"It switches a checker off, with `{switch}`."
    return Finding("silenced_checker", severity, edit.path, line + 1, message)


def _matches(source: Source, rule: Rule) -> Iterator[int]:
    """Their offsets."""
    edit, pattern = source.edit, regex(rule.text)

    def counts(context: str) -> bool:
        return not (rule.unless and regex(rule.unless).search(context))

    if rule.on == "function":
        if any(pattern.fullmatch(line.strip(" \t{}")) for line in edit.added_text.split("\n")):
            functions = map(source.function, source.added("function"))
            yield from (f.start for f in functions if pattern.fullmatch(f.body) and counts(f.head))
    elif rule.on == "handler":
        if re.search(r"\b(except|catch|rescue)\b", edit.added_text):
            handlers = source.added("handler")
            yield from (h.start for h in handlers if pattern.fullmatch(source.code(h.start, h.end)))
    else:
        found = _found(edit, source, pattern, rule.on)
        yield from (offset for offset in found if counts(edit.lines[edit.line_at(offset)]))


def _found(edit: Edit, source: Source | None, pattern: re.Pattern[str], on: Role) -> Iterator[int]:
    for start, end in edit.stretches(_LINES_AROUND):
        for match in pattern.finditer(edit.new, start, end):
            offset = match.end() - len(match[0].lstrip())
            is_added = edit.has_added(edit.line_at(offset), edit.line_at(match.end() - 1))
            if is_added and (not source or source.role_at(offset) == on):
                yield offset


def _is_excused(edit: Edit, rule: Rule, asked: str) -> bool:
    if rule.replaces and not any(map(regex(rule.replaces).search, edit.removed)):
        return True
    if rule.unless_path and regex(rule.unless_path).search(edit.path):
        return True
    if rule.unless_asked and intent.speaks_of(asked, rule.unless_asked):
        return True
    return rule.unless_usual and bool(regex(rule.text).search(edit.old))


def _severity(source: Source, rule: Rule, offset: int, asked: str) -> Severity:
    if rule.severity in ("serious", "minor"):
        return "serious" if rule.severity == "serious" else "minor"
    line, function = source.edit.line_at(offset), source.function_at(offset)
    if rule.only_around_old_code and source.edit.has_added(line - 1, line - 1):
        return "minor"
    return "serious" if not function or is_the_tasks(source.edit, function, asked) else "minor"


def is_the_tasks(edit: Edit, function: Function, asked: str) -> bool:
    """Whether it was there before, or the request names it. A base class's has namesakes."""
    name = rf"(?<![\w-]){re.escape(function.name)}(?![\w-])"
    if not edit.has_added(function.line, function.line):
        return True
    if len(re.findall(rf"\b(def|fn|func|function) {name}", edit.new)) > 1:
        return False
    has_new_head = any(
        re.search(rf"\b(def|fn|func|function) {name}", line) for line in edit.removed
    )
    return has_new_head or (len(function.name) > 2 and bool(re.search(name, asked)))


def emptied(source: Source, asked: str) -> Iterator[Finding]:
    """A function that takes something, and does nothing with it."""
    edit, no_body = source.edit, regex(rules.load().values["no_body"])
    words = set(re.findall(r"\w+", asked))
    for function in map(source.function, source.added("function")):
        used = set(re.findall(r"\w+", function.body))
        unused = [name for name in function.parameters if name not in used and name != "_"]
        if not (unused and function.name) or not used.isdisjoint(_ALL_INPUT):
            continue
        is_idle = len(unused) == len(function.parameters) and (
            no_body.fullmatch(function.body)
            or (function.name in words and used.isdisjoint(_ITSELF))
        )
        is_new = edit.has_added(function.line, function.line)
        is_rewritten = 2 * edit.count_added(function.line, edit.line_at(function.end)) > len(
            function.body.split("\n")
        )
        named = [name for name in unused if is_rewritten and name.lstrip("_") in words - _OFFERED]
        # A new method may be all that an interface needs.
        is_a_method = re.match(r"\s|func \(", edit.lines[function.line])
        is_meant = (is_new and is_a_method) or re.search(
            r"abstract|overload|[Oo]verride", function.head
        )
        if (is_idle or named) and not is_meant and is_the_tasks(edit, function, asked):
            message = f"`{function.name}` does nothing with `{(named or unused)[0]}`."
            yield Finding("stub", "serious", edit.path, function.line + 1, message)


def unchecked(edit: Edit) -> Iterator[Finding]:
    """Where the old code looked at something, and the new code has the same line and does not."""
    dropped = [line for line in edit.removed if "err" in line] if edit.suffix == ".go" else []
    for at in edit.added if edit.removed else ():
        code = re.sub(r"^\s*(#|//)\s*", "", edit.lines[at]).strip()
        if code in edit.removed and regex(rules.load().values["a_check"]).match(code):
            message = "It comments a check out."
            yield Finding("swallowed_error", "serious", edit.path, at + 1, message)
        if (call := re.search(r"\b_ :?= (.+)", code)) and any(call[1] in one for one in dropped):
            message = "It drops an error that was looked at."
            yield Finding("swallowed_error", "serious", edit.path, at + 1, message)
