"""A plan: a list of different tasks that are dispatched as one group, and may need each other."""

import graphlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, get_origin

import msgspec
from msgspec.structs import replace

from pibridge.config.parsing import explain
from pibridge.errors import UsageError
from pibridge.model.request import Plan, Request
from pibridge.supervisor.planning import refuse_bad_text
from pibridge.system.paths import real_folder
from pibridge.system.text import listing, one_line

MAX_MEMBERS = 100
_MAX_NAME_BYTES = 100
_ID = r"[tg]-[0-9a-f]{1,6}"

_NOT_FOR_A_MEMBER = ("origin", "material", "background", "best_of")
_FIELDS = [one for one in msgspec.structs.fields(Request) if one.name not in _NOT_FOR_A_MEMBER]
# The options of a request, under the names that MCP has for them.
_Options = msgspec.defstruct(
    "Options",
    [(one.name, one.type, msgspec.UNSET) for one in _FIELDS],
    rename="camel",
    forbid_unknown_fields=True,
)
_LISTS = {one.name for one in _FIELDS if get_origin(one.type) is tuple}


class Member(NamedTuple):
    request: Request  # whose `after` may hold the names of other members
    max_cost: float | None  # its own, since the request's is for the whole group
    own_options: frozenset[str]


def members_of(call: Request, entries: Sequence[object]) -> dict[str, Member]:
    """By name, each after those that it needs. The call's options are their defaults."""
    if not entries:
        raise UsageError("The plan is empty. Give it a task, or leave it out.")
    if len(entries) > MAX_MEMBERS:
        raise UsageError(
            f"The plan has {len(entries):,} tasks, and takes {MAX_MEMBERS}. Split it into several."
        )
    members: dict[str, Member] = {}
    call = replace(call, workdir=os.path.expanduser(call.workdir))
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict):
            raise UsageError(
                f"Member {number} of the plan is no object. Give each a `name` and a `task`."
            )
        with about(str(number)):
            name = _name(entry.get("name"))
        with about(repr(name)):
            if name in members:
                raise UsageError("`name` is that of an earlier member too. Give each its own.")
            members[name] = _member(call, {key: entry[key] for key in entry if key != "name"})
    return {name: members[name] for name in _in_order(members, call)}


@contextmanager
def about(member: str, key: str = "") -> Iterator[None]:
    """Say where in the plan a mistake is."""
    try:
        yield
    except UsageError as error:
        place = f"Member {member} of the plan{f', in `{key}`' * bool(key)}"
        raise UsageError(f"{place}: {error}") from None


def _name(given: object) -> str:
    if not isinstance(given, str) or not given.strip():
        raise UsageError('`name` is missing, or is no text. Give it one, such as "parser".')
    refuse_bad_text("`name`", given, _MAX_NAME_BYTES)
    if re.search(r"[\x00-\x1f\x7f-\x9f]", name := given.strip()):
        raise UsageError("`name` has a line break or a control character in it. Take that out.")
    return name


def _member(call: Request, entry: Mapping[str, Any]) -> Member:
    """As in any tool call, an empty value is one that was left out, and a text is a list of one."""
    meant = {key: value for key, value in entry.items() if value not in (None, "", [])}
    meant |= {key: [meant[key]] for key in _LISTS if isinstance(meant.get(key), str)}
    try:
        options = msgspec.structs.asdict(msgspec.convert(meant, _Options, strict=False))
    except msgspec.ValidationError as error:
        raise UsageError(explain(error, _Options)) from None
    given = {key: value for key, value in options.items() if value is not msgspec.UNSET}
    if "task" not in given:
        raise UsageError("`task` is missing. Say what you want done.")
    given["workdir"] = os.path.join(call.workdir, os.path.expanduser(given.get("workdir", "")))
    given["after"] = (*call.after, *filter(None, map(str.strip, given.get("after", ()))))
    own_limit = given.pop("max_cost", None)
    back = os.path.relpath(call.workdir, given["workdir"])
    paths = {key: _seen_from(back, getattr(call, key)) for key in ("files", "scope", "hide")}
    defaults = replace(call, title=None, background=call.task.strip(), **paths)
    return Member(replace(defaults, **given), own_limit, frozenset(given))


def _seen_from(back: str, paths: Sequence[str]) -> tuple[str, ...]:
    return tuple(
        path if back == "." or path.startswith("~/") else os.path.join(back, path) for path in paths
    )


def with_the_calls_checks(plan: Plan, member: Member, call: Request) -> Plan:
    """A suite or a holdout that is for all members runs in the call's folder, and not in each's."""
    folder = real_folder(Path(os.path.expanduser(call.workdir)))
    for key in {"suite", "holdout"} - member.own_options:
        check = getattr(plan, key)
        if check and getattr(call, key) and folder.is_relative_to(plan.root):
            directory = "/".join(folder.relative_to(plan.root).parts)
            plan = replace(plan, **{key: replace(check, directory=directory)})
    return plan


def _in_order(members: Mapping[str, Member], call: Request) -> list[str]:
    """As they were written, as far as that puts dependencies first."""
    needs = {name: one.request.after[len(call.after) :] for name, one in members.items()}
    for name, earlier in needs.items():
        # A bare word, such as "add", may also be the start of some task's id.
        if unknown := [one for one in earlier if one not in members and not re.fullmatch(_ID, one)]:
            with about(repr(name)):
                raise UsageError(
                    f"`after` has {one_line(unknown[0], 100)!r}, which is no member's name. Give "
                    f"the id of a task, or one of: {listing(members, 20)}."
                )
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        with about(repr(cycle[0])):
            raise UsageError(
                f"`after` goes in a cycle: {' after '.join(cycle)}. Take one of those out."
            ) from None
    order: dict[str, None] = {}

    def place(name: str) -> None:
        if name in members and name not in order:
            for earlier in needs[name]:
                place(earlier)
            order[name] = None

    for name in members:
        place(name)
    return list(order)
