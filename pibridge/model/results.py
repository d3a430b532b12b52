"""How a check, an attempt or a merge came out, and what it cost."""

from typing import NamedTuple

from pibridge.model import Value
from pibridge.model.change import Finding
from pibridge.model.request import Check
from pibridge.model.status import Status


class Usage(Value):
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    unpriced: bool = False  # some tokens came from a model that Pi has no price for
    incomplete: bool = False  # some work was not counted at all

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cost + other.cost,
            self.unpriced or other.unpriced,
            self.incomplete or other.incomplete,
        )

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Budget(NamedTuple):
    dollars: float  # that may still be spent
    reason: str  # for the task's ending, once they are gone


class CheckResult(Value):
    """One run of a check. `exit_code` is None when it ran out of time."""

    check: Check
    exit_code: int | None
    output: str
    seconds: float = 0.0
    rewrote: tuple[str, ...] = ()  # tracked files that the command itself changed
    in_setup: bool = False  # `setup` failed on this tree, so the command never ran
    flaky: bool = False  # it passed, and had failed with nothing different
    machine: str | None = None  # where it ran, if not here

    @property
    def passed(self) -> bool:
        return self.exit_code == 0


class SuiteResult(Value):
    """How the suite's tests came out, against the checkout without the change."""

    new_failures: tuple[str, ...] = ()  # they passed, and now fail or are missing
    old_failures: tuple[str, ...] = ()
    passed: bool = False  # outright, and so nothing was compared


class Outcome(Value):
    """How an attempt or a merge came out."""

    status: Status
    reason: str = ""
    verdict: CheckResult | None = None
    notes: tuple[str, ...] = ()
    final: bool = False  # no rework could mend it
    context_full: bool = False  # the conversation is more than its model can take
    suite: SuiteResult | None = None
    stalled: bool = False  # the time ran out because the model's server was silent


class CheckSensitivity(Value):
    """What is known of a check that passed: whether it says anything about the change."""

    passed_before: bool | None = None
    sees_change: bool | None = None


class AttemptResult(Value):
    """What an attempt hands back, beside the change that it saved."""

    outcome: Outcome
    answer: str = ""
    usage: Usage = Usage()
    commands: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    sight: CheckSensitivity = CheckSensitivity()
    is_workers_ending: bool = False  # the outcome is how the worker stopped, and no judgement
    bulk: tuple[Finding, ...] = ()  # another machine names what it left out of the change


class Attempt(Value):
    model: str
    status: Status
    usage: Usage = Usage()
    seconds: float = 0.0
    reason: str = ""
    context_full: bool = False
    stalled: bool = False
    starts_over: bool = False  # the first after a `retry`
    machine: str | None = None  # where it ran, if not here
    came_late: bool = False  # its worker finished there, after the run had ended here


class EscalationState(NamedTuple):
    model: str
    rework_left: int
    height: int | None  # on the ladder; None for a task that is not on it
    ruled_out: frozenset[str] = frozenset()  # models that could not work, or gave up
