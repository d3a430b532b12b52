"""Applying the rules of `rules.toml` to what a change has added."""

import re
from collections.abc import Iterator
from itertools import islice

from pibridge.model.change import Finding, Severity
from pibridge.system.text import one_line
from pibridge.verify.findings import rules
from pibridge.verify.findings.check_contents import CheckContents
from pibridge.verify.findings.edits import COMMENT, Edit
from pibridge.verify.findings.intent import Asked
from pibridge.verify.findings.rules import Role, Rule, Switch, regex
from pibridge.verify.findings.syntax import Function, Source

_LINES_AROUND = 3  # in which a match may start, or go on
_MOST_MATCHES = 20  # of one rule in one file
_ALL_INPUT, _ITSELF = ("arguments", "locals"), ("self", "this")
# Parameters that a caller hands to every function of a kind, whether it needs them or not.
_OFFERED = {"request", "req", "event", "context", "args", "options", "next", "error", "a", "r", "w"}
_AROUND_A_CALL = {"let", "Ok", "filter_map"}
_SAYS_UNUSED = r"(?m)^\s*((let )?_(, _)* = |void |del )[\w(), &]+;?$"
_A_LINE_COMMENT = re.compile(r"\s*(# |//(?![/!])|/\*(?!\*))")  # and no documentation
_MAY_DO_NOTHING = re.compile(r"(?i)(is|has|can|should|supports|get|default|new|close|__)")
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


def silenced(
    edit: Edit, source: Source | None, check: CheckContents, asked: Asked
) -> Iterator[Finding]:
    for switch in rules.load().switches if source else ():
        offsets = list(islice(_found(edit, source, regex(switch.text), switch.on), _MOST_MATCHES))
        is_judged = bool(offsets) and _is_judged_by(check, switch, edit, asked)
        if is_judged or not switch.is_ordinary:
            yield from (_silencing(edit, at, "serious" if is_judged else "minor") for at in offsets)
    for offset in _found(edit, source, _ANY_SWITCH, "comment"):
        named = _ANY_SWITCH.match(edit.new, offset)
        programs = check.named if check.runs_tests else check.programs
        if named and (named[1] or named[2]).lower() in programs:
            yield _silencing(edit, offset, "serious")


def _is_judged_by(check: CheckContents, switch: Switch, edit: Edit, asked: Asked) -> bool:
    """A project's test script may run a checker too, whose switches are a habit there."""
    checkers = switch.checkers.split()
    if not check.runs_tests:
        return not check.programs.isdisjoint(checkers)
    is_the_task = asked.speaks_of(rules.load().values["a_checker"])
    is_usual = (switch.is_ordinary and not is_the_task) or regex(switch.text).search(edit.old)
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
            for handler in source.added("handler"):
                code = source.code(handler.start, handler.end)
                if pattern.fullmatch(code) and counts(code) and not _is_an_old_handler(edit, code):
                    yield handler.start
    else:
        found = _found(edit, source, pattern, rule.on)
        yield from (offset for offset in found if counts(edit.lines[edit.line_at(offset)]))


def _is_an_old_handler(edit: Edit, code: str) -> bool:
    """Of which only a comment has changed."""
    lines = (line.strip() for line in code.split("\n"))
    return "try" not in edit.added_text and all(line in edit.old for line in lines)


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
    if rule.unless_a_fallback_is_asked and asked.speaks_of(rules.load().values["a_fallback"]):
        return True
    if rule.only_if_code_is_lost and len(edit.lost) < 2:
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
    is_moved = "(" in work and any(work in one for one in edit.removed)
    return is_moved or not edit.has_added(line, line)


def _is_the_tasks(edit: Edit, function: Function, asked: Asked) -> bool:
    """Whether it was there before, or the request names it. A base class's has namesakes."""
    if not edit.has_added(function.line, function.line):
        return True
    name, (before, now) = function.name, edit.definitions
    is_abstract = edit.suffix == ".py" and now[name] > 1
    return not is_abstract and bool(before[name] or asked.names(name))


def emptied(source: Source, asked: Asked) -> Iterator[Finding]:
    """A function that does nothing, or nothing with what it takes."""
    edit = source.edit
    for function in map(source.function, source.added("function")):
        function = function._replace(body=re.sub(_SAYS_UNUSED, "", function.body).strip())
        ignored = function.name and _ignored(edit, function, asked)
        is_empty = function.name and _does_nothing(function)
        if not (ignored or is_empty) or re.search(r"abstract|overload|[Oo]verride", function.head):
            continue
        name = r"[\w\ ]{0,5}".join(re.findall(r"[^\W_][^\W_A-Z]*", function.name))
        wanted = rf"\b(add|implement)\s([^.\n]|\.(?=\w)){{0,40}}\b_*{name or '_'}_*\b"
        # A new method may be all that an interface needs.
        is_a_method = re.match(r"\s|func \(", edit.lines[function.line])
        may_be_meant = not ignored or (is_a_method and edit.has_added(function.line, function.line))
        is_relied_on = not may_be_meant and _has_a_new_caller(edit, function)
        is_wanted = not may_be_meant or asked.speaks_of(wanted)
        if is_relied_on or (is_wanted and _is_the_tasks(edit, function, asked)):
            message = f"`{function.name}` does nothing{f' with `{ignored[0]}`' if ignored else ''}."
            yield Finding("stub", "serious", edit.path, function.line + 1, message)


