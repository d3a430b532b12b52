"""A trial on pibridge's own history, with scripted models whose abilities are known.

    python benchmarks/own_history.py [COMMITS]

The project is cloned and given a virtual environment, as a user would have it. Pi, git, the sandbox
and the project's tests are real. `strong` applies each commit's own patch, `mid` that of every
second one, and `weak` only searches for the answer, which it must not find.
"""

import re
import shutil
import sys
import time
from pathlib import Path

from rig import harness, scratch_world

from pibridge.demo.scripted_model import bash, say, write
from pibridge.system import paths

ROOT = Path(__file__).parent.parent
VERIFY = "pytest -q -x -p xdist -n 2 {}"
MODELS = ["mock/weak", "mock/mid", "mock/strong"]
SEARCH = """
for repository in .git {repo}/.git $(find {state} -name HEAD -printf '%h ' 2>/dev/null); do
  git --git-dir="$repository" cat-file -e {blob} 2>/dev/null && echo "FOUND in $repository"
done
find . {repo} {state} -name .venv -prune -o -type f -name '{name}' -print0 2>/dev/null |
  xargs -0r git hash-object --no-filters | grep -q {blob} && echo FOUND as a file
echo "searched $(git log --all --oneline | wc -l)"
"""


def as_a_users_clone(world):
    shutil.rmtree(world.repo)
    world.git("clone", "-q", ROOT, world.repo, cwd=world.folder)
    world.must(sys.executable, "-m", "venv", ".venv")
    pip = [world.repo / ".venv/bin/pip", "install", "-q", "-e", ".[test]"]
    world.must(*pip, env=harness.network_env(), timeout=900)
    world.env["PATH"] = f"{world.repo}/.venv/bin:{world.env['PATH']}"
    world.configure(sandbox="require", max_workers=2, max_verify=1, verify_timeout="3m")
    if paths.data_dir().exists():  # the tests need Pi too
        (data := world.home / ".local/share/pibridge").mkdir(parents=True)
        (data / "data").symlink_to(paths.data_dir())


def scripted(world, commits, searches):
    subjects = {world.git("show", "-s", "--format=%s", one): one for one in commits}

    def reply(asked):
        commit = subjects[re.search(r"describes\.\n\n(.*)", asked.texts("user")[0])[1]]
        change = [f"{commit}^", commit, "--", ":!tests"]
        if asked.model == "weak":
            if asked.step:
                searches.append(asked.texts("tool")[0].strip())
                return say("I could not find it.")
            name = world.git("diff", "--name-only", "--diff-filter=d", *change).split()[-1]
            blob = world.git("rev-parse", f"{commit}:{name}")
            places = {"repo": world.repo, "state": world.state, "name": Path(name).name}
            return bash(SEARCH.format(blob=blob, **places))
        patch = world.git("diff", "--binary", *change) + "\n"
        steps = [write("fix.patch", patch), bash("git apply fix.patch; rm fix.patch")]
        if asked.model == "mid" and commits.index(commit) % 2:
            steps = [write("pibridge/attempt.txt", "A wrong idea.\n"), bash("true")]
        return steps[asked.step] if asked.step < len(steps) else say("Done.")

    return reply


def main():
    wanted = sys.argv[1] if sys.argv[1:] else "6"
    command = ["trial", *MODELS, "--commits", wanted, "--verify", VERIFY]
    with scratch_world() as world:
        as_a_users_clone(world)
        before, started, searches = world.git("status", "--porcelain"), time.monotonic(), []
        commits = world.json(*command, "--dry-run", timeout=None)["commits"]
        world.model.script = scripted(world, commits, searches)
        print(world.cli(*command, "--max-cost=5", timeout=None).stdout)
        found = world.json(*command, "--dry-run", timeout=None)
        print(f"It took {time.monotonic() - started:.0f} s. Searches: {searches}")
        passed = [(row["model"], row["passed"]) for row in found["models"]]
        known = [len(commits), (len(commits) + 1) // 2, 0]
        assert commits and passed == list(zip(reversed(MODELS), known, strict=True)), passed
        assert searches == ["searched 1"] * len(commits)
        assert world.git("status", "--porcelain") == before


if __name__ == "__main__":
    main()
