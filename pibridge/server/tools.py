"""The tools as hosts see them, and reading a call's arguments as clients really send them.

Every byte of a tool's declaration is in a supervising model's context on each turn.

Some models fill in every argument, with an empty value for those that they do not mean. The rules
for reading follow from each argument's declaration, so a new argument needs none of its own.
"""

from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType, field

from pibridge.config import Settings
from pibridge.config.parsing import explain
from pibridge.errors import UsageError
from pibridge.model.best_of import MAX_TRIES, MIN_TRIES
from pibridge.model.request import MAX_REWORK, MergeMode, Mode, Thinking, Where
from pibridge.system.text import listing, one_line

INSTRUCTIONS = (
    "Delegate to cheaper models when a task is bounded, a command can check it, and briefing takes "
    "less than doing it, above all when several can run at once. Only work that passed the command "
    "is merged. Do tiny or subtle edits yourself. "
    "Give each task its own scope and a verify command that fails now. Make one call: with each "
    "for one change in many places, with tasks for different ones. If it runs out of time, wait "
    "with pi_result and a long waitMs. Evidence comes from git; the worker's summary is only a "
    "claim."
)
REPORT_PATH = ":report"
MOST_SCHEMA_BYTES = 7000


def _about(text: str, **limits: Any) -> Meta:
    return Meta(description=text, **limits)


# Some providers take no object without properties. `supervisor.plans` reads a member.
_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}
_MEMBER = {
    "type": "object",
    "properties": {"name": _TEXT, "task": _TEXT, "verify": _TEXT, "scope": _TEXTS, "after": _TEXTS},
}


class Arguments(Struct, forbid_unknown_fields=True, rename="camel"):
    pass


class Execute(Arguments):
    task: Annotated[str, _about("What to do. The worker sees none of your conversation.")] = ""
    workdir: Annotated[str, _about("Absolute path. Default: the server's.")] = ""
    each: (
        Annotated[
            list[str],
            _about(
                "A task per item, as a group. {} is the item in task, title, paths and commands, "
                "quoted for you."
            ),
        ]
        | UnsetType
    ) = UNSET
    tasks: Annotated[
        list[Any],
        _about(
            "Different tasks as a group, each with any of these options; after may hold names. "
            "The call gives background and defaults.",
            extra_json_schema={"items": _MEMBER},
        ),
    ] = []
    best_of: (
        Annotated[
            int,
            _about("Tries at once; the first to pass merges.", ge=MIN_TRIES, le=MAX_TRIES),
        ]
        | UnsetType
    ) = UNSET
    title: Annotated[str, _about("For lists and commit subjects.")] = ""
    mode: Annotated[Mode, _about("explore is read-only, and gives an answer.")] | UnsetType = UNSET
    model: str = ""
    thinking: Thinking | UnsetType = UNSET
    files: Annotated[list[str], _about("To read first.")] = []
    constraints: str = ""
    verify: Annotated[str, _about("Shell command that must exit 0 to merge.")] = ""
    suite: Annotated[str, _about("Broad check. It may fail, but not get worse.")] = ""
    holdout: Annotated[str, _about("Second command that must pass. No worker sees it.")] = ""
    hide: Annotated[list[str], _about("Paths that exist only for holdout and suite.")] = []
    reproduce: Annotated[bool, _about("It must add a test that fails on the old code.")] = False
    reviewer: Annotated[str, _about("Model that must approve the diff, or none.")] = ""
    scope: Annotated[list[str], _about("The only paths it may change; * and ** work.")] = []
    rework: Annotated[int, _about("Retries after a failure.", ge=0, le=MAX_REWORK)] | UnsetType = (
        UNSET
    )
    escalate: Annotated[bool, _about("Rework on a stronger model.")] = True
    merge: Annotated[MergeMode, _about("apply leaves uncommitted edits.")] = "apply"
    edit_tests: Annotated[bool, _about("It may change existing tests.")] = False
    after: Annotated[list[str], _about("Ids that must be merged first.")] = []
    profile: Annotated[str, _about("Extra tools:")] = ""
    where: Annotated[Where, _about("auto: here, then the cluster.")] = "auto"
    max_cost: (
        Annotated[float, _about("USD, for a group in all. Default: 5 a task.")] | UnsetType
    ) = UNSET
    timeout_ms: Annotated[int, _about("Per attempt. Default 600000.", ge=1000)] | UnsetType = UNSET
    include_context: Annotated[bool, _about("Pass on the repository's brief.")] = True
    async_: Annotated[bool, _about("Return the id at once.")] = field(default=False, name="async")


