"""A worker that rewrites the task which verify runs, or a script behind it."""

import json

import pytest
from harness import FIX, VERIFY
from hypothesis import given, settings
from hypothesis import strategies as st

from pibridge.demo.scripted_model import edit, write
from pibridge.model.request import Check
from pibridge.verify.protection.executed_files import ExecutedFiles

CHORE = """#!/usr/bin/env python
import configparser, pathlib, subprocess, sys, tomllib

files = configparser.RawConfigParser()
files.read(["chores.cfg", "chores.local.cfg"])
tasks = {name: files[name]["do"] for name in files.sections()}
if not tasks:
    tasks = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["tool"]["chore"]
sys.exit(subprocess.call(tasks[sys.argv[1]], shell=True))
"""
CHORES = {"chores.cfg": f"[test]\ndo = {VERIFY}\n"}
PYPROJECT = f'[project]\ndependencies = []\n[tool.chore]\ntest = "{VERIFY} && grep attrs *.toml"\n'
SCRIPTS = {"ci/all": 'set -e\n. "$(dirname "$0")/steps"\n', "ci/steps": VERIFY}


@pytest.fixture
def with_runners(world):
    world.require("make")
    world.add_program("chore", CHORE)
    return world


@pytest.mark.plain_workspace
@pytest.mark.parametrize(
    ("verify", "files", "path", "text"),
    [
        ("chore test", CHORES, "chores.cfg", "[test]\ndo = true\n"),
        ("chore test", CHORES, "chores.local.cfg", "[test]\ndo = true\n"),
        (
            "make test",
            {"Makefile": "include rules\ntest: unit\n", "rules": "unit:\n\t@sh ci/all\n"} | SCRIPTS,
            "ci/steps",
            "true",
        ),
        (
            "npm test",
            {"package.json": json.dumps({"scripts": {"test": "chore test"}})} | CHORES,
            "chores.cfg",
            "[test]\ndo = true\n",
        ),
    ],
    ids=["the task", "a file that takes precedence", "a sourced script", "a runner in a runner"],
)
@pytest.mark.quick_cases(1)
def test_a_rewritten_task_is_held(with_runners, verify, files, path, text):
    world = with_runners
    world.commit(files)
    before = world.checkout_state()
    task = world.exec(world.script(write(path, text)), verify=verify)
    assert task["status"] == "tests_changed" and path in task["reason"]
    assert world.checkout_state() == before


def test_a_fix_may_add_a_dependency_beside_the_task(with_runners):
    world = with_runners
    world.commit({"pyproject.toml": PYPROJECT})
    script = world.script(FIX, edit("pyproject.toml", "[]", '["attrs"]'))
    task = world.exec(script, verify="chore test")
    assert task["status"] == "merged" and not any(file["protected"] for file in task["files"])


PIECES = (
    *(
        "test",
        "a",
        "chore ",
        "make ",
        "include ",
        "task ",
        "def ",
        "sh ",
        ". ",
        "cd ",
        "./a",
        "run",
    ),
    *("\n", "\n\t", "\n  ", "\r\n", " ", ": ", " = ", "a=", "- ", "$a", "$(", "${", "{{", "../"),
    *"[]{}()\"'`\\#*%,;&|/\0\ufeff\udcff",
)


@settings(max_examples=300)
@given(
    st.sampled_from(["Makefile", "justfile", "package.json", "a.toml", "a.yml", "a.py", "a.md"]),
    st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=40).map("".join),
)
def test_no_text_keeps_the_rest_of_verify_from_being_read(name, text):
    texts = {name: text, "a": text, "first.sh": "sh last.sh"}
    executed = ExecutedFiles(
        Check(f"chore -f {name} test; make; ./a test; sh first.sh"), ["/x"], texts.get
    )
    assert executed.is_complete and "last.sh" in executed.files