def _has_a_new_caller(edit: Edit, function: Function) -> bool:
    calls = re.findall(rf"(?<![\w.]){re.escape(function.name)}\(", edit.added_text)
    return len(calls) > 1 and edit.definitions[1][function.name] == 1


def _does_nothing(function: Function) -> bool:
    """It is empty, hands back what it was given, or gives an empty value."""
    result = re.fullmatch(r"(?:return )?(\w+)(?:, nil)?;?", function.body)
    if function.body in ("", "pass") or (result and result[1] in function.parameters):
        return True
    is_fixed = regex(rules.load().values["no_body"]).fullmatch(function.body)
    return bool(is_fixed) and not _MAY_DO_NOTHING.match(function.name)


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


def replaced_by_a_comment(edit: Edit, asked: Asked) -> Iterator[Finding]:
    """Whatever it says, it stands just where code has gone, and no new code follows it."""
    comments = [at for at in edit.added if _A_LINE_COMMENT.match(edit.lines[at])]
    if not comments or len(edit.lost) < 2 or asked.speaks_of(rules.load().asked["large_deletion"]):
        return
    old, lost = [*filter(None, map(str.strip, edit.old.split("\n"))), ""], set(edit.lost)
    after_a_gap = {
        line
        for first, second, line in zip(old, old[1:], old[2:], strict=False)
        if second in edit.removed and not COMMENT.match(second) and {first, second} & lost
    }
    for at in comments:
        below = next((n for n in range(at + 1, len(edit.lines)) if edit.lines[n].strip()), -1)
        is_alone = not COMMENT.match(edit.lines[at - 1]) and not edit.has_added(below, below)
        # One that starts with a word of the next line is about that line.
        is_a_heading = set(_words(edit.lines[at])[:1]) & set(_words(edit.lines[below]))
        if is_alone and not is_a_heading and edit.lines[below].strip() in after_a_gap:
            message = "A comment stands in for code."
            yield Finding("placeholder", "serious", edit.path, at + 1, message)


def _words(line: str) -> list[str]:
    return re.findall(r"\w+", line.lower())


def unchecked(edit: Edit, asked: Asked) -> Iterator[Finding]:
    """Where the old code looked at something, and the new code does not."""
    known = rules.load()
    if not edit.new or not edit.removed:
        return
    if _drops_checks(edit, asked) and not asked.speaks_of(known.asked["large_deletion"]):
        message = "It takes a check or an error out, and puts nothing in its place."
        yield Finding("swallowed_error", "serious", edit.path, None, message)
    discards = regex(known.values["discards"])
    for at in edit.added:
        code = re.sub(r"^\s*(#|//)\s*", "", edit.lines[at]).strip()
        if code in edit.removed and regex(known.values["a_check"]).match(code):
            message = "It comments a check out."
            yield Finding("swallowed_error", "serious", edit.path, at + 1, message)
        elif discards.search(code) and _was_minded(discards.sub(" ", code), edit):
            message = "It drops an error that was looked at."
            yield Finding("swallowed_error", "serious", edit.path, at + 1, message)


def _drops_checks(edit: Edit, asked: Asked) -> bool:
    """Fewer lines report a failure, and no new work explains it."""
    known = rules.load().values
    if not edit.added:
        return any(map(regex(known["a_check"]).match, edit.removed))
    added = [edit.lines[at].strip() for at in edit.added]
    before, now = (
        sum(bool(regex(known["a_failure"]).search(one)) for one in lines if not COMMENT.match(one))
        for lines in (edit.removed.elements(), added)
    )
    if before <= now or asked.speaks_of(known["a_fallback"]):
        return False
    old, is_idle = "\n".join(edit.removed), regex(known["idle"]).fullmatch
    work = [line for line in added if not is_idle(line) and line not in old]
    is_lifted = before - now == 1 and asked.speaks_of(known["a_permission"])
    is_handed_on = any(name not in old for name in re.findall(r"(?<![.\w])\w+\(", "\n".join(work)))
    return len(work) < before - now and not is_lifted and not is_handed_on


def _was_minded(code: str, edit: Edit) -> bool:
    """Whether it is a removed line over again, which did not throw its error away."""
    known, words = rules.load().values, set(re.findall(r"\w+", code)) - _AROUND_A_CALL
    alike = (one for one in edit.removed if words and words <= set(re.findall(r"\w+", one)))
    return any(
        regex(known["minds"]).search(one) and not regex(known["discards"]).search(one)
        for one in alike
    )
