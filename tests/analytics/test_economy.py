"""Learning and choosing a ladder, on made-up models whose abilities are known."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from pibridge.analytics import trials
from pibridge.analytics.reports import stats_report
from pibridge.analytics.stats import stats_of
from pibridge.model.history import TaskHistory
from pibridge.model.request import Plan
from pibridge.model.results import Attempt, Usage
from pibridge.model.status import Status
from pibridge.runner import learning
from pibridge.runner.learning import Expense, Sample, is_judged, likely_range

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "economy.py"


def routes(written, models, tasks=200):
    """`models` has each one's pass rate, dollars and seconds. Hard tasks are hard for all."""
    chance, known, chosen = random.Random(1), learning.Experience(), []
    for number in range(tasks):
        chosen.append(learning.route(written, known))
        hardness, samples = chance.random(), []
        for model in chosen[-1].ladder:
            rate, *expense = models[model]
            passed = hardness < (rate(number) if callable(rate) else rate)
            samples.append(Sample(model, passed, Expense(*expense)))
            if passed:
                break
        known = known.after(samples)
    return chosen


def usual(chosen):
    late = [route.ladder for route in chosen[-50:]]
    return "".join(max(late, key=late.count))


@pytest.mark.parametrize(
    ("models", "expected"),
    [
        ({"a": (0.6, 0.05, 1), "t": (0.9, 1, 1)}, "at"),
        ({"a": (0.2, 0.6, 1), "t": (0.9, 1, 1)}, "t"),
        ({"a": (0.8, 0.1, 1), "b": (0.6, 0.005, 1), "t": (0.9, 1, 1)}, "bat"),
        ({"a": (0, 0.2, 1), "b": (1, 0.5, 1), "t": (1, 1, 1)}, "bt"),
        # With no price, a slow model that passes is worth its time, and one that fails is not.
        ({"a": (0.6, None, 3), "t": (0.9, 1, 1)}, "at"),
        ({"a": (0, None, 3), "t": (0.9, 1, 1)}, "t"),
        ({"a": (0.6, None, 1), "t": (0.9, None, 10)}, "at"),
        ({"a": (0.6, None, 10), "t": (0.9, None, 10)}, "t"),
    ],
)
def test_it_settles_on_the_ladder_that_pays(models, expected):
    assert usual(routes(tuple(models), models)) == expected


def test_a_skipped_model_that_has_become_good_gets_its_place_back():
    chosen = routes(("a", "t"), {"a": (lambda task: 0.9 * (task > 20), 0.1, 1), "t": (0.9, 1, 1)})
    assert chosen[10].ladder == ("t",) and chosen[10].skipped[0].passed == 0
    assert usual(chosen) == "at"


attempts = st.builds(
    Attempt,
    st.sampled_from("abcdex"),
    st.sampled_from([Status.VERIFIED, Status.VERIFY_FAILED]) | st.sampled_from(Status),
    st.builds(
        Usage, st.integers(0, 9), cost=st.sampled_from([0, 0.01, 1, 50]), unpriced=st.booleans()
    ),
    st.sampled_from([0, 0.5, 100]),
)
histories = st.lists(st.lists(attempts, max_size=4), max_size=40)
ladders = st.lists(st.sampled_from("abcde"), min_size=2, unique=True).map(tuple)


def applied(ladder, rework, history):
    plan = Plan("/", "implement", ladder[0], 1, (), ladder=ladder, rework=rework, learns=True)
    return learning.applied(
        plan, [TaskHistory(0, 1, tuple(own), is_checked=True) for own in history]
    )


@given(ladders, st.integers(1, 3), histories)
def test_it_keeps_the_top_and_uses_only_the_listed_models(ladder, rework, history):
    plan = applied(ladder, rework, history)
    assert plan.ladder[-1] == ladder[-1] and plan.model == plan.ladder[0]
    assert sorted([*plan.ladder, *(skip.model for skip in plan.route.skipped)]) == sorted(ladder)
    assert all(skip.tried >= learning.LEAST_TRIED for skip in plan.route.skipped)
    assert min(rework, len(plan.ladder) - 1) <= plan.rework <= rework


@given(ladders, histories)
def test_endings_that_are_not_the_models_doing_change_no_figure(ladder, history):
    judged = [[one for one in own if is_judged(one)] for own in history]
    found = [
        learning.experience_of(TaskHistory(0, 1, (*own,), is_checked=True) for own in h)
        for h in (history, judged)
    ]
    assert found[0].tallies == found[1].tallies
    others = [[one for one in own if not is_judged(one)] for own in history]
    assert applied(ladder, 3, others).ladder == ladder


def past(*attempts, **fields):
    made = (Attempt(m, status, Usage(tokens, 0, cost), 1) for m, status, cost, tokens in attempts)
    return TaskHistory(0, 1, tuple(made), **{"writes": True, "is_checked": True} | fields)


A_PASSES, A_FAILS = ("a", Status.VERIFIED, 0.25, 9), ("a", Status.NO_CHANGES, 0.25, 9)
TOP_PASSES = ("t", Status.VERIFIED, 1, 9)


