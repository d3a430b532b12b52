"""Tasks to review, and what git says about the commits that they became."""

from harness import World

from pibridge.demo.scripted_model import edit, write

LINES = "".join(f"line {n}\n" for n in range(1, 41))


def line(number, text, name="big.txt"):
    return edit(name, f"line {number}\n", f"{text}\n")


def task(world: World, *steps, title="A task", verify="true", hold=False, flags=()):
    flags = [*flags, *["--merge", "hold"] * hold]
    result = world.exec(world.script(*steps), "--title", title, *flags, verify=verify)
    assert result["status"] == ("verified" if hold else "merged"), result
    return result["id"]


def adds(world, *names, **options):
    """A task that writes each file with its name in it."""
    options.setdefault("title", f"Add {names[0]}")
    return task(world, *(write(name, f"{name}\n") for name in names), **options)


def follow_up(world, task_id, *steps):
    result = world.json("continue", task_id, world.script(*steps))
    if result["status"] == "verified":  # as its first round was held
        result = world.json("merge", task_id)
    assert result["status"] == "merged", result
    return result


def added(world, *command):
    """The lines that a diff adds."""
    lines = world.git(*command, "-U0").splitlines()
    return [text[1:] for text in lines if text[:1] == "+" and text[:3] != "+++"]


def history(world, span):
    """Each commit's subject and added lines, oldest first."""
    commits = world.git("rev-list", "--reverse", span).split()
    return [
        (world.git("show", "-s", "--format=%s", one), added(world, "show", "--format=", one))
        for one in commits
    ]


def refusal(world, *arguments, status=1, **options):
    """What a command says that changes nothing of the user's."""
    before = world.checkout_state()
    done = world.cli(*arguments, **options)
    assert (done.returncode, world.checkout_state()) == (status, before), done
    assert not list((world.repo / ".git").glob("*.lock"))
    return done.stderr + done.stdout


def hook(world, name, script, folder=".git/hooks"):
    world.write({f"{folder}/{name}": f"#!/bin/sh\n{script}\n"})
    (world.repo / folder / name).chmod(0o755)


def presence(world, task_id):
    return world.json("result", task_id)["presence"]