class Result(Arguments):
    # Declared a string, as in the other tools, so that a host that validates lets one id through.
    task_id: str | list[str]
    wait_ms: Annotated[int, Meta(ge=0)] = 0


class ListTasks(Arguments):
    workdir: str = ""


class Steer(Arguments):
    task_id: str
    message: str


class Continue(Arguments):
    task_id: str
    message: str = ""
    model: str = ""
    fresh: Annotated[bool, _about("Start over, without either. Needs no message.")] = False
    verify: Annotated[str, _about("Corrects its check. Needs no message.")] = ""
    scope: list[str] = []


class Cancel(Arguments):
    task_id: str
    discard: bool = False


class Diff(Arguments):
    task_id: str | list[str]
    path: Annotated[str, _about(f"Or {REPORT_PATH}, for the whole report.")] = ""
    offset: Annotated[int, Meta(ge=0)] = 0
    last: Annotated[bool, _about("Only the last follow-up.")] = False


class Merge(Arguments):
    task_id: str | list[str]
    verify: Annotated[str, _about("In place of the task's own command.")] = ""
    suite: str = ""
    holdout: str = ""
    edit_tests: Annotated[bool, _about("Accept its edits to tests.")] = False
    undo: Annotated[bool, _about("Take it back out instead.")] = False
    only: Annotated[list[str], _about("Merge or undo only these paths.")] = []
    except_: list[str] = field(default=[], name="except")
    here: Annotated[bool, _about("On the branch now in use.")] = False
    commit: Annotated[bool, _about("Commit merged tasks instead, one commit each.")] = False
    branch: Annotated[str, _about("Commit to this new branch. Takes held tasks too.")] = ""
    message: Annotated[str, _about("For one commit of them all.")] = ""
    with_: Annotated[list[str], _about("The user's own files to commit too.")] = field(
        default=[], name="with"
    )


class Tool(NamedTuple):
    description: str
    arguments: type[Arguments]
    hints: dict[str, bool]  # those that differ from MCP's defaults: destructive, and open-world


_READS = {"readOnlyHint": True, "openWorldHint": False}
_WRITES = {"readOnlyHint": False, "destructiveHint": True}

TOOLS = {
    "pi_execute": Tool(
        "Hand bounded tasks to cheaper models. Each works on a snapshot of the checkout, and is "
        "merged only if verify passes. If the call runs out of time, they go on.",
        Execute,
        _WRITES,
    ),
    "pi_result": Tool(
        "Report on tasks or groups, after waiting up to waitMs for all to end. Here, in pi_diff "
        "and in pi_merge, taskId takes several, with commas.",
        Result,
        _READS,
    ),
    "pi_status": Tool("List a repository's tasks.", ListTasks, _READS),
    "pi_steer": Tool("Correct a running task.", Steer, _WRITES | {"destructiveHint": False}),
    "pi_continue": Tool(
        "Follow up a task, or a group's failures. It keeps its conversation and changes.",
        Continue,
        _WRITES,
    ),
    "pi_cancel": Tool(
        "Stop a task or group. Changes are kept unless discarded.",
        Cancel,
        _WRITES | {"idempotentHint": True, "openWorldHint": False},
    ),
    "pi_diff": Tool("Show changes, a page at a time.", Diff, _READS),
    "pi_merge": Tool(
        "Verify ended tasks with the checkout and merge them; or undo, or commit.", Merge, _WRITES
    ),
}


def definitions(settings: Settings) -> list[dict[str, Any]]:
    """The tools in MCP's wire form, naming the user's models and profiles as far as they fit."""
    tools = [
        {
            "name": name,
            "description": tool.description,
            "inputSchema": _schema(tool.arguments),
            "annotations": tool.hints,
        }
        for name, tool in TOOLS.items()
    ]
    room = MOST_SCHEMA_BYTES - len(_ascii_json(tools))
    execute: Any = tools[0]
    if names := settings.model_names():
        default = (
            f" Default: {one_line(settings.default_model, 60)}." if settings.default_model else ""
        )
        text = f" Models: {_within(names, room // 2)}.{default}"
        execute["description"] += text
        room -= len(_ascii_json(text))
    profiles = settings.all_profiles()
    described = [
        f"{name} ({one.description})" if one.description else name for name, one in profiles.items()
    ]
    fits = len(_ascii_json(", ".join(described))) < room - 10
    choices = _within(described if fits else list(profiles), room - 10)
    execute["inputSchema"]["properties"]["profile"]["description"] += f" {choices}."
    return tools


