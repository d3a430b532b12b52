"""Whole jobs, with real Pi: `python benchmarks/groups.py [migration] [scale]`.

It exits 1 if a job ends wrongly or a target is missed.
"""

import asyncio
import re
import sys
import time
from collections import Counter
from contextlib import suppress

import psutil
from rig import harness, mcp_client, peak_of, scratch_world, settle

from pibridge.demo.scripted_model import edit, write

FILES, HOPELESS = 24, "unit_7"
OLD = "import os\n\n\ndef name(path):\n    return os.path.basename(path)\n"
NEW = "from pathlib import PurePath\n\n\ndef name(path):\n    return PurePath(path).name\n"
TESTS = """from {module} import name


def test_a_plain_path():
    assert name("a/b.txt") == "b.txt"


def test_a_trailing_slash():
    assert name("a/b/") == {expected!r}
"""


def item_in(asked):
    return re.search(r"<(\S+)>", asked.texts("user")[0])[1]


def counted(world, kind, command):
    """The command, leaving a line each time that it starts."""
    return f"echo {kind} >> {world.folder / 'runs'}; {command}"


def runs(world):
    return Counter((world.folder / "runs").read_text().split())


async def migrate(world, modules):
    """As a host would, with the server's default limit on each call."""
    port = world.script(lambda asked: write(f"{item_in(asked)}.py", NEW))
    async with mcp_client.host(world, max_wait="25s") as calls:
        replies = [
            await calls.call(
                "pi_execute",
                task=f"Port <{{}}> to pathlib. {port}",
                each=modules,
                scope=["{}.py"],
                verify=counted(world, "verify", "python -m pytest -q test_{}.py"),
                suite=counted(world, "suite", "python -m pytest -q"),
            )
        ]
        group = replies[0].split()[0]
        while replies[-1].startswith(f"{group} running"):
            replies.append(await calls.call("pi_result", taskId=group, waitMs=600_000))
        tasks, changed = world.json("result", group), world.git("diff", "--name-only").split()
        undone = await calls.call("pi_merge", taskId=group, undo=True)
        while undone.startswith(f"{group} running"):
            undone = await calls.call("pi_result", taskId=group, waitMs=600_000)
    return replies, tasks, changed


def migration():
    with scratch_world() as world:
        world.configure(escalation=harness.LADDER)
        modules = [f"unit_{number}" for number in range(FILES)]
        files = {"calc.py": harness.BUGGY}  # whose test fails throughout
        for module in modules:
            expected = "something else" if module == HOPELESS else "b"
            files[f"{module}.py"] = OLD
            files[f"test_{module}.py"] = TESTS.format(module=module, expected=expected)
        world.commit(files)
        world.write({"NOTES.md": "an edit of the user's\n", "draft.txt": "and a new file\n"})
        before, started = world.checkout_state(), time.monotonic()
        replies, tasks, changed = asyncio.run(migrate(world, modules))
        seconds, ran, is_restored = time.monotonic() - started, runs(world), world.checkout_state()
    ends = {task["item"]: task["status"] for task in tasks}
    assert ends == dict.fromkeys(modules, "merged") | {HOPELESS: "verify_failed"}, ends
    assert set(changed) == {"NOTES.md", *(f"{m}.py" for m in modules if m != HOPELESS)}
    assert is_restored == before, "undo did not restore the checkout"
    characters, most_runs = sum(map(len, replies)), 3 * FILES + 4
    print(replies[-1], end="\n\n")
    print(f"1 dispatch and {len(replies) - 1} waits; {seconds:.0f} s with the undo")
    print(f"{ran['verify']} runs of verify and {ran['suite']} of the suite (target: {most_runs})")
    print(f"{characters:,} characters of replies (target: 6,000)")
    return ran.total() <= most_runs and characters <= 6000


def own_megabytes(world, kind):
    """Of the runners and the waiting command. `rss` counts a shared page for each, `pss` once."""
    own = {}
    for process in world.processes():
        with suppress(psutil.Error):
            words = process.cmdline()
            if "pibridge.runner" in words[:4] or harness.PIBRIDGE in words[:2]:
                # A child that has yet to become git has its parent's words, and its very memory.
                own.setdefault(tuple(words), getattr(process.memory_full_info(), kind))
    return sum(own.values()) / 1e6


def one_group(size):
    """Each member has its own file and its own check. One in 25 fails."""
    with scratch_world() as world:
        items = [f"part-{number}" for number in range(size)]
        failing = set(items[12::25])
        world.commit({f"parts/{item}": "old\n" for item in items})

        def step(asked):
            item = item_in(asked)
            return edit(f"parts/{item}", "old", "wrong" if item in failing else "new")

        command = [
            *("exec", f"Renew <{{}}>. {world.script(step)}", "--each-from", "-"),
            *("--verify", counted(world, "verify", "grep -q new parts/{}")),
            *("--suite", counted(world, "suite", "! grep -rq wrong parts")),
        ]
        started = time.monotonic()
        with (
            peak_of(lambda: own_megabytes(world, "rss"), 0.5) as resident,
            peak_of(lambda: own_megabytes(world, "pss"), 0.5) as proportional,
        ):
            tasks = world.json(*command, input="\n".join(items), timeout=3600)
            seconds = time.monotonic() - started
            settle(world)
        for item, task in zip(items, tasks, strict=True):
            expected = ("verify_failed", "old\n") if item in failing else ("merged", "new\n")
            assert (task["status"], world.read(f"parts/{item}")) == expected, task
        assert not world.stored("SELECT * FROM tickets")
        figures = seconds / size, runs(world).total() / size, resident[0], proportional[0]
        review(world, tasks[0]["group"], size - len(failing))
    said = "{}: {:.2f} s and {:.2f} runs per member; at most {:.0f} MB resident, {:.0f} MB PSS"
    print(said.format(size, *figures))
    return figures


def review(world, group, merged):
    """A report that looks for each member's change, and then a commit of each."""
    world.name_the_user()
    started = time.monotonic()
    assert sum(task["presence"] == "uncommitted" for task in world.json("result", group)) == merged
    reported = time.monotonic()
    world.json("commit", group, timeout=3600)
    each = (time.monotonic() - reported) / merged
    assert int(world.git("rev-list", "--count", "HEAD")) == 2 + merged
    assert world.git("status", "--short") == ""
    print(f"{merged} merged: `result` {reported - started:.2f} s; `commit` {each:.2f} s for each")


def scale():
    small, large = one_group(50), one_group(500)
    time_ratio, run_ratio = large[0] / small[0], large[1] / small[1]
    print(f"Per member, 500 against 50: time {time_ratio:.2f}, runs {run_ratio:.2f} (target: 1.5)")
    return max(time_ratio, run_ratio) <= 1.5 and large[2] < 400


if __name__ == "__main__":
    parts = {"migration": migration, "scale": scale}
    results = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(results))
