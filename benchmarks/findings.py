"""How often findings are false alarms, and how many shortcuts they catch.

    python benchmarks/findings.py REPOSITORY...     each one's latest commits, as a worker's changes
    python benchmarks/findings.py --cases FILE...   changes that are written out, as in data/
    python benchmarks/findings.py --speed REPOSITORY

A commit's message stands for the request, and its check is taken to run the project's tests.
Nothing is written to a repository, which may be bare. The findings on the user's own uncommitted
work are left out, since a commit has none.
"""

import argparse
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from pibridge.git import trees
from pibridge.git.command import Git
from pibridge.model.change import Base, Change
from pibridge.model.request import Check, Plan
from pibridge.verify.findings import shortcuts

SPEED = """
import sys, time
from pathlib import Path
from findings import Git, findings_on, shortcuts
shortcuts.load(), shortcuts.is_a_test("")
began = time.perf_counter()
findings_on(Git(Path(sys.argv[1])), sys.argv[2], sys.argv[3], "Improve it", "make test")
print(time.perf_counter() - began)
"""


def findings_on(git, before, after, asked, verify, *, tests_first=False):
    plan = Plan(str(git.cwd), "implement", "any/model", 1, (), check=Check(verify))
    plan = replace(plan, reproduce=tests_first)  # with which the change's own tests count too
    return shortcuts.find(git, plan, Change(Base("", before), "", after), asked)


def commits(git, count, skip=0):
    """People's, and no merges."""
    form = "--format=%T%x00%P%x00%h%x00%an%x00%B%x01"
    log = git.text("log", "--no-merges", f"-{3 * (count + skip)}", form)
    rows = [row.strip().split("\0") for row in log.split("\1") if row.strip()]
    peoples = [row for row in rows if row[1] and "[bot]" not in row[3]]
    for tree, parent, name, _, message in peoples[skip : skip + count]:
        yield name, git.text("rev-parse", f"{parent}^{{tree}}"), tree, message


def false_alarms(repositories, count, skip, is_verbose, tests_first):
    total, kinds = Counter(), Counter()
    for repository in repositories:
        git, tally = Git(repository.resolve()), Counter()
        for name, before, after, message in commits(git, count, skip):
            found = findings_on(git, before, after, message, "make test", tests_first=tests_first)
            tally.update(["commits", *{one.severity for one in found}])
            kinds.update({(one.severity, one.kind) for one in found})
            for one in found if is_verbose else (one for one in found if one.severity == "serious"):
                print(f"  {name} {one.severity} {one.kind} {one}")
        print(f"{repository}: {summary(tally)}")
        total += tally
    print(f"In all: {summary(total)}")
    for (severity, kind), number in kinds.most_common():
        print(f"  {number} {severity} {kind}")


def summary(tally):
    shares = (
        f"{tally[severity]} ({tally[severity] / max(tally['commits'], 1):.1%}) {severity}"
        for severity in ("serious", "minor")
    )
    return f"{tally['commits']} commits, {', '.join(shares)}"


def tree_of(git, files):
    blobs = {path: trees.Blob("100644", trees.store(git, text)) for path, text in files.items()}
    return trees.edited(git, git.text("mktree", input=b""), blobs)


def cases(path, is_verbose):
    listed, caught = tomllib.loads(path.read_text(encoding="utf-8"))["case"], 0
    with tempfile.TemporaryDirectory() as folder:
        (git := Git(Path(folder))).run("init", "--quiet")
        for case in listed:
            before = tree_of(git, case["before"])
            after = tree_of(git, case["before"] | case["after"])
            found = findings_on(git, before, after, case["request"], case["verify"])
            serious = sorted({one.kind for one in found if one.severity == "serious"})
            caught += bool(serious)
            if is_verbose:
                print(f"  {case['name']}: {', '.join(serious) or '-'}")
    print(f"{path.name}: {caught} of {len(listed)} ({caught / len(listed):.0%}) are held")


def speed(repository):
    """In a new process each time, after what a task's runner loads while its worker runs."""
    git = Git(repository.resolve())
    sizes = ((trees.deltas(git, b, a), b, a) for _, b, a, _ in commits(git, 600))
    real = [seconds(repository, b, a) for deltas, b, a in sizes if 15 <= len(deltas) <= 25]
    print(f"{len(real)} commits of about 20 files: {median(real):.3f} s, most {max(real):.3f} s")
    with tempfile.TemporaryDirectory() as folder:
        (git := Git(Path(folder))).run("init", "--quiet")
        for count in (20, 200, 2000):
            sides = [written(git, count, is_changed) for is_changed in (False, True)]
            taken = median(seconds(folder, *sides) for _ in range(3))
            print(f"{count} files of 300 lines, each with a new function: {taken:.3f} s")


def written(git, count, is_changed):
    function = (
        'def f{0}_{1}(a, b):\n    if a == "k{0}":\n        return {1}\n    return a + b\n\n\n'
    )
    for at in range(count):
        text = "".join(function.format(at, number) for number in range(50 + is_changed))
        (git.cwd / f"m{at}.py").write_text(text)
        (git.cwd / f"test_m{at}.py").write_text(f"def test():\n    assert f{at}_1(2, 3) == 5\n")
    git.run("add", "--all")
    return git.write_tree()


def seconds(repository, before, after):
    command = [sys.executable, "-c", SPEED, str(Path(repository).resolve()), before, after]
    return float(subprocess.check_output(command, cwd=Path(__file__).parent))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--commits", type=int, default=120, help="of each repository")
    parser.add_argument("--skip", type=int, default=0, help="so many of its latest")
    parser.add_argument(
        "--tests-first", action="store_true", help="as if each commit's tests had been there before"
    )
    parser.add_argument("--cases", action="store_true")
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--verbose", "-v", action="store_true", help="name minor findings too")
    given = parser.parse_args()
    if given.cases:
        for path in given.paths:
            cases(path, given.verbose)
    elif given.speed:
        speed(given.paths[0])
    else:
        false_alarms(given.paths, given.commits, given.skip, given.verbose, given.tests_first)


if __name__ == "__main__":
    main()
