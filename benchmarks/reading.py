"""How long it takes to read the results of 50,000 tests: `python benchmarks/reading.py`.

Each time covers finding the reports, reading them or the output, and comparing two such runs. The
text is made up here, in each runner's format. It exits 1 if any takes 2 s, or miscounts.
"""

import statistics
import sys
import time
from pathlib import Path

from rig import scratch_world

from pibridge.git.checkout import Checkout
from pibridge.git.worktree import Worktree
from pibridge.model.request import Check
from pibridge.system.processes import FinishedProcess
from pibridge.verify import comparison
from pibridge.verify.recording import VARIABLE, recording

TESTS, ROUNDS, MOST_SECONDS = 50_000, 3, 2


def each(line):
    return "".join(line.format(n=n, group=n // 50) for n in range(1, TESTS + 1))


OUTPUTS = {
    "pytest": "=== short test summary info ===\n"
    + each("PASSED tests/test_{group}.py::Case::test_{n}[a-b]\n")
    + f"=== {TESTS} passed in 9.1s ===\n",
    "go test": each("=== RUN   Test{n}\n--- PASS: Test{n} (0.00s)\n") + "PASS\nok  \tcalc\t0.1s\n",
    "cargo test": f"\nrunning {TESTS} tests\n"
    + each("test module_{group}::case_{n} ... ok\n")
    + f"\ntest result: ok. {TESTS} passed; 0 failed; 0 ignored\n",
    "TAP": each("ok {n} - case {n}\n") + f"1..{TESTS}\n",
    "node:test": each("✔ case {n} (0.1ms)\n") + f"\N{INFORMATION SOURCE} tests {TESTS}\n",
    "ctest": "Test project /build\n"
    + each(
        f"  Start {{n}}: case_{{n}}\n{{n}}/{TESTS} Test #{{n}}: case_{{n}} ...   Passed  0.01 sec\n"
    ),
    "GoogleTest": f"[==========] Running {TESTS} tests from 1 test suite.\n"
    + each("[ RUN      ] Calc.case{n}\n[       OK ] Calc.case{n} (0 ms)\n")
    + f"[==========] {TESTS} tests from 1 test suite ran. (9 ms total)\n",
}


def write_reports(folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    for file in range(count):
        numbers = range(file, TESTS, count)
        cases = (f'<testcase classname="a.b.C{file}" name="case{n}" time="0.1"/>' for n in numbers)
        (folder / f"{file}.xml").write_text(f'<testsuite name="s">{"".join(cases)}</testsuite>')


def seconds_to_read(worktree, output="", files=0, is_left_behind=False):
    with recording(worktree, Check("test"), is_suite=True) as recorder:
        asked_for = Path(recorder.start({"PATH": ""})[VARIABLE])
        if files:
            write_reports(worktree.path / "reports" if is_left_behind else asked_for, files)
        began = time.perf_counter()
        tests, _ = recorder.finish(FinishedProcess(0, output, 0), lambda text: text)
        is_worse = comparison.switched_off([tests], [tests])
        assert len(tests.passed) == TESTS and not is_worse, len(tests.passed)
        return time.perf_counter() - began


def main():
    cases = {f"The output of {name}": {"output": text} for name, text in OUTPUTS.items()}
    cases |= {f"JUnit XML, in {n:,} file{'s' * (n > 1)}": {"files": n} for n in (1, 2000, 20_000)}
    cases["The same, left in the project"] = {"files": 20_000, "is_left_behind": True}
    print(f"| {TESTS:,} tests, from | Seconds |\n|---|---|")
    slowest = 0
    with scratch_world() as world:
        for name, options in cases.items():
            (tree := world.folder / name / "tree").mkdir(parents=True)
            worktree = Worktree(Checkout.at(str(world.repo)), tree.parent, tree)
            median = statistics.median(seconds_to_read(worktree, **options) for _ in range(ROUNDS))
            print(f"| {name} | {median:.2f} |")
            slowest = max(slowest, median)
    return int(slowest >= MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
