"""100 tasks from four processes, on a checkout that is being edited: `python benchmarks/stress.py`.

It exits 1 unless every task ends as it should, nothing is lost, and nothing is left behind.
"""

import json
import os
import random
import subprocess
import sys
import threading
import time
from collections import Counter

from rig import peak_of, scratch_world, settle

from pibridge.demo.scripted_model import bash, write
from pibridge.system.locks import try_lock

CHECK = "! grep -rq broken parts"
KINDS = ["good"] * 70 + ["failing"] * 10 + ["cancelled"] * 10 + ["rival"] * 10
SENDER = """
import json, sys
from pibridge.supervisor.dispatch import execute
from pibridge.model.request import Request

for text in json.load(sys.stdin):
    execute(Request(text, verify=sys.argv[1]))
"""


def script(world, number, kind, rivals):
    if kind == "cancelled":
        return world.script(write(f"parts/{number}", "never\n"), bash("sleep 290"))
    if kind == "rival":  # two by two, from bases that both lack the file
        pair = len(rivals) // 2
        rivals.append(rivals[-1] if len(rivals) % 2 else threading.Barrier(2, timeout=280))

        def meet(asked, barrier=rivals[-1]):
            barrier.wait()
            return write(f"parts/rival{pair}", f"{number}\n")

        return world.script(meet)
    return world.script(write(f"parts/{number}", "broken\n" if kind == "failing" else "good\n"))


def edit_until(world, done, written):
    while not done.wait(0.1):
        written.append(f"edit {len(written)}\n")
        with (world.repo / "NOTES.md").open("a") as notes:
            notes.write(written[-1])
        (world.repo / f"draft{len(written) % 5}.txt").write_text(written[-1])


def send(world, texts):
    command, pipe = [sys.executable, "-c", SENDER, CHECK], subprocess.PIPE
    senders = [subprocess.Popen(command, cwd=world.repo, env=world.env, stdin=pipe) for _ in "1234"]
    for number, sender in enumerate(senders):
        sender.stdin.write(json.dumps(texts[number::4]).encode())
        sender.stdin.close()
    return senders


def see_through(world, kinds):
    """Cancel the tasks meant for that, some as they wait and some as they work."""
    doomed = [text for text, kind in kinds.items() if kind == "cancelled"]
    while True:
        tasks = world.json("status")
        live = [task for task in tasks if task["activity"] is not None]
        for task in live:
            if task["task"] in doomed[::2] or "sleep 290" in task["activity"]:
                world.cli("cancel", task["id"])
        if len(tasks) == len(kinds) and not live:
            return tasks
        time.sleep(1)


def check(world, tasks, kinds, written):
    ends = Counter((kinds[task["task"]], task["status"]) for task in tasks)
    assert ends == {
        ("good", "merged"): 70,
        ("failing", "verify_failed"): 10,
        ("cancelled", "cancelled"): 10,
        ("rival", "merged"): 5,
        ("rival", "conflict"): 5,
    }, ends
    merged = {task["files"][0]["path"]: task["ref"] for task in tasks if task["status"] == "merged"}
    assert {f"parts/{name}" for name in os.listdir(world.repo / "parts")} == {"parts/0", *merged}
    for path, ref in merged.items():
        assert world.read(path).strip() == world.git("show", f"{ref}:{path}")
    assert world.read("NOTES.md") == "notes\n" + "".join(written)
    assert {path.read_text() for path in world.repo.glob("draft*")} == set(written[-5:])
    assert not world.stored("SELECT * FROM tickets")
    locks = [*world.state.rglob("*lock"), *world.repo.glob(".git/pibridge/*.lock")]
    assert all(map(try_lock, locks))
    assert {path.parent.name for path in world.repo.glob(".git/**/*.lock")} == {"pibridge"}


def main():
    with scratch_world() as world:
        world.commit({"parts/0": "good\n"})
        before, rivals = world.git_state(), []
        order = random.Random(1).sample(KINDS, len(KINDS))
        kinds = {script(world, n, kind, rivals): kind for n, kind in enumerate(order, 1)}
        done, written = threading.Event(), []
        editor = threading.Thread(target=edit_until, args=(world, done, written), daemon=True)
        editor.start()

        def memory():
            return sum(process.memory_full_info().pss for process in world.processes()) / 1e6

        started = time.monotonic()
        with peak_of(memory, 1) as peak:
            senders = send(world, list(kinds))
            tasks = see_through(world, kinds)
        seconds = time.monotonic() - started
        done.set()
        editor.join()
        assert [sender.wait() for sender in senders] == [0] * 4
        settle(world)
        check(world, tasks, kinds, written)
        assert world.git_state() == before
    print(dict(Counter(task["status"] for task in tasks)), f"and {len(written)} edits, all kept")
    print(f"{seconds:.0f} s; peak {peak[0]:,.0f} MB (PSS of every process, Pi included)")


if __name__ == "__main__":
    main()
