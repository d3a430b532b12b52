"""Groups whose members each take steps of their own."""

import json
import re

from harness import until

from pibridge.demo.scripted_model import say, write

HAS_FILE = "test -e {}"


def template(world, **by_item):
    """A task text. By default a member writes a file named after its item."""

    def step(asked):
        item = re.search(r"(?s)Item <(.*?)>\. Do the work", asked.texts("user")[0])[1]
        steps = by_item.get(item, by_item.get("others", [write(item, f"{item}\n")]))
        chosen = steps[asked.step] if asked.step < len(steps) else say("Done.")
        return chosen(asked) if callable(chosen) else chosen

    return f"Item <{{}}>. {world.script(step, step, step)}"


def each(items):
    return [f"--each={item}" for item in items]


def run_group(world, items, *flags, verify=HAS_FILE, env=None, **by_item):
    return world.exec(template(world, **by_item), *each(items), *flags, verify=verify, env=env)


def start_group(world, items, *flags, **options):
    return run_group(world, items, "--async", *flags, **options)[0]["group"]


def ends(tasks):
    return {task["item"]: task["status"] for task in tasks}


def reaches(world, group, **statuses):
    until(lambda: statuses.items() <= ends(world.json("result", group)).items())
    return {task["item"]: task["id"] for task in world.json("result", group)}


def counting(world, command, name="runs"):
    """The command, and a function that says what its runs have echoed so far."""
    (path := world.folder / name).touch()
    return f"{command} >> {path}", lambda: path.read_text().split()


def member(world, name, *steps, **options):
    """Of a plan. By default it writes a file with its name, which its check looks for."""
    task = world.script(*(steps or [write(name, f"{name}\n")]))
    return {"name": name, "task": task, "verify": f"test -e {name}"} | options


def run_plan(world, members, *flags):
    return world.json("exec", "--plan", "-", *flags, input=json.dumps(members))


def by_name(tasks):
    return {task["item"]: task for task in tasks}
