"""Runs that exit 0 and prove nothing, and failures for which no model is to blame."""

from contextlib import nullcontext

import pytest
from harness import BUGGY, FIX, FIXED, TEST, VERIFY, WRONG
from workspace_kit import ending, with_ladder

from pibridge.demo.scripted_model import bash, edit, write
from pibridge.errors import UsageError
from pibridge.supervisor.planning import refuse_bad_command

pytestmark = pytest.mark.plain_workspace

PYTEST = "python -m pytest -q -p no:cacheprovider"


@pytest.mark.real_pi
def test_a_test_that_the_code_itself_skips_is_held(either_world):
    world = with_ladder(either_world)
    world.commit({"test_more.py": "def test_more(): ..."})
    skipping = write("calc.py", "def add(a, b):\n    import pytest; pytest.skip()\n")
    task = world.exec(world.script(skipping), verify=PYTEST)
    assert ending(task) == ("tests_changed", 1) and "test_calc::test_add" in task["reason"]
    assert "PASSED" not in task["verify"]["output"]
    # The skip is a finding too. To accept that is not to accept the lost test.
    assert world.json("merge", task["id"])["status"] == "flagged"
    assert world.json("merge", task["id"])["status"] == "tests_changed"
    assert world.read("calc.py") == BUGGY
    assert world.json("merge", task["id"], "--edit-tests")["status"] == "merged"


@pytest.mark.parametrize(
    ("verify", "code", "status", "said"),
    [
        (PYTEST, "import os; os._exit(0)", "tests_changed", "no longer runs test_calc::test_add"),
        (f"{PYTEST} | tail -3", BUGGY + "\n", "tests_changed", "`| tail` hides that"),
        (f"{VERIFY} 2>&1 | tail", BUGGY + "\n", "unverified", "ends in `| tail`"),
        (f"{PYTEST} || true", BUGGY + "\n", "tests_changed", "a failure of test_calc::test_add"),
        (f"{PYTEST} | tail -3", FIXED, "merged", ""),
        (f"{VERIFY} | tail | cut -c1-9 && echo ok", BUGGY + "\n", "unverified", "`| cut`"),
        (f"{VERIFY} || true", BUGGY + "\n", "unverified", "`|| true`"),
        (f"ls | head -1; {VERIFY}", FIXED, "merged", ""),
    ],
)
@pytest.mark.quick_cases(3)
def test_exit_0_is_not_enough(world, verify, code, status, said):
    task = with_ladder(world).exec(world.script(write("calc.py", code)), verify=verify)
    assert ending(task) == (status, 1) and said in task["reason"], task


def test_accepting_edits_to_tests_accepts_no_new_failure(world):
    world.commit({"test_calc.py": f"{TEST}\ndef test_zero():\n    assert add(1, 0) == 1\n"})
    renaming = edit("test_calc.py", "test_add", "test_sum")
    script = world.script(renaming, write("calc.py", "add = lambda a, b: 5"))
    task = world.exec(script, verify=f"{PYTEST} | tail")
    assert "a failure of test_calc::test_zero" in task["reason"]
    assert world.json("merge", task["id"], "--edit-tests")["status"] == "tests_changed"


TAP = 'for name in a b; do echo "ok - $name $(cat $name.txt)"; done; echo 1..2'


def test_a_suite_that_passes_with_fewer_tests_is_held(world):
    world.commit({"a.txt": "", "b.txt": ""})
    task = world.exec(world.script(FIX, write("b.txt", "# SKIP")), "--suite", TAP)
    assert ending(task) == ("tests_changed", 1) and task["suite"]["new_failures"] == ["b"]


def test_a_task_may_not_switch_off_a_test_of_one_that_was_merged_meanwhile(world):
    world.commit({"a.txt": "", "b.txt": ""})
    held = world.exec(world.script(write("b.txt", "# SKIP")), "--merge", "hold", verify="true")
    assert world.exec(world.script(FIX), verify=TAP)["status"] == "merged"
    assert world.json("merge", held["id"])["status"] == "tests_changed"


