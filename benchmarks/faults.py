"""Inject 1,000 seeded faults into merges and commits: `python benchmarks/faults.py [COUNT]`.

Each trial has a world of its own, in which one fault strikes at one of a runner's steps. It fails
if an edit is lost, a file is torn, something unverified is applied or a task is stuck. A trial
whose fault could not strike is judged too, but not counted. Linux only, with user namespaces.

In `injection/`, `plans` turns a number into a trial of one of the `shapes`, and `lanes` runs it.
`trial` has its course, which `groups` and `commits` vary. `scene` is the repository and its tasks,
`hook` and `tether` hold a runner at a step, `kinds` has the faults, `oracle` and `commit_oracle`
judge, and `results` keeps each failure in a file.
"""

import argparse
import itertools
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

from injection import lanes, plans
from injection.kinds import KINDS
from injection.scene import Lane
from injection.shapes import COMMIT, WAYS
from rig import quick_machine, small_disk

HOOK = Path(__file__).resolve().parent / "injection" / "hook"
FAILURES = Path(__file__).resolve().parent.parent / "build" / "faults"  # which git ignores


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("count", nargs="?", type=int, default=1000, help="how many faults must strike")
    add("--only", type=int, nargs="+", metavar="N", help="run just the trials with these numbers")
    add("--kind", choices=KINDS, nargs="+", default=KINDS, help="inject just these faults")
    add("--way", choices=WAYS, nargs="+", default=WAYS, help="strike just these")
    add("--first", type=int, default=0, metavar="N", help="begin at the trial with this number")
    add("--jobs", type=int, default=2 * os.cpu_count(), help="how many worlds run at once")
    add("--real-pi", action="store_true", help="use real Pi as the worker, and not replay.py")
    add("--break-journal", action="store_true", help="lose its backups: the run must then fail")
    add("--verbose", action="store_true", help="describe the trials that pass too")
    add("--failures", type=Path, default=FAILURES, metavar="DIR", help="where to keep failures")
    add("--inside", type=Path, help=argparse.SUPPRESS)
    return parser.parse_args()


def lanes_in(folder, count):
    return [Lane(folder / f"lane{number}") for number in range(count)]


def run_on_small_disks(options):
    """Start this program again, in the namespace that has each lane's disks."""
    with tempfile.TemporaryDirectory(prefix="pibridge-faults-") as name:
        folder = Path(name).resolve()
        places = [disk.folder for lane in lanes_in(folder, options.jobs) for disk in lane.disks]
        with small_disk.small_disks(*places) as disks:
            again = (sys.executable, *sys.argv, "--inside", folder)
            return subprocess.run(disks[0].inside(*again, cwd=Path.cwd())).returncode


@contextmanager
def pool_of_lanes(options):
    env = {"PYTHONPATH": str(HOOK), "BREAK_JOURNAL": "yes" * options.break_journal}
    forks = multiprocessing.get_context("fork")
    free = forks.SimpleQueue()
    for lane in lanes_in(options.inside, options.jobs):
        free.put(lane)
    with quick_machine(options.inside, env, real_workers=options.real_pi) as machine:
        given = free, machine, options.failures.resolve()
        with ProcessPoolExecutor(options.jobs, forks, lanes.take_one, given) as pool:
            yield pool


def rehearse(pool, shapes):
    """For each shape, two runs without a fault. Only the steps that both take are drawn from."""
    runs = {
        shape: [pool.submit(lanes.run, plans.Plan(shape)) for _ in range(2)] for shape in shapes
    }
    steps = {}
    for shape, futures in runs.items():
        first, second = results = [future.result() for future in futures]
        for result in results:
            if result.failure:
                sys.exit(f"Even without a fault:\n{result}")
        both = {step.id for step in second.steps}
        steps[shape] = [step for step in first.steps if step.id in both]
    return steps


def plans_for(options):
    if options.only:
        return [plans.draw(number) for number in options.only]
    # Some kinds never go with some ways.
    drawn = map(plans.draw, range(options.first, options.first + 1000 * options.count))
    chosen = (plan for plan in drawn if plan.kind in options.kind and plan.shape.way in options.way)
    # The bound ends a run in which faults have ceased to strike.
    return list(itertools.islice(chosen, 2 * options.count + 20))


def results_of(pool, options):
    """Yields the result of each trial, until enough faults have struck."""
    wanted, chosen = len(options.only or range(options.count)), plans_for(options)
    steps = rehearse(pool, dict.fromkeys(plan.shape for plan in chosen))
    coming, running = iter(chosen), set()
    while True:
        for plan in itertools.islice(coming, min(options.jobs, wanted) - len(running)):
            running.add(pool.submit(lanes.run, plan.aimed(steps)))
        if not running:
            return
        done, running = wait(running, return_when=FIRST_COMPLETED)
        for future in done:
            wanted -= future.result().has_struck
            yield future.result()


def print_table(results):
    """The ending is that of the task that was struck, before anyone tried to finish it."""
    counts = Counter((r.plan.kind, "FAILED" if r.failure else r.ending) for r in results)
    endings = sorted({ending for _, ending in counts})
    rows = [["fault", *endings, "all"]]
    for kind in KINDS:
        if any(row := [counts[kind, ending] for ending in endings]):
            rows.append([kind, *row, sum(row)])
    for kind, *cells in rows:
        padded = (f"{cell:>{len(head) + 2}}" for cell, head in zip(cells, rows[0][1:], strict=True))
        print(f"{kind:16}{''.join(padded)}")


def run_trials(options):
    started, results = time.monotonic(), []
    with pool_of_lanes(options) as pool:
        for result in results_of(pool, options):
            results.append(result)
            if result.failure or options.only or options.verbose:
                print(result, flush=True)
            if len(results) % 100 == 0:
                print(f"{len(results)} trials in {time.monotonic() - started:.0f} s", flush=True)
    struck = [result for result in results if result.has_struck]
    print_table(struck)
    for place, count in sorted(Counter(result.plan.place for result in struck).items()):
        print(f"{count:5} struck {place}")
    print(f"{sum(result.wrote_a_batch for result in struck):5} saw the head write riders' files")
    # The tasks of a commit only set the scene, and so ran in no real workspace.
    ran = [task for result in results if result.plan.shape.way != COMMIT for task in result.tasks]
    levels = sorted({task["workspace"] for task in ran} - {None})
    where = f", at the level {' and '.join(levels)}" * bool(levels)
    print(
        f"{len(struck)} faults struck in {len(results)} trials and "
        f"{time.monotonic() - started:.0f} s{where}."
    )
    if failed := sorted(result.plan.number for result in results if result.failure):
        sys.exit(
            f"{len(failed)} failed, and are described in {options.failures}. "
            f"To repeat them: --only {' '.join(map(str, failed))}"
        )
    if len(struck) < len(options.only or range(options.count)):
        sys.exit("Too few faults struck.")
    print("No edit was lost, no file torn, nothing unverified applied, and no task stuck.")


if __name__ == "__main__":
    given = parse_options()
    sys.exit(run_trials(given) if given.inside else run_on_small_disks(given))
