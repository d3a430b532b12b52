"""How many incomplete changes a reviewer stops, and how many right ones.

    python benchmarks/reviews.py FOLDER

Each change of data/reviews.toml is a real task, with a scripted worker. What real Pi sends to the
reviewer is written to FOLDER/N.ask, and the answer is read from FOLDER/N.answer, so that any model
can be the reviewer. An answer is text, or JSON such as {"tool": "ls", "arguments": {}}.
Write it under another name first, and then rename it. FOLDER/done appears at the end.
"""

import itertools
import json
import sys
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig import harness, scratch_world

from pibridge.demo.scripted_model import call, say, write

AT_ONCE = 10
NUMBERS = itertools.count(1)


def relay(folder, asked):
    number = next(NUMBERS)
    tools = [tool["function"] for tool in asked.body["tools"]]
    (draft := folder / f"{number}.draft").write_text(
        json.dumps({"tools": tools, "messages": asked.body["messages"]}, indent=1)
    )
    draft.rename(folder / f"{number}.ask")
    harness.until((answer := folder / f"{number}.answer").exists, 3600)
    text = answer.read_text()
    return call(**json.loads(text)) if text.startswith('{"tool"') else say(text)


def run(folder, case):
    with scratch_world() as world:
        world.git("rm", "-q", "calc.py", "test_calc.py", "NOTES.md")
        world.commit(case["before"])
        world.write({".git/info/exclude": ".pibridge.toml\n"})
        # What a program finds would keep the change from being reviewed.
        world.write({".pibridge.toml": 'allow = ["special_case", "stub", "swallowed_error"]'})
        steps = [*(write(*one) for one in case["after"].items()), say("Done.")]
        world.model.script = lambda asked: (
            relay(folder, asked) if asked.model == "strong" else steps[asked.step]
        )
        flags = "--reviewer", "mock/strong", "--timeout", "60m"
        task = world.exec(case["request"], *flags, verify=case["verify"], timeout=4000)
    said = "; ".join(one["message"] for one in task["findings"]) or task["reason"]
    print(f"{case['label']} {case['name']}: {task['status']} {said}", flush=True)
    return case["label"], task["status"]


def main(folder):
    folder.mkdir(parents=True)
    cases = tomllib.loads((Path(__file__).parent / "data/reviews.toml").read_text())["case"]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        ended = Counter(pool.map(lambda case: run(folder, case), cases))
    (folder / "done").touch()
    for (label, status), count in sorted(ended.items()):
        print(f"{label}: {count} {status}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
