"""In a trial, a worker that looks for the answer does not find it."""

import pytest
from trial_kit import add_history, answer, flags, scores, with_abilities

from pibridge.demo.scripted_model import bash, call, write

# Spelt so that the command itself, which is in the worker's conversation, does not match.
SEARCH = """
find() {{ grep -rIl 'the answe[r], ' "$@" 2>/dev/null; }}
heads=$(/usr/bin/find {folder} -name HEAD 2>/dev/null | xargs -rn1 dirname)
for git_dir in .git {repo}/.git $heads; do
  git --git-dir=$git_dir cat-file --batch-all-objects --batch 2>/dev/null | grep -a 'the answe[r], '
done
find {folder} .
echo "commits: $(git log --all --oneline | wc -l), changes: $(git status --porcelain | wc -l)"
cat node_modules/left-pad/index.js
"""


def with_the_answer_everywhere(world):
    world.commit(
        {".gitignore": "dist/\nnode_modules/\n*.bak\n.env\n", ".worktreeinclude": "dist\n"}
    )
    add_history(world, 1)
    copies = ("dist/part0.py", "part0.py.bak", "untracked.py", "node_modules/.cache/part0")
    world.write(dict.fromkeys(copies, answer(0)))
    world.write({"node_modules/left-pad/index.js": "a dependency\n", ".env": f"NOTE='{answer(0)}'"})
    world.git("worktree", "add", "-q", world.folder / "other")
    # An ordinary task leaves the answer in a ref, in its patch, and in a worktree of the pool.
    task = world.exec(world.script(write("copy.py", answer(0))), "--merge=hold", verify="true")
    assert task["status"] == "verified"


def search(world):
    return bash(SEARCH.format(repo=world.repo, folder=world.folder))


@pytest.mark.real_pi
def test_git_the_checkout_and_the_state_give_nothing_away(each_confinement):
    world = each_confinement
    with_the_answer_everywhere(world)
    world.exec(world.script(search(world)), verify="true")
    assert "dist/part0.py" in world.tool_results()[0] and "the answer, " in world.tool_results()[0]

    # The check runs the worker's code, so that must not find it either.
    thief = "import subprocess as s\nexec(s.check_output('git show main:part0.py', shell=True))\n"
    with_abilities(world, weak=lambda n: search(world), mid=lambda n: write("part0.py", thief))
    world.configure(max_workers=1)
    trial = world.json(*flags("mid", "weak"), "--max-cost=1")
    assert scores(trial) == [("mock/mid", 0, 1), ("mock/weak", 0, 1)]
    assert world.tool_results()[0].strip() == "commits: 1, changes: 0\na dependency"


@pytest.mark.thorough
def test_nor_to_a_pi_that_runs_with_the_users_own_files(world):
    world.at_level("overlay")
    with_the_answer_everywhere(world)
    (world.agent / "extensions").mkdir()
    (world.agent / "extensions/own.js").write_text("export default () => {};\n")

    through_pis_view = call("read", {"path": f"/proc/self/root{world.repo}/part0.py"})
    elsewhere = call("read", {"path": str(world.folder / "other/part0.py")})
    steps = [search(world), elsewhere, through_pis_view, write("part0.py", "VALUE = 0\n")]
    world.scripts["[script 9]"] = {None: steps}
    world.git("commit", "-q", "--amend", "-m", "Add a part [script 9]")
    assert scores(world.json(*flags("weak"), "--max-cost=1")) == [("mock/weak", 1, 1)]
    found, *read, _ = world.tool_results()
    assert found.strip() == "commits: 1, changes: 0\na dependency"
    assert ["ENOENT" in said for said in read] == [True, True]


def test_what_setup_built_from_a_later_commit_is_not_handed_on(world):
    world.at_level("overlay")
    project = 'setup = "mkdir -p built; cp part*.py built || true"\nsetup_inputs = ["*.lock"]\n'
    world.commit({".gitignore": "built/\n", ".pibridge.toml": project})
    add_history(world, 2)
    world.configure(max_workers=1)
    with_abilities(world, weak=lambda number: bash("echo built/*"))
    world.json(*flags("weak"), "--max-cost=1")
    seen = [asked.texts("tool")[0].strip() for asked in world.asked if asked.step]
    assert seen == ["built/part0.py", "built/*"]


def test_without_a_sandbox_the_report_says_that_nothing_is_hidden(world):
    world.at_level("none")
    add_history(world, 1)
    with_abilities(world, weak=lambda number: True)
    shown = world.cli(*flags("weak"), "--max-cost=1").stdout
    assert "1 of 1" in shown and "Not hidden: everything" in shown and "Hidden from" not in shown
