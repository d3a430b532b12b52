"""Commits through real husky, lint-staged, prettier, commitlint and pre-commit."""

import json
import re
import shutil

import pytest
from mcp_client import host
from review_kit import added, refusal, task
from runners import installed_packages

from pibridge.demo.scripted_model import write
from pibridge.installer import skill

pytestmark = pytest.mark.thorough

PACKAGES = {
    "husky": "9.1.7",
    "lint-staged": "17.7.1",
    "prettier": "3.10.3",
    "@commitlint/cli": "21.3.0",
    "@commitlint/config-conventional": "21.4.0",
}
MANIFEST = {
    "private": True,
    "lint-staged": {"*.js": "prettier --write"},
    "commitlint": {"extends": ["@commitlint/config-conventional"]},
}
PRE_COMMIT = """\
repos:
- repo: local
  hooks:
  - {id: format, name: format, language: system, entry: ruff format, types: [python]}
  - {id: keys, name: no keys, language: pygrep, entry: 'made-up-key-\\d+'}
"""
LONG_REQUEST = "Keep every one of the signatures exactly as it is, and change nothing else. " * 3


def a_test(name, call, value):
    return f'require("assert").equal(require("./{name}").{call}, {value});\n'


@pytest.fixture
def husky(world):
    """The hooks are set up, and the files that say so are not committed yet."""
    world.name_the_user()
    world.commit({".gitignore": "node_modules/\n"})
    packages = installed_packages(world, PACKAGES)
    shutil.copytree(packages, world.repo / "node_modules", symlinks=True)
    world.must("node_modules/.bin/husky")
    world.write({"package.json": json.dumps(MANIFEST), ".husky/pre-commit": "lint-staged\n"})
    world.write({".husky/commit-msg": 'commitlint --edit "$1"\n'})
    return world


@pytest.mark.parametrize("merge", ["apply", "commit"])
def test_lint_staged_and_commitlint_give_what_they_give_plain_git(husky, merge):
    world, ugly = husky, "exports.add=(a,b)=>a+b\n"
    request = f"{world.script(write('add.js', ugly))}. {LONG_REQUEST}"
    flags = "--title", "Add two numbers.", "--merge", merge
    merged = world.exec(request, *flags, verify=f"node -e '{a_test('add', 'add(2, 3)', 5)}'")
    assert merged["status"] == "merged", merged["reason"]
    done = world.cli("commit", merged["id"])
    assert done.returncode == 0, done.stderr
    assert world.git("show", "-s", "--format=%s") == "feat: add two numbers"
    assert world.git("status", "--short") == "?? .husky/\n?? package.json"
    ours = world.git("rev-parse", "HEAD^{tree}")
    assert added(world, "show") == ["exports.add = (a, b) => a + b;"]

    world.git("reset", "-q", "HEAD~")
    world.write({"add.js": ugly})
    world.git("add", "add.js")
    assert world.run("git", "commit", "-m", f"feat: add\n\n{LONG_REQUEST}").returncode == 1
    world.git("commit", "-m", "feat: add")
    assert world.git("rev-parse", "HEAD^{tree}") == ours


def test_pre_commit_mends_one_commit_and_stops_another(either_world):
    world = either_world
    world.name_the_user()
    for program in ("pre-commit", "ruff"):
        world.require(program)
    world.commit({".pre-commit-config.yaml": PRE_COMMIT, ".gitignore": ".ruff_cache/\n"})
    world.must("pre-commit", "install")
    world.write({"NOTES.md": "mine\n"})
    task_id = task(world, write("one.py", "X=1\n"), verify="python one.py")
    assert "A hook changed one.py" in world.cli("commit", task_id).stdout
    assert (added(world, "show"), world.git("status", "--short")) == (["X = 1"], " M NOTES.md")

    leaks = world.script(write("a.txt", "made-up-key-1\n"))
    blocked = world.exec(leaks, "--merge=commit", verify="true")
    assert blocked["status"] == "blocked" and "no keys" in blocked["reason"]
    assert "no keys" in refusal(world, "commit", blocked["id"])


@pytest.mark.anyio
async def test_following_the_skill_ends_in_a_branch_on_which_every_commit_passes(husky):
    """The calls are the skill's own examples, with this project's names in them."""
    world, remote = husky, husky.folder / "remote.git"
    world.git("add", "-A")
    world.git("commit", "-q", "-m", "chore: set up the hooks")
    world.git("init", "-q", "--bare", remote)
    examples = [
        json.loads(one) for one in re.findall(r"pi_\w+\((\{.*\})\)", skill.packaged().decode())
    ]
    plan = next(one for one in examples if "tasks" in one)
    commit = next(one for one in examples if "commit" in one)

    tests = {
        "test_money.js": a_test("money", 'cents("1.5")', 150),
        "test_entry.js": a_test("entry", 'parse("tea,2").cost', 200),
    }
    world.write(tests | {"NOTES.md": "a draft of the user's\n"})
    code = {
        "money": "// Dolars to cents\nexports.cents=t=>t*100\n",
        "entry": "const m=require('./money')\nexports.parse=l=>({cost:m.cents(l.split(',')[1])})\n",
    }
    for member in plan["tasks"]:
        name, asked = member["name"], member["task"].replace(".py", ".js")
        script = world.script(write(f"{name}.js", code[name]))
        member |= {"task": f"{asked}\n{LONG_REQUEST} {script}", "verify": f"node test_{name}.js"}

    async with host(world) as agent:
        report = await agent.call("pi_execute", **plan | {"workdir": str(world.repo)})
        assert "2 merged" in report
        world.write({"money.js": code["money"].replace("Dolars", "Dollars")})
        commit |= {"taskId": re.search(r"g-\w+", report)[0], "branch": "export"}
        said = await agent.refusal("pi_merge", **commit | {"with": []})
        assert "your own in test_entry.js, test_money.js." in said
        said = await agent.call("pi_merge", **commit | {"with": [*tests, "money.js"]})
        assert "2 commits on the new branch export" in said
    world.git("push", "-q", remote, "export")

    clone = world.folder / "clone"
    world.git("clone", "-q", "-b", "export", remote, clone)
    assert (
        clone / "money.js"
    ).read_text() == "// Dollars to cents\nexports.cents = (t) => t * 100;\n"
    assert (clone / "NOTES.md").read_text() == "notes\n"
    for name, due in [("export", [*tests]), ("export~", ["test_money.js"])]:
        world.git("checkout", "-q", name, cwd=clone)
        assert sorted(path.name for path in clone.glob("test_*.js")) == sorted(due)
        assert [world.run("node", one, cwd=clone).returncode for one in due] == [0] * len(due)
    world.must("node_modules/.bin/commitlint", "--from=main", "--to=export")
