"""Print where the time of one task goes: `python benchmarks/stages.py`.

The runner notes when it starts each process, and a stage begins with the first that belongs to it.
"""

import json
import re
import time
from itertools import pairwise
from statistics import median

from rig import add_files, harness, scratch_world, settle, start_afresh

ROUNDS = 9
COUNTS = (0, 10_000)
TRACER = """
import json, os, sys, time

def note(event, given):
    if event in ("subprocess.Popen", "os.chdir"):  # the fork turns runner with its chdir
        words = given[1] if event == "subprocess.Popen" else ["runner"]
        with open(os.environ["TRACE"], "a") as trace:
            print(json.dumps([time.time(), " ".join(map(str, words))]), file=trace)

if sys.orig_argv[1].endswith("pibridge"):
    sys.addaudithook(note)
"""
DISPATCH = "Python's start, imports, dispatch"
STAGES = {
    "Sandbox self-test, snapshot, workspace": r"^runner",
    "Pi": r"guard\.js",
    "Evidence, and the reset before verify": r"diff-files",
    "Verify": r"^(?!\S*nice ).*test_calc",
    "Checking what verify wrote; the merge; the report": r"",
}
WORKSPACE = 1  # its place among the durations


def install_tracer(world):
    (world.folder / "tracer").mkdir()
    (world.folder / "tracer" / "sitecustomize.py").write_text(TRACER)


def durations(world, task):
    trace = world.folder / "trace"
    trace.write_text("")
    env = {"PYTHONPATH": str(world.folder / "tracer"), "TRACE": str(trace)}
    started = time.time()
    assert world.exec(task, env=env)["status"] == "merged"
    ended = time.time()
    settle(world)
    notes = map(json.loads, trace.read_text().splitlines())
    marks = [next(at for at, line in notes if re.search(first, line)) for first in STAGES.values()]
    return [later - earlier for earlier, later in pairwise([started, *marks, ended])]


def medians(count):
    with scratch_world() as world:
        install_tracer(world)
        add_files(world, count)
        task, rounds = world.script(harness.FIX), []
        for _ in range(ROUNDS + 1):
            rounds.append(durations(world, task))
            start_afresh(world)
        gits = len(re.findall(r', "(\S*/)?git ', (world.folder / "trace").read_text()))
    return [*(f"{median(times) * 1000:,.0f}" for times in zip(*rounds[1:], strict=True)), str(gits)]


if __name__ == "__main__":
    print("| Stage, in ms | Tiny repository | 10,000 files |\n|---|---|---|")
    for cells in zip(
        [DISPATCH, *STAGES, "Git processes (a count)"], *map(medians, COUNTS), strict=True
    ):
        print(f"| {' | '.join(cells)} |")
