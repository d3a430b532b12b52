"""What a runner tells a job, what the job writes in its journal, and how trees travel.

Both ends run the same release, so these are no stored format. Trees go as git packs. No commit
travels, and so no history.
"""

from collections.abc import Collection

from pibridge.attempt.spec import AttemptSpec, StartingTree
from pibridge.errors import SetupError
from pibridge.git.command import Git
from pibridge.model import Value
from pibridge.model.request import Check, Plan
from pibridge.model.results import AttemptResult, CheckResult, Usage
from pibridge.model.task import EntryKind, Level

# The files of a job that a runner writes, and then those that it reads.
CONVERSATION, CANCEL, BUDGET = "conversation", "cancel", "budget"
SESSION, RESULT = "session", "result"

MAX_BYTES = 1_000_000_000


def numbered(kind: str, number: int) -> str:
    """The name of a `command`, of the `pack` that goes with it, or of a `steer`."""
    return f"{kind}-{number}"


class JobConfig(Value):
    """All that holds for the whole of a job."""

    project: str  # names the user's checkout among all that the machine has seen
    algorithm: str  # of its object ids
    ignores: bytes  # the rules that the user has outside the tree
    plan: Plan  # with the `setup` that makes up for ignored files
    verify_timeout: float
    shell: str | None
    needs_sandbox: bool


class _Tagged(Value, tag=True):
    pass


class Prepare(_Tagged):
    """Set the project up, and try the check if there is one."""

    base: str
    check: Check | None


class Verify(_Tagged):
    base: str
    tree: str
    check: Check
    is_suite: bool


class Work(_Tagged):
    order: AttemptSpec
    start: StartingTree
    folder: str | None  # that the conversation's paths lead to


Command = Prepare | Verify | Work


def trees_of(command: Command) -> list[str]:
    match command:
        case Prepare():
            return [command.base]
        case Verify():
            return [command.base, command.tree]
        case Work():
            return [command.start.base.tree, command.start.tree]


class Logged(_Tagged):
    kind: EntryKind
    text: str


class Doing(_Tagged):
    activity: str
    usage: Usage | None


class Heard(_Tagged):
    steers: int


class WorkerEnded(_Tagged):
    usage: Usage


class Prepared(_Tagged):
    level: Level
    verdict: CheckResult | None


class Verified(_Tagged):
    verdict: CheckResult


class Worked(_Tagged):
    result: AttemptResult
    tree: str | None  # if a worker has left one
    folder: str | None  # if there is a conversation


class Failed(_Tagged):
    reason: str


Answer = Prepared | Verified | Worked | Failed
Event = Logged | Doing | Heard | WorkerEnded | Answer


def make_pack(git: Git, wanted: Collection[str], known: Collection[str]) -> bytes:
    """All of the `wanted` trees that is in none of the `known`. We need not have those."""
    shared = filter(None, git.resolve_all(*known)) if known else ()
    question = "".join([*(f"{tree}\n" for tree in wanted), *(f"^{tree}\n" for tree in shared)])
    size = git.text("rev-list", "--objects", "--disk-usage", "--stdin", input=question.encode())
    refuse_large_pack(int(size))
    return git.run("pack-objects", "--revs", "--stdout", "--quiet", input=question.encode()).stdout


def refuse_large_pack(size: int) -> None:
    if size > MAX_BYTES:
        raise SetupError(f"{size / 1e6:,.0f} MB would have to travel, and the limit is 1 GB.")


def take_pack(git: Git, pack: bytes, *, strict: bool) -> None:
    """`strict` refuses what git itself would never make, such as a tree with `.git` or `..`."""
    is_small = int.from_bytes(pack[8:12]) < 100  # in objects. Many small packs slow git down
    command = ("unpack-objects", "-q") if is_small else ("index-pack", "--stdin")
    git.run(*command, *["--strict"] * strict, input=pack)
