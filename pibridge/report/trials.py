"""What a trial will do, and what it has found."""

import math
from collections.abc import Iterable, Iterator

from pibridge.report import figures, routes, savings
from pibridge.system.text import listing, one_line, printable
from pibridge.trial import (
    ENOUGH_COMMITS,
    FAILS_ITS_CHECK,
    REUSED_DAYS,
    Findings,
    Suggestion,
    Trial,
    Unusable,
)

_HIDDEN = (
    "Hidden from the models: the git history, the files of this checkout and of its worktrees, "
    "pibridge's state, and ignored files other than dependencies."
)


def not_hidden(trial: Trial) -> list[str]:
    if not trial.is_sandboxed:
        return ["everything, since there is no sandbox here"]
    return [
        "other clones",
        "the package registries",
        "a copy of the project among its dependencies",
        "build caches and the rest of your home folder",
    ]


def plan(trial: Trial, found: Findings) -> str:
    commits = [f"  {one.commit[:10]} {one_line(one.subject, 80)}" for one in trial.problems]
    return _joined(
        [_heading(trial), *commits],
        _unusable(trial),
        _too_few(len(trial.problems)),
        _estimate(trial, found),
        _secrecy(trial),
    )


def report(trial: Trial, found: Findings) -> str:
    if not trial.problems:
        first = "No commit is usable" if trial.unusable else "This repository has no commits"
        advice = "Without usable commits, `learn = true` finds a ladder as you work."
        return _joined([f"{first}, so no model was run."], _unusable(trial), [advice])
    return _joined(
        [
            _heading(trial),
            f"Its results took {', '.join(figures.spent(found.spent))}, earlier runs included. "
            "Nothing was merged.",
        ],
        savings.scores(found.scores, "MODEL"),
        _unfinished(found),
        _ladder(found, found.choice) if found.choice else _no_ladder(found),
        _too_few(found.compared),
        _unusable(trial),
        _secrecy(trial),
    )


def total_estimate(found: Findings) -> float:
    return sum(filter(None, found.estimate.values()))


def _heading(trial: Trial) -> str:
    size = figures.count(len(trial.models), "model"), figures.count(len(trial.problems), "commit")
    return "A trial of {} on {}, checked by `{}`.".format(*size, one_line(trial.verify, 100))


def _estimate(trial: Trial, found: Findings) -> Iterator[str]:
    if not trial.problems:
        return
    if done := len(trial.models) * len(trial.problems) - len(found.missing):
        yield f"It has {figures.count(done, 'result')} already, from the last {REUSED_DAYS} days."
    if found.missing:
        yield f"Estimate for {figures.count(len(found.missing), 'attempt')}, which may be far out:"
    for model, dollars in found.estimate.items():
        unknown = "unknown. It has no price, so no cost limit holds it back"
        yield f"  {model}: {unknown if dollars is None else f'about {figures.dollars(dollars)}'}"
    if total := total_estimate(found):
        yield f"  In all: about {figures.dollars(total)}" + "+" * (None in found.estimate.values())


def _unfinished(found: Findings) -> Iterator[str]:
    for model, count, why in found.troubles:
        attempts = figures.count(count, "attempt")
        yield f"Not counted against {model}: {attempts}. The last was {one_line(why, 300)}"
    if found.missing:
        yield (
            f"Unfinished, with {figures.count(len(found.missing), 'attempt')} to go. The same "
            "command goes on from here; --max-cost counts all that the trial has spent."
        )


def _ladder(found: Findings, chosen: Suggestion) -> Iterator[str]:
    best = f"the best model, {chosen.best}"
    if left_out := [row.model for row in found.scores if not row.tried]:
        yield f"So far, and without {listing(left_out)}:"
    if len(found.scores) - len(left_out) < 2:
        yield "It takes two models or more to compare ladders."
        return
    if chosen.ladder == (chosen.best,):
        yield f"No ladder is cheaper than {best}, alone."
    else:
        yield f"The cheapest ladder that matches {best}: {routes.arrows(chosen.ladder)}"
        taken = f"cost {chosen.share:.2f} times as much"
        if chosen.by_time:
            taken = f"taken {chosen.share:.2f} times as long"
        if chosen.by_time and chosen.paid_share is not None:
            taken += f". Its priced rungs would have cost {chosen.paid_share:.2f} times as much"
        yield (
            f"It would have passed {chosen.passed} of {found.compared}, against "
            f"{chosen.best_passed}, and {taken}. Expect a little less on new tasks."
        )
    if chosen.saved_each and chosen.saved_each > 0:
        tasks = figures.count(math.ceil(found.spent.cost / chosen.saved_each), "task")
        yield f"At that rate, the trial is repaid after {tasks}."
    yield "For config.toml:"
    yield from (f"    {line}" for line in routes.as_settings(chosen.ladder))


def _no_ladder(found: Findings) -> list[str]:
    why = "no model passed" if found.compared else "no commit has been tried by every model"
    return [f"There is no ladder to suggest, since {why}."]


def _too_few(commits: int) -> Iterator[str]:
    if 0 < commits < ENOUGH_COMMITS:
        yield (
            f"Too few commits for the result to mean much: {commits}, where it takes "
            f"{ENOUGH_COMMITS} or more. Luck can put any of these models ahead."
        )


def _unusable(trial: Trial) -> Iterator[str]:
    by_reason: dict[str, list[Unusable]] = {}
    for one in trial.unusable:
        by_reason.setdefault(one.reason, []).append(one)
    if by_reason:
        yield "Commits that are not usable:"
    for reason, alike in sorted(by_reason.items(), key=lambda pair: -len(pair[1])):
        names = listing((one.commit[:10] for one in alike), 3)
        yield f"  {len(alike):3}  {reason}: {names}"
        if alike[0].detail:
            yield f"       {one_line(alike[0].detail, 400)}"
    if FAILS_ITS_CHECK in by_reason:
        yield (
            "A check has only the dependencies among your ignored files. If it needs built or "
            "generated ones, make them in the command, or with `setup` in .pibridge.toml."
        )


def _secrecy(trial: Trial) -> Iterator[str]:
    if trial.is_sandboxed:
        yield _HIDDEN
    yield f"Not hidden: {', '.join(not_hidden(trial))}. A model that looks may find the answer."


def _joined(*sections: Iterable[str]) -> str:
    return printable("\n\n".join(filter(None, ("\n".join(lines) for lines in sections))))
