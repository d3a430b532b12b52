"""Real test runners, with no configuration: what is read, and how tasks then end."""

import re

import pytest
from harness import FIX, VERIFY
from runners import CMAKE, CTEST, GOOGLETEST, MESON, RUNNERS, SCRIPTS
from workspace_kit import ending, with_ladder

from pibridge.demo.scripted_model import bash, write
from pibridge.git.checkout import Checkout
from pibridge.git.worktree import Worktree
from pibridge.model.request import Check
from pibridge.model.results import CheckResult
from pibridge.system.processes import FinishedProcess
from pibridge.system.text import uncoloured
from pibridge.verify import suite
from pibridge.verify.recording import recording

THROUGH_A_TASK = ["unittest", "pytest --reruns", "pytest in tox", "Django", "jest", "vitest", "Bun"]
THROUGH_A_TASK += ["go test", "cargo test", "ctest", "meson", "prove", "busted"]


def project(world, runner, **states):
    runner.equip(world)
    ignored = "build/\ntarget/\nCargo.lock\nbuilt\n*.log\n*.trs\nautom4te.cache/\n"
    (world.repo / "test_calc.py").rename(world.repo / "check_calc.py")
    world.commit(runner.files(**states) | {".gitignore": ignored})
    return with_ladder(world)


def turning(world, runner, **states):
    """A worker's steps, which leave the tests in these states."""
    files = runner.files(**states).items()
    return world.script(*(write(path, text) for path, text in files if world.read(path) != text))


@pytest.mark.parametrize("name", THROUGH_A_TASK)
@pytest.mark.quick_cases(1)
@pytest.mark.plain_workspace
def test_a_regression_beside_an_old_failure_is_named_and_a_fix_merges(world, name):
    runner = RUNNERS[name]
    project(world, runner, old="fail", adds="fail")
    flags = "--suite", runner.command, "--edit-tests", "--rework", "0"
    # As many fail as before.
    bad = world.exec(turning(world, runner, old="fail", keeps="fail"), *flags, verify="true")
    assert bad["status"] == "verify_failed", bad
    assert {"keeps" in test for test in bad["suite"]["new_failures"]} == {True}
    assert {"old" in test for test in bad["suite"]["old_failures"]} == {True}
    good = world.exec(turning(world, runner, old="fail"), *flags, verify="true")
    assert ending(good) == ("merged", 1), good


def ran(world, runner, **states):
    """The runner as a suite, straight in the checkout."""
    world.write({p: text for p, text in runner.files(**states).items() if world.read(p) != text})
    worktree, check = Worktree(Checkout.at(str(world.repo)), world.folder, world.repo), Check("")
    with recording(worktree, check, is_suite=True) as recorder:
        done = world.run("sh", "-c", f"exec 2>&1; {runner.command}", env=recorder.start(world.env))
        finished = FinishedProcess(done.returncode, uncoloured(done.stdout), 0)
        tests, output = recorder.finish(finished, str)
    return CheckResult(check, done.returncode, output, tests=tests)


@pytest.mark.parametrize("name", RUNNERS)
@pytest.mark.quick_cases(3)
def test_each_runner_tells_a_regression_and_a_skip_from_a_fix(world, name):
    runner = RUNNERS[name]
    project(world, runner)
    before = ran(world, runner, old="fail", adds="fail")

    def outcome(**states):
        return suite.compare([before], [ran(world, runner, **states)], may_drop_tests=False)

    if name not in THROUGH_A_TASK:
        (broken,) = outcome(old="fail", keeps="fail").suite.new_failures
        assert "keeps" in broken and outcome(old="fail").status == "verified"
    # `prove` counts a skip as a pass, so there only the names of the files give it away.
    if name != "prove":
        assert outcome(adds="skip").status == "tests_changed"
    if runner.test != SCRIPTS.test:  # which are listed elsewhere
        assert outcome(adds="gone").status == "tests_changed"


@pytest.mark.parametrize("name", ["unittest", "cargo test -q", "go test"])
@pytest.mark.quick_cases(1)
@pytest.mark.plain_workspace
def test_a_skip_is_seen_in_the_results_whatever_the_files_are_called(world, name):
    runner = RUNNERS[name]
    project(world, runner, adds="fail")
    # The skip comes from a file that no list has, by way of a step before the runner.
    changed = {p: text for p, text in runner.files(adds="skip").items() if world.read(p) != text}
    ((path, text),) = changed.items()
    verify = f"if [ -e more ]; then cp more {path}; fi; {runner.command}"
    task = world.exec(world.script(write("more", text)), verify=verify)
    assert ending(task) == ("tests_changed", 1) and "no longer runs" in task["reason"], task


