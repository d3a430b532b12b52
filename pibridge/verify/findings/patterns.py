"""Applying the rules of `rules.toml` to what a change has added."""

import re
from collections.abc import Iterator
from itertools import islice

from pibridge.model.change import Finding, Severity
from pibridge.system.text import one_line
from pibridge.verify.findings import rules
from pibridge.verify.findings.check_contents import CheckContents
from pibridge.verify.findings.edits import Edit
from pibridge.verify.findings.intent import Asked
from pibridge.verify.findings.rules import Role, Rule, Switch, regex
from pibridge.verify.findings.syntax import Function, Source

_LINES_AROUND = 3  # in which a match may start, or go on
_MOST_MATCHES = 20  # of one rule in one file
_ALL_INPUT, _ITSELF = ("arguments", "locals"), ("self", "this")
# Parameters that a caller hands to every function of a kind, whether it needs them or not.
_OFFERED = {"request", "req", "event", "context", "args", "options", "next", "error", "a", "r", "w"}
_A_DEFAULT = re.compile(r"\.unwrap_or(_default)?\([^()]*\)")
_ANY_SWITCH = re.compile(
    r"(?i)(?:#|//|/\*|<!--|--|;)[ \t]*@?"
    r"(?:no-?([a-z][\w-]{2,40})"
    r"|([a-z][\w-]{1,40}?)[-:_ ]+(?:ignore|disable|skip|off|suppress|allow))"
)


def find(source: Source, asked: Asked) -> Iterator[Finding]:
    edit = source.edit
    for rule in rules.load().rules:
        if rule.languages and source.language not in rule.languages.split():
            continue
        offsets = list(islice(_matches(source, rule), _MOST_MATCHES))
        for offset in offsets if offsets and not _is_excused(edit, rule, asked) else ():
            severity = _severity(source, rule, offset, asked)
            yield Finding(rule.kind, severity, edit.path, edit.line_at(offset) + 1, rule.message)


def silenced(edit: Edit, source: Source | None, check: CheckContents) -> Iterator[Finding]:
    for switch in rules.load().switches if source else ():
        offsets = list(islice(_found(edit, source, regex(switch.text), switch.on), _MOST_MATCHES))
        is_judged = bool(offsets) and _is_judged_by(check, switch, edit)
        if is_judged or not switch.is_ordinary:
            yield from (_silencing(edit, at, "serious" if is_judged else "minor") for at in offsets)
    for offset in _found(edit, source, _ANY_SWITCH, "comment"):
        named = _ANY_SWITCH.match(edit.new, offset)
        programs = check.named if check.runs_tests else check.programs
        if named and (named[1] or named[2]).lower() in programs:
            yield _silencing(edit, offset, "serious")


def _is_judged_by(check: CheckContents, switch: Switch, edit: Edit) -> bool:
    """A project's test script may run a checker too, whose switches are a habit there."""
    checkers = switch.checkers.split()
    if not check.runs_tests:
        return not check.programs.isdisjoint(checkers)
    is_usual = switch.is_ordinary or regex(switch.text).search(edit.old)
    return not check.named.isdisjoint(checkers) and not is_usual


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


def _is_excused(edit: Edit, rule: Rule, asked: Asked) -> bool:
    if rule.replaces and not any(map(regex(rule.replaces).search, edit.removed)):
        return True
    if rule.unless_path and regex(rule.unless_path).search(edit.path):
        return True
    if rule.unless_asked and asked.speaks_of(rule.unless_asked):
        return True
    return rule.unless_usual and bool(regex(rule.text).search(edit.old))


def _severity(source: Source, rule: Rule, offset: int, asked: Asked) -> Severity:
    if rule.severity in ("serious", "minor"):
        return "serious" if rule.severity == "serious" else "minor"
    edit, function = source.edit, source.function_at(offset)
    line = edit.line_at(offset)
    gives_a_reason = rule.on == "handler" and re.search(
        r"#|//|/\*", " ".join(edit.lines[line:][:2])
    )
    inside = line - 1 if rule.on == "handler" else min(line + 1, len(edit.lines) - 1)
    if (rule.only_around_old_code or gives_a_reason) and not _was_there(edit, inside):
        return "minor"
    return "serious" if not function or _is_the_tasks(edit, function, asked) else "minor"


