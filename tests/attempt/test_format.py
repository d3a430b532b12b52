"""The project's `format` command."""

import pytest
from harness import FIXED, TEST, WRONG

from pibridge.demo.scripted_model import bash, write

UGLY = "def add( a,b ):\n  return a+b\n"
DATA = '{"a":1,\n "b":2}\n'


@pytest.mark.real_pi
def test_only_the_workers_files_in_its_language_are_formatted(each_level):
    world = each_level
    world.require("ruff")
    world.commit({".pibridge.toml": 'format = "ruff format --no-cache {} old.py"', "old.py": UGLY})
    odd = "-$(touch pwned) it's.py"
    steps = write("calc.py", UGLY), write(odd, f"x  =  '{world.repo}'\n"), write("data.json", DATA)
    task = world.exec(world.script(*steps, bash("rm NOTES.md")))
    assert task["status"] == "merged"
    assert [file["path"] for file in task["files"]] == [odd, "NOTES.md", "calc.py", "data.json"]
    assert [world.read(name) for name in ("calc.py", "old.py", "data.json")] == [FIXED, UGLY, DATA]
    assert world.read(odd).startswith("x = ") and str(world.repo) in world.read(odd)


@pytest.mark.parametrize(
    ("command", "status", "note"),
    [
        ("sed -i 's/[*]/+/' *.py; echo > test_calc.py", "merged", None),
        ("gofmt -w {} && (sed -i 's/[*]/+/' {}; rustfmt {})", "merged", None),
        ("echo > {}; echo broken; false", "verify_failed", "not formatted: broken"),
    ],
)
def test_verify_judges_what_it_leaves_unless_it_fails(world, command, status, note):
    world.commit({".pibridge.toml": f'format = "{command}"'})
    task = world.exec(world.script(WRONG))
    assert task["status"] == status and world.read("test_calc.py") == TEST
    assert not note or (
        note in task["notes"][0] and "a * b" in world.cli("diff", task["id"]).stdout
    )


def test_a_place_inside_quotes_is_refused(world):
    world.write({".pibridge.toml": "format = \"sh -c 'fmt {}'\""})
    assert "`format` of .pibridge.toml has {} inside" in world.cli("exec", "Fix it").stderr
