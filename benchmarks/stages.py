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

if "pibridge.runner" in sys.orig_argv:
    def note(command):
        with open(os.environ["TRACE"], "a") as trace:
            print(json.dumps([time.time(), " ".join(map(str, command))]), file=trace)

    note(["runner"])
    sys.addaudithook(lambda event, given: event == "subprocess.Popen" and note(given[1]))
"""
DISPATCH = "The CLI: Python's start, imports, dispatch"
STAGES = {
    "The runner: Python's start, imports": r"^runner",
    "Sandbox self-test, snapshot, workspace": r"",
    "Pi": r"guard\.js",
    "Evidence, and the reset before verify": r"add --update --sparse -- ?$",
    "Verify": r"^(?!\S*nice ).*test_calc",
    "Checking what verify wrote; the merge; the report": r"",
}
WORKSPACE = 2  # its place among the durations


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
    return [f"{median(times) * 1000:,.0f}" for times in zip(*rounds[1:], strict=True)]


if __name__ == "__main__":
    print("| Stage, in ms | Tiny repository | 10,000 files |\n|---|---|---|")
    for cells in zip([DISPATCH, *STAGES], *map(medians, COUNTS), strict=True):
        print(f"| {' | '.join(cells)} |")
