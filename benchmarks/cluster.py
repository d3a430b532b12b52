"""What a cluster gains and costs, on loopback.

python benchmarks/cluster.py speed      # a group on four machines, against one
python benchmarks/cluster.py overhead   # one task there, against here; and the bytes
python benchmarks/cluster.py scale      # stand-ins for Pi on 50 machines
"""

import argparse
import os
import re
import statistics
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from rig import add_files, cluster_kit, harness, quick_machine, runners, scratch_world, settle

from pibridge.demo.scripted_model import write

THERE = cluster_kit.THERE
LEAST_GAIN = 3.2


class SlowModel:
    """It thinks for a while, and then writes the file that its task names."""

    def __init__(self, seconds):
        self._seconds, self._lock = seconds, threading.Lock()
        self._thinking = self.most_at_once = 0

    def __call__(self, asked):
        with self._lock:
            self._thinking += 1
            self.most_at_once = max(self.most_at_once, self._thinking)
        time.sleep(self._seconds)
        with self._lock:
            self._thinking -= 1
        return write(re.search(r"Write (\S+)", asked.texts("user")[0])[1], "done\n")


def run_group(world, model, tasks):
    """Each member's check fails until its file is there."""
    names = "\n".join(f"{time.time_ns()}-{number}.txt" for number in range(tasks))
    text, asked, began = world.script(model) + " Write {}", len(world.asked), time.monotonic()
    flags = {"verify": "test -f {}", "input": names, "timeout": 3600}
    members = world.exec(text, "--each-from", "-", *THERE, **flags)
    seconds = time.monotonic() - began
    failed = [(one["status"], one["reason"]) for one in members if one["status"] != "merged"]
    assert not failed, failed
    assert len(world.asked) - asked == 2 * tasks, "something ran twice"
    return seconds


def speed(options):
    tasks, think = options.tasks or 16, options.think or 20
    seconds = {}
    with scratch_world() as world, cluster_kit.Cluster(world) as cluster:
        cluster.start()
        for names in (["a"], ["b", "c", "d"]):
            machines = len(cluster.join(*names).status())
            seconds[machines] = run_group(world, SlowModel(think), tasks)
            print(f"{tasks} tasks of {think:g} s, {machines} machines: {seconds[machines]:.0f} s")
    print(f"Four are {seconds[1] / seconds[4]:.2f} times as fast. The target is {LEAST_GAIN}.")
    return seconds[1] / seconds[4] >= LEAST_GAIN


def overhead(options):
    for files in (0, 10_000):
        with scratch_world() as world, cluster_kit.Cluster(world) as cluster:
            add_files(world, files)
            wire = cluster.start().join("a").wire

            def one(*flags, world=world, wire=wire):
                world.write({"calc.py": harness.BUGGY, "NOTES.md": f"{time.time()}\n"})
                time.sleep(1.1)  # git looks closely at files as young as its index
                sent, received, began = wire.sent, wire.received, time.monotonic()
                assert world.exec(world.script(harness.FIX), *flags)["status"] == "merged"
                seconds = time.monotonic() - began
                settle(world)
                return seconds, (wire.sent - sent) / 1000, (wire.received - received) / 1000

            def median(*flags, one=one):
                runs = [one(*flags) for _ in range(options.tasks or 7)]
                return list(map(statistics.median, zip(*runs, strict=True)))

            first, there, here = one(*THERE), median(*THERE), median("--where", "local")
        line = "{:.1f} s, {:,.0f} KB sent, {:,.0f} KB received"
        print(f"{files:,} more files. Here: {here[0]:.1f} s")
        print(f"  First task there: {line.format(*first)}\n  Later ones: {line.format(*there)}")
    return True


@contextmanager
def gauged(roles):
    """Yields, by role, the CPU seconds of each process and the most memory and descriptors."""
    cpu, memory, descriptors = defaultdict(dict), defaultdict(int), defaultdict(int)
    before, done = {}, threading.Event()

    def sample():
        for role, find in roles.items():
            used = count = 0
            for process in find():
                with suppress(psutil.Error):
                    cpu[role][process.pid] = sum(process.cpu_times()[:4]) - before.get(
                        process.pid, 0
                    )
                    used, count = used + process.memory_full_info().pss, count + process.num_fds()
            memory[role], descriptors[role] = max(memory[role], used), max(descriptors[role], count)

    def keep_sampling():
        while not done.wait(5):
            sample()

    sample()
    before |= {pid: seconds for found in cpu.values() for pid, seconds in found.items()}
    (thread := threading.Thread(target=keep_sampling)).start()
    try:
        yield cpu, memory, descriptors
    finally:
        done.set()
        thread.join()


def scale(options):
    think = options.think or 60
    with (
        tempfile.TemporaryDirectory(prefix="pibridge-benchmark-") as name,
        quick_machine(Path(name).resolve(), {}, real_workers=False) as machine,
        harness.World(Path(name).resolve() / "world", *machine) as world,
        cluster_kit.Cluster(world) as cluster,
    ):
        world.configure(max_workers=50)
        cluster.start()
        joined = 0
        for machines in options.machines:
            for start in range(joined, machines, 5):
                cluster.join(*(f"m{n}" for n in range(start, min(start + 5, machines))))
            joined, model, tasks = machines, SlowModel(think), options.tasks or 2 * machines
            standing = {key: host.processes("cluster") for key, host in cluster.hosts.items()}
            scheduler = standing.pop("scheduler")
            roles = {
                "scheduler": lambda found=scheduler: found,
                "runners": lambda: runners(world),
                "`cluster join`s": lambda found=standing: [
                    p for one in found.values() for p in one
                ],
            }
            whole_before = psutil.cpu_times()
            with gauged(roles) as (cpu, memory, descriptors):
                seconds = run_group(world, model, tasks)
            idle = (psutil.cpu_times().idle - whole_before.idle) / seconds / os.cpu_count()
            ideal = -(-tasks // machines) * think
            print(
                f"{machines} machines, {tasks} tasks of {think:g} s: {seconds:.0f} s where "
                f"{ideal:g} is ideal; {model.most_at_once} at once; CPUs {1 - idle:.0%} busy"
            )
            for role in roles:
                print(
                    f"  {role}: {sum(cpu[role].values()) / tasks:.2f} s of CPU a task, "
                    f"{memory[role] / 1e6:,.0f} MB, {descriptors[role]} descriptors"
                )
            settle(world)
    return True


def main():
    parts = {part.__name__: part for part in (speed, overhead, scale)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--tasks", type=int)
    parser.add_argument("--think", type=float, help="the model's seconds for each task")
    parser.add_argument("--machines", type=int, nargs="+", default=[10, 25, 50], help="for scale")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    sys.exit(not parts[options.part](options))


if __name__ == "__main__":
    main()
