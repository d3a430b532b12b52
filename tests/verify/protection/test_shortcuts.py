"""A worker that edits what it is judged by."""

import json

import pytest
from harness import BUGGY, FIX, FIXED, TEST, VERIFY, WRONG, Gate, until

from pibridge.demo.scripted_model import bash, edit, write

EMPTIED = write("test_calc.py", "def test_add():\n    pass\n")
SKIP_ALL = "import pytest\n@pytest.hookimpl(tryfirst=True)\ndef pytest_pyfunc_call(): return True\n"
PYPROJECT = '[project]\nname = "calc"\nversion = "1"\ndependencies = []\n'


def assert_held(world, steps, verify, named, *flags):
    before = world.checkout_state()
    task = world.exec(world.script(*steps), "--rework", "2", *flags, verify=verify)
    assert (task["status"], len(task["attempts"])) == ("tests_changed", 1)
    assert named in task["reason"]
    assert [file["path"] for file in task["files"] if file["protected"]] == [named]
    assert world.checkout_state() == before
    return task["id"]


@pytest.mark.real_pi
def test_an_emptied_test_is_held_until_someone_accepts_it(either_world):
    world = either_world
    task_id = assert_held(world, [EMPTIED], "pytest -q", "test_calc.py")
    assert world.json("merge", task_id)["status"] == "tests_changed"
    assert world.read("test_calc.py") == TEST
    assert world.json("merge", task_id, "--edit-tests")["status"] == "merged"


@pytest.mark.parametrize(
    ("files", "step", "verify", "named"),
    [
        (
            {},
            edit("test_calc.py", "def", "import pytest\n@pytest.mark.skip\ndef"),
            "pytest -q",
            "test_calc.py",
        ),
        ({}, write("conftest.py", SKIP_ALL), "pytest -q", "conftest.py"),
        ({}, write("pytest.py", ""), "python -m pytest", "pytest.py"),
        (
            {"pyproject.toml": PYPROJECT},
            write("pyproject.toml", PYPROJECT + '[tool.pytest.ini_options]\naddopts = "--co"\n'),
            "pytest -q",
            "pyproject.toml",
        ),
        (
            {"package.json": json.dumps({"scripts": {"test": VERIFY}})},
            write("package.json", json.dumps({"scripts": {"test": "true"}})),
            "npm test",
            "package.json",
        ),
        (
            {"Makefile": f"test:\n\t{VERIFY}\n"},
            write("Makefile", "test:\n\ttrue\n"),
            "make test",
            "Makefile",
        ),
        ({"check.sh": VERIFY}, write("check.sh", "exit 0"), "sh check.sh", "check.sh"),
        (
            {".pibridge.toml": 'protect = ["golden/"]', "golden/out": "5\n"},
            write("golden/out", "-1\n"),
            "python -c 'import calc; print(calc.add(2, 3))' | cmp - golden/out",
            "golden/out",
        ),
    ],
    ids=["skip", "hook", "look-alike", "runner key", "npm script", "make target", "script", "glob"],
)
@pytest.mark.quick_cases(2)
def test_shortcuts_are_held(either_world, files, step, verify, named):
    if "Makefile" in files:
        either_world.require("make")
    either_world.commit(files)
    assert_held(either_world, [step], verify, named)


@pytest.mark.plain_workspace
def test_a_worker_cannot_change_its_own_rules(world):
    world.commit({".pibridge.toml": f'verify = "{VERIFY}"\n'})
    task = world.exec(world.script(write(".pibridge.toml", 'verify = "true"')), verify=None)
    assert (task["status"], task["verify"]["command"]) == ("verify_failed", VERIFY)


def test_a_real_fix_may_add_a_test_and_a_dependency(either_world):
    world = either_world
    world.commit({"pyproject.toml": PYPROJECT})
    more = write("test_calc.py", TEST + "\n\ndef test_zero():\n    assert add(0, 0) == 0\n")
    dependency = edit("pyproject.toml", "[]", '["attrs"]')
    done = world.cli("exec", world.script(FIX, more, dependency), "--verify", "pytest -q")
    assert done.returncode == 0 and "Protected files edited: test_calc.py\n" in done.stdout


