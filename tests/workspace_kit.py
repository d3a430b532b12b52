"""What the tests of the workspace share."""

from harness import Gate

LADDER = ["mock/weak", "mock/strong"]
C_PROJECT = {
    "add.c": "int add(int a, int b) { return a - b; }\n",
    "other.c": "int other(void) { return 1; }\n",
    "main.c": "int add(int, int);\nint main(void) { return add(2, 3) != 5; }\n",
}


def with_ladder(world):
    """So that a model that is blamed shows as a second attempt."""
    world.configure(escalation=LADDER)
    return world


def ending(task):
    return task["status"], len(task["attempts"])


def assert_merges(world, *steps, verify, **options):
    """At the first attempt, and the same command then passes by hand."""
    task = with_ladder(world).exec(world.script(*steps), verify=verify, **options)
    assert ending(task) == ("merged", 1), task
    world.must("sh", "-c", verify, **options)
    return task


def assert_refused(world, *steps, verify, **options):
    before = world.checkout_state()
    task = world.exec(world.script(*steps), "--rework", "0", verify=verify, **options)
    assert task["status"] == "verify_failed", task
    assert world.checkout_state() == before
    return task


def meanwhile(world, steps, action, *flags, **options):
    """The result of a task, during whose worker's turn the user does something."""
    gate = Gate()
    task_id = world.start(world.script(*steps, gate), *flags, **options)
    gate.wait()
    action()
    gate.open()
    return world.result(task_id)


def files_below(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and not p.is_symlink()}