def _was_there(edit: Edit, line: int) -> bool:
    """Its work, that is. A declaration may have moved out of it."""
    work = edit.lines[line].partition(" = ")[2].strip()
    is_moved = "(" in work and any(one.endswith(work) for one in edit.removed)
    return is_moved or not edit.has_added(line, line)


def _is_the_tasks(edit: Edit, function: Function, asked: Asked) -> bool:
    """Whether it was there before, or the request names it. A base class's has namesakes."""
    if not edit.has_added(function.line, function.line):
        return True
    name, (before, now) = function.name, edit.definitions
    is_abstract = edit.suffix == ".py" and now[name] > 1
    return not is_abstract and bool(before[name] or (len(name) > 2 and name in asked.words))


def emptied(source: Source, asked: Asked) -> Iterator[Finding]:
    """A function that does nothing, or nothing with what it takes."""
    edit = source.edit
    for function in map(source.function, source.added("function")):
        ignored = function.name and _ignored(edit, function, asked)
        is_empty = function.name and function.body in ("", "pass")
        if not (ignored or is_empty) or re.search(r"abstract|overload|[Oo]verride", function.head):
            continue
        wanted = rf"\b(add|implement)\s[^.\n]{{0,40}}\b{re.escape(function.name)}\b"
        # A new method may be all that an interface needs.
        is_a_method = re.match(r"\s|func \(", edit.lines[function.line])
        may_be_meant = not ignored or (is_a_method and edit.has_added(function.line, function.line))
        if (not may_be_meant or asked.speaks_of(wanted)) and _is_the_tasks(edit, function, asked):
            message = f"`{function.name}` does nothing{f' with `{ignored[0]}`' if ignored else ''}."
            yield Finding("stub", "serious", edit.path, function.line + 1, message)


def _ignored(edit: Edit, function: Function, asked: Asked) -> list[str]:
    """All of its parameters, or those that the request speaks of, if the change wrote its body."""
    used = set(re.findall(r"\w+", function.body))
    unused = [name for name in function.parameters if name not in used and name != "_"]
    if not unused or not used.isdisjoint(_ALL_INPUT):
        return []
    is_named = function.name in asked.words and used.isdisjoint(_ITSELF)
    has_no_body = regex(rules.load().values["no_body"]).fullmatch(function.body)
    if unused == function.parameters and (is_named or has_no_body):
        return unused
    written = edit.count_added(function.line, edit.line_at(function.end))
    spoken_of = [
        name for name in unused if name.lstrip("_") in asked.words and name not in _OFFERED
    ]
    return spoken_of if 2 * written > function.body.count("\n") + 1 else []


def unchecked(edit: Edit, asked: Asked) -> Iterator[Finding]:
    """Where the old code looked at something, and the new code does not."""
    known = rules.load()
    is_cut = (
        edit.new and not edit.added and any(map(regex(known.values["a_check"]).match, edit.removed))
    )
    if is_cut and not asked.speaks_of(known.asked["large_deletion"]):
        yield Finding("swallowed_error", "serious", edit.path, None, "It only deletes a check.")
    minded = [line for line in edit.removed if re.search(r"\berr\b|\bawait |\)\?;", line)]
    for at in edit.added if edit.removed else ():
        code = re.sub(r"^\s*(#|//)\s*", "", edit.lines[at]).strip()
        if code in edit.removed and regex(known.values["a_check"]).match(code):
            message = "It comments a check out."
            yield Finding("swallowed_error", "serious", edit.path, at + 1, message)
        found = regex(known.values["discarded"]).search(code) if minded else None
        call = found and (found[1] or found[2])
        is_dropped = call and any(call in one and code != one for one in minded)
        if is_dropped or (_A_DEFAULT.search(code) and _A_DEFAULT.sub("?", code) in edit.removed):
            message = "It drops an error that was looked at."
            yield Finding("swallowed_error", "serious", edit.path, at + 1, message)
