"""The arguments and options that several commands share."""

import sys
from typing import TYPE_CHECKING, Any

import click

from pibridge.errors import PibridgeError, UsageError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_LONGEST_INPUT = 1_000_001
_LONGEST_LIST = 6_000_000
_HAS_READ_INPUT = "pibridge.has_read_input"


class _Duration(click.ParamType[float]):
    name = "time"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        from pibridge.config.parsing import parse_duration

        try:
            return value if isinstance(value, float) else parse_duration(value)
        except UsageError as error:
            raise UsageError(f"{param.opts[0] if param else 'time'}: {error}") from None


class _TaskId(click.ParamType[str]):
    name = "id"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return str(value)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        from pibridge.supervisor import queries
        from pibridge.system.text import one_line

        try:
            known = queries.known_ids(incomplete)
        except PibridgeError:
            return []
        return [CompletionItem(name, help=one_line(what, 80)) for name, what in known.items()]


class _Text(click.ParamType[str]):
    """Text, or `-` for standard input: an argument cannot be as long as a task may be."""

    name = "text"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if value != "-" or (ctx and ctx.resilient_parsing):
            return str(value)
        if ctx:
            ctx.meta[_HAS_READ_INPUT] = True
        read = sys.stdin.buffer.read(_LONGEST_INPUT + 3)
        return read.decode("utf-8-sig", "surrogateescape")


def name_of(path: str) -> str:
    return "Standard input" if path == "-" else path[:300]


def text_of(path: str, what: str) -> str:
    """Of a file or, for `-`, of standard input."""
    name = name_of(path)
    if path == "-" and click.get_current_context().meta.get(_HAS_READ_INPUT):
        raise UsageError(
            f"Standard input cannot hold both the task and the {what}. Put one in a file."
        )
    try:
        with click.open_file(path, encoding="utf-8-sig") as file:
            text: str = file.read(_LONGEST_LIST + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the {what} {name}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > _LONGEST_LIST:
        raise UsageError(f"{name} is over {_LONGEST_LIST:,} characters. Give a shorter {what}.")
    if "\0" in text:
        raise UsageError(f"{name} holds NUL bytes. Save it as UTF-8 text.")
    return text


def lines_of(path: str) -> list[str]:
    """Those that are not blank."""
    return [item for line in text_of(path, "list").split("\n") if (item := line.strip())]


class DispatchCommand(click.Command):
    """Takes `--async=true` and `--async=false` for the flag, as pi-bridge does."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        flags = [a for a in args[:end] if a != "--async=false"]
        flags = ["--async" if a == "--async=true" else a for a in flags]
        return super().parse_args(ctx, [*flags, *args[end:]])


DURATION, TASK_ID, TEXT = _Duration(), _TaskId(), _Text()
PATH = click.Path(readable=False)  # for completion: the supervisor does the checking

task_id = click.argument("task_id", metavar="ID", type=TASK_ID)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
wait = click.option("--wait", type=DURATION, help="Wait at most this long, such as 90s or 5m.")
detach = click.option("--async", "detach", is_flag=True, help="Return at once; the task goes on.")
everywhere = click.option("--all", "everywhere", is_flag=True, help="Every repository's tasks.")
edit_tests = click.option(
    "--edit-tests", is_flag=True, help="Accept edits to existing tests and their configuration."
)
