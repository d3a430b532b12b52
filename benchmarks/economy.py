"""What ladders cost: public benchmark results, replayed through pibridge's own routing.

    python benchmarks/economy.py FILE [--json] [--seed N]

FILE has the shape of SWE-bench's leaderboards.json: for each model and task, whether the run solved
it and what it cost. Its first model is the top one. A policy is told an outcome only once it has
paid for it. docs/reference/performance.md has the assumptions, and the credit for the data.
"""

import argparse
import json
import math
import random
import sys
from pathlib import Path
from statistics import median

from pibridge.analytics.trials import cheapest_ladder
from pibridge.model.request import Plan
from pibridge.model.results import Outcome
from pibridge.model.status import Status
from pibridge.runner import escalation, learning
from pibridge.runner.learning import Expense, Sample

LADDERS, LOWER_RUNGS = 200, 3
POOLS, POOL_MODELS, TRIAL_TASKS = 100, 7, 30
FAILURE = Outcome(Status.VERIFY_FAILED)


def read(path):
    """Each task's outcomes by model, for the tasks that all have; and the models, the top first."""
    boards = json.loads(Path(path).read_text(encoding="utf-8-sig"))["leaderboards"]
    rows = [row for board in boards for row in board["results"]]
    runs = {
        row["name"]: row["per_instance_details"] for row in rows if row.get("per_instance_details")
    }
    if len(runs) < 2:
        raise ValueError("it needs the results of two models or more, for each task")
    names = sorted(set.intersection(*map(set, runs.values())))
    tasks = [{model: sample(model, runs[model][name]) for model in runs} for name in names]
    if len(tasks) < 2:
        raise ValueError("it needs two tasks or more that every model has run")
    if not dollars(fixed((next(iter(runs)),), tasks)):
        raise ValueError("its first model has no costs")
    return tasks, list(runs)


def sample(model, run):
    return Sample(model, bool(run["resolved"]), Expense(float(run["cost"] or 0), 0))


def climb(rungs, task):
    """The attempts that the rework loop makes. Only here is an outcome looked up."""
    plan = Plan("", "implement", rungs[0], 0, (), ladder=rungs, rework=len(rungs) - 1)
    rung, paid = escalation.first_rung(plan), []
    while rung:
        paid.append(task[rung.model])
        rung = None if paid[-1].passed else escalation.next_rung(plan, rung, FAILURE)
    return paid


def fixed(rungs, tasks):
    return [climb(rungs, task) for task in tasks]


def learnt(written, tasks):
    known, climbs = learning.Experience(), []
    for task in tasks:
        climbs.append(climb(learning.route(written, known).ladder, task))
        known = known.after(climbs[-1])
    return climbs


def dollars(climbs):
    return sum(attempt.expense.dollars for paid in climbs for attempt in paid)


def against(climbs, alone):
    """The multiple of the top model's cost, and the points of pass rate gained on it."""
    gained = sum(paid[-1].passed for paid in climbs) - sum(paid[-1].passed for paid in alone)
    return dollars(climbs) / dollars(alone), 100 * gained / len(alone)


def summary(results):
    costs, points = (sorted(column) for column in zip(*results, strict=True))
    tenth = len(results) // 10
    return {
        "cost": round(median(costs), 4),
        "pass_points": round(median(points), 2),
        "worst_tenth_cost": round(costs[-1 - tenth], 4),
        "worst_tenth_pass_points": round(points[tenth], 2),
    }


def drawn(models, most, chance):
    return chance.sample(models[1:], min(most, len(models) - 1))


def ladders(tasks, models, chance):
    """Three models from weak to strong, then the top. The learner starts anew on each ladder."""
    solved = {model: sum(task[model].passed for task in tasks) for model in models}
    alone, results = fixed((models[0],), tasks), {"as_written": [], "learnt": []}
    for _ in range(LADDERS):
        written = (*sorted(drawn(models, LOWER_RUNGS, chance), key=solved.get), models[0])
        shuffled = chance.sample(tasks, len(tasks))
        results["as_written"].append(against(fixed(written, shuffled), alone))
        results["learnt"].append(against(learnt(written, shuffled), alone))
    return {name: summary(found) for name, found in results.items()}


def trials(tasks, models, chance):
    """Seven models and the top each try some tasks. The ladder that is chosen does the rest."""
    size, results, spent, repaid = min(TRIAL_TASKS, len(tasks) // 2), [], [], []
    for _ in range(POOLS):
        pool = [*drawn(models, POOL_MODELS, chance), models[0]]
        shuffled = chance.sample(tasks, len(tasks))
        rounds = [{m: climb((m,), task)[0] for m in pool} for task in shuffled[:size]]
        rest = shuffled[size:]
        chosen, alone = fixed(cheapest_ladder(rounds).ladder, rest), fixed((models[0],), rest)
        results.append(against(chosen, alone))
        spent.append(dollars(one.values() for one in rounds))
        saved = (dollars(alone) - dollars(chosen)) / len(rest)
        repaid.append(spent[-1] / saved if saved > 0 else math.inf)
    return summary(results) | {
        "own_cost": round(median(spent), 2),
        "tasks_to_repay": math.ceil(median(repaid)) if median(repaid) < math.inf else None,
        "never_repaid": repaid.count(math.inf) / POOLS,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    try:
        tasks, models = read(options.file)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        sys.exit(f"Cannot replay {options.file}: {error!r}. Give a file like leaderboards.json.")
    chance = random.Random(options.seed)
    found = ladders(tasks, models, chance) | {"trial": trials(tasks, models, chance)}
    if options.json:
        print(json.dumps(found))
        return
    print(f"{len(models)} models, {len(tasks)} tasks. Medians, against {models[0]} alone:")
    for name, one in found.items():
        print(f"{name:11} {one['cost']:.2f} of its cost, {one['pass_points']:+.1f} points")
    trial = found["trial"]
    repaid = (
        f"{trial['tasks_to_repay']} tasks repay" if trial["tasks_to_repay"] else "nothing repays"
    )
    print(f"The trial itself costs ${trial['own_cost']:.2f}, which {repaid}.")


if __name__ == "__main__":
    main()
