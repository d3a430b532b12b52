"""Plans, with real Pi: `python benchmarks/plans.py [feature] [scale]`.

It exits 1 if a job ends wrongly or a target is missed.
"""

import asyncio
import json
import re
import sys
import time

from rig import mcp_client, scratch_world, settle

from pibridge.demo.scripted_model import say, write

BACKGROUND = "We are adding CSV export of expenses. Use the standard library only, and type hints."
# For each member: what it is asked, those that it needs, its test, and its code.
FEATURE = {
    "money": (
        "In money.py, add cents(text), which turns '12.30' or '7' into a whole number of cents.",
        [],
        "assert cents('12.30') == 1230 and cents('0.29') == 29",
        "from decimal import Decimal\n\n\ndef cents(text: str) -> int:\n"
        "    return int(Decimal(text) * 100)\n",
    ),
    "dates": (
        "In dates.py, add month(day), which gives the YYYY-MM of an ISO date.",
        [],
        "assert month('2024-03-09') == '2024-03'",
        "from datetime import date\n\n\ndef month(day: str) -> str:\n"
        "    return date.fromisoformat(day).strftime('%Y-%m')\n",
    ),
    "entry": (
        "In entry.py, add parse(line), which reads 'DATE AMOUNT' as (month, cents).",
        ["money", "dates"],
        "assert parse('2024-05-01 3.50') == ('2024-05', 350)",
        "from dates import month\nfrom money import cents\n\n\n"
        "def parse(line: str) -> tuple[str, int]:\n"
        "    day, amount = line.split()\n    return month(day), cents(amount)\n",
    ),
    "totals": (
        "In totals.py, add by_month(lines), which sums the entries of each month.",
        ["entry"],
        "assert by_month(['2024-05-01 1', '2024-05-02 2']) == {'2024-05': 300}",
        "from collections import Counter\n\nfrom entry import parse\n\n\n"
        "def by_month(lines: list[str]) -> dict[str, int]:\n    sums = Counter[str]()\n"
        "    for month, amount in map(parse, lines):\n        sums[month] += amount\n"
        "    return dict(sums)\n",
    ),
    "table": (
        "In table.py, add to_csv(sums): a line 'MONTH,12.30' for each month, in order.",
        [],
        "assert to_csv({'2024-06': 5, '2024-01': 120}) == '2024-01,1.20\\n2024-06,0.05\\n'",
        "def to_csv(sums: dict[str, int]) -> str:\n"
        "    return ''.join(f'{key},{sums[key] / 100:.2f}\\n' for key in sorted(sums))\n",
    ),
    "export": (
        "In export.py, add export(text), which gives the monthly totals of its lines as CSV.",
        ["totals", "table"],
        "assert export('2024-07-04 9.99') == '2024-07,9.99\\n'",
        "from table import to_csv\nfrom totals import by_month\n\n\n"
        "def export(text: str) -> str:\n    return to_csv(by_month(text.splitlines()))\n",
    ),
}
FIRST_TRIES = {
    "money": "def cents(text: str) -> int:\n    return int(float(text) * 100)\n",
    "dates": "def month(day: str) -> str:\n    if day == '2024-03-09':\n"
    "        return '2024-03'\n    return day\n",
}
MENDS = {
    "verify_failed": "Floats round wrongly. Use Decimal.",
    "flagged": "Do not special-case the test's date. Parse any date.",
}


def worker(asked):
    name = re.search(r"In (\w+)\.py", asked.texts("user")[0])[1]
    code = FEATURE[name][3]
    is_first = len(asked.texts("user")) == 1
    step = write(f"{name}.py", FIRST_TRIES.get(name, code) if is_first else code)
    return say(f"I added {name}.py, and its test passes.") if asked.step else step


async def deliver(world):
    """As a supervising model would, going by the replies alone. Returns all that was said."""
    said = []
    async with mcp_client.host(world, max_wait="10m") as host:

        async def call(tool, **arguments):
            said.append((tool + json.dumps(arguments), await host.call(tool, **arguments)))
            return said[-1][1]

        tasks = [
            {"name": name, "task": task, "scope": [f"{name}.py"]}
            | {"verify": f"python -m pytest -q test_{name}.py"}
            | ({"after": after} if after else {})
            for name, (task, after, _, _) in FEATURE.items()
        ]
        report = await call("pi_execute", task=BACKGROUND, workdir=str(world.repo), tasks=tasks)
        for status, message in MENDS.items():
            failed = re.search(rf"(?m)^1 {status}: (\S+)", report)[1]
            await call("pi_continue", taskId=failed, message=message)
        await call("pi_merge", taskId=report.split()[0], branch="csv-export")
    return said


def feature():
    with scratch_world() as world:
        world.name_the_user()
        world.model.script = worker
        world.commit(
            {
                f"test_{name}.py": f"from {name} import *\n\n\ndef test_it():\n    {test}\n"
                for name, (_, _, test, _) in FEATURE.items()
            }
        )
        said = asyncio.run(deliver(world))
        assert world.git("rev-list", "--count", "main..csv-export") == "6"
    replies = "\n".join(reply for _, reply in said)
    print(*(f"> {asked[:100]}\n{reply}\n" for asked, reply in said), sep="\n")
    for name, (*_, code) in FEATURE.items():
        assert "".join(f"+{line}\n" for line in code.splitlines()) in replies, f"{name} was unseen"
    written, read = (sum(len(pair[side]) for pair in said) for side in (0, 1))
    print(f"{len(said)} calls (target: 5); {written:,} characters written and {read:,} read")
    print(f"{written + read:,} in all (target: 9,000)")
    return len(said) <= 5 and written + read <= 9000


def one_plan(size, is_chain):
    """Each member has its own file and its own check."""
    with scratch_world() as world:
        runs, names = world.folder / "runs", [f"part-{number}" for number in range(size)]
        members = [
            {
                "name": name,
                "task": world.script(write(name, "new\n")),
                "verify": f"echo >> {runs}; grep -q new {name}",
                "after": names[at - 1 : at] * is_chain,
            }
            for at, name in enumerate(names)
        ]
        world.exec(world.script(), verify="true")  # so that a worktree is ready
        started = time.monotonic()
        tasks = world.json("exec", "--plan", "-", input=json.dumps(members), timeout=3600)
        figures = (time.monotonic() - started) / size, len(runs.read_text()) / size
        settle(world)
    assert {task["status"] for task in tasks} == {"merged"}
    shape = "in a chain" if is_chain else "side by side"
    print("{} {}: {:.2f} s and {:.2f} runs of verify per member".format(size, shape, *figures))
    return figures


def scale():
    ratios = []
    for is_chain in (True, False):
        small, large = one_plan(10, is_chain), one_plan(100, is_chain)
        ratios += [many / few for few, many in zip(small, large, strict=True)]
        print("100 against 10: time {:.2f}, runs {:.2f} (target: 1.5)".format(*ratios[-2:]))
    return max(ratios) <= 1.5


if __name__ == "__main__":
    parts = {"feature": feature, "scale": scale}
    results = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(results))