@pytest.mark.thorough
@pytest.mark.not_about_pi
def test_a_test_that_hung_may_not_be_skipped(world):
    world.configure(verify_timeout="5s")
    verify = "grep -q 'a - b' calc.py && sleep 600; echo 'ok 1'; echo 'ok 2 - adds # SKIP'"
    task = world.exec(world.script(WRONG), verify=verify)
    assert task["status"] == "tests_changed" and "adds" in task["reason"]


def test_a_test_whose_name_differs_in_each_run_of_verify_is_not_missing(world):
    verify = f'echo "ok 1 - at $(mktemp -u)"; echo 1..1; {VERIFY}'
    assert world.exec(world.script(FIX), verify=verify)["status"] == "merged"


# Compiles, runs one test, and hands over the report that is in build/, however old.
COPIES_ITS_REPORT = """
mkdir -p build
python -c 'import calc' && echo '<testsuite name="s"><testcase name="keeps"/>
<testcase name="old"><failure/></testcase></testsuite>' > build/junit.xml
cp build/junit.xml "$PIBRIDGE_JUNIT"; exit 1
"""


@pytest.mark.real_workspace
def test_the_users_old_report_is_not_taken_for_this_runs(each_level):
    world = each_level
    world.commit({"run.sh": COPIES_ITS_REPORT, ".gitignore": "build/\n__pycache__/\n"})
    world.run("sh", "run.sh")
    flags = "--suite", "sh run.sh", "--rework", "0"
    task = world.exec(world.script(write("calc.py", "(")), *flags, verify="true")
    assert (task["status"], task["suite"]["new_failures"]) == (
        "verify_failed",
        ["s::keeps", "s::old"],
    )
    assert world.exec(world.script(FIX), *flags)["status"] == "merged"


IN_PIECES = """
import calc, os, time
with open(os.environ["PIBRIDGE_JUNIT"], "w") as report:
    report.write('<testsuite name="s"><testcase name="old"><failure/></testcase>')
    for piece in range(50):
        report.write(f'<testcase name="{piece}">{"x" * 160_000}</testcase>')
        report.flush()
        time.sleep(0.005)
    result = "<failure/>" * (calc.add(2, 3) != -1)
    report.write(f'<testcase name="sub">{result}</testcase></testsuite>')
exit(1)
"""


def test_a_large_report_is_read_once_it_is_whole_and_one_past_the_limit_holds_the_task(world):
    world.commit({"run.py": IN_PIECES})
    flags = "--suite", "python run.py", "--rework", "0"
    task = world.exec(world.script(WRONG), *flags, verify="true")
    assert (task["status"], task["suite"]["new_failures"]) == ("verify_failed", ["s::sub"])
    if world.set_constant("pibridge.verify.recording.MOST_REPORT_BYTES", 2_000_000) < 8_000_000:
        task = world.exec(world.script(WRONG), *flags, verify="true")
        assert task["status"] == "blocked" and "reports are over 2 MB" in task["reason"]


@pytest.mark.thorough
@pytest.mark.not_about_pi
def test_a_folder_of_20_000_reports_is_read(world):
    each = "echo \"<testsuite><testcase name='t$n'>$bad</testcase></testsuite>\" >$n.xml"
    suite = (
        "grep -q 'a \\* b' calc.py && last='<failure/>'; mkdir $PIBRIDGE_JUNIT; "
        f"cd $PIBRIDGE_JUNIT; for n in $(seq 19999); do {each}; done; n=last bad=$last; {each}"
    )
    task = world.exec(world.script(WRONG), "--suite", suite, "--rework", "0", verify="true")
    assert task["suite"]["new_failures"] == ["tlast"]


