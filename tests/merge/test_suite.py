"""The suite: a broad check that may fail already, and must not get worse."""

import pytest
from group_kit import counting
from harness import FIX, FIXED, trail
from queues import line_up, merge_in_order, queue_stopped

from pibridge.demo.scripted_model import bash, write

pytestmark = pytest.mark.plain_workspace

PYTEST = "python -m pytest -q -p no:cacheprovider"
FILES = {
    "words.py": "WORDS = ['a', 'b']\n",
    "test_words.py": "import pytest\nfrom words import WORDS\n\n\n"
    "@pytest.mark.parametrize('word', WORDS)\ndef test_word(word):\n    assert word.islower()\n\n\n"
    "def test_first():\n    assert WORDS[0] == 'a'\n",
}
OLD = {"test_old.py": "def test_old():\n    assert False\n"}
BREAK = write("words.py", "WORDS = ['b', 'a']\n")
ONE_WORD, EXIT = write("words.py", "WORDS = ['a']\n"), write("words.py", "import os; os._exit(0)")
FIRST = ["test_words::test_first"]
# A test for each file named *.t, which fails if that says so.
OWN_RUNNER = """
{ echo '<testsuite name="own">'
for name in *.t; do
  echo "<testcase name='$name'>$(grep -q bad $name && echo '<failure/>')</testcase>"
done
echo '</testsuite>'; } > "$PIBRIDGE_JUNIT"
! grep -q bad *.t
"""


@pytest.mark.real_pi
def test_a_task_that_makes_a_failing_suite_worse_is_reworked_with_its_output(either_world):
    world = either_world
    world.configure(escalation=["mock/weak", "mock/mid"])
    world.commit(FILES | OLD | {".pibridge.toml": f"suite = '{PYTEST}'"})
    task = world.exec(world.script(FIX, BREAK, mid=[FIX]))

    assert trail(task) == ["mock/weak verify_failed", "mock/mid verified"]
    rework = world.asked[-1].texts("user")[-1]
    assert "Failing now: test_words::test_first." in rework and "assert 'b' == 'a'" in rework
    assert (task["status"], world.read("calc.py")) == ("merged", FIXED)
    expected = {"command": PYTEST, "new_failures": [], "old_failures": ["test_old::test_old"]}
    assert task["suite"] == expected and task["verify"]["exit_code"] == 0


@pytest.mark.parametrize(
    ("suite", "files", "step", "status", "new_failures"),
    [
        (PYTEST, OLD, ONE_WORD, "tests_changed", ["test_words::test_word[b]"]),
        (PYTEST, {}, BREAK, "verify_failed", FIRST),
        (PYTEST, {"test_gone.py": "import gone\n"}, BREAK, "verify_failed", FIRST),
        (f"{PYTEST} test_words.py; {PYTEST} test_old.py", OLD, BREAK, "verify_failed", FIRST),
        (f"{PYTEST} -p no:junitxml test_words.py", {}, BREAK, "verify_failed", FIRST),
        (f"{PYTEST} -k first", {}, EXIT, "tests_changed", FIRST),
        (f"{PYTEST} | tail -1", {}, BREAK, "verify_failed", FIRST),
    ],
    ids=[
        "a test goes missing",
        "it passed",
        "a module cannot load",
        "two runs",
        "no reports",
        "it exits early",
        "a pipe",
    ],
)
@pytest.mark.quick_cases(1)
def test_pytest_is_compared_test_by_test(world, suite, files, step, status, new_failures):
    # An early exit is a finding too, which would end the task before its suite.
    world.commit(FILES | files | {".pibridge.toml": 'allow = ["test_tampering"]'})
    before = world.checkout_state()
    task = world.exec(world.script(FIX, step), "--suite", suite)
    assert (task["status"], task["suite"]["new_failures"]) == (status, new_failures)
    assert f"Suite: `{suite[:50]}" in world.cli("result", task["id"]).stdout
    assert world.checkout_state() == before