@pytest.mark.parametrize(
    ("pasts", "expected"),
    [
        ([past(A_FAILS, TOP_PASSES)] * 3, "t"),
        ([past(A_FAILS, TOP_PASSES)] * 2, "at"),
        ([past(A_FAILS, TOP_PASSES, try_of="g-1")] * 3, "at"),
        ([past(TOP_PASSES), *[past(A_FAILS, is_checked=False)] * 9], "at"),
        ([past(TOP_PASSES), *[past(("a", Status.TIMEOUT, 0, 0))] * 9], "at"),
        ([*[past(A_PASSES)] * 20, past(A_FAILS, ("t", Status.GAVE_UP, 0.01, 9))], "at"),
        ([past(("a", Status.NO_CHANGES, 0.0001, 9), TOP_PASSES)] * 5, "t"),
    ],
)
def test_what_is_enough_to_skip_a_rung(pasts, expected):
    assert "".join(learning.route(("a", "t"), learning.experience_of(pasts)).ladder) == expected


def test_the_estimate_counts_several_tries_as_one_task_and_all_that_they_cost():
    stopped = ("a", Status.CANCELLED, 0.05, 9)
    tries = [past(one, try_of=f"g-{n}") for n in range(4) for one in (stopped, A_PASSES)]
    top = stats_of([*tries, *[past(TOP_PASSES)] * 3], ("a", "t"), dict).top_alone
    assert (top.tasks, top.dollars, top.actual.usage.cost) == (7, 7, pytest.approx(4.2))


def test_with_few_attempts_stats_say_so_and_advise_nothing():
    def report(*pasts):
        return stats_report(stats_of(pasts, ("a", "t"), dict))

    cheap_top = past(A_FAILS, ("t", Status.VERIFIED, 0.01, 9))
    few = report(*[past(A_PASSES)] * 3, cheap_top)
    assert "Too little is known" in few and "Suggested" not in few and "saves money" not in few
    assert "Suggested" not in report(*[past(A_PASSES)] * 30, cheap_top)
    enough = report(*[past(A_PASSES)] * 30, *[past(A_FAILS, TOP_PASSES)] * 3)
    assert "saves money" in enough and "Suggested ladder: the one that you have" in enough


def test_follow_ups_count_against_what_delegating_saves():
    task = past(A_PASSES, TOP_PASSES)
    task = replace(task, attempts=(task.attempts[0], replace(task.attempts[1], is_follow_up=True)))
    stats = stats_of([*[task] * 10, *[past(TOP_PASSES)] * 3], ("a", "t"), dict)
    assert "delegating costs more" in stats_report(stats) and len(stats.follow_ups) == 10


def test_tasks_that_all_reach_the_top_are_not_taken_for_the_hard_ones():
    assert stats_of([past(A_FAILS, TOP_PASSES)] * 6, ("a", "t"), dict).top_alone.dollars == 6


def trial(**models):
    """Each model as its price, and a 1 for each problem that it solves."""
    size = len(next(iter(models.values()))[1])
    return [
        {m: Sample(m, solves[at] == "1", Expense(cost, 1)) for m, (cost, solves) in models.items()}
        for at in range(size)
    ]


@pytest.mark.parametrize(
    ("models", "expected"),
    [
        ({"a": (1, "0000"), "b": (5, "1100"), "t": (20, "1111")}, "bt"),
        ({"a": (19, "1000"), "t": (20, "1111")}, "t"),
        ({"a": (1, "1111"), "t": (20, "1111")}, "at"),  # a tie may be luck
        ({"a": (1, "1111"), "t": (20, "1110")}, "a"),
        ({"a": (1, "11000"), "b": (2, "00100"), "c": (3, "00010"), "t": (20, "11110")}, "abc"),
        ({"a": (None, "1100"), "t": (20, "1111")}, "at"),
        ({"a": (None, "0000"), "t": (20, "1111")}, "t"),
    ],
)
def test_a_trial_finds_the_cheapest_ladder_that_matches_the_best(models, expected):
    chosen = trials.cheapest_ladder(trial(**models))
    assert "".join(chosen.ladder) == expected and chosen.passed >= chosen.best_passed


def test_a_few_passes_in_a_row_leave_much_doubt():
    assert likely_range(5, 5) == pytest.approx((0.566, 1), abs=0.001)
    assert likely_range(15, 30) == pytest.approx((0.332, 0.668), abs=0.001)


def test_the_benchmark_replays_a_file(tmp_path):
    chance = random.Random(1)
    hardness = [chance.random() for _ in range(60)]
    models = {"top": (0.9, 1), "bargain": (0.6, 0.05), "poor": (0.1, 0.5), "dear": (0.7, 0.9)}
    rows = [
        {
            "name": name,
            "per_instance_details": {
                f"task-{at}": {"resolved": hard < rate, "cost": cost}
                for at, hard in enumerate(hardness)
            },
        }
        for name, (rate, cost) in models.items()
    ]
    (file := tmp_path / "outcomes.json").write_text(
        json.dumps({"leaderboards": [{"results": rows}]})
    )
    command = [sys.executable, BENCHMARK, file, "--json"]
    env = {"HOME": str(tmp_path)}
    found = json.loads(subprocess.run(command, capture_output=True, check=True, env=env).stdout)

    def failing(rate):
        return sum(hard >= rate for hard in hardness) / len(hardness)

    as_written = 0.5 + 0.05 * failing(0.1) + 0.9 * failing(0.6) + failing(0.7)
    assert found["as_written"]["cost"] == pytest.approx(as_written, abs=0.001)
    assert 0.05 + failing(0.6) < found["learnt"]["cost"] < 0.7 * as_written
    assert found["trial"]["cost"] == pytest.approx(0.05 + failing(0.6), abs=0.1)
    assert found["trial"]["own_cost"] == pytest.approx(30 * 2.45)
    assert {one["pass_points"] for one in found.values()} == {0}
