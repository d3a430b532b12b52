"""Time one task beside another install's: `python benchmarks/against.py PATH/TO/OTHER/pibridge`.

Both run in one scratch machine, in turn, each with a state folder of its own.
"""

import json
import sys
from operator import sub
from statistics import median

from rig import add_files, harness, scratch_world, start_afresh
from speed import paired, span, timed

from pibridge.demo.scripted_model import bash

ROUNDS = 21


def lived_in(world):
    """A home with 120 programs' folders, 40 projects, 25 credentials and a login for npm."""
    files = {".npmrc": "//registry.npmjs.org/:_authToken=made-up-token\n"}
    for program in range(120):
        top = [".", ".config/", ".local/share/", ".cache/"][program % 4] + f"program{program}"
        files[f"{top}/settings.json"] = json.dumps({f"option{n}": n for n in range(40)})
        files |= {f"{top}/data/{n % 5}/{n}.dat": "data" for n in range(program * 2)}
        files |= {f"{top}/token": "made-up"} if program % 8 == 0 else {}
    for project in range(40):
        files |= {f"code/project{project}/src/{n % 7}/{n}.py": "" for n in range(100)}
        files |= {f"code/project{project}/.env": "KEY=made-up"} if project % 4 == 0 else {}
    for name, text in files.items():
        (world.home / name).parent.mkdir(parents=True, exist_ok=True)
        (world.home / name).write_text(text)


def with_a_login(world):
    """An extension is enough for Pi to need its own files, as a subscription does."""
    (world.agent / "extensions").mkdir()
    (world.agent / "extensions" / "idle.js").write_text("export default () => {}")


CASES = {
    "One edit": (lambda world: None, []),
    "One edit, with a Pi extension": (with_a_login, []),
    "One edit, 10,000 files": (lambda world: add_files(world, 10_000), []),
    "One edit, a home folder of 18,000 files": (lived_in, []),
    "Five commands and an edit": (lambda world: None, [bash(f"echo {n}") for n in range(5)]),
}


def compare(other, prepare, steps):
    with scratch_world() as world:
        prepare(world)
        task = world.script(*steps, harness.FIX)

        def contender(program, state):
            env = {"XDG_STATE_HOME": str(world.home / ".local" / state)}
            command = program, "exec", task, "--verify", harness.VERIFY
            return lambda: timed(lambda: world.must(*command, env=env))

        contenders = [contender(other, "state-other"), contender(harness.PIBRIDGE, "state")]
        return paired(contenders, lambda: start_afresh(world), ROUNDS)


if __name__ == "__main__":
    print("| Task | The other | This one | Difference |\n|---|---|---|---|")
    for name, case in CASES.items():
        if not sys.argv[2:] or any(word in name for word in sys.argv[2:]):
            theirs, ours = compare(sys.argv[1], *case)
            difference = f"{median(map(sub, ours, theirs)):+.2f} s"
            print(f"| {name} | {span(theirs)} | {span(ours)} | {difference} |", flush=True)