@pytest.mark.real_workspace
def test_any_command_can_report_its_tests_and_only_a_person_accepts_their_loss(world):
    world.commit({"run.sh": OWN_RUNNER, "old.t": "bad", "one.t": "good", "two.t": "good"})
    flags = "--suite", "sh run.sh", "--edit-tests"
    broken = world.exec(world.script(write("one.t", "bad")), *flags, verify="true")
    assert broken["suite"] | {"command": ""} == {
        "command": "",
        "new_failures": ["own::one.t"],
        "old_failures": ["own::old.t"],
    }
    assert world.json("merge", broken["id"], "--edit-tests")["status"] == "verify_failed"
    dropped = world.exec(world.script(bash("rm one.t")), *flags, verify="true")
    assert dropped["status"] == "tests_changed" and "No longer run: own::one.t" in dropped["reason"]
    assert world.json("merge", dropped["id"], "--edit-tests")["status"] == "merged"


def test_nodes_own_runner_is_compared_test_by_test(world):
    tests = """const { test, describe } = require("node:test"), { ok } = require("node:assert");
    describe("old", () => test("works", () => ok(false)));
    test("works", () => ok(require("./value.js")));"""
    world.commit({"a.test.js": tests, "value.js": "module.exports = true"})
    suite = 'node --test --test-reporter=junit --test-reporter-destination="$PIBRIDGE_JUNIT"'
    step = write("value.js", "module.exports = false")
    task = world.exec(world.script(step), "--suite", suite, verify="true")
    assert (task["status"], task["suite"]["new_failures"]) == ("verify_failed", ["test::works"])


def test_a_riders_suite_that_cannot_be_run_does_not_fail_the_head(world):
    world.at_level("none")
    world.commit({"run.sh": f"cat {world.repo}/calc.py"})
    head, rider = (
        world.exec(world.script(write(name, "")), "--merge", "hold", *flags, verify="true")["id"]
        for name, flags in (("a", []), ("b", ["--suite", "sh run.sh"]))
    )
    with queue_stopped(world):
        merge_in_order(world, [head, rider])
    assert [task["status"] for task in world.result(head, rider)] == ["merged", "setup_failed"]


def test_a_failing_suite_without_results_is_judged_by_its_output(world):
    task = world.exec(world.script(FIX), "--suite", "echo broken; exit 1")
    assert task["status"] == "merged" and "output shows nothing worse" in task["notes"][0]
    misspelt = world.exec(world.script(write("a", "")), "--suite", "pytets -q")
    assert "The suite needs `pytets`" in misspelt["reason"] and len(world.asked) == 2


@pytest.mark.parametrize("old", ["good", "bad"])
def test_a_test_that_fails_once_is_flaky(world, old):
    once = f"[ -e new ] && mkdir {world.folder}/once 2>/dev/null && echo bad > one.t"
    world.commit({"run.sh": f"{once}\n{OWN_RUNNER}", "old.t": old, "one.t": "good"})
    task = world.exec(world.script(write("new", "")), "--suite", "sh run.sh", verify="test -e new")
    assert (task["status"], task["suite"]["new_failures"]) == ("merged", [])
    assert "Flaky, and not held against it: own::one.t" in task["notes"][0]


def test_a_test_whose_name_differs_in_each_run_is_not_missing(world):
    named_anew = f"echo good > $(ls {world.folder} | wc -l).t; mktemp -p {world.folder}"
    world.commit({"run.sh": f"{named_anew}\n{OWN_RUNNER}", "old.t": "bad", "one.t": "good"})
    assert world.exec(world.script(FIX), "--suite", "sh run.sh")["status"] == "merged"


def test_the_suites_tests_are_protected(world):
    world.commit({"run.sh": OWN_RUNNER, "one.t": "good"})
    steps = write("one.t", "bad"), write("run.sh", "true")
    task = world.exec(world.script(*steps), "--suite", "sh run.sh", verify="true")
    assert task["status"] == "tests_changed" and "no longer runs own::one.t" in task["reason"]
    assert world.json("merge", task["id"], "--edit-tests")["status"] == "merged"


def test_a_batch_shares_one_run_of_the_suite(world):
    suite, runs = counting(world, "echo ran")
    world.commit({".pibridge.toml": f"suite = '{suite}'"})
    with queue_stopped(world):
        ids = line_up(world, list("abc"), "test -e {}")
    assert [task["status"] for task in world.result(*ids)] == ["merged"] * 3 and len(runs()) == 1
    assert "\nSuite: `echo ran" in world.cli("result", ids[2]).stdout