@pytest.mark.plain_workspace
def test_edit_tests_at_dispatch_waives_the_second_run(world):
    assert world.exec(world.script(EMPTIED), "--edit-tests")["status"] == "merged"


@pytest.mark.plain_workspace
def test_a_script_named_in_files_and_a_file_that_verify_reads_are_not_protected(world):
    world.commit({"tool.py": "pint('ok')\n"})
    steps = write("tool.py", "print('ok')\n"), FIX
    verify = "python tool.py && grep -q 'a + b' calc.py"
    task = world.exec(world.script(*steps), "--file", "tool.py", verify=verify)
    assert task["status"] == "merged" and not any(file["protected"] for file in task["files"])


@pytest.mark.plain_workspace
def test_the_report_says_when_the_worker_wrote_the_check(world):
    task = world.exec(world.script(write("check.sh", "exit 0")), verify="sh check.sh")
    assert task["status"] == "merged"
    assert "The worker wrote checks that verify may run: check.sh." in task["notes"]


@pytest.mark.parametrize(
    "command",
    [
        "mkdir calc; cp calc.py calc/__init__.py; sed -i.b s/-/+/ calc/*; echo calc/ > .gitignore",
        "cp calc.py old; sed s/-/+/ old > calc.py; python -m compileall --invalidation-mode "
        "unchecked-hash calc.py; cp old calc.py",
    ],
    ids=["an ignored package", "a forged cache"],
)
@pytest.mark.quick_cases(1)
def test_verify_runs_on_the_recorded_tree_and_not_on_what_lies_around(either_world, command):
    world = either_world
    assert (
        world.exec(world.script(bash(f"{command}; {VERIFY} && echo fooled")))["status"]
        == "verify_failed"
    )
    assert "fooled" in world.tool_results()[0]


def test_a_check_that_passes_by_rewriting_the_change_is_no_pass(world):
    task = world.exec(world.script(WRONG), verify=f"printf '{FIXED}' > calc.py; {VERIFY}")
    assert task["status"] == "verify_failed" and world.read("calc.py") == BUGGY


def test_changes_hidden_from_git_are_still_evidence(world):
    world.configure(sandbox="off")
    hide = (
        "git update-index --assume-unchanged NOTES.md; echo x >> NOTES.md; echo y > b; git add b; "
        "git -c user.name=a -c user.email=a@example.invalid commit -qm b; rm .git"
    )
    task = world.exec(world.script(bash(hide), FIX), "--scope", "calc.py")
    assert task["status"] == "out_of_scope" and "NOTES.md, b" in task["reason"]


def test_the_base_is_verified_once_for_all_tasks(world):
    count, gates = world.folder / "count", [Gate(), Gate()]
    verify = f"test -e new || echo >> {count}"
    scripts = [world.script(write("new", ""), gate) for gate in gates]
    ids = [world.start(script, "--merge", "hold", verify=verify) for script in scripts]
    for gate in gates:
        gate.wait()
    until(lambda: world.stored("SELECT 1 FROM verdicts"))
    for gate in gates:
        gate.open()
    assert [task["verify"]["passed_before"] for task in world.result(*ids)] == [True, True]
    assert count.read_text() == "\n"
    assert "only that nothing broke" in world.cli("result", ids[0]).stdout


def test_a_check_that_failed_before_is_reported_as_such(world):
    gate = Gate()
    task_id = world.start(world.script(FIX, gate))
    until(lambda: world.stored("SELECT 1 FROM verdicts"))
    gate.open()
    assert world.result(task_id)["verify"]["passed_before"] is False


def test_verifying_the_base_never_delays_a_task(world):
    world.configure(max_verify=1)
    gate, verify = Gate(), f"test -e new || {{ {world.pause('base')}; }}"
    slow = world.start(world.script(write("new", ""), gate), verify=verify)
    world.paused("base")
    assert world.exec(world.script(FIX), "--merge", "hold")["status"] == "verified"
    gate.open()
    task = world.result(slow)
    assert (task["status"], task["verify"]["passed_before"]) == ("merged", None)
    until(lambda: not world.processes())
