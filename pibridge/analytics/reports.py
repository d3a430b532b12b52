"""The reports of `stats` and `trial`, which share the table of models.

A trial's say what it will do, and what it has found. In the `--json` forms, keys may be added,
never removed.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from pibridge.analytics.values import (
    ENOUGH_COMMITS,
    ENOUGH_TASKS,
    FAILS_ITS_CHECK,
    REUSED_DAYS,
    Cost,
    ModelStats,
    Score,
    Stats,
    SuggestedLadder,
    TopModelEstimate,
    Trial,
    TrialResults,
    UnusableCommit,
)
from pibridge.model.results import Usage
from pibridge.report import formatting, task
from pibridge.report.json_output import usage_data
from pibridge.report.status import aligned
from pibridge.system.text import listing, one_line, printable

_BAR, _WIDTH = 10, 200
_SURE_TASKS = 20
_BY_TIME = "A model with no price, such as a local one, is compared by time."

_HIDDEN = (
    "Hidden from the models: the git history, the files of this checkout and of its worktrees, "
    "pibridge's state, and ignored files other than dependencies."
)


def stats_report(stats: Stats) -> str:
    dearest = max(row.merges.cost_each or 0 for row in stats.models)
    headings = ["FIRST MODEL", "TASKS", "FIRST TRY", "ESCALATED", "MEDIAN", "COST PER MERGE"]
    by_first = aligned([headings, *(_row(row, dearest) for row in stats.models)], _WIDTH)
    by_first.append("A task counts for the model it started on, with all that later attempts cost.")
    rungs = score_table(stats.rungs, "RUNG", with_waste=True) if _has_judged(stats) else []
    sections = [[*_verdict(stats)], rungs, by_first, [*_totals(stats)]]
    return printable("\n\n".join("\n".join(lines) for lines in sections if lines))


def score_table(rows: Sequence[Score], heading: str, *, with_waste: bool = False) -> list[str]:
    table = [[heading, "PASSED", "RATE", "LIKELY", "COST EACH", "TIME EACH", "WASTED"]]
    for row in rows:
        cells = [one_line(row.model, 60), f"{row.passed} of {row.tried}"]
        if row.rate is None:
            table.append([*cells, "none judged", "", "", "", ""])
            continue
        cells += [_rate(row.rate), "{:.0%} to {:.0%}".format(*row.likely)]
        usage = row.spent.usage
        cells.append("unknown" if usage.unpriced else formatting.dollars(usage.cost / row.tried))
        table.append(
            [*cells, formatting.duration(row.spent.seconds / row.tried), _both(row.wasted)]
        )
    lines = aligned(table if with_waste else [cells[:-1] for cells in table], _WIDTH)
    has_unpriced = any(row.spent.usage.unpriced for row in rows)
    note = " ".join(
        ["The true rate is in the likely range 19 times in 20.", *[_BY_TIME] * has_unpriced]
    )
    return [*map(str.rstrip, lines), note]


def _has_judged(stats: Stats) -> bool:
    return any(row.tried for row in stats.rungs)


def _verdict(stats: Stats) -> Iterator[str]:
    merges = stats.merges
    if merges.seconds_each is not None:
        usage = merges.spent.usage
        cost = formatting.cost(replace(usage, cost=usage.cost / merges.merged))
        yield (
            f"Merged {formatting.count(merges.merged, 'task')}. Per merged task, "
            "failures included: "
            f"{cost}, {formatting.duration(merges.seconds_each)}."
        )
    if stats.wasted.seconds:
        yield f"Wasted on failed attempts: {_both(stats.wasted)}."
    if stats.ladder[1:] and stats.judged_tasks < ENOUGH_TASKS:
        yield (
            "Too little is known to say whether delegating pays, or to suggest a ladder: that "
            f"takes {ENOUGH_TASKS} judged tasks, and there are {stats.judged_tasks}."
        )
        return
    if stats.top_alone:
        yield from _top_alone(stats.top_alone)
    if stats.suggested and stats.suggested == stats.ladder:
        yield f"Suggested ladder: the one that you have, {task.ladder_arrows(stats.ladder)}."
    elif stats.suggested:
        yield f"Suggested ladder: {task.ladder_arrows(stats.suggested)}. In config.toml:"
        yield from (f"    {line}" for line in task.ladder_as_settings(stats.suggested))
    elif _has_judged(stats):
        why = "Too little is known to suggest" if stats.ladder[1:] else "`escalation` does not have"
        yield f"{why} a ladder. `pibridge trial` measures models, and finds one."


def _top_alone(top: TopModelEstimate) -> Iterator[str]:
    start = f"Estimate for {top.model} alone, on the {formatting.count(top.tasks, 'judged task')}:"
    if top.dollars is None and not top.seconds:
        yield f"{start} unknown, since it has no price and has done no task here."
        return
    basis = f"from its {formatting.count(top.attempts, 'attempt')}, allowing for how hard they were"
    if not top.attempts:
        basis = "from the same tokens at its price"
    cost = "cost unknown" if top.dollars is None else f"about {formatting.dollars(top.dollars)}"
    time = f", {formatting.duration(top.seconds)}" if top.seconds else ""
    yield f"{start} {cost}{time} ({basis})."
    yield " ".join(
        [f"With follow-ups and reviews, those took {_both(top.actual)}.", *_compared(top)]
    )


def _compared(top: TopModelEstimate) -> Iterator[str]:
    usage = top.actual.usage
    share = usage.cost / top.dollars if top.dollars else None
    if share:
        yield f"That is {'at least ' * usage.unpriced}{share:.2f} times the cost."
    if top.seconds and (usage.unpriced or not share):
        yield f"By time, since not all had a price: {top.actual.seconds / top.seconds:.2f} times."
    if share and (share > 1.05 or not usage.unpriced):
        gist = "saves money" if share < 0.95 else "costs more" if share > 1.05 else "breaks even"
        doubt = ", though so few tasks prove little" * (top.tasks < _SURE_TASKS)
        yield f"By this estimate, delegating {gist}{doubt}."


def _totals(stats: Stats) -> Iterator[str]:
    yield f"Workers spent {formatting.tokens(stats.usage)}, {formatting.cost(stats.usage)}."
    if reviews := stats.reviews:
        cost = formatting.cost(sum((one.usage for one in reviews), Usage()))
        how_many, approved = len(reviews), sum(one.approved for one in reviews)
        yield f"Of that, {formatting.count(how_many, 'review')} ({approved} approved): {cost}."
    if follow_ups := stats.follow_ups:
        cost = formatting.cost(sum((one.usage for one in follow_ups), Usage()))
        yield f"Of that, {formatting.count(len(follow_ups), 'attempt')} in follow-ups: {cost}."
    if stats.reported_tasks:
        yield (
            f"Hosts were told about {formatting.count(stats.reported_tasks, 'task')} in "
            f"{stats.reported_characters:,} characters; "
            f"their workers spent {stats.reported_tokens:,} tokens."
        )


def _row(row: ModelStats, dearest: float) -> list[str]:
    rate, price = row.first_try_rate, row.merges.cost_each
    if price is None:
        cost = "unknown" if row.merges.merged else "none merged"
    else:
        cost = f"{_bar(price / dearest if dearest else 0)} {formatting.dollars(price)}"
    passed = "none judged" if rate is None else _rate(rate)
    time = formatting.duration(row.median_seconds)
    return [one_line(row.model, 40), str(row.tasks), passed, str(row.escalations), time, cost]


def _both(spent: Cost) -> str:
    if not spent.seconds:
        return "nothing"
    return f"{formatting.cost(spent.usage)}, {formatting.duration(spent.seconds)}"


def _rate(fraction: float) -> str:
    return f"{_bar(fraction)} {fraction:4.0%}"


def _bar(fraction: float) -> str:
    return ("█" * round(fraction * _BAR)).ljust(_BAR, "░")


def not_hidden(trial: Trial) -> list[str]:
    if not trial.is_sandboxed:
        return ["everything, since there is no sandbox here"]
    return [
        "other clones",
        "the package registries",
        "a copy of the project among its dependencies",
        "build caches and the rest of your home folder",
    ]


def trial_plan(trial: Trial, found: TrialResults) -> str:
    commits = [f"  {one.commit[:10]} {one_line(one.subject, 80)}" for one in trial.problems]
    return _joined(
        [_heading(trial), *commits],
        _unusable(trial),
        _too_few(len(trial.problems)),
        _estimate(trial, found),
        _secrecy(trial),
    )


def trial_report(trial: Trial, found: TrialResults) -> str:
    if not trial.problems:
        first = "No commit is usable" if trial.unusable else "This repository has no commits"
        advice = "Without usable commits, `learn = true` finds a ladder as you work."
        return _joined([f"{first}, so no model was run."], _unusable(trial), [advice])
    return _joined(
        [
            _heading(trial),
            f"Its results took {', '.join(formatting.spent(found.spent))}, earlier runs included. "
            "Nothing was merged.",
        ],
        score_table(found.scores, "MODEL"),
        _unfinished(found),
        _ladder(found, found.choice) if found.choice else _no_ladder(found),
        _too_few(found.compared),
        _unusable(trial),
        _secrecy(trial),
    )


def total_estimate(found: TrialResults) -> float:
    return sum(filter(None, found.estimate.values()))


def _heading(trial: Trial) -> str:
    size = (
        formatting.count(len(trial.models), "model"),
        formatting.count(len(trial.problems), "commit"),
    )
    return "A trial of {} on {}, checked by `{}`.".format(*size, one_line(trial.verify, 100))


def _estimate(trial: Trial, found: TrialResults) -> Iterator[str]:
    if not trial.problems:
        return
    if done := len(trial.models) * len(trial.problems) - len(found.missing):
        yield (
            f"It has {formatting.count(done, 'result')} already, from the last {REUSED_DAYS} days."
        )
    if found.missing:
        yield (
            f"Estimate for {formatting.count(len(found.missing), 'attempt')}, which may be far out:"
        )
    for model, dollars in found.estimate.items():
        unknown = "unknown. It has no price, so no cost limit holds it back"
        yield f"  {model}: {unknown if dollars is None else f'about {formatting.dollars(dollars)}'}"
    if total := total_estimate(found):
        yield f"  In all: about {formatting.dollars(total)}" + "+" * (
            None in found.estimate.values()
        )


def _unfinished(found: TrialResults) -> Iterator[str]:
    for model, count, why in found.troubles:
        attempts = formatting.count(count, "attempt")
        yield f"Not counted against {model}: {attempts}. The last was {one_line(why, 300)}"
    if found.missing:
        yield (
            f"Unfinished, with {formatting.count(len(found.missing), 'attempt')} to go. The same "
            "command goes on from here; --max-cost counts all that the trial has spent."
        )


def _ladder(found: TrialResults, chosen: SuggestedLadder) -> Iterator[str]:
    best = f"the best model, {chosen.best}"
    if left_out := [row.model for row in found.scores if not row.tried]:
        yield f"So far, and without {listing(left_out)}:"
    if len(found.scores) - len(left_out) < 2:
        yield "It takes two models or more to compare ladders."
        return
    if chosen.ladder == (chosen.best,):
        yield f"No ladder is cheaper than {best}, alone."
    else:
        yield f"The cheapest ladder that matches {best}: {task.ladder_arrows(chosen.ladder)}"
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
        tasks = formatting.count(math.ceil(found.spent.cost / chosen.saved_each), "task")
        yield f"At that rate, the trial is repaid after {tasks}."
    yield "For config.toml:"
    yield from (f"    {line}" for line in task.ladder_as_settings(chosen.ladder))


def _no_ladder(found: TrialResults) -> list[str]:
    why = "no model passed" if found.compared else "no commit has been tried by every model"
    return [f"There is no ladder to suggest, since {why}."]


def _too_few(commits: int) -> Iterator[str]:
    if 0 < commits < ENOUGH_COMMITS:
        yield (
            f"Too few commits for the result to mean much: {commits}, where it takes "
            f"{ENOUGH_COMMITS} or more. Luck can put any of these models ahead."
        )


def _unusable(trial: Trial) -> Iterator[str]:
    by_reason: dict[str, list[UnusableCommit]] = {}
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


def stats_data(stats: Stats) -> dict[str, Any]:
    return {
        "models": [
            {
                "model": row.model,
                "tasks": row.tasks,
                "merged": row.merges.merged,
                "first_try_pass_rate": row.first_try_rate,
                "escalations": row.escalations,
                "median_seconds": round(row.median_seconds, 3),
                "cost_per_merged_task": row.merges.cost_each,
                "usage": usage_data(row.usage),
            }
            for row in stats.models
        ],
        "usage": usage_data(stats.usage),
        "reviews": {
            "count": len(stats.reviews),
            "approved": sum(one.approved for one in stats.reviews),
            "usage": usage_data(sum((one.usage for one in stats.reviews), Usage())),
        },
        "follow_ups": {
            "attempts": len(stats.follow_ups),
            "usage": usage_data(sum((one.usage for one in stats.follow_ups), Usage())),
        },
        "reported": {
            "tasks": stats.reported_tasks,
            "worker_tokens": stats.reported_tokens,
            "characters": stats.reported_characters,
        },
        "merged": stats.merges.merged,
        "cost_per_merged_task": stats.merges.cost_each,
        "seconds_per_merged_task": stats.merges.seconds_each,
        "wasted": _spending(stats.wasted),
        "rungs": [_score(row) | {"wasted": _spending(row.wasted)} for row in stats.rungs],
        "top_alone": _top_alone_data(stats.top_alone) if stats.top_alone else None,
        "suggested_ladder": stats.suggested,
    }


def _top_alone_data(top: TopModelEstimate) -> dict[str, Any]:
    return {
        "estimate": True,
        "model": top.model,
        "tasks": top.tasks,
        "cost": top.dollars,
        "seconds": top.seconds,
        "from_attempts": top.attempts,
        "actual": _spending(top.actual),
    }


def _score(row: Score) -> dict[str, Any]:
    counts = {"model": row.model, "passed": row.passed, "tried": row.tried}
    return counts | {"pass_rate": row.rate, "likely": row.likely} | _spending(row.spent)


def _spending(spent: Cost) -> dict[str, Any]:
    cost = None if spent.usage.unpriced else spent.usage.cost
    return {"cost": cost, "seconds": round(spent.seconds, 3)}


def trial_data(trial: Trial, found: TrialResults) -> dict[str, Any]:
    return {
        "commits": [problem.commit for problem in trial.problems],
        "models": [_score(row) for row in found.scores],
        "ladder": found.choice.ladder if found.choice else (),
        "too_few": found.compared < ENOUGH_COMMITS,
        "spent": formatting.known_cost(found.spent),
        "attempts_left": len(found.missing),
        "estimate": found.estimate,
        "unusable": [{"commit": one.commit, "reason": one.reason} for one in trial.unusable],
        "not_hidden": not_hidden(trial),
    }
