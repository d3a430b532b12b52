"""What a caller asks for, and the plan that it is resolved into."""

from typing import Literal

from msgspec.structs import asdict, replace

from pibridge.model import Value
from pibridge.model.change import FindingKind, MergeTarget

Mode = Literal["implement", "explore"]
MergeMode = Literal["apply", "commit", "hold"]
Where = Literal["auto", "local", "cluster"]
Thinking = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]

MAX_REWORK = 3
NO_REVIEWER = "none"


class ChatOrigin(Value):
    """The message in a group chat that asked for a task."""

    group: int
    message: str


class Request(Value):
    """What the caller asked for. None leaves the choice to the profile or the configuration."""

    task: str
    workdir: str = "."
    mode: Mode | None = None
    model: str | None = None
    thinking: Thinking | None = None
    files: tuple[str, ...] = ()
    constraints: str | None = None
    verify: str | None = None
    scope: tuple[str, ...] = ()
    rework: int | None = None
    escalate: bool = True
    merge: MergeMode = "apply"
    edit_tests: bool = False
    after: tuple[str, ...] = ()
    profile: str | None = None
    max_cost: float | None = None
    timeout_ms: int | None = None
    include_context: bool = True
    title: str | None = None
    suite: str | None = None
    best_of: int | None = None
    where: Where = "auto"
    origin: ChatOrigin | None = None
    material: str = ""  # what came with the task, and is not the asker's own words
    holdout: str | None = None
    hide: tuple[str, ...] = ()
    reproduce: bool = False
    reviewer: str | None = None
    background: str = ""  # what every member of its plan is told

    @property
    def shown_title(self) -> str:
        """With no title, the start of the text: short enough for the subject of a commit."""
        if given := " ".join((self.title or "").split()):
            return given
        line = " ".join(self.task[:1000].strip().partition("\n")[0].split())
        return line if len(line) <= 72 else line[:71] + "…"


class Check(Value):
    """A verify command, and its directory below the repository root."""

    command: str
    directory: str = ""
    without: tuple[str, ...] = ()  # the hidden files, as patterns. It is run with those taken away
    is_holdout: bool = False  # no worker is told its command or its output


class SkippedModel(Value):
    """A rung that does not pay, and what is known of it."""

    model: str
    tried: int
    passed: int
    compared_with: str
    share: float  # of what an attempt by that model takes
    by_time: bool = False  # and not by money, for want of a price


class LearntLadder(Value):
    """What `learn` made of the ladder."""

    written: tuple[str, ...]
    ladder: tuple[str, ...]
    skipped: tuple[SkippedModel, ...] = ()
    checking: str | None = None  # a rung that is skipped as a rule, and has a turn this time


class Plan(Value):
    """A request resolved at dispatch. A worker is judged by this, and cannot reach it.

    Paths are relative to `root`, with forward slashes. Models are `provider/id`.
    """

    root: str
    mode: Mode
    model: str
    timeout: float
    pi: tuple[str, ...]
    spellings: tuple[str, ...] = ()  # other ways to write `root`, such as ~/project
    directory: str = ""
    branch: str | None = None
    check: Check | None = None
    scope: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    brief: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    setup: str | None = None
    setup_inputs: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    collect: tuple[str, ...] = ()
    throwaway: bool = False  # it needs a worktree, though only its answer and outputs are kept
    ladder: tuple[str, ...] = ()
    fallback: tuple[str, ...] = ()
    rework: int = 0
    repository: str | None = None  # the git directory with its refs, which may outlast `root`
    suite: Check | None = None
    learns: bool = False  # past tasks are to decide its ladder, just before it starts
    route: LearntLadder | None = None  # the ladder that they have decided
    trial: str | None = None  # the commit that it is to make again, without seeing it
    elsewhere: tuple[str, ...] = ()  # those of its models that only other machines have
    cluster_setup: str | None = None
    confined: bool = False  # a chat's question: its worker sees no file that git ignores
    allow: tuple[FindingKind, ...] = ()
    from_ref: bool = False  # `repair` made it from the task's ref alone, which holds no check
    holdout: Check | None = None
    hide: tuple[str, ...] = ()  # as in .gitignore
    reproduce: bool = False
    reviewer: str | None = None
    format: str | None = None

    def check_of(self, command: str) -> Check:
        """For a verify command that is given later."""
        return Check(command, self.directory, self.hide)

    @property
    def withholds(self) -> bool:
        """Whether it is judged by something that no worker may see."""
        return bool(self.holdout or self.hide)

    @property
    def has_worktree(self) -> bool:
        return self.mode == "implement" or self.throwaway

    @property
    def only_measures(self) -> bool:
        """Whether its result is only counted: never merged, continued or held against anyone."""
        return self.trial is not None

    @property
    def isolated(self) -> bool:
        """Whether the worker must see neither the checkout nor any history after its base."""
        return self.trial is not None

    @property
    def reference_commit(self) -> str | None:
        """A commit that is known to solve the task. The worker starts from its parent."""
        return self.trial

    @property
    def fails_on_base(self) -> bool:
        """Whether the check is known to fail without the change, so need not be run there."""
        return self.trial is not None

    @property
    def place(self) -> MergeTarget:
        return MergeTarget(self.root, self.branch, self.spellings)

    def at(self, place: MergeTarget | None) -> "Plan":
        return replace(self, **asdict(place)) if place else self
