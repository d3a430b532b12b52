"""Putting tasks in the merge queue, in a known order."""

from contextlib import contextmanager

from harness import Gate, until

from pibridge.demo.scripted_model import write
from pibridge.system.locks import locked

NOT_BOTH = "if [ -e a ] && [ -e b ]; then echo a and b clash; exit 1; fi"


def held_back(world, *steps, flags=(), **options):
    """Start a task, and keep its worker from finishing until the returned function is called."""
    gate = Gate()
    task_id = world.start(
        world.script(*steps, gate, **options.pop("by_model", {})), *flags, **options
    )
    gate.wait()

    def finish():
        gate.open()
        return world.json("result", task_id, "--wait", "150s", env=options.get("env"))

    finish.id = task_id
    return finish


@contextmanager
def queue_stopped(world):
    (world.repo / ".git/pibridge").mkdir(exist_ok=True)
    with locked(world.repo / ".git/pibridge/merge.lock", "the queue"):
        yield


def line_up(world, names, verify, envs=None):
    """Have a task for each name join the queue, in this order. `{}` in `verify` is the name."""
    gates = [Gate() for _ in names]
    scripts = [
        world.script(write(name, name), gate) for name, gate in zip(names, gates, strict=True)
    ]
    ids = [
        world.start(script, verify=verify.replace("{}", name), env=(envs or {}).get(name))
        for name, script in zip(names, scripts, strict=True)
    ]
    for gate in gates:
        gate.wait()
    for task_id, gate in zip(ids, gates, strict=True):
        gate.open()
        until(lambda task_id=task_id: world.status(task_id) == "merging")
    return ids


def merge_in_order(world, ids):
    """Have held tasks join a stopped queue."""
    query = "SELECT task FROM tickets WHERE pool LIKE 'merge %'"
    for task_id in ids:
        world.json("merge", task_id, "--async")
        until(lambda task_id=task_id: (task_id,) in world.stored(query))


def queue_runs(world, ids):
    entries = [entry for task_id in ids for entry in world.json("log", task_id)]
    return sum(e["kind"] == "verify" and "in the merge queue" in e["text"] for e in entries)
