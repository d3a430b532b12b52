"""What a long wait costs in each real host: `python benchmarks/waiting.py [SECONDS]`.

Codex, OpenCode and Claude Code each hand over a plan that takes SECONDS (130) or a little more,
through the entry that `setup` wrote. Two requests to the host's model are the least possible: one
makes the call, and one reads the report. It exits 1 if a host needs more, or gets no final report.
"""

import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from rig import harness, scratch_world

from pibridge.demo.scripted_model import bash, write

sys.path.insert(0, str(Path(harness.__file__).parent / "installer"))

from host_model import HostModel
from real_hosts import MODELS, PACKAGES, converse, install

FINAL_REPORT = r"g-\w+ finished .{1,6} 2 tasks: 2 merged"  # the dot may be escaped, in JSON
LONGEST_SLEEP = 240  # a worker's command is stopped after five minutes


def slow_task(world, name, seconds):
    starts = range(0, seconds, LONGEST_SLEEP)
    # The comments keep the commands from looking like a worker that repeats itself.
    sleeps = [bash(f"sleep {min(LONGEST_SLEEP, seconds - at)} # from {at}") for at in starts]
    text = world.script(*sleeps, write(name, f"{name}\n"))
    return {"name": name, "task": text, "verify": f"test -e {name}"}


def wait_in(host, world, seconds):
    (folder := world.folder / "host").mkdir()
    program = install(host, folder, world.programs)
    world.configure(timeout=f"{seconds + 600}s")
    world.must(harness.PIBRIDGE, "setup", "--host", host, "--scope", "global")
    first = slow_task(world, "a", seconds // 2)
    second = slow_task(world, "b", seconds - seconds // 2) | {"after": ["a"]}
    call = {"task": "Two files are missing.", "tasks": [first, second], "workdir": str(world.repo)}

    started = time.monotonic()
    with HostModel("pi_execute", call) as model:
        converse(world, program, model, timeout=seconds + 600)
    took, requests = time.monotonic() - started, len(model.requests)
    has_report = bool(re.search(FINAL_REPORT, model.requests[-1]))
    line = (
        f"{PACKAGES[host]} with {MODELS[host]}: {requests} model requests in {took:.0f} s, "
        f"{'with' if has_report else 'WITHOUT'} the final report"
    )
    return line, requests == 2 and has_report


def main(seconds):
    with ExitStack() as stack, ThreadPoolExecutor(len(PACKAGES)) as pool:
        worlds = {host: stack.enter_context(scratch_world()) for host in PACKAGES}
        results = list(pool.map(lambda host: wait_in(host, worlds[host], seconds), PACKAGES))
    for line, _ in results:
        print(line)
    return all(is_met for _, is_met in results)


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 130))
