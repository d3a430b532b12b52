"""A repository with a history to measure models on, and models of known ability."""

import re

from pibridge.demo.scripted_model import say, write

CHECK = "python {}"


def answer(number):
    return f"VALUE = {number}  # the answer, {number * 7919:06x}{number}\n"


def add_history(world, commits):
    """Each commit adds a module and its test. Returns their ids, the newest first."""
    for number in range(commits):
        test = f"from part{number} import VALUE\n\nassert VALUE == {number}\n"
        world.write({f"part{number}.py": answer(number), f"test_part{number}.py": test})
        world.git("add", "-A")
        world.git("commit", "-q", "-m", f"Add part {number}\n\nIt has a value.")
    return world.git("rev-list", f"-{commits}", "HEAD").split()


def asked_for(asked):
    return int(re.search(r"Add part (\d+)", asked.texts("user")[0])[1])


def with_abilities(world, **solves):
    """By model: a function that says if it solves a part, or that gives a step of its own."""

    def reply(asked):
        world.asked.append(asked)
        if asked.step:
            return say("Done.")
        step = solves[asked.model](number := asked_for(asked))
        if isinstance(step, bool):
            return write(f"part{number}.py", f"VALUE = {number if step else -1}\n")
        return step(asked) if callable(step) else step

    world.model.script = reply


def attempts(world):
    return sorted((asked.model, asked_for(asked)) for asked in world.asked if not asked.step)


def flags(*models, verify=CHECK):
    return ["trial", "--verify", verify, *(f"--model=mock/{model}" for model in models)]


def scores(trial):
    return [(row["model"], row["passed"], row["tried"]) for row in trial["models"]]
