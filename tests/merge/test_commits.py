"""`merge=commit`."""

import pytest
from harness import BUGGY, FIX, FIXED

from pibridge.demo.scripted_model import bash, edit, write

pytestmark = pytest.mark.plain_workspace

LINES = "".join(f"line {n}\n" for n in range(1, 51))


@pytest.fixture
def committer(world):
    world.name_the_user()
    return world


@pytest.mark.real_pi
def test_a_commit_holds_exactly_the_task(committer):
    world = committer
    world.commit({"big.txt": LINES})
    world.write({"big.txt": "staged\n" + LINES})
    world.git("add", "big.txt")
    world.write({"big.txt": "staged\n" + LINES + "unstaged\n", "untracked": ""})
    steps = FIX, edit("big.txt", "line 25\n", "worker\n")
    task = world.exec(world.script(*steps), "--merge", "commit")
    assert (task["status"], task["commit"]) == ("merged", world.git("rev-parse", "main"))

    def changed(*command):
        lines = world.git(*command, "-U0").splitlines()
        return [line for line in lines if line[:1] == "+" and line[:3] != "+++"]

    assert changed("show") == ["+worker", "+    return a + b"]
    assert (changed("diff", "--cached"), changed("diff")) == (["+staged"], ["+unstaged"])
    assert world.git("show", "-s", "--format=%an %cn %s") == f"The User The User {task['task']}"
    assert "?? untracked" in world.git("status", "--porcelain")
    assert not (world.repo / ".git/index.lock").exists()


@pytest.mark.real_workspace
@pytest.mark.parametrize(
    "step",
    [
        write("calc.py", "from draft import add\n"),
        bash(f"echo '# more' >> draft.py; printf '{FIXED}' > calc.py"),
    ],
    ids=["imports an untracked file", "edits an untracked file"],
)
@pytest.mark.quick_cases(1)
def test_a_commit_may_not_depend_on_uncommitted_work(committer, step):
    world = committer
    world.write({"draft.py": FIXED})
    before = world.checkout_state()
    task = world.exec(world.script(step), "--merge", "commit", "--rework", "1")
    assert (task["status"], len(task["attempts"])) == ("blocked", 1)
    assert world.checkout_state() == before
    assert task["reason"].endswith(f"\npibridge commit {task['id']} --with draft.py")
    merged = world.json("commit", task["id"], "--with", "draft.py")
    assert (merged["status"], merged["commit"]) == ("merged", world.git("rev-parse", "HEAD"))
    assert world.git("show", "--name-only", "--format=").split() == ["calc.py", "draft.py"]
    assert world.git("status", "--short") == ""


@pytest.mark.parametrize("passphrase", ["", "needs a prompt"])
def test_a_commit_is_signed_or_blocked(committer, passphrase):
    world = committer
    world.require("ssh-keygen")
    world.must("ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", world.home / "key")
    for key, value in [
        ("gpg.format", "ssh"),
        ("user.signingkey", world.home / "key"),
        ("commit.gpgsign", "true"),
    ]:
        world.git("config", key, value)
    task = world.exec(world.script(FIX), "--merge", "commit")
    assert task["status"] == ("blocked" if passphrase else "merged")
    assert ("SSH SIGNATURE" in world.git("cat-file", "commit", "HEAD")) != bool(passphrase)
    assert world.read("calc.py") == (BUGGY if passphrase else FIXED)
