"""The report on one task, fitted to a number of characters, and its ladder in words."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import msgspec

from pibridge.model.request import LearntLadder, SkippedModel
from pibridge.model.results import CheckResult, CheckSensitivity
from pibridge.model.run import CommitJob
from pibridge.model.status import Status
from pibridge.model.task import Task
from pibridge.model.views import TaskView
from pibridge.report import formatting, next_step
from pibridge.report.formatting import Section, fitted, indented
from pibridge.report.next_step import ActionWording
from pibridge.system.text import listing, one_line, tail

# The most that a host is sent. A short diff comes on top of the first two.
SUCCESS_CHARACTERS, FAILURE_CHARACTERS, NEWS_CHARACTERS = 800, 3000, 250
REPLY_CHARACTERS = 10_000 - NEWS_CHARACTERS - 1  # a line on what else has ended may follow
_MOST_FINDINGS = 10
BLIND = (
    "Warning: verify does not test this change. It still passes with the changed files made "
    "unusable."
)


def task_report_limit(task: Task) -> int:
    if task.status is Status.ANSWERED:
        return REPLY_CHARACTERS
    return (
        SUCCESS_CHARACTERS
        if task.status in (Status.MERGED, Status.VERIFIED)
        else FAILURE_CHARACTERS
    )


def task_headline(view: TaskView, now: float) -> str:
    task = view.task
    where = f" on {one_line(task.machine, 70)}" if task.machine else ""
    facts = [one_line(task.model, 80) + where, formatting.duration(task.elapsed(now))]
    facts += [f"{one_line(task.member.item, 60)} in {task.group}"] if task.member else []
    return " · ".join([f"{task.id} {task.status}", *facts, *formatting.spent(view.usage)])


def task_report(
    view: TaskView, wording: ActionWording, now: float, limit: int | None = None
) -> str:
    """With no limit, everything that is stored."""
    first, last = task_headline(view, now), f"Next: {next_step.next_step(view, wording)}"
    return fitted(
        first, task_sections(view, not limit), last, limit, wording.rest.format(id=view.task.id)
    )


def task_sections(view: TaskView, whole: bool) -> Iterator[Section]:
    task = view.task
    if task.live:
        yield Section(f"Now: {formatting.activity(view) or task.status}")
        yield Section(_trail(task))
        yield from (
            Section(f"Note: {note}") for note in (*ladder_notes(task.plan.route), *placing(task))
        )
        return
    if is_blind(task):
        yield Section(BLIND, weight=20)
    yield Section(indented(_reason(view)).lstrip(), weight=20 if task.asks else 4)
    if view.kept_in:
        yield Section(
            f"The worker's edits are in no ref. They are kept in: {view.kept_in}", weight=20
        )
    yield Section(_files(task), weight=3)
    if (part := task.run.merge.part) and task.status is not Status.MERGED:
        yield Section(f"Tried to merge only: {listing(sorted(part.change.paths))}", weight=10)
    if task.merges.left_out:
        yield Section(f"Left out, and kept in its ref: {listing(task.merges.left_out)}", weight=10)
    if task.result and task.result.protected:
        yield Section(f"Protected files edited: {listing(task.result.protected, 50)}", weight=3)
    if task.worker.commands:
        shown = task.worker.commands if whole else task.worker.commands[-3:]
        ran = "; ".join(one_line(command, 300 if whole else 60) for command in shown)
        yield Section(f"Ran: {'…; ' * (len(shown) < len(task.worker.commands))}{ran}")
    if task.verification.verdict:
        yield from _verdict(task, task.verification.verdict, whole)
    if task.verification.withheld:
        yield from _withheld(task.verification.withheld)
    if task.review and task.review.approved:
        yield Section(f"Review: approved by {one_line(task.review.model, 80)}", weight=10)
    if task.plan.suite and task.verification.suite and task.verification.suite.passed:
        yield Section(f"Suite: `{one_line(task.plan.suite.command, 100)}` passed", weight=10)
    yield Section(_trail(task), weight=2)
    for note in _notes(view):
        yield Section(f"Note: {one_line(note, 2000)}", weight=2)
    if task.worker.outputs:
        yield Section(f"Output kept in: {listing(task.worker.outputs)}", weight=3)
    if answer := words_of(task):
        label = (
            "Answer (the worker's own claim)"
            if task.status is Status.ANSWERED
            else "Worker's claim"
        )
        is_long = len(answer.splitlines()) > 1
        yield Section(f"{label}:\n{indented(answer)}" if is_long else f"{label}: {answer}")
    yield diff_section("Diff", view.diff)


def diff_section(heading: str, diff: str) -> Section:
    """Git starts each line of the worker's with a mark, so none can pass for one of ours."""
    return Section(diff and f"{heading}:\n{diff}", weight=1000)


def words_of(task: Task) -> str:
    """The worker's last words, but for a question, which the task's reason has."""
    answer = (
        task.worker.answer.rpartition("QUESTION:")[0].rstrip("*_`#> ")
        if task.asks
        else task.worker.answer
    )
    return answer.strip()


def _reason(view: TaskView) -> str:
    """A refusal is about a moment that may have passed."""
    task = view.task
    if not task.run.refusal:
        return task.reason
    is_committed = view.presence and view.presence.state == "committed"
    is_past = is_committed and isinstance(task.run.job, CommitJob)
    return task.reason if is_past else f"When last asked: {task.run.refusal}"


def is_blind(task: Task) -> bool:
    is_its_own = bool(
        task.verification.verdict and task.verification.verdict.check == task.plan.check
    )
    return task.verification.sight.sees_change is False and is_its_own


def _files(task: Task) -> str:
    if not task.files:
        return ""
    changes = ", ".join(formatting.file_change(file).replace("\n", "\\n") for file in task.files)
    return f"Files ({len(task.files)}): {changes}"