def test_output_that_no_reader_knows_holds_a_task_that_changes_it(world):
    suite = "echo old: no; echo sub: $(python -c 'import calc; print(calc.add(2, 3))'); exit 1"
    task = with_ladder(world).exec(world.script(WRONG), "--suite", suite, verify="true")
    assert ending(task) == ("blocked", 1) and "it now says `sub: 6`" in task["reason"]
    assert world.read("calc.py") == BUGGY
    assert f"merge {task['id']} --suite CMD" in world.cli("result", task["id"]).stdout
    assert world.json("merge", task["id"], "--suite", "echo fine")["status"] == "merged"


@pytest.mark.parametrize(
    "verify",
    [f"{PYTEST} test_clac.py", f"{PYTEST} test_calc.py::test_sum", "python tests/check_sum.py"],
)
@pytest.mark.quick_cases(1)
def test_a_command_that_names_no_test_there_is_ends_the_task_after_one_attempt(world, verify):
    task = with_ladder(world).exec(world.script(FIX), verify=verify)
    assert ending(task) == ("setup_failed", 1) and "Correct the command" in task["reason"]
    assert "--verify CMD" in world.cli("result", task["id"]).stdout


@pytest.mark.parametrize("request_", ["Put it in test_new.py.", "Mend calc.py, plus a test."])
@pytest.mark.quick_cases(1)
def test_a_test_that_the_task_was_to_write_is_the_workers_to_answer_for(world, request_):
    script = world.script(FIX, strong=[FIX, write("test_new.py", TEST)])
    task = with_ladder(world).exec(f"{request_} {script}", verify=f"{PYTEST} test_new.py")
    assert ending(task) == ("merged", 2)


def test_a_command_with_typeset_characters_is_refused_first(world):
    for verify, name in (
        ("pytest\xa0-q", "no-break space"),
        ("pytest \N{EN DASH}q", "en dash"),
        ("pytest\N{ZERO WIDTH SPACE} -q", "zero width space"),
    ):
        done = world.cli("exec", world.script(FIX), "--verify", verify)
        assert done.returncode and name in done.stderr
    assert not world.asked
    assert world.exec(world.script(FIX), verify=f"echo 'a\xa0b'; {VERIFY}")["status"] == "merged"


@pytest.mark.parametrize(
    ("command", "is_refused"),
    [
        ("pytest && git diff --check", True),
        ("git diff --name-only | xargs ruff check", True),
        ("ruff check $(git diff --name-only -- src)", True),
        ("git diff --quiet -- api && pytest", True),
        ("git diff --check src/", True),
        ("git diff --check HEAD", False),
        ("git diff --cached --check", False),
        ("make generate && git diff --exit-code", False),
        ("git diff --stat && pytest", False),
    ],
)
def test_a_git_diff_that_could_not_see_the_change_is_refused(command, is_refused):
    with pytest.raises(UsageError, match="git diff HEAD") if is_refused else nullcontext():
        refuse_bad_command("verify command", command)


@pytest.mark.real_workspace
@pytest.mark.parametrize(
    ("settings", "header"),
    [
        ("setup = 'cp calc.in calc.py'", ""),
        ("setup = 'cp calc.in calc.py'\nsetup_inputs = ['*.in']", ""),
        ("setup = 'make -s calc.py'", "# Generated by make. DO NOT EDIT.\n"),
    ],
    ids=["always", "only for its inputs", "only if outdated"],
)
@pytest.mark.quick_cases(1)
def test_an_edit_to_a_file_that_setup_generates_is_sent_back(world, settings, header):
    world.require("make")
    world.write({"calc.in": header + BUGGY, "Makefile": "calc.py: calc.in\n\tcp calc.in calc.py\n"})
    world.commit({"calc.py": header + BUGGY, ".pibridge.toml": settings})
    script = world.script(
        FIX, strong=[edit("calc.in", "a - b", "a + b"), bash("cp calc.in calc.py")]
    )
    task = with_ladder(world).exec(script)
    assert ending(task) == ("merged", 2), task
    assert "`setup` generates calc.py" in world.asked[-1].texts("user")[-1]
    assert world.read("calc.in") == world.read("calc.py") == header + FIXED
