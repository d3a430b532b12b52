"""Reading and comparing results, with no task around it. `test_runners` has the real programs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pibridge.model.request import Check
from pibridge.model.results import CheckResult, Outcome
from pibridge.system import shell
from pibridge.verify import comparison, readers, suite
from pibridge.verify.recording import WHOLE_RUN


def run(output, exit_code=1, files=None):
    tests = readers.read(output, files or {})
    tests = tests.but(outputs={**tests.outputs, WHOLE_RUN: output})
    return CheckResult(Check("./check"), exit_code, output, tests=tests)


def judged(before, *runs):
    befores = before if isinstance(before, list) else [before]
    return suite.compare(befores, runs, may_drop_tests=False)


OWN = "old BAD\nadds BAD\n  wanted 5\nkeeps good\nfinished in 0.31 s\n"
RSPEC = "{}\nFinished in 0.01 seconds\n3 examples, {}\n"


@pytest.mark.parametrize(
    ("before", "now", "status"),
    [
        (OWN, OWN, "verified"),
        (OWN, OWN.replace("0.31", "12.5"), "verified"),
        (OWN, "\n".join(OWN.split("\n")[::-1]), "verified"),
        (OWN, OWN.replace("\n", "\r\n"), "verified"),
        ("/tmp/a1b2/x: bad at 10:00:01", "/tmp/zz/x: bad at 10:03:59", "verified"),
        (OWN, OWN.replace("adds BAD\n  wanted 5", "adds good"), "verified"),
        (OWN, OWN.replace("keeps good", "keeps BAD"), "blocked"),
        (OWN, OWN.replace("keeps good\n", ""), "blocked"),
        (OWN, OWN.replace("keeps good", "keeps skipped, ok"), "blocked"),
        (
            OWN,
            OWN.replace("adds BAD\n  wanted 5", "adds good").replace("s good\nf", "s BAD\nf"),
            "blocked",
        ),
        (OWN, "old BAD\nadds good\n", "blocked"),
        (OWN, OWN + "Segmentation fault\n", "blocked"),
        ("case_1 no\ncase_2 yes\n", "case_1 yes\ncase_2 no\n", "blocked"),
        ("got 1.25\n", "got 7.5\n", "blocked"),
        ("broken\n", "", "blocked"),
        ("t.sh: line 10: FAIL", "t.sh: line 4: FAIL", "blocked"),
        ("", "", "blocked"),
        (RSPEC.format("a bad", "1 failure"), RSPEC.format("a bad", "1 failure"), "verified"),
        (RSPEC.format("a bad", "1 failure"), RSPEC.format("b bad", "1 failure"), "blocked"),
        (RSPEC.format("a bad", "1 failure"), RSPEC.format("a bad", "2 failures"), "verify_failed"),
        (
            RSPEC.format("a bad\nb bad", "2 failures"),
            RSPEC.format("a bad\nb ok", "1 failure"),
            "verified",
        ),
        ("Tests: 3, Failures: 1.\n", "Tests: 3, Failures: 1, Skipped: 1.\n", "tests_changed"),
    ],
)
def test_output_that_names_no_tests_merges_only_if_it_shows_nothing_worse(before, now, status):
    outcome = judged(run(before), run(now))
    assert outcome.status == status
    assert status != "blocked" or "$PIBRIDGE_JUNIT" in outcome.reason


def test_what_differs_between_two_runs_on_one_tree_is_not_held_against_a_change():
    before, same, worse = (
        [run(f"seed {seed}\nold BAD\n{more}") for seed in seeds]
        for seeds, more in (((11, 22), ""), ((33, 44), ""), ((55, 66), "new BAD"))
    )
    assert (judged(before, *same).status, judged(before, *worse).status) == ("verified", "blocked")


def junit(*cases, suite="all"):
    inside = {"pass": "", "fail": "<failure/>", "skip": "<skipped/>"}
    tags = (f'<testcase name="{name}">{inside[how]}</testcase>' for name, how in cases)
    return (
        f'<testsuites><testsuite name="{suite}">{"".join(tags)}</testsuite></testsuites>'.encode()
    )


CASES = st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["pass", "fail"])), max_size=6)


@given(CASES, st.randoms())
@settings(max_examples=60)
def test_order_decides_nothing_and_each_test_that_stops_passing_is_found(cases, random):
    cases = [("old", "fail"), ("keeps", "pass"), *cases]
    before = run("", files={"a.xml": junit(*cases)})
    random.shuffle(cases)
    assert judged(before, run("", files={"a.xml": junit(*cases)})).status == "verified"
    at = random.choice([at for at, case in enumerate(cases) if case[1] == "pass"])
    for instead in ([(cases[at][0], "fail")], [(cases[at][0], "skip")], []):
        now = run("", files={"a.xml": junit(*cases[:at], *instead, *cases[at + 1 :])})
        assert judged(before, now).suite.new_failures == (f"all::{cases[at][0]}",)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_report_is_read_however_it_was_saved(encoding):
    text = junit(("é", "pass"), ("b", "fail")).decode().replace("><", ">\r\n\t<!-- c --><")
    tests = readers.read("", {"a.xml": text.encode(encoding)})
    assert (tests.passed, tests.failed) == (("all::é",), ("all::b",))


def test_a_damaged_report_holds_a_suite_that_fails():
    whole = {"a.xml": junit(("old", "fail"), ("a", "pass"))}
    outcome = judged(run("", files=whole), run("", files={**whole, "b.xml": b"<testsuite><testc"}))
    assert outcome.status == "blocked" and "b.xml is damaged" in outcome.reason


JEST = "FAIL a.test.js\n  ● {}\n\nTest Suites: 1 failed, 1 total\n"
JEST += "Tests:       1 failed, 2 passed, 3 total\n"


@pytest.mark.parametrize("prefix", ["web:test: ", "packages/web test: ", "web-1  | "])
def test_a_runner_is_read_behind_the_prefix_of_a_monorepo_tool(prefix):
    lines = (f"{prefix}{line}\napi:test: building" for line in JEST.format("old").splitlines())
    tests = readers.read("\n".join(lines))
    assert (tests.failed, tests.passes) == (("a.test.js > old",), 2)


def test_a_step_of_make_that_fails_beside_an_old_failure_is_worse():
    before = JEST.format("old") + "make: *** [Makefile:2: test] Error 1\n"
    outcome = judged(run(before), run(before + "make: *** [Makefile:5: lint] Error 1\n"))
    assert (outcome.status, outcome.suite.new_failures) == ("verify_failed", ("the step lint",))


@pytest.mark.parametrize(
    ("before", "now"),
    [
        ("Success: no issues found", "a.py:1: error: Name is not defined\nFound 1 error in 1 file"),
        ("9 examples, 1 failure", "9 examples, 3 failures"),
        *[("[INFO] web ..... SKIPPED\n[INFO] BUILD FAILURE",) * 2],
        *[("Scope: all 3 workspace projects\n ERR_PNPM_RECURSIVE_RUN_FIRST_FAIL ",) * 2],
        *[(" Tasks:    1 successful, 4 total\nCached: 0\n  Time: 1s\nFailed:    web#test",) * 2],
    ],
)
def test_an_old_failure_excuses_no_other_step(before, now):
    old = JEST.format("old")
    assert judged(run(f"{old}{before}\n"), run(f"{old}{now}\n")).status == "blocked"


def test_a_test_whose_name_differs_in_each_run_can_still_fail():
    before, *runs = (
        run("", code, {"a.xml": junit(("keeps", "pass"), (name, how))})
        for code, name, how in ((0, "u1", "pass"), (1, "u2", "fail"), (1, "u3", "fail"))
    )
    again = run("", 0, {"a.xml": junit(("keeps", "pass"), ("u4", "pass"))})
    assert judged([before, again], *runs).status == "verify_failed"


def test_two_of_ctests_tests_may_have_one_name():
    line = "Test project /a\n1/1 Test #1: same ....{}    0.01 sec\n\n0% tests passed\n"
    before, now = (
        line.format(first) + line.format("***Failed") for first in ("   Passed", "***Failed")
    )
    assert judged(run(before), run(now)).suite.new_failures == ("same",)


def test_a_rust_module_named_tests_is_no_prefix():
    output = "\nrunning 1 test\ntest tests::adds ... ok\n\ntest result: ok. 1 passed; 0 failed\n"
    assert readers.read(output).passed == ("tests::adds",)


def test_what_a_failed_test_printed_is_not_taken_for_results():
    output = "=== FAILURES ===\nok 1 - inner\n1..1\n=== short test summary info ===\n"
    tests = readers.read(f"{output}FAILED a.py::test_a[x - y] - assert 0\n1 failed in 0.1s\n")
    assert (tests.runners, tests.failed) == (("pytest",), ("a::test_a[x - y]",))


@pytest.mark.parametrize(
    "output",
    [
        "ok\n",
        "All checks passed!\n",
        "0 errors, 0 warnings\n",
        "Built 3 files in 0.2s\n",
        "1..5\n",
        "imported: 8 ok, 2 failed\n",
    ],
)
def test_other_output_is_no_test_run(output):
    assert not readers.read(output).runners


PIECES = [mark for reader in readers.READERS for mark in reader.marks]
PIECES += [
    "\n",
    " ",
    "1",
    "not ok 2",
    "1..",
    "--- FAIL: a (0s)",
    "Ran 1 test in 1s\n\nOK",
    "::",
    "#",
]
PIECES += [
    "FAILED ",
    "1 passed in 1s",
    "# tests 1",
    "TAP version 13",
    "▶ a",
    "✖ a (1ms)",
    "9" * 5000,
]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
@settings(max_examples=300)
def test_any_output_can_be_read_and_is_no_worse_than_itself(output):
    tests = readers.read(output)
    assert not comparison.newly_failing([tests], [tests])
    assert not comparison.switched_off([tests], [tests])


def test_a_task_does_not_store_the_names_of_all_its_tests():
    assert not Outcome("verified", verdict=run("ok 1 - a\n1..1\n")).verdict.tests.passed


@pytest.mark.parametrize(
    ("script", "first"),
    [
        ("a && b 'x' && c", "a && b 'x'"),
        ("a", ""),
        ("sh -c 'a && b'", ""),
        ("(a && b)", ""),
        ("[[ a && b ]]", ""),
        ("a && b; c", ""),
    ],
)
def test_only_a_plain_chain_is_split(script, first):
    assert shell.split_at_last_and(script)[0] == first
