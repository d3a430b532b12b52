"""How a check, an attempt or a merge came out, and what it cost."""

from typing import Any, NamedTuple, Self

from msgspec.structs import force_setattr, replace

from pibridge.model import Value
from pibridge.model.change import Finding
from pibridge.model.request import Check
from pibridge.model.status import Status

# Ends the reason of a task whose verify command names no test.
CORRECT_THE_COMMAND = "Correct the command."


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


class TestResults(Value):
    """How the tests of one run came out. Many runners name only some, and count the others."""

    runners: tuple[str, ...] = ()  # whose results were read; none if nothing could be
    passed: tuple[str, ...] = ()  # two tests may have one name
    failed: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()  # or marked as expected to fail
    errors: tuple[str, ...] = ()  # what failed outside any test, such as a file that did not load
    other_failures: tuple[str, ...] = ()  # parts of tests, groups of tests, and steps of a build
    unnamed_passes: int = 0
    unnamed_failures: int = 0
    unnamed_skips: int = 0
    is_counted: bool = True  # or the numbers say only that some tests ran
    stopped_early: bool = False  # a failure kept other tests from running
    problem: str = ""  # why some results could not be read
    outputs: dict[str, str] = {}  # in a suite: what each failed program printed, and the whole run

    def __hash__(self) -> int:
        return hash((self.runners, self.failed))

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)

    @property
    def passes(self) -> int:
        return len(self.passed) + self.unnamed_passes

    @property
    def failures(self) -> int:
        return len(self.failed) + len(self.errors) + self.unnamed_failures

    @property
    def skips(self) -> int:
        return len(self.skipped) + self.unnamed_skips

    @property
    def ran(self) -> int:
        return self.passes + len(self.failed) + self.unnamed_failures

    @property
    def none_ran(self) -> bool:
        """A test runner was started, and found nothing to run."""
        return bool(self.runners) and not self.ran and not self.errors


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
    tests: TestResults = TestResults()
    regenerated: tuple[str, ...] = ()  # `setup` writes these over, and the change then fails
    called_a_service: bool = False  # one that runs on this machine, outside its own network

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
    # A run of a holdout, or of a suite with hidden files. A worker is told `reason` and `verdict`.
    withheld: CheckResult | None = None

    def __post_init__(self) -> None:
        """An outcome is stored with its task, and a run may name many thousands of tests."""
        for name, run in (("verdict", self.verdict), ("withheld", self.withheld)):
            if run and run.tests != TestResults():
                force_setattr(self, name, replace(run, tests=TestResults()))


class CheckSensitivity(Value):
    """What is known of a check that passed: whether it says anything about the change."""

    passed_before: bool | None = None
    sees_change: bool | None = None
    new_tests_failed_before: bool | None = None  # the worker's own, on the old code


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


class Review(Value):
    """A second model's reading of an attempt's change. Its objections are among the findings."""

    model: str
    approved: bool = False
    usage: Usage = Usage()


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
    review: Review | None = None
    is_follow_up: bool = False  # someone had to ask for it
    is_excused: bool = False  # its check or its scope was corrected later
    is_rechecked: bool = False  # its status is that of what was there later, whoever wrote that

    @property
    def usage_with_review(self) -> Usage:
        return self.usage + self.review.usage if self.review else self.usage


class EscalationState(NamedTuple):
    model: str
    rework_left: int
    height: int | None  # on the ladder; None for a task that is not on it
    ruled_out: frozenset[str] = frozenset()  # models that could not work, or gave up