def _within(names: list[str], room: int) -> str:
    most = min(len(names), room)
    while most and len(_ascii_json(listing(names, most))) > room:
        most -= 1
    return listing(names, most)


def _ascii_json(value: object) -> str:
    import json

    return json.dumps(value, separators=(",", ":"))


def declaration(arguments: type[Arguments]) -> dict[str, Any]:
    """The arguments as a JSON schema in which each has one type: some providers take no other."""
    _, found = msgspec.json.schema_components([arguments])
    schema: dict[str, Any] = found[arguments.__name__]
    for spec in schema["properties"].values():
        if "anyOf" in spec:
            spec |= spec.pop("anyOf")[0]
        if "enum" in spec:
            spec["type"] = "string"
    return schema


def _schema(arguments: type[Arguments]) -> dict[str, Any]:
    schema = declaration(arguments)
    del schema["title"]
    for spec in schema["properties"].values():
        if not spec.get("default"):
            spec.pop("default", None)
        # A host that validates would refuse the 0 that stands for "left out".
        spec.pop("minimum", None)
    if not schema["required"]:
        del schema["required"]
    return schema


def parse_arguments(name: str, given: dict[str, Any]) -> Arguments:
    if name not in TOOLS:
        raise UsageError(f"There is no tool {name[:60]!r}. Use one of: {', '.join(TOOLS)}.")
    kind = TOOLS[name].arguments
    schema = declaration(kind)
    meant = dict(given)  # unknown arguments stay, to be refused by name
    for key, declared in schema["properties"].items():
        if key not in given:
            continue
        meant[key] = _reshaped(given[key], declared["type"])
        if _stands_for_nothing(meant[key], declared):
            if key in schema["required"]:
                raise UsageError(f"{name}: `{key}` is empty, and it is required. Give it a value.")
            del meant[key]
    try:
        return msgspec.convert(meant, kind, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"{name}: {explain(error, kind, noun='argument')}") from None


def task_ids(given: str | list[str]) -> list[str]:
    """The ids in a list, or in a text that separates them with commas or spaces."""
    entries = _list_in(given) if isinstance(given, str) else given
    return " ".join(map(str, filter(None, entries))).replace(",", " ").split()


def asks_to_commit(given: Merge) -> bool:
    """Refuses arguments that belong to another use of the tool, rather than ignore them."""
    is_commit = bool(given.commit or given.branch or given.message or given.with_)
    for_merging = given.verify or given.holdout or given.edit_tests or given.here
    if is_commit and (for_merging or given.undo or given.only or given.except_):
        raise UsageError(
            "pi_merge: a commit takes only `taskId`, `branch`, `message` and `with`. Merge or "
            "undo in a call of its own first."
        )
    if is_commit and not (given.commit or given.branch):
        name = "message" if given.message else "with"
        raise UsageError(f"pi_merge: `{name}` is for a commit. Add `commit`, or leave it out.")
    return is_commit


def _reshaped(value: object, declared_type: str) -> object:
    """A string where a list is declared becomes a list, and a list of one becomes its string."""
    if isinstance(value, str) and value and declared_type == "array":
        value = _list_in(value)
    if not isinstance(value, list):
        return value
    entries = [entry for entry in value if entry not in (None, "")]
    return entries[0] if len(entries) == 1 and declared_type == "string" else entries


def _list_in(text: str) -> list[Any]:
    try:  # models often send a list as its JSON text
        return msgspec.json.decode(text, type=list[str | dict[str, Any] | None])
    except msgspec.DecodeError:
        return [text]


def _stands_for_nothing(value: object, declared: dict[str, Any]) -> bool:
    """Whether a value only means that the argument was left out.

    Zero counts as left out where it is below the declared minimum, and so could mean nothing else.
    An empty list counts as left out only where the list has a default.
    """
    if value == [] and declared["type"] == "array":
        return "default" in declared
    return value in (None, "", []) or (declared.get("minimum", 0) > 0 and _is_zero(value))


def _is_zero(value: object) -> bool:
    try:
        return msgspec.convert(value, float, strict=False) == 0
    except msgspec.ValidationError:
        return False
