"""What a runner tells a job, and what the job writes in its journal.

Both ends run the same release, so these are no stored format.
"""

from pibridge.attempt.order import Order, Start
from pibridge.request import Check, Plan
from pibridge.task import EntryKind, Level, Result, Usage, Verdict
from pibridge.value import Value

# The files of a job that a runner writes, and then those that it reads.
CONVERSATION, CANCEL, BUDGET = "conversation", "cancel", "budget"
SESSION, RESULT = "session", "result"


def numbered(kind: str, number: int) -> str:
    """The name of a `command`, of the `pack` that goes with it, or of a `steer`."""
    return f"{kind}-{number}"


class Terms(Value):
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
    per_test: bool


class Work(_Tagged):
    order: Order
    start: Start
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
    verdict: Verdict | None


class Verified(_Tagged):
    verdict: Verdict
    passed: frozenset[str]
    failed: frozenset[str]


class Worked(_Tagged):
    result: Result
    tree: str | None  # if a worker has left one
    folder: str | None  # if there is a conversation


class Failed(_Tagged):
    reason: str


Answer = Prepared | Verified | Worked | Failed
Event = Logged | Doing | Heard | WorkerEnded | Answer
