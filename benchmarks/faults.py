"""Kill the runner at 200 seeded points of a task's life: `python benchmarks/faults.py [COUNT]`.

A point is one of the runner's steps: a call of Python's that opens, renames or removes a file,
starts a process or commits to the store. Half are drawn from a whole life and half from the writing
of the merge. It exits 1 at the first lost edit, torn file, unverified change or stuck task.
"""

import json
import random
import sys
from collections import Counter

from rig import harness, scratch_world, settle

from pibridge.demo.model import bash

KILLER = """
import os, re, sys

def arm():
    from pibridge.state.database import Database

    STEPS = ("open", "os.rename", "os.remove", "os.mkdir", "os.link", "subprocess.Popen", "commit")
    counts, stage = {"life": 0, "merge": 0}, []
    phase, point = os.environ["KILL_AT"].split()
    tally = os.open(os.environ["TALLY"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)

    def step(event, arguments):
        # Imports and looks at other processes change nothing, and would draw most of the kills.
        name = str(arguments[0]) if event in STEPS else None
        if name is not None and not re.search(r"^/proc/|[.]pyc?$", name):
            counts["life"] += 1
            if not stage and ".pibridge-landing-" in name:
                stage.append("writing")
            counts["merge"] += stage == ["writing"]
            if stage and event == "commit":  # the store hears of the merge
                stage.append("told")
            os.pwrite(tally, b"%9d %9d" % (counts["life"], counts["merge"]), 0)
            if counts[phase] == int(point):
                os.kill(os.getpid(), 9)

    def query(self, statement, *values, real=Database.query):
        if statement == "COMMIT":
            sys.audit("commit", "")
        return real(self, statement, *values)

    Database.query = query
    sys.addaudithook(step)

if sys.orig_argv[1].endswith("pibridge"):  # its fork turns runner as it enters the task's folder
    sys.addaudithook(lambda event, _: event == "os.chdir" and arm())
"""
CHECK = "! grep -q broken shared.txt && test -f new/file"
GAP = "gap\n" * 50_000
ENDED = ("merged", "interrupted", "verify_failed")


def files_of(world):
    return {name: content for name, (_, content) in world.checkout_state()[0].items()}


def one_task(world, kill_at, word="good", merge="apply"):
    """One task, during which the user edits the same file. Returns its status, and its steps."""
    world.git("reset", "-q", "--hard", "start")
    world.git("clean", "-fdq")
    world.write({"NOTES.md": "staged\n", "untracked.txt": "mine\n"})
    world.git("add", "NOTES.md")
    git_before, before = world.git_state(), files_of(world)
    change = f"sed -i.pyc s/task/{word}/ shared.txt; rm old.txt; mkdir -p new; echo x > new/file"
    steps = iter([bash(change)])

    def user_edits(asked):
        if not asked.step:
            world.write({"shared.txt": f"edited\n{GAP}task\n"})
            before["shared.txt"] = world.read("shared.txt").encode()
        return next(steps, harness.say("Done."))

    tally = world.folder / "tally"
    env = {"PYTHONPATH": str(world.folder / "killer"), "KILL_AT": kill_at, "TALLY": str(tally)}
    task_id = world.start(world.script(user_edits), "--merge", merge, verify=CHECK, env=env)
    # By its id, since a fork shows as a runner only once it has finished its imports.
    ((record,),) = world.stored(f"SELECT record FROM tasks WHERE id = '{task_id}'")
    runner = json.loads(record)["run"]["pid"]
    harness.until(lambda: runner not in {process.pid for process in world.processes()}, 120)

    after = before | {"new/file": b"x\n"}
    after["shared.txt"] = before["shared.txt"].replace(b"task", word.encode())
    del after["old.txt"]
    crashed = files_of(world)
    for name in {*before, *after, *crashed}:
        allowed = [before.get(name), *([after.get(name)] if word == "good" else [])]
        assert crashed.get(name) in allowed, f"{name} is torn or unverified at {kill_at}"

    task = world.json("result", task_id)
    settle(world)
    assert task["status"] in ENDED, (kill_at, task)
    assert files_of(world) == (after if task["status"] == "merged" else before), kill_at
    if task["status"] == "merged" and merge == "commit":
        assert world.git("diff", "--cached", "--name-only") == "NOTES.md", kill_at
    else:
        assert world.git_state() == git_before, kill_at
    assert not world.stored("SELECT * FROM tickets"), kill_at
    assert not (world.repo / ".git" / "index.lock").exists(), kill_at

    if task["status"] == "interrupted":  # it must be possible to finish it
        again = ("merge", task_id) if len(task["files"]) == 3 else ("continue", task_id, "Go on")
        steps = iter([bash(change)])
        finished = world.json(*again)
        assert finished["status"] == ("merged" if word == "good" else "verify_failed"), finished
        settle(world)
    return task["status"], dict(
        zip(("life", "merge"), map(int, tally.read_text().split()), strict=True)
    )


def main(count):
    seeded, ends = random.Random(1), Counter()
    with scratch_world() as world:
        (world.folder / "killer").mkdir()
        (world.folder / "killer" / "sitecustomize.py").write_text(KILLER)
        world.commit({"shared.txt": f"user\n{GAP}task\n", "old.txt": "old\n"})
        world.git("tag", "start")
        world.name_the_user()
        kinds = [("good", "apply"), ("good", "commit"), ("broken", "apply")]
        # Each gets its own unreachable point: a repeated environment would reuse a verdict, and
        # measure a shorter life than the trials have.
        lengths = {
            kind: one_task(world, f"life {-number}", *kind)[1]
            for number, kind in enumerate(kinds * 2, start=1)
        }
        while ends.total() < count:
            phase = ("life", "merge")[ends.total() % 2]
            kind = seeded.choice([kind for kind in kinds if lengths[kind][phase]])
            point = seeded.randint(1, lengths[kind][phase])
            status, reached = one_task(world, f"{phase} {point}", *kind)
            if reached[phase] >= point:  # this life may have been shorter
                ends[phase, status] += 1
    for (phase, status), number in sorted(ends.items()):
        print(f"{number:4} kills at a step of the {phase} left the task {status}")
    print("No edit was lost, no file torn, nothing unverified applied, and no task stuck.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
