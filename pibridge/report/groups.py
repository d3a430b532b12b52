"""The report on a group: one line of counts, then only the members that need attention."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from pibridge.report import figures, likeness, steps, tasks
from pibridge.report.fitting import Part, fitted, indented
from pibridge.report.steps import Voice
from pibridge.status import FAILED, LIVE, SUCCESS, Status
from pibridge.system.text import listing, one_line, tail
from pibridge.task import Reader, Task
from pibridge.views import GroupView, TaskView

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


def state(view: GroupView) -> str:
    if view.live:
        return "running"
    return "paused" if any(one.task.is_paused for one in view.members) else "finished"


def counts(view: GroupView) -> str:
    found = Counter(one.task.status for one in view.members)
    return ", ".join(f"{found[status]} {status}" for status in _ORDER if found[status])


def bar(view: GroupView) -> str:
    """Members that have ended, then those that have passed and wait to merge, then the rest."""
    ended = sum(not one.live for one in view.members)
    passed = sum(one.task.status is Status.MERGING for one in view.members)
    full, begun = (_BAR * n // max(len(view.members), 1) for n in (ended, ended + passed))
    return ("█" * full).ljust(begun, "▓").ljust(_BAR, "░") + f" {ended}/{len(view.members)}"


def headline(view: GroupView, now: float) -> str:
    size = (
        f"best of {len(view.members)}" if view.tries else figures.count(len(view.members), "task")
    )
    facts = [f"{size}: {counts(view)}"]
    merged = [one.task for one in view.members if one.task.status is Status.MERGED]
    facts += (
        ["suite passed"]
        if merged and all(t.verification.suite and t.verification.suite.passed for t in merged)
        else []
    )
    facts += [one_line(view.activity, 80)] if view.activity else []
    facts += [figures.duration(view.elapsed(now)), *figures.spent(view.usage)]
    return " · ".join([f"{view.id} {state(view)}", *facts])


def limit_for(view: GroupView) -> int:
    has_answers = any(one.task.status is Status.ANSWERED for one in view.members)
    return tasks.REPLY_CHARACTERS if has_answers else tasks.FAILURE_CHARACTERS


def wanting(view: GroupView, untold: Reader | None = None) -> list[TaskView]:
    """The members that need attention; or of those, the ones that a reader has not heard of."""
    return [one for one in view.members if one.needs_attention and untold not in one.task.run.told]


def report(
    view: GroupView, voice: Voice, now: float, limit: int | None, untold: Reader | None = None
) -> str:
    """With no limit, every fold and every note, and a line for each member."""
    first, shown = headline(view, now), wanting(view, untold)
    if winner := view.winner:
        parts = [Part(tasks.headline(winner, now), weight=20), *tasks.parts(winner, not limit)]
    else:
        parts = [*_attention(shown, bool(limit))]
        parts += () if view.live else _results(view, bool(limit))
    if not limit:
        lines = (f"{_name(one.task)}: {one.task.status}" for one in view.members)
        parts.append(Part("Members:\n" + indented("\n".join(lines))))
    step = steps.for_group(view, shown, voice)
    if not parts:
        return f"{first} · {step}" if step else first
    return fitted(first, parts, step and f"Next: {step}", limit, voice.rest.format(id=view.id))


def _attention(views: Sequence[TaskView], is_short: bool) -> Iterator[Part]:
    """Questions, then a pause, then the most common failure."""
    if stopped := [view.task for view in views if view.is_stopped]:
        yield Part(f"Its runner is stopped: {_names(stopped)}", weight=20)
    folds = _folded((view.task for view in views if not view.live), _way_of_ending)
    folds.sort(key=lambda fold: (not fold[0].asks, not fold[0].is_paused))
    shown = folds[: _MOST_FOLDS if is_short else None]
    for fold in shown:
        yield from _fold(fold, max(_OUTPUT_LINES // len(shown), 3))
    if rest := [task for fold in folds[len(shown) :] for task in fold]:
        yield Part(f"{len(rest)} more, in other ways: {_names(rest)}", weight=20)
    if kept := [view.task for view in views if view.kept_in]:
        yield Part(f"Edits in no ref, whose own reports say where: {_names(kept)}", weight=20)


def _way_of_ending(task: Task) -> Hashable:
    return likeness.question(task) if task.asks else likeness.of(task)


def _fold(alike: Sequence[Task], lines: int) -> Iterator[Part]:
    """The first of them stands for all."""
    task = alike[0]
    if task.is_paused:
        yield Part(f"{task.shown_reason} Not started: {len(alike)}.", weight=20)
        return
    yield Part(f"{len(alike)} {task.status}: {_names(alike)}", weight=20)
    yield Part(indented(task.shown_reason), weight=20 if task.asks else 4)
    if task.status is Status.NO_CHANGES and task.worker.answer.strip():
        yield Part(indented(f"Worker's claim: {one_line(task.worker.answer, 200)}"), weight=2)
    if (verdict := task.verification.verdict) and not verdict.passed:
        ending = "\n".join(verdict.output.strip().splitlines()[-lines:])
        yield Part(indented(f"$ {one_line(verdict.check.command, 100)}"), weight=4)
        yield Part(indented(tail(ending, _OUTPUT_CHARACTERS)), weight=4, keeps_end=True)


def _results(view: GroupView, is_short: bool) -> Iterator[Part]:
    """What a reader must know of the members that did well."""
    members = [one.task for one in view.members if one.task.status not in FAILED]
    if blind := [task for task in members if tasks.is_blind(task)]:
        yield Part(f"{tasks.BLIND} Found for {_names(blind)}.", weight=20)
    for task in (one for one in view.tries if one.status is Status.VERIFIED):
        changes = listing(map(figures.file_change, task.files), _MOST_NAMES)
        yield Part(one_line(f"{_name(task)}, {task.model}: {changes}", 300), weight=4)
    if edited := [t for t in members if t.status in SUCCESS and t.result and t.result.protected]:
        yield Part(f"Protected files edited by {_names(edited)}.", weight=4)
    yield from _presences(view)
    noted: dict[str, dict[str, str]] = {}  # by how they start: each task's own wording
    for task in sorted(members, key=lambda task: -(task.run.ended or 0)):  # the last is the example
        for note in tasks.remarks(task):
            start = likeness.in_general(note, task)[:_NOTE_START]
            noted.setdefault(start, {})[task.id] = note
    notes = sorted(noted.values(), key=len, reverse=True)
    for alike in notes[: _MOST_NOTES if is_short else None]:
        whose, note = next(iter(alike.items()))
        if len(alike) > 1:
            example = f", such as {whose}" * (len(set(alike.values())) > 1)
            whose = f"{len(alike)} tasks{example}"
        yield Part(f"Note ({whose}): {one_line(note, 2000)}", weight=2)
    if is_short and (more := len(notes[_MOST_NOTES:])):
        yield Part(f"{figures.count(more, 'more note')}, in the members' own reports.", weight=20)
    answered = (task for task in members if task.status is Status.ANSWERED)
    for fold in _folded(answered, lambda task: task.worker.answer.strip()):
        answer = indented(fold[0].worker.answer.strip())
        yield Part(f"Answer of {_names(fold)} (the worker's own claim):\n{answer}")


def _presences(view: GroupView) -> Iterator[Part]:
    """Merged members that are simply in the checkout go without saying."""
    merged = [one for one in view.members if one.task.merges.count]
    for state, words in _PRESENCES.items():
        if found := [one.task for one in merged if one.presence and one.presence.state == state]:
            yield Part(f"{len(found)} {words}: {_names(found)}", weight=20)
    if partial := [one.task for one in view.members if one.task.merges.left_out]:
        yield Part(f"{len(partial)} merged in part: {_names(partial)}", weight=20)
    committed = (one.task for one in view.members if one.presence and one.presence.has_commit)
    for fold in _folded(committed, lambda task: task.merges.commit_branch):
        if branch := fold[0].merges.commit_branch:
            yield Part(f"{len(fold)} committed on the branch {one_line(branch, 100)}.", weight=20)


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
