"""Print what a task's workspace costs at each level: `python benchmarks/workspaces.py [LEVEL...]`.

It needs bubblewrap with overlays, a C compiler, make and Cargo.
"""

import os
import re
import sys
from contextlib import contextmanager
from statistics import median

import stages
from rig import harness, peak_of, scratch_world, settle

from pibridge.demo.scripted_model import edit
from pibridge.system.files import disk_use
from pibridge.workspace import beside

LEVELS = ("overlay", "copy", "confined", "none")
IGNORED_FILES, ROUNDS, TASKS = 50_000, 5, 8
PARTS = {"C": 200, "Rust": 16}
MAKEFILE = "program: $(patsubst %.c,%.o,$(wildcard *.c))\n\t@$(CC) -o $@ $^\n"


@contextmanager
def beside_ignored_files(level):
    with scratch_world() as world:
        world.at_level(level)
        world.commit({".gitignore": "node_modules/\n"})
        names = (f"node_modules/p{n // 50}/f{n}.js" for n in range(IGNORED_FILES))
        world.write(dict.fromkeys(names, "x" * 3000))
        os.sync()
        stages.install_tracer(world)
        yield world


def warm_workspace(level):
    """Seconds from the runner's first command to Pi's start. The user has changed one package."""
    with beside_ignored_files(level) as world:
        task, seconds = world.script(harness.FIX), []
        for count in range(1 + ROUNDS):
            seconds.append(stages.durations(world, task)[stages.WORKSPACE])
            world.git("checkout", "-q", ".")
            world.write({"node_modules/p0/f0.js": str(count)})
    return f"{median(seconds[1:]):.2f} s"


def cold_workspace(level):
    """The same with no worktree yet, and the most megabytes that the state and worktrees take."""
    with beside_ignored_files(level) as world:
        task, seconds = world.script(harness.FIX), []
        for _ in range(ROUNDS):
            seconds.append(stages.durations(world, task)[stages.WORKSPACE])
            start_cold(world)

        def megabytes():
            return sum(map(disk_use, [world.state, *beside.worktrees(world.repo)])) / 1e6

        with peak_of(megabytes, 0.1) as peak:
            assert world.exec(task)["status"] == "merged"
    return f"{median(seconds):.2f} s; {peak[0]:,.1f} MB"


def start_cold(world):
    settle(world)
    world.git("checkout", "-q", ".")
    world.cli("gc")
    os.sync()


def c_project(world):
    sources = {f"part{n}.c": f"int part{n}(void) {{ return 0; }}\n" for n in range(PARTS["C"])}
    sources["main.c"] = "int main(void) { return 0; }\n"
    world.commit(sources | {"Makefile": MAKEFILE, ".gitignore": "*.o\nprogram\n"})
    changes = [edit(f"part{n}.c", "return 0", "return 1") for n in range(TASKS)]
    return "make && ./program", changes, r"-c -o (\w+)"


def rust_project(world):
    files = {"Cargo.toml": '[workspace]\nmembers = ["part*"]\n', ".gitignore": "target/\n"}
    for n in range(PARTS["Rust"]):
        files[f"part{n}/Cargo.toml"] = f'[package]\nname = "part{n}"\nversion = "1.0.0"\n'
        files[f"part{n}/src/lib.rs"] = "pub fn part() -> u8 { return 0 }\n"
    world.commit(files)
    changes = [edit(f"part{n}/src/lib.rs", "return 0", "return 1") for n in range(TASKS)]
    return "cargo build --offline", changes, r"Compiling (\w+)"


def rebuilt(level, project):
    """How many parts each of eight tasks compiles, side by side in a project that is built."""
    with scratch_world() as world:
        world.at_level(level)
        verify, changes, compiled = project(world)
        world.must("sh", "-c", verify)
        world.commit({})
        ids = [world.start(world.script(c), "--merge", "hold", verify=verify) for c in changes]
        tasks = world.result(*ids)
        assert {task["status"] for task in tasks} == {"verified"}, tasks
        counts = {len(re.findall(compiled, task["verify"]["output"])) for task in tasks}
    return " or ".join(map(str, sorted(counts)))


if __name__ == "__main__":
    rows = {
        f"A cold workspace beside {IGNORED_FILES:,} ignored files": cold_workspace,
        "A warm one": warm_workspace,
        f"C files that a task compiles, of {PARTS['C'] + 1}": lambda at: rebuilt(at, c_project),
        f"Crates that a task compiles, of {PARTS['Rust']}": lambda at: rebuilt(at, rust_project),
    }
    levels = sys.argv[1:] or LEVELS
    print(f"| Measure | {' | '.join(levels)} |\n|---|{'---|' * len(levels)}")
    for measure, cell in rows.items():
        print(f"| {measure} | {' | '.join([cell(level) for level in levels])} |", flush=True)