def verify_result(task: Task, verdict: CheckResult) -> str:
    if verdict.exit_code is None:
        return "ran out of time"
    if not verdict.passed:
        return f"failed, exit {verdict.exit_code}"
    sight = task.verification.sight if verdict.check == task.plan.check else CheckSensitivity()
    if sight.new_tests_failed_before:
        return "passed; the worker's new tests fail on the old code"
    if sight.passed_before:
        so_do_tests = ", as do the worker's tests" * (sight.new_tests_failed_before is False)
        return f"passed; it passed before too{so_do_tests}, so it shows only that nothing broke"
    return "passed" + "; it failed before the change" * (sight.passed_before is False)


def _verdict(task: Task, verdict: CheckResult, whole: bool) -> Iterator[Section]:
    command = one_line(verdict.check.command, 100_000 if whole else 100)
    label = "Suite" if verdict.check == task.plan.suite != task.check else "Verify"
    label += f" on {one_line(verdict.machine, 70)}" if verdict.machine else ""
    yield Section(f"{label}: `{command}` {verify_result(task, verdict)}", weight=10)
    output = verdict.output.strip("\r\n")
    if verdict.passed and not whole:
        output = tail("\n".join([*filter(str.strip, output.splitlines())][-2:]), 160)
    yield Section(indented(output), weight=1 if verdict.passed else 8, keeps_end=True)


def _withheld(run: CheckResult) -> Iterator[Section]:
    label = "Holdout" if run.check.is_holdout else "Suite"
    ending = "passed" if run.passed else "failed. No worker is told this output:"
    yield Section(f"{label}: `{one_line(run.check.command, 100)}` {ending}", weight=10)
    if not run.passed:
        yield Section(indented(run.output.strip("\r\n")), weight=8, keeps_end=True)


def _trail(task: Task) -> str:
    if len(task.attempts) < 2:
        return ""
    each = (f"{'(retry) ' * one.starts_over}{one.model} {one.status}" for one in task.attempts)
    return "Attempts: " + " → ".join(each)


def _notes(view: TaskView) -> Iterator[str]:
    task = view.task
    if task.merges.commit and view.presence and view.presence.has_commit:
        where = f" on the branch {task.merges.commit_branch}" * bool(task.merges.commit_branch)
        yield f"Committed as {task.merges.commit[:12]}{where}."
    if number := task.passed_before_retry:
        kept = f"`pibridge diff {task.id} --attempt {number}`"
        yield f"An attempt before the retry had passed. {kept} prints it, for `git apply`."
    if number := task.rounds.left_by:
        yield f"The files are those of attempt {number}, which failed. Later ones wrote nothing."
    if mixed := task.result and task.result.mixed:
        yield f"In {listing(mixed, 3)}, its diff has lines that others wrote between its rounds."
    if task.rounds.missing and task.change and not task.rounds.earlier:
        yield "It was merged in several rounds. Files and diff show the last; undo takes all."
    yield from task_remarks(task)


def placing(task: Task) -> Iterator[str]:
    if task.stays:
        yield f"It was kept local. {task.stays}"
    if (work := task.run.work) and work.gave_up_on:
        yield f"It went on without its attempt on {work.gave_up_on}, which was out of reach."
    if task.away and not task.live:
        yield (
            f"Its attempt is on {task.away.machine}, and is not made again. `result` fetches it "
            "once it is done and that machine is in reach."
        )
    if task.machine and task.plan.mode == "explore":
        yield "It saw no ignored files, which do not travel."


def task_remarks(task: Task) -> Iterator[str]:
    """The notes that several tasks may have in common."""
    if task.merges.unsettled:
        yield "A merge may be half written. The next look finishes it or takes it back, if it can."
    if task.plan.suite and task.status is Status.VERIFIED and not task.is_on_its_own_branch:
        yield "The suite has not been run. It is, when you merge."
    yield from ladder_notes(task.plan.route)
    yield from placing(task)
    unsaid = [one for one in task.findings if f"- {one}" not in task.shown_reason]
    shown = (one for one in unsaid if one.severity == "minor" or task.status is not Status.FLAGGED)
    yield from (f"Finding ({one.kind}): {one}" for one in islice(shown, _MOST_FINDINGS))
    yield from task.verification.notes
    yield from task.worker.notes
    if task.request.verify and task.request.verify.strip() and not task.plan.check:
        yield "This kind of task merges nothing, so its verify command was not run."
    if task.worker.level == "none" and task.plan.mode == "implement":
        yield "It ran with no sandbox."


def ladder_arrows(ladder: Iterable[str]) -> str:
    return " → ".join(ladder)


def ladder_as_settings(ladder: Sequence[str]) -> list[str]:
    """Lines for config.toml. A JSON string is a TOML string too."""
    first, rungs = (msgspec.json.encode(one).decode() for one in (ladder[0], ladder))
    return [f"default_model = {first}", "escalation = " + rungs.replace('","', '", "')]


def ladder_notes(route: LearntLadder | None) -> Iterator[str]:
    if not route:
        return
    yield from map(_why_skipped, route.skipped)
    if route.checking:
        yield f"{route.checking} is skipped as a rule. It has a turn now and then, as in this task."
    elif route.ladder != tuple(model for model in route.written if model in route.ladder):
        yield (
            "Reordered the ladder, since this has been cheaper here: "
            f"{ladder_arrows(route.ladder)}."
        )


def _why_skipped(skip: SkippedModel) -> str:
    measure = "time" if skip.by_time else "cost"
    return (
        f"Skipped {skip.model}, which does not pay here: it passed {skip.passed} of {skip.tried}, "
        f"at {skip.share:.0%} of the {measure} of {skip.compared_with}."
    )