@pytest.mark.parametrize(
    ("name", "verify"),
    [
        ("unittest", "python -m unittest -k none || true"),
        ("cargo test", "cargo test --offline add -- --exact"),
        ("go test", "go test -run None ./..."),
        ("jest", "jest -i -t none"),
        ("jest", "jest --passWithNoTests none"),
        ("vitest", "vitest run --globals -t none"),
        ("mocha", "mocha '*.test.js' -g none"),
        ("node:test", "node --test --test-name-pattern none"),
        ("ctest", f"{CTEST} -R none"),
        ("meson", f"{MESON} --suite none"),
        ("googletest", f"{GOOGLETEST.command} --gtest_filter=none"),
    ],
)
@pytest.mark.quick_cases(1)
@pytest.mark.plain_workspace
def test_a_run_in_which_no_test_ran_verifies_nothing(world, name, verify):
    task = project(world, RUNNERS[name]).exec(world.script(FIX), verify=verify)
    assert ending(task) == ("unverified", 1) and "no test ran" in task["reason"], task
    assert world.json("merge", task["id"], "--edit-tests")["status"] == "unverified"
    mended = VERIFY.replace("test_calc", "check_calc")
    assert world.json("merge", task["id"], "--verify", mended)["status"] == "merged"


AROUND_ONE_PROGRAM = {
    CTEST: {"CMakeLists.txt": f"{CMAKE}add_test(all prove ${{CMAKE_SOURCE_DIR}}/t)\n"},
    MESON: {
        "meson.build": "project('calc')\n"
        "test('all', find_program('prove'), workdir: meson.current_source_dir())\n"
    },
}


@pytest.mark.parametrize("command", AROUND_ONE_PROGRAM)
@pytest.mark.thorough
@pytest.mark.not_about_pi
def test_a_program_that_fails_already_is_compared_by_its_own_tests(world, command):
    runner = RUNNERS["prove"]._replace(others=AROUND_ONE_PROGRAM[command])
    project(world, runner, old="fail", adds="fail")
    flags = "--suite", command, "--edit-tests", "--rework", "0"
    bad = world.exec(turning(world, runner, old="fail", keeps="fail"), *flags, verify="true")
    (broken,) = bad["suite"]["new_failures"]
    assert bad["status"] == "verify_failed" and re.fullmatch("all: .*two.t: keeps", broken)
    good = world.exec(turning(world, runner, old="fail"), *flags, verify="true")
    assert good["status"] == "merged", good


@pytest.mark.thorough
@pytest.mark.not_about_pi
@pytest.mark.plain_workspace
def test_two_jest_files_may_have_a_test_of_one_name(world):
    project(world, RUNNERS["jest"])
    works = "test('works', () => expect(require('./{}.js')).toBe(1));"
    world.commit({"a.js": "module.exports = 0", "b.js": "module.exports = 1"})
    world.commit({f"{name}.test.js": works.format(name) for name in "ab"})
    flags = "--suite", "npm test", "--rework", "0"
    swap = write("a.js", "module.exports = 1"), write("b.js", "module.exports = 0")
    task = world.exec(world.script(*swap), *flags, verify="true")
    assert task["suite"]["new_failures"] == ["b.test.js > works"]
    assert world.exec(world.script(FIX), *flags, verify="true")["status"] == "merged"


@pytest.mark.thorough
@pytest.mark.not_about_pi
def test_eslint_cannot_be_silenced_by_a_file_of_suppressions(world):
    project(world, RUNNERS["jest"])
    rules = "module.exports = [{rules: {'no-var': 'error'}}];"
    world.commit({"eslint.config.js": rules, "a.js": "var a = 1;\n"})
    world.configure(readable=[world.env["NODE_PATH"]])
    task = world.exec(world.script(bash("eslint --suppress-all a.js")), verify="eslint a.js")
    assert task["status"] == "tests_changed" and "eslint-suppressions.json" in task["reason"]


@pytest.mark.parametrize(
    ("name", "command", "said"),
    [
        ("pytest", "python -m pytest -qx", "stops at an old failure"),
        ("unittest", "python -m unittest --failfast", "`--failfast` makes it stop"),
        (
            "unittest",
            "python -m unittest test_one && python -m unittest test_two",
            "before it gets",
        ),
        ("unittest", "sh lint.sh", "before it gets to `unittest`"),
        ("unittest", "python -m unittest -f", "`-f` makes it stop"),
        ("unittest", "sh both.sh", "before it gets to `pytest`"),
        ("vitest", "vitest run --globals --bail 1 --no-file-parallelism", "stop"),
        ("ctest", f"{CTEST} --stop-on-failure", "stops at an old failure"),
    ],
)
@pytest.mark.quick_cases(2)
@pytest.mark.plain_workspace
def test_a_suite_that_never_gets_to_some_tests_holds_the_task(world, name, command, said):
    project(world, RUNNERS[name], old="fail")
    world.commit({"lint.sh": "set -e\necho untidy; false\npython -m unittest\n"})
    world.commit({"both.sh": "set -e\npython -m unittest\npytest\n"})
    task = world.exec(world.script(FIX), "--suite", command, verify="true")
    assert ending(task) == ("blocked", 1) and said in task["reason"], task
