"""`pibridge stats`: is delegating saving money? Figures from past tasks, and one estimate."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from statistics import median

from pibridge.analytics.values import (
    ENOUGH_TASKS,
    Cost,
    MergeStats,
    ModelStats,
    Score,
    Stats,
    TopModelEstimate,
)
from pibridge.config import load_settings
from pibridge.errors import PibridgeError
from pibridge.model.history import TaskHistory
from pibridge.model.results import Attempt, Usage
from pibridge.pi.models import chosen_default, find_pi, load_catalog
from pibridge.recovery import endings
from pibridge.runner import learning
from pibridge.runner.learning import PASSED, Experience, Ladder, is_judged, likely_range
from pibridge.store.history import History
from pibridge.store.tasks import Store

Prices = Mapping[str, tuple[float, float]]  # by model: dollars for a token in, and for one out


def current_stats(root: str | None, since: float | None = None) -> Stats:
    """Of one repository or of all; with `since`, of the tasks that ended in so many seconds."""
    with Store() as store:
        endings.reap(store, store.unfinished_tasks())
        histories = History(store).of(root)
    start = 0 if since is None else time.time() - since
    return stats_of([one for one in histories if (one.ended or 0) >= start], _ladder(), prices)


def prices() -> Prices:
    """None are known where Pi cannot be asked."""
    with suppress(PibridgeError):
        models = load_catalog(find_pi(load_settings().pi)).models
        return {one.id: (one.input_price / 1e6, one.output_price / 1e6) for one in models}
    return {}


def _ladder() -> tuple[str, ...]:
    with suppress(PibridgeError):  # the figures hold whatever is wrong with the settings
        settings = load_settings()
        rungs = tuple(dict.fromkeys(map(settings.model_id, settings.escalation)))
        default = settings.model_id(settings.default_model or chosen_default() or "")
        return rungs[rungs.index(default) :] if default in rungs[:-1] else rungs
    return ()


def stats_of(
    histories: Sequence[TaskHistory], ladder: Ladder, prices: Callable[[], Prices]
) -> Stats:
    """`prices` is asked only if the top model has not shown what it costs."""
    ended = [
        history for history in histories if history.attempts and history.ended and not history.trial
    ]
    by_model: dict[str, list[TaskHistory]] = {}
    for history in ended:
        by_model.setdefault(history.attempts[0].model, []).append(history)
    models = (_of_first_model(model, own) for model, own in by_model.items())
    checked = [history for history in ended if history.is_checked]
    judged = [one for history in checked for one in history.attempts if is_judged(one)]
    known = learning.experience_of(ended)
    used = dict.fromkeys([*ladder, *(one.model for one in judged)])
    return Stats(
        models=tuple(sorted(models, key=lambda row: -row.tasks)),
        usage=sum((history.usage for history in ended), Usage()),
        reviews=tuple(one.review for history in ended for one in history.attempts if one.review),
        follow_ups=tuple(one for history in ended for one in history.attempts if one.is_follow_up),
        judged_tasks=known.tasks,
        reported_tasks=sum(history.reported > 0 for history in ended),
        reported_tokens=sum(history.usage.tokens for history in ended if history.reported),
        reported_characters=sum(history.reported for history in ended),
        merges=_merges(ended),
        rungs=tuple(score(model, [one for one in judged if one.model == model]) for model in used),
        wasted=spending([one for one in judged if one.status not in PASSED]),
        ladder=ladder,
        suggested=learning.cheapest(ladder, known) if known.tasks >= ENOUGH_TASKS else None,
        top_alone=_top_alone(ladder[-1], checked, known, prices) if ladder[1:] and judged else None,
    )


def score(model: str, judged: Sequence[Attempt]) -> Score:
    failed = [one for one in judged if one.status not in PASSED]
    tried, passed = len(judged), len(judged) - len(failed)
    likely = likely_range(passed, tried)
    return Score(model, tried, passed, likely, spending(judged), spending(failed))


def spending(attempts: Sequence[Attempt]) -> Cost:
    usage = sum((one.usage_with_review for one in attempts), Usage())
    return Cost(usage, sum(one.seconds for one in attempts))


def _of_first_model(model: str, histories: Sequence[TaskHistory]) -> ModelStats:
    """A task counts for the model that it started on, with all that later models cost."""
    firsts = [history.attempts[0] for history in histories if history.writes]
    return ModelStats(
        model=model,
        tasks=len(histories),
        judged=sum(map(is_judged, firsts)),
        passed_first_try=sum(one.status in PASSED for one in firsts),
        escalations=sum(map(_has_escalated, histories)),
        median_seconds=median(history.seconds for history in histories),
        usage=sum((history.usage for history in histories), Usage()),
        merges=_merges(histories),
    )


def _merges(histories: Sequence[TaskHistory]) -> MergeStats:
    attempts = [one for history in histories if history.writes for one in history.attempts]
    return MergeStats(sum(history.merged for history in histories), spending(attempts))


def _has_escalated(history: TaskHistory) -> bool:
    pairs = zip(history.attempts, history.attempts[1:], strict=False)
    return any(one.model != then.model and is_judged(one) for one, then in pairs)


def _top_alone(
    top: str, histories: Sequence[TaskHistory], known: Experience, prices: Callable[[], Prices]
) -> TopModelEstimate:
    """One attempt for each task, against all that the tasks took, with follow-ups and reviews."""
    by_task: dict[object, list[Attempt]] = {}
    for number, history in enumerate(histories):
        by_task.setdefault(history.try_of or number, []).extend(history.attempts)
    made = [own for own in by_task.values() if any(map(is_judged, own))]
    lasts = [_deciding(own) for own in made]
    actual = spending([one for own in made for one in own])
    if (tally := known.tallies.get(top)) and tally.is_known:
        dollars, seconds = tally.expense
        total = dollars and dollars * len(lasts)
        return TopModelEstimate(top, len(lasts), total, seconds * len(lasts), tally.tried, actual)
    listed = prices()
    at_its_price = sum(_repriced(one, top, listed) for one in lasts)
    return TopModelEstimate(top, len(lasts), at_its_price or None, None, 0, actual)


def _deciding(attempts: Sequence[Attempt]) -> Attempt:
    """The first that passed, or else the last that was judged."""
    judged = [*filter(is_judged, attempts)]
    return next((one for one in judged if one.status in PASSED), judged[-1])


def _repriced(attempt: Attempt, model: str, prices: Prices) -> float:
    """The same tokens from another model, with the same discount for a cache."""

    def in_full(name: str) -> float:
        going_in, coming_out = prices.get(name, (0, 0))
        return usage.input_tokens * going_in + usage.output_tokens * coming_out

    usage = attempt.usage
    own = in_full(attempt.model)
    return in_full(model) * (usage.cost / own if own and usage.cost else 1)
