"""The report on a group: one line of counts, then only the members that need attention.

Members that ended in the same way are told together, though each names its own item.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from pibridge.model.run import Reader
from pibridge.model.status import FAILED, LIVE, SUCCESS, Status
from pibridge.model.task import Task
from pibridge.model.views import GroupView, TaskView
from pibridge.report import formatting
from pibridge.report.formatting import Section, fitted, indented
from pibridge.report.next_step import ActionWording, next_step_for_group
from pibridge.report.task import (
    BLIND,
    FAILURE_CHARACTERS,
    REPLY_CHARACTERS,
    diff_section,
    is_blind,
    task_headline,
    task_remarks,
    task_sections,
)
from pibridge.system.text import listing, one_line, tail, without_noise

_MOST_FOLDS, _MOST_NOTES, _MOST_NAMES = 10, 4, 6
_OUTPUT_LINES, _OUTPUT_CHARACTERS = 12, 600
_NOTE_START = 40  # characters, which say what a note is about
_BAR = 20
_PRESENCES = {
    "gone": "gone from the checkout",
    "partly_gone": "partly gone from the checkout",
    "committed": "committed on this branch",
    "unknown": "merged, and git cannot say if they are still there",
}
_ORDER = sorted(Status, key=lambda status: (status not in SUCCESS, status in LIVE))

_ERROR = r"(?i)\b\w{0,40}(error|exception)\b[^\n:]{0,12}: \S.*"
_LINES_COMPARED = 20
_SHORTEST_NAME = 3  # that is looked for inside other words too


def group_state(view: GroupView) -> str:
    if view.live:
        return "running"
    return "paused" if any(one.task.is_paused for one in view.members) else "finished"


def status_counts(view: GroupView) -> str:
    found = Counter(one.task.status for one in view.members)
    return ", ".join(f"{found[status]} {status}" for status in _ORDER if found[status])


def progress_bar(view: GroupView) -> str:
    """Members that have ended, then those that have passed and wait to merge, then the rest."""
    ended = sum(not one.live for one in view.members)
    passed = sum(one.task.status is Status.MERGING for one in view.members)
    full, begun = (_BAR * n // max(len(view.members), 1) for n in (ended, ended + passed))
    return ("█" * full).ljust(begun, "▓").ljust(_BAR, "░") + f" {ended}/{len(view.members)}"


def group_headline(view: GroupView, now: float) -> str:
    size = (
        f"best of {len(view.members)}"
        if view.tries
        else formatting.count(len(view.members), "task")
    )
    facts = [f"{size}: {status_counts(view)}"]
    merged = [one.task for one in view.members if one.task.status is Status.MERGED]
    facts += (
        ["suite passed"]
        if merged and all(t.verification.suite and t.verification.suite.passed for t in merged)
        else []
    )
    facts += [one_line(view.activity, 80)] if view.activity else []
    facts += [formatting.duration(view.elapsed(now)), *formatting.spent(view.usage)]
    return " · ".join([f"{view.id} {group_state(view)}", *facts])


def group_report_limit(view: GroupView) -> int:
    has_answers = any(one.task.status is Status.ANSWERED for one in view.members)
    return REPLY_CHARACTERS if has_answers else FAILURE_CHARACTERS


def needing_attention(view: GroupView, untold: Reader | None = None) -> list[TaskView]:
    """The members that need attention; or of those, the ones that a reader has not heard of."""
    return [one for one in view.members if one.needs_attention and untold not in one.task.run.told]


def group_report(
    view: GroupView,
    wording: ActionWording,
    now: float,
    limit: int | None,
    untold: Reader | None = None,
) -> str:
    """With no limit, every fold and every note, and a line for each member."""
    first, shown = group_headline(view, now), needing_attention(view, untold)
    if winner := view.winner:
        parts = [Section(task_headline(winner, now), weight=20), *task_sections(winner, not limit)]
    else:
        parts = [*_attention(shown, bool(limit))]
        parts += () if view.live else [*_results(view, bool(limit)), *_diffs(view, wording)]
    if not limit:
        lines = (f"{_name(one.task)}: {one.task.status}" for one in view.members)
        parts.append(Section("Members:\n" + indented("\n".join(lines))))
    step = next_step_for_group(view, shown, wording)
    if not parts:
        return f"{first} · {step}" if step else first
    return fitted(first, parts, step and f"Next: {step}", limit, wording.rest.format(id=view.id))


def _attention(views: Sequence[TaskView], is_short: bool) -> Iterator[Section]:
    """Questions, then a pause, then the most common failure."""
    if stopped := [view.task for view in views if view.is_stopped]:
        yield Section(f"Its runner is stopped: {_names(stopped)}", weight=20)
    folds = _folded((view.task for view in views if not view.live), _way_of_ending)
    folds.sort(key=lambda fold: (not fold[0].asks, not fold[0].is_paused, bool(fold[0].blocked_by)))
    shown = folds[: _MOST_FOLDS if is_short else None]
    for fold in shown:
        yield from _fold(fold, max(_OUTPUT_LINES // len(shown), 3))
    if rest := [task for fold in folds[len(shown) :] for task in fold]:
        yield Section(f"{len(rest)} more, in other ways: {_names(rest)}", weight=20)
    if kept := [view.task for view in views if view.kept_in]:
        yield Section(f"Edits in no ref, whose own reports say where: {_names(kept)}", weight=20)


def _way_of_ending(task: Task) -> Hashable:
    return question_of(task) if task.asks else task.blocked_by or failure_signature(task)


def _fold(alike: Sequence[Task], lines: int) -> Iterator[Section]:
    """The first of them stands for all."""
    task = alike[0]
    if task.is_paused:
        yield Section(f"{task.shown_reason} Not started: {len(alike)}.", weight=20)
        return
    yield Section(f"{len(alike)} {task.status}: {_names(alike)}", weight=20)
    yield Section(indented(task.shown_reason), weight=20 if task.asks else 4)
    if task.status is Status.NO_CHANGES and task.worker.answer.strip():
        yield Section(indented(f"Worker's claim: {one_line(task.worker.answer, 200)}"), weight=2)
    if (verdict := task.verification.verdict) and not verdict.passed:
        ending = "\n".join(verdict.output.strip().splitlines()[-lines:])
        yield Section(indented(f"$ {one_line(verdict.check.command, 100)}"), weight=4)
        yield Section(indented(tail(ending, _OUTPUT_CHARACTERS)), weight=4, keeps_end=True)


def _results(view: GroupView, is_short: bool) -> Iterator[Section]:
    """What a reader must know of the members that did well."""
    members = [one.task for one in view.members if one.task.status not in FAILED]
    if blind := [task for task in members if is_blind(task)]:
        yield Section(f"{BLIND} Found for {_names(blind)}.", weight=20)
    for task in (one for one in view.tries if one.status is Status.VERIFIED):
        changes = listing(map(formatting.file_change, task.files), _MOST_NAMES)
        yield Section(one_line(f"{_name(task)}, {task.model}: {changes}", 300), weight=4)
    if edited := [t for t in members if t.status in SUCCESS and t.result and t.result.protected]:
        yield Section(f"Protected files edited by {_names(edited)}.", weight=4)
    yield from _presences(view)
    noted: dict[str, dict[str, str]] = {}  # by how they start: each task's own wording
    for task in sorted(members, key=lambda task: -(task.run.ended or 0)):  # the last is the example
        for note in task_remarks(task):
            start = in_general(note, task)[:_NOTE_START]
            noted.setdefault(start, {})[task.id] = note
    notes = sorted(noted.values(), key=len, reverse=True)
    for alike in notes[: _MOST_NOTES if is_short else None]:
        whose, note = next(iter(alike.items()))
        if len(alike) > 1:
            example = f", such as {whose}" * (len(set(alike.values())) > 1)
            whose = f"{len(alike)} tasks{example}"
        yield Section(f"Note ({whose}): {one_line(note, 2000)}", weight=2)
    if is_short and (more := len(notes[_MOST_NOTES:])):
        yield Section(
            f"{formatting.count(more, 'more note')}, in the members' own reports.", weight=20
        )
    answered = (task for task in members if task.status is Status.ANSWERED)
    for fold in _folded(answered, lambda task: task.worker.answer.strip()):
        answer = indented(fold[0].worker.answer.strip())
        yield Section(f"Answer of {_names(fold)} (the worker's own claim):\n{answer}")


def _diffs(view: GroupView, wording: ActionWording) -> Iterator[Section]:
    """The members of a template are told apart by their files."""
    if view.members and not view.members[0].task.in_a_plan:
        yield diff_section("Diff", "\n".join(one.diff for one in view.members if one.diff))
    else:
        yield from (diff_section(f"Diff of {_name(one.task)}", one.diff) for one in view.members)
    if unshown := [one.task for one in view.members if one.has_unshown_diff]:
        how = wording.about(view.id)["diff"]
        yield Section(f"Not shown here: {_names(unshown)}. Read those with {how}.", weight=20)


def _presences(view: GroupView) -> Iterator[Section]:
    """Merged members that are simply in the checkout go without saying."""
    merged = [one for one in view.members if one.task.merges.count]
    for state, words in _PRESENCES.items():
        if found := [one.task for one in merged if one.presence and one.presence.state == state]:
            yield Section(f"{len(found)} {words}: {_names(found)}", weight=20)
    if partial := [one.task for one in view.members if one.task.merges.left_out]:
        yield Section(f"{len(partial)} merged in part: {_names(partial)}", weight=20)
    committed = (one.task for one in view.members if one.presence and one.presence.has_commit)
    for fold in _folded(committed, lambda task: task.merges.commit_branch):
        if branch := fold[0].merges.commit_branch:
            yield Section(
                f"{len(fold)} committed on the branch {one_line(branch, 100)}.", weight=20
            )


def _folded(members: Iterable[Task], key: Callable[[Task], Hashable]) -> list[list[Task]]:
    """The largest fold first."""
    folds: dict[Hashable, list[Task]] = {}
    for task in members:
        folds.setdefault(key(task), []).append(task)
    return sorted(folds.values(), key=len, reverse=True)


def _names(members: Iterable[Task]) -> str:
    return listing(map(_name, members), _MOST_NAMES)


def _name(task: Task) -> str:
    return f"{task.id} ({one_line(task.member.item, 60)})" if task.member else task.id


class FailureSignature(NamedTuple):
    status: Status
    exit_code: int | None
    output: str  # the failed command's first error, or else its last lines
    reason: str


def failure_signature(task: Task) -> FailureSignature:
    verdict, reason = task.verification.verdict, in_general(task.shown_reason, task)
    if not verdict or verdict.passed or task.is_paused:
        return FailureSignature(task.status, None, "", reason)
    # Tests have names of their own, so an error's message says more than the lines around it.
    last_lines = verdict.output.strip().splitlines()[-_LINES_COMPARED:]
    gist = first_error(verdict.output) or "\n".join(last_lines)
    return FailureSignature(
        task.status, verdict.exit_code, in_general(tail(gist, 3000), task), reason
    )


def first_error(output: str) -> str | None:
    return found[0] if (found := re.search(_ERROR, output)) else None


def question_of(task: Task) -> str:
    """Questions that differ in a number are different questions."""
    return task.shown_reason.replace(task.member.item, "{}") if task.member else task.shown_reason


def in_general(text: str, task: Task) -> str:
    """Without the task's item, numbers, and the padding that depends on their lengths."""
    item = task.member.item if task.member else ""
    name = posixpath.basename(item.rstrip("/"))
    path = posixpath.splitext(item)[0]
    spellings = (item, path, path.replace("/", "."), name, posixpath.splitext(name)[0])
    for one in filter(None, dict.fromkeys(spellings)):
        if len(one) >= _SHORTEST_NAME:
            text = text.replace(one, "#")
        else:
            text = re.sub(rf"(?<![^\W_]){re.escape(one)}(?![^\W_])", "#", text)
    return re.sub(r"([\W_])\1+", r"\1", re.sub(r"\d+", "#", without_noise(text)))
